"""This package handles physical units: their spelling, dimensions and dimensionless groups."""
