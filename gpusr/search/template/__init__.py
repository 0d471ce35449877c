"""The search for the constants of the user's own form."""
