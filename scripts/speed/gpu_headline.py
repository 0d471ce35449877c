"""What a GPU gains over all of the machine's CPU cores."""

import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np

from gpusr import Evaluator, SymbolicRegressor
from gpusr.backends.choice import choose_backend
from gpusr.backends.cpu import CpuBackend, thread_count
from gpusr.search.slices import Slices
from speed import workloads
from speed.gpu_generations import timed_fit
from speed.gpu_timing import (
    Figure,
    Sizes,
    evaluator,
    median_seconds,
    programs_to_fit,
    random_programs,
    scoring_rate,
)
from speed.timing import seconds

_TEST_ROWS = 10_000
# Enough for every core, and a CPU's rate does not grow with more.
_CPU_PROGRAMS = 10_000
_COMPARED_FITS = 1000

NAMES = {"cuda": "GPU", "cpu": f"{thread_count(-1)} CPU cores"}
_AGAINST = f"GPU against {NAMES['cpu']}"


def estimator_on(backend: str, sizes: Sizes, **limits: float) -> SymbolicRegressor:
    options = {"backend": backend, "n_jobs": -1, "random_state": 0}
    return SymbolicRegressor(**options, **sizes.fit_options, **limits)


@cache
def warm_up(rows: int) -> None:
    """So that no timed fit of so many rows compiles, imports or loads anything."""
    for backend in NAMES:
        estimator = SymbolicRegressor(backend=backend, generations=1, population_size=50)
        estimator.fit(*workloads.random_table(min(rows, 10_000)))


def generations(sizes: Sizes) -> Iterator[Figure]:
    """With the same population, working rows and generations on both."""
    for rows in sizes.fit_rows:
        warm_up(rows)
        label, found = f"{sizes.population:,} children, {rows:,} rows", []
        for backend, name in NAMES.items():
            device = choose_backend(backend, thread_count(-1))
            found.append(timed_fit(device, rows, sizes, sizes.equal_generations))
            yield f"{label}, a generation, {name}", 1000 * found[-1].generation, "ms"
            yield f"{label}, a fit of {sizes.equal_generations}, {name}", found[-1].whole, "s"
        for part, gpu, cpu in zip(("a generation", "the fit"), *found, strict=True):
            yield f"{label}, {part}, {_AGAINST}", cpu / gpu, "times as fast"


def _fit_seconds(estimator: SymbolicRegressor, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the seconds of a fit, and those in which it launches or awaits its generations."""
    run, spent = Slices.run, []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = run(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    with patch.object(Slices, "run", timed):
        return seconds(partial(estimator.fit, X, y)), sum(spent)


def default_fits(sizes: Sizes) -> Iterator[Figure]:
    """With no options, each back end takes a population of its own."""
    for rows in sizes.fit_rows:
        warm_up(rows)
        (X, y), times = workloads.hard_table(rows + _TEST_ROWS), []
        for backend, name in NAMES.items():
            estimator, label = estimator_on(backend, sizes), f"a default fit of {rows:,} rows"
            whole, in_kernels = _fit_seconds(estimator, X[:rows], y[:rows])
            times.append(whole)
            yield f"{label}, {name}, time", whole, "s"
            yield f"{label}, {name}, in the search's kernels", in_kernels, "s"
            yield f"{label}, {name}, work", estimator.history_[-1]["evaluations"], "children"
            yield f"{label}, {name}, test error", 1 - estimator.score(X[rows:], y[rows:]), "1 - R2"
            yield f"{label}, {name}, size", estimator.model_.size, "nodes"
        yield f"{label}, {_AGAINST}", times[1] / times[0], "times as fast"


def scoring(sizes: Sizes) -> Iterator[Figure]:
    rows = sizes.usual[1]
    cores = Evaluator(*workloads.random_table(rows), backend="cpu", n_jobs=-1)
    for name in workloads.OPERATOR_SETS:
        population = random_programs(name, sizes.usual)
        gpu = scoring_rate(evaluator(rows), population.to("cuda"), rows, sizes.repeats)
        yield f"scoring {name}, GPU", gpu, "nodes/s"
        # Where float32 barely holds a value, one back end may overflow and not the other.
        sample = population[:_CPU_PROGRAMS]
        cpu = scoring_rate(cores, sample[cores.score(sample).valid], rows, min(sizes.repeats, 3))
        yield f"scoring {name}, {_AGAINST}", gpu / cpu, "times as fast"


def fitting(sizes: Sizes) -> Iterator[Figure]:
    X, y = workloads.random_table(sizes.fitted[1])
    for name in workloads.OPERATOR_SETS:
        population, label = programs_to_fit(name, sizes.fitted), f"fitting constants, {name}"
        there = workloads.ConstantFitting(choose_backend("cuda"), X, y, population)
        rate = len(population) / median_seconds(there.fit, sizes.repeats)
        yield f"{label}, GPU", rate, "programs/s"
        here = workloads.ConstantFitting(CpuBackend(-1), X, y, sample := population[:_CPU_PROGRAMS])
        cpu_rate = len(sample) / median_seconds(here.fit, min(sizes.repeats, 3))
        yield f"{label}, {_AGAINST}", rate / cpu_rate, "times as fast"
        gpu, cpu = (workloads.errors(each.programs(_COMPARED_FITS), X, y) for each in (there, here))
        for word, worse in (("above", gpu > 1.01 * cpu), ("below", cpu > 1.01 * gpu)):
            yield f"{label}, errors 1% {word} the CPU's", float(np.mean(worse)), "of the programs"
