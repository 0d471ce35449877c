"""What the GPU benchmarks share: their sizes, their programs and their clock."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy

from gpusr import Evaluator, Population
from speed import workloads
from speed.timing import seconds

Figure = tuple[str, float, str]
"""A name, a value and a unit."""
Shape = tuple[int, int]
"""Programs and rows."""


@dataclass(frozen=True)
class Sizes:
    usual: Shape
    extremes: tuple[Shape, ...]
    evolved: Shape
    fitted: Shape
    generations: int
    fit_rows: tuple[int, ...]
    population: int
    equal_generations: int
    """Those of the fits with that population, which set a GPU against the CPU."""
    fit_options: dict[str, int]
    """In place of the defaults, which would take the emulated device hours."""
    laws: int
    repeats: int
    swept_values: int | None
    """The most alternatives that the sweep tries for a setting."""


REAL = Sizes(
    usual=(100_000, 16_384),
    extremes=((1_000_000, 128), (100, 10_000_000)),
    evolved=(1_000_000, 1000),
    fitted=(100_000, 1000),
    generations=30,
    fit_rows=(1000, 1_000_000),
    population=33_000,
    equal_generations=100,
    fit_options={},
    laws=20,
    repeats=11,
    swept_values=None,
)
TINY = Sizes(
    usual=(17, 100),
    extremes=((34, 60),),
    evolved=(50, 100),
    fitted=(5, 100),
    generations=3,
    fit_rows=(100, 300),
    population=40,
    equal_generations=3,
    fit_options={"population_size": 50, "generations": 3},
    laws=1,
    repeats=1,
    swept_values=1,
)


def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    """Wall time until the GPU has finished, after one call that compiles and warms up."""

    def finished() -> None:
        call()
        cupy.cuda.runtime.deviceSynchronize()

    finished()
    return statistics.median(seconds(finished) for _ in range(repeats))


def scoring_rate(scorer: Evaluator, population: Population, rows: int, repeats: int) -> float:
    call, work = workloads.scoring_job(scorer, population, *workloads.random_table(rows))
    return work / median_seconds(call, repeats)


@cache
def evaluator(rows: int) -> Evaluator:
    return Evaluator(*workloads.random_table(rows), backend="cuda")


@cache
def random_programs(name: str, shape: Shape) -> Population:
    count, rows = shape
    return workloads.finite_programs(evaluator(rows), workloads.OPERATOR_SETS[name], count)


@cache
def programs_to_fit(name: str, shape: Shape) -> Population:
    count, rows = shape
    return workloads.programs_to_fit(evaluator(rows), workloads.OPERATOR_SETS[name], count)
