"""The default search: islands of niches, with fitted constants and restarts."""
