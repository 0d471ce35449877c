"""Scoring programs against a table."""
