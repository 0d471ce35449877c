"""A search between two generations, as plain data: for warm starts, pickles and checkpoints."""

from dataclasses import dataclass
from typing import Any

# Raise it when a strategy's state changes. An older snapshot then goes on from its formulas.
SEARCH_VERSION = 1

State = dict[str, Any]
"""What JSON can hold, and NumPy arrays."""


@dataclass(frozen=True)
class Snapshot:
    identity: dict[str, Any]
    """The data and the settings that the state rests on."""
    seed: int
    population_size: int
    history: list[dict[str, Any]]
    formulas: list[str]
    """The front so far."""
    state: State | None
    search_version: int = SEARCH_VERSION
