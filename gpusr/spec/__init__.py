"""This package says what a search is asked to do. `api.resolving` makes that from the options."""
