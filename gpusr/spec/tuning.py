"""How a search works, and how long. None of it changes which formulas are allowed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

INGREDIENTS = (
    "constants",
    "terms",
    "products",
    "rationals",
    "restarts",
    "extension",
    "screening",
    "pursuit",
    "subsamples",
    "polish",
    "reductions",
    "enumeration",
    "probes",
    "switches",
)
"""The parts of the default search that a benchmark can leave out, to measure what each adds."""


@dataclass(frozen=True)
class Limits:
    generations: int | None
    evaluations: int | None
    seconds: float | None

    @property
    def has_work_limit(self) -> bool:
        return bool(self.generations or self.evaluations)

    @property
    def exist(self) -> bool:
        return self.has_work_limit or bool(self.seconds)

    @property
    def ends_by_clock(self) -> bool:
        """Only such a search may depend on its threads, or on what else uses the machine."""
        return bool(self.seconds) and not self.has_work_limit


@dataclass(frozen=True)
class Placement:
    """Several workers for one search: so many on this machine, or those of a Dask scheduler."""

    workers: int | None
    scheduler: str | None
    n_jobs: int | None
    """As the user gave it, since each worker counts its own cores."""


@dataclass(frozen=True)
class Tuning:
    strategy: str
    recipe: str
    feature_scaling: str
    dtype: np.dtype[Any]
    population_size: int | None
    seed: int
    backend: str
    threads: int
    placement: Placement | None = None
    left_out: frozenset[str] = frozenset()
    """Names from `INGREDIENTS`."""

    @property
    def is_plain(self) -> bool:
        """Whether the search is plain genetic programming, which Keijzer's recipe needs too."""
        return self.strategy == "gp" or self.recipe == "keijzer"

    def uses(self, ingredient: str) -> bool:
        return ingredient not in self.left_out
