"""This package checks tables, samples their rows, and maps between the spaces of variables."""
