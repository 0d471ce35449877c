"""A fitted formula, and its file format."""
