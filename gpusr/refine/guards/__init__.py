"""The guards against formulas that fit the rows but misbehave between them."""
