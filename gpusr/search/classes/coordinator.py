"""A search for each class against the rest. They share one budget, and each generation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.copies import as_observations
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import by_class
from gpusr.refine.class_choice import ClassChoice
from gpusr.refine.loss_pipeline import LossPipeline
from gpusr.search.budget import Budget
from gpusr.search.islands.coordinator import IslandCoordinator
from gpusr.search.islands.layout import child_bytes
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

_JOINT_ROWS = 8192


class ClassCoordinator:
    state_version = IslandCoordinator.state_version

    def __init__(
        self, data: Dataset, backend: Backend | Cluster, spec: SearchSpec, started: float
    ) -> None:
        assert data.classes
        rows, count = as_observations(data.weighted_rows()), len(data.classes)
        variables, each = spec.variables(rows), child_bytes(spec, len(rows))
        variables.check(data, spec.tuning.dtype)
        self.budget = Budget.for_islands(spec, backend, count * len(rows), started, each, 1, count)
        self._searches = [
            IslandCoordinator(
                replace(rows, y=1.0 * (rows.y == code)),
                backend,
                replace(spec, tuning=replace(spec.tuning, seed=spec.tuning.seed + code)),
                started,
                (self.budget, variables),
            )
            for code in range(count)
        ]
        pipelines = [cast(LossPipeline, each.pipeline) for each in self._searches]
        working = by_class(rows, _JOINT_ROWS, np.random.default_rng(spec.tuning.seed))
        self.pipeline = ClassChoice(rows, working, spec, variables, pipelines, self._is_half_spent)

    def _is_half_spent(self) -> bool:
        return self.budget.share_used() > 0.5

    def start_from(self, earlier: Sequence[str]) -> None:
        for search in self._searches:
            search.start_from(earlier)

    def generation(self, count: int) -> int:
        each, rest = divmod(count, len(self._searches))
        shares = (each + (place < rest) for place in range(len(self._searches)))
        pairs = zip(self._searches, shares, strict=True)
        return sum(s.generation(n) for s, n in pairs if n and not self.budget.out_of_time())

    def has_converged(self) -> bool:
        return all(search.has_converged() for search in self._searches)

    def state(self) -> State:
        return {"searches": [search.state() for search in self._searches]}

    def restore(self, state: State) -> None:
        for search, own in zip(self._searches, state["searches"], strict=True):
            search.restore(own)

    def conclude(self) -> None:
        for search in self._searches:
            if not self.budget.is_past_deadline():
                search.conclude()
