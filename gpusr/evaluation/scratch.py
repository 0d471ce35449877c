"""This module manages the working memory of the fitting kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.expression.tensors import Array


class Scratch:
    """A `Scratch` holds an array for each concurrent branch, which its launches share."""

    def __init__(
        self, backend: Backend, dtype: np.dtype[Any], planned_bytes: int = 0, branches: int = 1
    ) -> None:
        """Leave room for the `planned_bytes` that the search has yet to take."""
        self._backend, self._dtype = backend, dtype
        count = min(branches, backend.branches)
        self._most_reals = backend.fitting_bytes(planned_bytes) // (count * dtype.itemsize)
        self._arrays: list[Array] = [None] * count
        self._tickets = [backend.xp.zeros(1, np.int32) for _ in range(count)]
        self._largest = 0
        """The size, in numbers, of the largest request that fewer workers would make smaller."""

    def affordable(self, reals: int) -> int:
        """Return how many threads or blocks of a branch can have `reals` numbers each."""
        return max(self._most_reals // reals, 1)

    def take(self, workers: int, reals: int, branch: int = 0) -> dict[str, Any]:
        """Return the kernel arguments that give each worker `reals` numbers of memory."""
        index = branch % len(self._arrays)
        size = workers * reals
        if workers > 1:
            self._largest = max(self._largest, size)
        if self._arrays[index] is None or len(self._arrays[index]) < size:
            self._arrays[index] = None  # The old array is freed first, so both need not fit.
            self._arrays[index] = self._backend.scratch(size, self._dtype)
        return {"scratch": self._arrays[index], "workers": workers, "tickets": self._tickets[index]}

    def retrying(self, work: Callable[[], None]) -> None:
        """Call `work`, and retry with half the working memory whenever memory runs out."""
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
