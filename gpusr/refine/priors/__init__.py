"""This package gives the prior probability of a formula: of its form, and of its numbers."""
