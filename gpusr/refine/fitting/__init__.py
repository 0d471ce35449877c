"""This package fits a formula's parameters, in float64 on the CPU."""
