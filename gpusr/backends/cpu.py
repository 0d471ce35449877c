"""The kernels on CPU vector units, through ctypes, which releases the GIL."""

import ctypes
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib import cpu_count
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Tiling, aligned_zeros, kernel_folder
from gpusr.errors import BackendError, InputError
from gpusr.expression.tensors import Array

SIMD_LEVELS = ("baseline", "avx2", "avx512")
# In node evaluations: what repays waking a thread, and what it takes from the queue at a time.
_THREAD_WORK = 3e6
_BATCH_WORK = 3e5
_SEGMENT_ROWS = 4096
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
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """A thread pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, "gpusr")


def supported_simd() -> tuple[str, ...]:
    return SIMD_LEVELS[: _library("baseline", "float32").widest_simd() + 1]


def thread_count(n_jobs: int | None) -> int:
    """The number of threads. As in scikit-learn, -1 is every allowed core, -2 all but one."""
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

    def bound_on(self, counter: Array, limit: int) -> int:
        return int(counter[0])

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def _run(self, kernel: str, struct: NDArray[Any], tiling: Tiling | None, cost: float) -> None:
        function = getattr(_library(self.simd, tiling.dtype.name if tiling else "float32"), kernel)
        count = int(struct["count"][0])
        queue = (ctypes.c_int64 * 3)(0, max(1, int(_BATCH_WORK / cost)), 0)
        threads = min(self.threads, count, int(count * cost / _THREAD_WORK))
        helpers: list[Future[int]] = []
        try:
            for _ in range(threads - 1):
                pool = _pool(os.getpid(), self.threads - 1)
                helpers.append(pool.submit(function, struct.ctypes, queue))
            function(struct.ctypes, queue)
            if helpers:
                wait(helpers)
        except BaseException:
            # After Ctrl-C, no helper may go on writing to arrays that are about to be freed.
            queue[0] = count
            wait(helpers)
            raise
