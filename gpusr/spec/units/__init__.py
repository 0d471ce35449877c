"""Physical units: their spelling, their dimensions and their dimensionless groups."""
