"""This back end runs the kernels on CPU vector units, through ctypes, which releases the GIL."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib import cpu_count
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Launch, Tiling, aligned_zeros, kernel_folder
from gpusr.errors import BackendError, InputError
from gpusr.expression.tensors import Array

SIMD_LEVELS = ("baseline", "avx2", "avx512")
# This many node evaluations repay waking a thread.
_THREAD_WORK = 3e6
# A thread takes at most this many node evaluations from the queue at a time, and fewer if that
# would leave each thread fewer than this many batches.
_BATCH_WORK, _LEAST_BATCHES = 3e5, 8
_SEGMENT_ROWS, _NARROW_ROWS = 4096, 64
_SEGMENT_BYTES = 256 << 10
_FITTING_BYTES = 256 << 20
_CGROUP_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


@cache
def _library(simd: str, dtype: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(kernel_folder() / f"{simd}_{dtype}.so"))


@cache
def _kernel_address(simd: str, dtype: str, kernel: str) -> int:
    return ctypes.cast(getattr(_library(simd, dtype), kernel), ctypes.c_void_p).value or 0


class _Teams(threading.local):
    """`_Teams` holds the helper threads of each calling thread: see cuda_kernels/cpu/team.h."""

    def __init__(self) -> None:
        self._teams: dict[tuple[int, int], tuple[Any, ThreadPoolExecutor, list[Future[int]]]] = {}

    def ready(self, size: int, wanted: int) -> Any:
        """Return the team of this size, with at least `wanted` helpers awake or starting."""
        # A forked child inherits no threads.
        if (key := (os.getpid(), size)) not in self._teams:
            self._teams[key] = (ctypes.c_int64 * 4)(), ThreadPoolExecutor(size - 1, "gpusr"), []
        team, pool, helpers = self._teams[key]
        helpers[:] = [helper for helper in helpers if not helper.done()]
        while len(helpers) < wanted:
            helpers.append(pool.submit(_library("baseline", "float32").help, team))
        return team


_teams = _Teams()


def supported_simd() -> tuple[str, ...]:
    return SIMD_LEVELS[: _library("baseline", "float32").widest_simd() + 1]


def thread_count(n_jobs: int | None) -> int:
    """Return the number of threads.

    As in scikit-learn, -1 means every allowed core, and -2 all but one.
    """
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        return min(cpu_count(), int(limit)) if limit.isdigit() and int(limit) else cpu_count()
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    return int(n_jobs) if n_jobs > 0 else max(1, cpu_count() + 1 + int(n_jobs))


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    scratch_bytes = 8 << 20
    nominal_rate = 5e9

    def __init__(self, n_jobs: int | None = None) -> None:
        self.threads = self.workers = thread_count(n_jobs)
        supported = supported_simd()
        self.simd = os.environ.get("GPUSR_SIMD") or supported[-1]
        if self.simd not in supported:
            raise BackendError(f"GPUSR_SIMD is {self.simd!r}; this CPU runs {', '.join(supported)}")

    def narrowed(self, rows: int, dtype: np.dtype[Any]) -> "CpuBackend":
        """Return a copy with the narrowest vectors whose tile holds the rows, to save padding."""
        narrow = copy(self)
        levels = SIMD_LEVELS[: SIMD_LEVELS.index(self.simd)]
        fitting = (level for level in levels if _library(level, dtype.name).tile_rows() >= rows)
        narrow.simd = next(fitting, self.simd)
        return narrow

    def describe(self) -> str:
        return f"{self.simd}, {self.threads} thread{'s' if self.threads > 1 else ''}"

    def free_bytes(self) -> int:
        # psutil sees the machine's memory, and not the limit of a container.
        limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
        used = psutil.Process().memory_info().rss
        left = [max(int(limit) - used, 0) for limit in limits if limit.isdigit()]
        return min([psutil.virtual_memory().available, *left])

    def fitting_bytes(self, planned: int) -> int:
        return _FITTING_BYTES

    def upload(self, array: NDArray[Any]) -> Array:
        return array

    def download(self, array: Array) -> NDArray[Any]:
        return array

    def scratch(self, count: int, dtype: np.dtype[Any]) -> Array:
        return aligned_zeros(count, dtype)

    def tiling(self, rows: int, columns: int, dtype: np.dtype[Any]) -> Tiling:
        tile_rows = _library(self.simd, dtype.name).tile_rows()
        # A segment should stay in L2, yet be long enough to train the branch predictor.
        cached_rows = max(_SEGMENT_BYTES // (columns * dtype.itemsize), _SEGMENT_ROWS // 4)
        return Tiling(dtype, tile_rows, min(cached_rows, _SEGMENT_ROWS) // tile_rows)

    def fitting_tiling(self, rows: int, dtype: np.dtype[Any]) -> Tiling:
        usual = self.tiling(1, 1, dtype)
        is_too_wide = rows <= _NARROW_ROWS < usual.tile_rows
        return replace(usual, tile_rows=_NARROW_ROWS) if is_too_wide else usual

    def bound_on(self, counter: Array, limit: int) -> int:
        return int(counter[0])

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def _function(self, launch: Launch) -> int:
        """Return the kernel's address in the library that is built for its dtype and tiles."""
        tiling, simd = launch.tiling, self.simd
        dtype = tiling.dtype.name if tiling else "float32"
        if tiling and tiling.tile_rows < _library(simd, dtype).tile_rows():
            simd += "_narrow"
        return _kernel_address(simd, dtype, launch.kernel)

    def sequence(self, launches: Sequence[Launch]) -> Callable[[], None]:
        work = sum(launch.count * launch.item_cost for launch in launches)
        most_items = max(launch.count for launch in launches)
        threads = min(self.threads, most_items, int(work / _THREAD_WORK))
        # Each row has the layout of `Launch` in cuda_kernels/cpu/team.h.
        fresh = np.zeros((len(launches), 6), np.int64)
        for row, launch in zip(fresh, launches, strict=True):
            batch = min(
                _BATCH_WORK / launch.item_cost, launch.count / (_LEAST_BATCHES * self.threads)
            )
            row[:4] = self._function(launch), self._address(launch.struct), 0, max(int(batch), 1)
        states = fresh.copy()
        lead = _library("baseline", "float32").lead
        address = ctypes.c_void_p(self._address(states))

        def start() -> None:
            states[:] = fresh
            team = _teams.ready(self.threads, threads - 1) if threads > 1 else None
            lead(team, address, len(launches))

        return start
