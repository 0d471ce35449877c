"""This module names the exit statuses."""

RUNS_FAILED = 1
BAD_INPUT = 2
BY_SIGNAL = 128
"""The status after a signal is this plus the signal's number."""
INTERRUPTED = 130
BROKEN_PIPE = 141
