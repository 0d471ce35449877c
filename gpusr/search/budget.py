"""When a search stops, and how large its population is."""

import math
import time

from gpusr.backends.base import Backend
from gpusr.options import Options, size_limit
from gpusr.search.evolution import member_bytes
from gpusr.search.islands import ISLAND_CHILDREN, island_bytes

_DEFAULT_SECONDS = 10
_HURRIED_SECONDS = 0.6

_AIMED_GENERATIONS = 300
# What breeding and lowering a program cost, in rows.
_OVERHEAD_ROWS = 400
_MIN_POPULATION = 100
_MAX_POPULATION = {"cpu": 100_000, "cuda": 1_000_000}
_POPULATION_MEMORY_SHARE = 0.25

# What making and fitting a child of the default search costs, in node evaluations of the scorer.
_CHILD_COST = {"cpu": 20_000, "cuda": 200_000}
_EXPLORING_GENERATIONS = {"cpu": 5000, "cuda": 2000}
_DEFAULT_GENERATIONS = 1500
# The long run and four scouts each have a population.
_MOST_POPULATIONS = 5
_MIN_CHILDREN = 512
# The rows on which formulas are compared, for a search of the default length on a CPU.
_WORKING_ROWS, _MAX_WORKING_ROWS = 2048, 16_384
# The share of a time limit that is kept for polishing, and what settling takes.
_POLISH_SHARE, _MAX_POLISH_SECONDS = 0.05, 2.0
_SETTLE_SECONDS, _SETTLE_SECONDS_PER_ROW, _MAX_SETTLE_SHARE = 0.15, 2e-6, 0.3


def _has_work_limit(options: Options) -> bool:
    return bool(options.generations or options.max_evaluations)


def _ends_by_clock(options: Options) -> bool:
    """Only such a search may depend on its threads, or on what else uses the machine."""
    return bool(options.max_time) and not _has_work_limit(options)


def _planned_seconds(options: Options) -> float:
    return _DEFAULT_SECONDS if _has_work_limit(options) else options.max_time or _DEFAULT_SECONDS


def _largest_population(options: Options, backend: Backend, bytes_each: float) -> float:
    memory = _POPULATION_MEMORY_SHARE * backend.total_bytes
    if _ends_by_clock(options):
        memory /= backend.sharers
    return min(memory / bytes_each, _MAX_POPULATION[backend.name])


class Budget:
    """Defaults rest on the back end's nominal rate, never on a clock, so that runs repeat."""

    def __init__(self, options: Options, started: float, population: float) -> None:
        self.started = started
        self._deadline = started + (options.max_time or math.inf)
        self._polish_until = self._search_until = self._deadline
        self.is_open_ended = not _has_work_limit(options)
        """Whether the user set no amount of work, so that an exact fit may end the search."""

        if options.max_evaluations:
            population = min(population, options.max_evaluations // 30)
        self.population_size = options.population_size or max(int(population), _MIN_POPULATION)
        self.evaluations = min(
            (options.generations or math.inf) * self.population_size,
            options.max_evaluations or math.inf,
        )
        self.working_rows = _WORKING_ROWS

    @classmethod
    def for_evolution(
        cls, options: Options, backend: Backend, rows: int, started: float
    ) -> "Budget":
        rate = backend.nominal_rate / (size_limit(options) * (rows + _OVERHEAD_ROWS))
        affordable = rate * _planned_seconds(options)
        largest = _largest_population(options, backend, member_bytes(size_limit(options)))
        budget = cls(options, started, min(affordable / _AIMED_GENERATIONS, largest))
        budget._limit_by_default(options, affordable, 1000)
        return budget

    @classmethod
    def for_exploration(
        cls, options: Options, backend: Backend, rows: int, started: float
    ) -> "Budget":
        rate = backend.nominal_rate / _CHILD_COST[backend.name]
        if backend.name == "cpu" and _ends_by_clock(options):
            rate *= backend.workers
        affordable = rate * _planned_seconds(options)
        population = max(affordable / _EXPLORING_GENERATIONS[backend.name], _MIN_CHILDREN)
        child_bytes = island_bytes(ISLAND_CHILDREN, size_limit(options)) / ISLAND_CHILDREN
        largest = _largest_population(options, backend, _MOST_POPULATIONS * child_bytes)
        budget = cls(options, started, min(population, largest))
        budget._limit_by_default(options, affordable, _DEFAULT_GENERATIONS)
        growth = math.sqrt(max(budget.population_size / _MIN_CHILDREN, 1))
        budget.working_rows = min(int(_WORKING_ROWS * growth), _MAX_WORKING_ROWS)
        if seconds := options.max_time:
            for settling in (_SETTLE_SECONDS, _SETTLE_SECONDS_PER_ROW * rows):
                budget._polish_until -= min(settling, _MAX_SETTLE_SHARE * seconds)
            polishing = min(_POLISH_SHARE * seconds, _MAX_POLISH_SECONDS)
            budget._search_until = budget._polish_until - polishing
        return budget

    def _limit_by_default(self, options: Options, affordable: float, generations: float) -> None:
        if self.is_open_ended and options.max_time is None:
            generations = min(max(affordable // self.population_size, 20), generations)
            self.evaluations = generations * self.population_size

    def hurry(self) -> None:
        """After Ctrl-C, what is left to do gets a moment."""
        self._deadline = min(self._deadline, time.monotonic() + _HURRIED_SECONDS)
        self._polish_until = min(self._polish_until, self._deadline - _HURRIED_SECONDS / 2)

    def out_of_time(self) -> bool:
        return time.monotonic() >= self._search_until

    def is_overdue(self) -> bool:
        return time.monotonic() >= self._polish_until

    def is_past_deadline(self) -> bool:
        return time.monotonic() >= self._deadline

    def share_used(self, evaluations: int) -> float:
        elapsed = (time.monotonic() - self.started) / (self._deadline - self.started)
        return min(1.0, max(elapsed, evaluations / self.evaluations))
