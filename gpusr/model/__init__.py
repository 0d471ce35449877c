"""This package holds fitted models, their exports and their file format."""
