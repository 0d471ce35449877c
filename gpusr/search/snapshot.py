"""A `Snapshot` is a search as plain data, for warm starts, pickles and checkpoints."""

from dataclasses import dataclass
from typing import Any

State = dict[str, Any]
"""A state holds what JSON can, and NumPy arrays."""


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
    search_version: int = 1
    """The version of the strategy's state."""
