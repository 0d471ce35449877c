"""This package estimates the values in a table that are not known, along with the formula."""
