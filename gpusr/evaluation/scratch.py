"""The working memory of the fitting kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.expression.tensors import Array


class Scratch:
    """Launches that run one after another share an array. Branches that run at once do not."""

    def __init__(
        self, backend: Backend, dtype: np.dtype[Any], planned_bytes: int = 0, branches: int = 1
    ) -> None:
        """It leaves room for the `planned_bytes` that the search has yet to take."""
        self._backend, self._dtype = backend, dtype
        count = min(branches, backend.branches)
        self._most_reals = backend.fitting_bytes(planned_bytes) // (count * dtype.itemsize)
        self._arrays: list[Array] = [None] * count
        self._tickets = [backend.xp.zeros(1, np.int32) for _ in range(count)]
        self._largest = 0
        """The numbers of the largest request that fewer workers would make smaller."""

    def affordable(self, reals: int) -> int:
        """How many threads or blocks of a branch can have this many numbers each."""
        return max(self._most_reals // reals, 1)

    def take(self, workers: int, reals: int, branch: int = 0) -> dict[str, Any]:
        """The arguments that give each worker this many numbers."""
        own, size = branch % len(self._arrays), workers * reals
        self._largest = max(self._largest, size * (workers > 1))
        if self._arrays[own] is None or len(self._arrays[own]) < size:
            self._arrays[own] = None  # So that both need not fit.
            self._arrays[own] = self._backend.scratch(size, self._dtype)
        return {"scratch": self._arrays[own], "workers": workers, "tickets": self._tickets[own]}

    def retrying(self, work: Callable[[], None]) -> None:
        """Do work that takes this memory. While memory runs out, do it with half as much."""
        while True:
            try:
                return work()
            except MemoryError:
                if not self._largest:
                    raise
            self._arrays = [None] * len(self._arrays)
            self._most_reals, self._largest = self._largest // 2, 0
            # A pool would split the old block and keep it all, and a launch may need the rest.
            self._backend.release_memory()
