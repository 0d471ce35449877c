"""Plain genetic programming, as in Keijzer's paper."""
