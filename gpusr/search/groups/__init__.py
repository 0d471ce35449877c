"""The search for one form whose constants differ between groups of rows."""
