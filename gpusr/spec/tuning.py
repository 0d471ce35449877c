"""These settings say how a search works and for how long, but not which formulas are allowed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

INGREDIENTS = (
    "constants",
    "terms",
    "products",
    "transforms",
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
    "catalogue",
    "interactions",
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
        """Return whether only time limits the search. Only then may it depend on the machine."""
        return bool(self.seconds) and not self.has_work_limit


@dataclass(frozen=True)
class Placement:
    """A `Placement` says where a search's workers run: on this machine, or under a scheduler."""

    workers: int | None
    scheduler: str | None
    n_jobs: int | None
    """The number of threads as the user gave it, since each worker counts its own cores."""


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
    """The names of the `INGREDIENTS` that the search does without."""

    @property
    def is_plain(self) -> bool:
        """Return whether the search is plain genetic programming, as under Keijzer's recipe."""
        return self.strategy == "gp" or self.recipe == "keijzer"

    def uses(self, ingredient: str) -> bool:
        return ingredient not in self.left_out
