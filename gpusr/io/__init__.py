"""Write to files and streams so that a failure loses no result."""
