"""The working memory of the fitting kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.expression.tensors import Array


class Scratch:
    """The fitters of one worker share it, because their launches run one after another."""

    def __init__(self, backend: Backend, dtype: np.dtype[Any], planned_bytes: int = 0) -> None:
        """It leaves room for the `planned_bytes` that the search has yet to take."""
        self._backend, self._dtype = backend, dtype
        self._most_reals = backend.fitting_bytes(planned_bytes) // dtype.itemsize
        self._array: Array = None

    def affordable(self, reals: int) -> int:
        """How many threads or warps can have this many numbers each."""
        return max(self._most_reals // reals, 1)

    def lend(self, workers: int, reals: int, launch: Callable[[int, Array], None]) -> None:
        """Call `launch` with the workers and their memory, and with fewer if memory runs out."""
        while True:
            try:
                if self._array is None or len(self._array) < workers * reals:
                    self._array = None  # So that both need not fit.
                    self._array = self._backend.scratch(workers * reals, self._dtype)
                return launch(workers, self._array)
            except MemoryError:
                if workers == 1:
                    raise
            workers //= 2
            self._array, self._most_reals = None, workers * reals
            # A pool would split the old block and keep it all, and a launch may need the rest.
            self._backend.release_memory()
