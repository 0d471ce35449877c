"""This package ends a fit: it takes candidates to all rows, and makes records of them."""
