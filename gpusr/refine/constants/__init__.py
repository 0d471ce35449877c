"""Fits the constants of one form, for all rows or by group, and works out their errors."""
