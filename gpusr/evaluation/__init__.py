"""This package scores programs against a table, and fits their constants."""
