"""Changes one launch setting at a time, and gives the speed over that of the defaults."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import numpy as np

from gpusr import Population
from gpusr.backends.base import Kernel
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.cuda_source import DEFAULT_SETTINGS
from gpusr.data.dataset import Dataset
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.scorer import Results, Scorer
from speed import workloads
from speed.gpu_timing import Figure, Sizes, median_seconds, programs_to_fit, random_programs

_BLOCK_THREADS = (64,)
_SCORING = {
    "shared_kib": (64, 100, 164, 228),
    "segment_rows": (512, 1024, 4096, 8192),
    "grid_blocks": (4, 16, 256),
    "most_lane_rows": (4, 8),
    "block_threads": _BLOCK_THREADS,
}
_FITTING = {"fitting_warps": (4, 8, 16, 24), "block_threads": _BLOCK_THREADS}
_COMPILED_IN = ("most_lane_rows", "block_threads")

Prepare = Callable[[CudaBackend], Callable[[], Any]]


def other_builds(sizes: Sizes) -> Iterator[tuple[CudaBackend, list[Kernel]]]:
    """The kernels that the sweep compiles with other options than the default ones."""
    for threads in _BLOCK_THREADS if sizes.may_recompile else ():
        backend = CudaBackend(cupy, replace(DEFAULT_SETTINGS, block_threads=threads))
        dtype = np.dtype(np.float32)
        scoring = "sum_fast", backend.tiling(sizes.usual[1], len(workloads.VARIABLES), dtype)
        yield backend, [*Fitter.kernels(backend, dtype), scoring]


def _sweep(
    label: str, choices: dict[str, tuple[int, ...]], prepare: Prepare, sizes: Sizes
) -> Iterator[Figure]:
    def timed(**changes: int) -> float:
        backend = CudaBackend(cupy, replace(DEFAULT_SETTINGS, **changes))
        return median_seconds(prepare(backend), min(sizes.repeats, 5))

    usual = timed()
    for setting, values in choices.items():
        for value in values if sizes.may_recompile or setting not in _COMPILED_IN else ():
            yield f"{label}, {setting}={value}", usual / timed(**{setting: value}), "times as fast"


def _scoring(population: Population, rows: int, backend: CudaBackend) -> Callable[[], Any]:
    X, y = workloads.random_table(rows)
    scorer = Scorer(backend, Dataset.read(X, y, None), X.astype(np.float32), fit_intercept=True)
    programs, offsets = population._tensors.map(backend.upload), scorer.table.offsets(range(8))
    return partial(scorer.score, programs, offsets, Results.empty(cupy, len(population)))


def _fitting(population: Population, rows: int, backend: CudaBackend) -> Callable[[], Any]:
    return workloads.ConstantFitting(backend, *workloads.random_table(rows), population).fit


def scoring(sizes: Sizes) -> Iterator[Figure]:
    for name in workloads.OPERATOR_SETS:
        prepare = partial(_scoring, random_programs(name, sizes.usual), sizes.usual[1])
        yield from _sweep(f"scoring {name}", _SCORING, prepare, sizes)


def fitting(sizes: Sizes) -> Iterator[Figure]:
    prepare = partial(_fitting, programs_to_fit("full", sizes.fitted), sizes.fitted[1])
    yield from _sweep("fitting", _FITTING, prepare, sizes)
