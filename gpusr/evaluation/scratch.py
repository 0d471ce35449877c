"""The working memory of the fitting kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.expression.tensors import Array


class Scratch:
    """The launches of one worker share it, because they run one after another."""

    def __init__(self, backend: Backend, dtype: np.dtype[Any], planned_bytes: int = 0) -> None:
        """It leaves room for the `planned_bytes` that the search has yet to take."""
        self._backend, self._dtype = backend, dtype
        self._most_reals = backend.fitting_bytes(planned_bytes) // dtype.itemsize
        self._array: Array = None
        self._tickets = backend.xp.zeros(1, np.int32)
        self._largest = 0, 0
        """The numbers and the workers of the largest request."""

    def affordable(self, reals: int) -> int:
        """How many threads or warps can have this many numbers each."""
        return max(self._most_reals // reals, 1)

    def take(self, workers: int, reals: int) -> dict[str, Any]:
        """The arguments that give each worker this many numbers."""
        self._largest = max(self._largest, (workers * reals, workers))
        if self._array is None or len(self._array) < workers * reals:
            self._array = None  # So that both need not fit.
            self._array = self._backend.scratch(workers * reals, self._dtype)
        return {"scratch": self._array, "workers": workers, "tickets": self._tickets}

    def retrying(self, work: Callable[[], None]) -> None:
        """Do work that takes this memory. While memory runs out, do it with half as much."""
        while True:
            try:
                return work()
            except MemoryError:
                if self._largest[1] <= 1:
                    raise
            self._array, self._most_reals, self._largest = None, self._largest[0] // 2, (0, 0)
            # A pool would split the old block and keep it all, and a launch may need the rest.
            self._backend.release_memory()
