"""Times the generations of the default search, and on a GPU each kernel in them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import cupy
import numpy as np

from gpusr import SymbolicRegressor
from gpusr.backends.base import Backend
from gpusr.backends.cuda import Call, CudaBackend
from gpusr.backends.cuda_source import WARP
from speed import workloads
from speed.gpu_timing import Figure, Sizes
from speed.timing import seconds

_BRANCHES = {None: "", 0: " of the mains", 1: " of the restarts"}
_MOST_KERNELS = 32

table = cache(workloads.hard_table)


class Timing(NamedTuple):
    generation: float
    """The median seconds of the later generations, in which programs have grown."""
    whole: float


def timed_fit(backend: Backend, rows: int, sizes: Sizes, generations: int) -> Timing:
    """A fit whose population, working rows and generations are the same on any back end."""
    effort = {"population_size": sizes.population, "generations": generations}
    estimator = SymbolicRegressor(backend=backend.name, n_jobs=-1, random_state=0, **effort)
    X, y = table(rows)
    with patch("gpusr.search.loop.choose_backend", return_value=backend):
        whole = seconds(lambda: estimator.fit(X, y))
    steps = np.diff([row["seconds"] for row in estimator.history_])
    # The last step holds the last refinement too.
    return Timing(float(np.median(steps[(len(steps) - 1) // 2 : -1])), whole)


class ProfiledBackend(CudaBackend):
    """It records an event before and after each launch, and has the warps add up their lives."""

    def __init__(self) -> None:
        super().__init__(cupy)
        self._events: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._warp_times = cupy.zeros(_MOST_KERNELS, np.uint64)

    def _run(self, call: Call) -> None:
        name = call.launch.kernel + _BRANCHES[call.launch.branch]
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        self._events[name].append((start, end))
        place = [*self._events].index(name)
        call.launch.struct["warp_time"] = self._address(self._warp_times[place:])
        start.record()
        super()._run(call)
        end.record()

    def figures(self, label: str, generations: int) -> Iterator[Figure]:
        cupy.cuda.runtime.deviceSynchronize()
        warp_times = self.download(self._warp_times).tolist()
        for (name, pairs), nanoseconds in zip(self._events.items(), warp_times, strict=False):
            milliseconds = sum(cupy.cuda.get_elapsed_time(*pair) for pair in pairs)
            share = nanoseconds / 1e6 / milliseconds / (self._resident_threads / WARP)
            yield f"{label}, {name}", milliseconds / generations, "ms a generation"
            yield f"{label}, {name}, warp slots in use", 100 * share, "%"


def profiles(sizes: Sizes) -> Iterator[Figure]:
    """The mains' launches overlap the restarts', so the times add up to more than a generation."""
    for rows in sizes.fit_rows:
        backend = ProfiledBackend()
        timed_fit(backend, rows, sizes, sizes.equal_generations)
        yield from backend.figures(f"{rows:,} rows", sizes.equal_generations)
