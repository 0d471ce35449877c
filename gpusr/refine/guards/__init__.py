"""This package detects formulas that fit the rows but misbehave between them."""
