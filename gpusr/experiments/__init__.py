"""This package runs studies that are described in YAML, and stores and reports their results."""
