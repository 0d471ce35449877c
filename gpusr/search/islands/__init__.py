"""The default search evolves islands of niches, with fitted constants and restarts."""
