"""The search for the holes of a template."""
