"""This package runs plain genetic programming, as in Keijzer's paper."""
