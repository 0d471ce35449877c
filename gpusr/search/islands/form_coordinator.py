"""What the searches with groups and with holes share: islands that keep their variables."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.refine.constants.group_pipeline import GroupPipeline
from gpusr.refine.constants.hole_pipeline import HolePipeline
from gpusr.search.budget import Budget
from gpusr.search.islands.remote import worker_for
from gpusr.search.islands.variable_choice import as_variables
from gpusr.search.islands.worker import IslandWorker, Problem
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

# With no limit, so many generations may pass without a better form.
_NOISE_PATIENCE = 400


class FormCoordinator(ABC):
    budget: Budget
    pipeline: GroupPipeline | HolePipeline
    _patience: ClassVar[int]
    """The generations that may pass without a better form, after an exact one."""

    def __init__(self, spec: SearchSpec, first_review: int) -> None:
        self._spec, self._rng = spec, np.random.default_rng(spec.tuning.seed)
        self._next_review = first_review
        self._generation, self._best_length, self._best_since = 0, math.inf, 0

    def _make_worker(self, backend: Backend | Cluster, problem: Problem) -> None:
        self._rows, self._worker = problem.rows, worker_for(backend, problem, self.budget)

    def _start_worker(self, seed: int | None = None) -> None:
        self._seed = int(self._rng.integers(2**63)) if seed is None else seed
        noise = self.pipeline.noise.of_rows(self._rows.row_positions())
        self._worker.start(noise, self._seed, as_variables(range(self._rows.X.shape[1])))

    def _restart(self) -> None:
        """Under a new noise."""
        self._best_length, self._next_review = math.inf, 2 * self._generation
        self._start_worker()

    @abstractmethod
    def _send_front(self) -> None: ...

    def state(self) -> State:
        return {
            "random": self._rng.bit_generator.state,
            "progress": [self._generation, self._best_length, self._best_since, self._next_review],
            "pipeline": self.pipeline.state(),
            "seed": self._seed,
            "worker": self._worker.state() if isinstance(self._worker, IslandWorker) else None,
        }

    def restore(self, state: State) -> None:
        self.pipeline.restore(state["pipeline"])
        self._rng.bit_generator.state = state["random"]
        self._generation, self._best_length, self._best_since, self._next_review = state["progress"]
        self._start_worker(state["seed"])
        if state["worker"] and isinstance(self._worker, IslandWorker):
            self._worker.restore(state["worker"])
        else:
            self._send_front()

    def has_converged(self) -> bool:
        waited = self._generation - self._best_since
        if not self.pipeline.relative_loss():
            return waited >= self._patience + self._best_since // 4
        patience = max(_NOISE_PATIENCE / self.budget.pace, 3 * self._best_since)
        return not self._spec.limits.seconds and waited >= patience
