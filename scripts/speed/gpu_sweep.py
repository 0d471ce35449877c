"""Changes one launch setting at a time, and gives the speed over that of the defaults."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import cupy
import numpy as np

from gpusr import Population
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.cuda_source import DEFAULT_SETTINGS
from gpusr.data.dataset import Dataset
from gpusr.evaluation.scorer import Results, Scorer
from speed import workloads
from speed.gpu_generations import timed_fit
from speed.gpu_timing import Figure, Sizes, median_seconds, programs_to_fit, random_programs

_SCORING = {
    "shared_kib": (64, 100, 164, 228),
    "segment_rows": (512, 1024, 4096, 8192),
    "grid_blocks": (4, 16, 256),
}
_FITTING = {
    "program_warps": (1, 2, 8),
    "warp_tiles": (1, 2, 8),
    "fitting_warps": (8, 12),
}
_GENERATIONS = {**_FITTING, "branches": (1,)}
# A longer table has the same working rows, and only takes longer to finish.
_MOST_ROWS = 32_768

Measure = Callable[[CudaBackend], float]
"""It gives the seconds that something takes."""


def _sweep(
    label: str, choices: dict[str, tuple[int, ...]], measure: Measure, sizes: Sizes
) -> Iterator[Figure]:
    def timed(**changes: int) -> float:
        return measure(CudaBackend(cupy, replace(DEFAULT_SETTINGS, **changes)))

    usual = timed()
    for setting, values in choices.items():
        for value in values[: sizes.swept_values]:
            yield f"{label}, {setting}={value}", usual / timed(**{setting: value}), "times as fast"


def _scoring(population: Population, sizes: Sizes, backend: CudaBackend) -> float:
    X, y = workloads.random_table(sizes.usual[1])
    scorer = Scorer(backend, Dataset.read(X, y, None), X.astype(np.float32), fit_intercept=True)
    programs, offsets = population._tensors.map(backend.upload), scorer.table.offsets(range(8))
    score = partial(scorer.score, programs, offsets, Results.empty(cupy, len(population)))
    return median_seconds(score, min(sizes.repeats, 5))


def _fitting(population: Population, sizes: Sizes, backend: CudaBackend) -> float:
    X, y = workloads.random_table(sizes.fitted[1])
    fit = workloads.ConstantFitting(backend, X, y, population).fit
    return median_seconds(fit, min(sizes.repeats, 5))


def _generation(rows: int, sizes: Sizes, backend: CudaBackend) -> float:
    return timed_fit(backend, rows, sizes, sizes.equal_generations).generation


def generations(sizes: Sizes) -> Iterator[Figure]:
    """A setting that changes the order of sums changes the search too, and so its programs."""
    for rows in (min(each, _MOST_ROWS) for each in reversed(sizes.fit_rows)):
        measure = partial(_generation, rows, sizes)
        yield from _sweep(f"a generation, {rows:,} rows", _GENERATIONS, measure, sizes)


def fitting(sizes: Sizes) -> Iterator[Figure]:
    measure = partial(_fitting, programs_to_fit("full", sizes.fitted), sizes)
    yield from _sweep("fitting", _FITTING, measure, sizes)


def scoring(sizes: Sizes) -> Iterator[Figure]:
    for name in workloads.OPERATOR_SETS:
        measure = partial(_scoring, random_programs(name, sizes.usual), sizes)
        yield from _sweep(f"scoring {name}", _SCORING, measure, sizes)
