"""This package defines formulas: operators, postfix programs, their text and float64 values."""
