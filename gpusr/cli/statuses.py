"""Exit statuses."""

RUNS_FAILED = 1
BAD_INPUT = 2
BY_SIGNAL = 128
"""Plus its number."""
INTERRUPTED = 130
BROKEN_PIPE = 141
