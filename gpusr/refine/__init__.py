"""This package refines the programs that a search finds, in float64, into a fit's models."""
