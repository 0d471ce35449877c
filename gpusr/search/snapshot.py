"""A search between two generations, as plain data: for warm starts, pickles and checkpoints."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from gpusr.evaluation.dataset import Dataset
from gpusr.expression.program import Node, Program
from gpusr.options import Options, operators_of, size_limit

# Raise it when a strategy's state changes. An older snapshot then goes on from its formulas.
SEARCH_VERSION = 1
_FREE_TO_CHANGE = (
    *("generations", "max_evaluations", "max_time"),
    *("backend", "n_jobs", "verbose"),
    # Their own fields hold the values that were used.
    *("random_state", "population_size"),
)

State = dict[str, Any]
"""What JSON can hold, and NumPy arrays."""


def stored_programs(programs: Iterable[Program]) -> list[Any]:
    return [[list(node) for node in program] for program in programs]


def restored_programs(stored: list[Any]) -> list[Program]:
    return [tuple(Node(*node) for node in program) for program in stored]


def _settings(options: Options) -> dict[str, Any]:
    settings = {option.name: getattr(options, option.name) for option in fields(Options)}
    kept = {name: value for name, value in settings.items() if name not in _FREE_TO_CHANGE}
    return dict(json.loads(json.dumps(kept)))


def identity_of(data: Dataset, options: Options) -> dict[str, Any]:
    """All that a state's scores and shapes rest on."""
    effective = {"operators": list(operators_of(options)), "max_size": size_limit(options)}
    return {"data": data.digest, **_settings(options), **effective}


@dataclass(frozen=True)
class Snapshot:
    identity: dict[str, Any]
    seed: int
    population_size: int
    history: list[dict[str, Any]]
    formulas: list[str]
    """The front so far."""
    state: State | None
    search_version: int = SEARCH_VERSION

    def differences(self, data: Dataset, options: Options, *, any_seed: bool = False) -> list[str]:
        """What keeps a search of this data with these options from being the same one."""
        stored = _settings(Options()) | self.identity
        found = [key for key, value in identity_of(data, options).items() if stored[key] != value]
        if options.population_size not in (None, self.population_size):
            found.append("population_size")
        if not any_seed and options.random_state not in (None, self.seed):
            found.append("random_state")
        return found
