"""Checked tables, samples of their rows, and the map between spaces of variables."""
