"""What a search is asked to do. `api.resolving` makes it once from the options."""
