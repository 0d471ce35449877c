"""A `Budget` says when a search stops, and how large its population is."""

import math
import time

from gpusr.backends.base import Device
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.tuning import Limits

# A default search is planned for one thread, and many cores share that. With no limit, a GPU plans
# for a time that lets it end before they do.
_DEFAULT_SECONDS, _HASTY_SECONDS = 10, 0.3
_HURRIED_SECONDS = 0.6

_AIMED_GENERATIONS = 300
# Breeding and lowering a program cost as much as so many rows.
_OVERHEAD_ROWS = 400
_MIN_POPULATION = 100
_MAX_POPULATION = {"cpu": 100_000, "cuda": 1_000_000}
_POPULATION_MEMORY_SHARE = 0.25

# Making and fitting a child of the default search costs so many node evaluations of the scorer.
_CHILD_COST = {"cpu": 20_000, "cuda": 200_000}
_ISLAND_GENERATIONS = {"cpu": 5000, "cuda": 2000}
_DEFAULT_GENERATIONS = 1500
# A search for a surrogate ends soon after it succeeds, so it may go on so many times as long.
_SURROGATE_EFFORT = 5
NARROW_CHILDREN = 512
"""The least default population of the default search."""
# Formulas are compared on so many rows in a narrow search, and on at most so many in a wide one.
_WORKING_ROWS, MAX_WORKING_ROWS = 2048, 16_384
_TEMPLATE_STARTS, _TEMPLATE_GENERATIONS = {"cpu": 512, "cuda": 8192}, 60
# The last simplification gets so long under a limit of 1 s, and more with a longer limit's root.
_SIMPLIFYING_SECONDS, _MAX_SIMPLIFYING_SECONDS = 0.15, 2.0
# Scoring the front on all rows gets so long, and so long for each row, each up to this share.
_FINAL_SECONDS, _FINAL_SECONDS_PER_ROW, _MAX_FINAL_SHARE = 0.15, 2e-6, 0.3
# Work on all rows cannot be stopped, so this much time is kept back for each row and each group.
_STEP_SECONDS_PER_ROW, _SECONDS_PER_GROUP = 5e-7, 8e-6
_GROUP_SIMPLIFYING_SHARE, _GROUP_RIVALS_SHARE, _GROUP_RIVALS_SECONDS = 0.1, 0.12, 1.0


def _is_hasty(limits: Limits, backend: Device) -> bool:
    return backend.name == "cuda" and not limits.exist


def _planned_seconds(limits: Limits, backend: Device) -> float:
    if _is_hasty(limits, backend):
        return _HASTY_SECONDS
    return _DEFAULT_SECONDS if limits.has_work_limit else limits.seconds or _DEFAULT_SECONDS


def _largest_population(limits: Limits, backend: Device, member_bytes: float) -> float:
    memory = _POPULATION_MEMORY_SHARE * backend.total_bytes
    if limits.ends_by_clock:
        memory /= backend.sharers
    return min(memory / member_bytes, _MAX_POPULATION[backend.name])


def children_a_second(backend: Device) -> float:
    """Return the nominal rate of the default search, on one thread or one GPU."""
    return backend.nominal_rate / _CHILD_COST[backend.name]


class Budget:
    """Defaults come from the back end's nominal rate, never from a clock, so that runs repeat."""

    def __init__(self, spec: SearchSpec, started: float, population: float) -> None:
        self.started, self._limits = started, spec.limits
        self._effort = _SURROGATE_EFFORT if spec.tolerance else 1
        self._deadline = started + (spec.limits.seconds or math.inf)
        self._simplify_until = self._search_until = self._finish_until = self._deadline
        if spec.limits.evaluations:
            population = min(population, spec.limits.evaluations // 30)
        self.population_size = spec.tuning.population_size or max(int(population), _MIN_POPULATION)
        self.evaluations = min(
            (spec.limits.generations or math.inf) * self.population_size,
            spec.limits.evaluations or math.inf,
        )
        self.children = self.population_size
        """The children that each task makes in a generation."""
        self.spent = 0
        """The evaluations so far."""
        self.working_rows = _WORKING_ROWS

    @classmethod
    def for_gp(
        cls, spec: SearchSpec, backend: Device, rows: int, started: float, member_bytes: float
    ) -> "Budget":
        rate = backend.nominal_rate / (spec.syntax.size_limit * (rows + _OVERHEAD_ROWS))
        affordable = rate * _planned_seconds(spec.limits, backend)
        largest = _largest_population(spec.limits, backend, member_bytes)
        budget = cls(spec, started, min(affordable / _AIMED_GENERATIONS, largest))
        budget._limit_by_default(affordable, 1000)
        return budget

    @classmethod
    def for_islands(
        cls,
        spec: SearchSpec,
        backend: Device,
        rows: int,
        started: float,
        child_bytes: float,
        child_cost: float = 1.0,
        searches: int = 1,
    ) -> "Budget":
        """Plan generations that the `searches` share. `child_cost` scales a child's usual time."""
        rate = children_a_second(backend) / child_cost
        threads = backend.workers if backend.name == "cpu" and spec.limits.ends_by_clock else 1
        affordable = threads * rate * _planned_seconds(spec.limits, backend)
        aimed = _ISLAND_GENERATIONS[backend.name]
        if _is_hasty(spec.limits, backend):
            # Even a small card makes the children of a CPU's default search.
            affordable = max(affordable, NARROW_CHILDREN * _DEFAULT_GENERATIONS)
            aimed = _AIMED_GENERATIONS
        population = max(affordable / aimed, threads * NARROW_CHILDREN * searches)
        largest = _largest_population(spec.limits, backend, child_bytes)
        budget = cls(spec, started, min(population, largest))
        budget.children = max(-(-budget.population_size // searches), 2)
        budget._limit_by_default(affordable, _DEFAULT_GENERATIONS // searches)
        budget.working_rows = min(int(_WORKING_ROWS * budget.pace), MAX_WORKING_ROWS)
        budget._keep_back(rows, searches)
        return budget

    @classmethod
    def for_template(cls, spec: SearchSpec, backend: Device, rows: int, started: float) -> "Budget":
        # The host draws the starts, so with no limit a GPU would end later if it had more.
        kind = "cpu" if _is_hasty(spec.limits, backend) else backend.name
        budget = cls(spec, started, _TEMPLATE_STARTS[kind])
        budget.working_rows = 2 * _WORKING_ROWS
        if not spec.limits.has_work_limit:
            budget.evaluations = _TEMPLATE_GENERATIONS * budget.population_size
        budget._keep_back(rows)
        return budget

    def _keep_back(self, rows: int, searches: int = 1) -> None:
        if seconds := self._limits.seconds:
            for reserve in (_FINAL_SECONDS * searches, _FINAL_SECONDS_PER_ROW * rows):
                self._simplify_until -= min(reserve, _MAX_FINAL_SHARE * seconds)
            self._finish_until -= min(_STEP_SECONDS_PER_ROW * rows, _MAX_FINAL_SHARE * seconds)
            simplifying = _SIMPLIFYING_SECONDS * min(seconds, math.sqrt(seconds))
            simplifying = min(simplifying, _MAX_SIMPLIFYING_SECONDS)
            self._search_until = self._simplify_until - simplifying

    def keep_back_for_groups(self, groups: int) -> None:
        """Leave time to fit each group once, and to work out its errors."""
        seconds = self._limits.seconds or 0
        reserve = min(_SECONDS_PER_GROUP * groups, _MAX_FINAL_SHARE * seconds)
        self._finish_until -= reserve
        # The alternatives take longer too.
        reserve += min(_GROUP_RIVALS_SHARE * seconds, _GROUP_RIVALS_SECONDS) if groups else 0
        # Simplification takes several times as long with groups.
        self._search_until -= reserve + (_GROUP_SIMPLIFYING_SHARE * seconds if groups else 0)
        self._simplify_until -= reserve

    def _limit_by_default(self, affordable: float, generations: float) -> None:
        if not self._limits.exist:
            generations = min(max(affordable // self.population_size, 20), generations)
            self.evaluations = self._effort * generations * self.population_size

    @property
    def pace(self) -> float:
        """Return how many narrow generations one counts for: the root of their ratio in size."""
        return math.sqrt(max(self.children / NARROW_CHILDREN, 1))

    def hurry(self) -> None:
        """Bring the deadlines forward after Ctrl-C, so that the results come within a second."""
        self._deadline = min(self._deadline, time.monotonic() + _HURRIED_SECONDS)
        self._simplify_until = min(self._simplify_until, self._deadline - _HURRIED_SECONDS / 2)

    def out_of_time(self) -> bool:
        return time.monotonic() >= self._search_until

    def seconds_left(self) -> float:
        return self._search_until - time.monotonic()

    def out_of_time_to_simplify(self) -> bool:
        return time.monotonic() >= self._simplify_until

    def is_past_deadline(self) -> bool:
        return time.monotonic() >= min(self._finish_until, self._deadline)

    def share_used(self) -> float:
        elapsed = (time.monotonic() - self.started) / (self._deadline - self.started)
        return min(1.0, max(elapsed, self.spent / self.evaluations))
