"""When a search stops, and how large its population is."""

import math
import time

from gpusr.backends.base import Backend
from gpusr.options import Options

_DEFAULT_SECONDS = 10
_AIMED_GENERATIONS = 300
# What breeding and lowering a program cost, in rows.
_OVERHEAD_ROWS = 400
_MIN_POPULATION = 100
_MAX_POPULATION = {"cpu": 100_000, "cuda": 1_000_000}
_SLICE_SECONDS = 0.2


class Budget:
    """Defaults rest on the back end's nominal rate, never on a clock, so that runs repeat."""

    def __init__(self, options: Options, backend: Backend, rows: int, started: float) -> None:
        self.started = started
        self._deadline = started + (options.max_time or math.inf)
        self.is_open_ended = options.generations is None and options.max_evaluations is None
        """Whether the user set no amount of work, so that an exact fit may end the search."""

        programs_per_second = backend.nominal_rate / (options.max_size * (rows + _OVERHEAD_ROWS))
        seconds = options.max_time if options.max_time and self.is_open_ended else _DEFAULT_SECONDS
        affordable = programs_per_second * seconds
        fitting = int(min(affordable / _AIMED_GENERATIONS, _MAX_POPULATION[backend.name]))
        if options.max_evaluations:
            fitting = min(fitting, options.max_evaluations // 30)
        self.population_size = options.population_size or max(fitting, _MIN_POPULATION)
        self.slice_size = max(1, int(programs_per_second * _SLICE_SECONDS))
        """How many programs to score between looks at the clock."""

        generations: float = options.generations or math.inf
        if self.is_open_ended and options.max_time is None:
            generations = min(max(affordable // self.population_size, 20), 1000)
        self.evaluations = min(
            generations * self.population_size, options.max_evaluations or math.inf
        )

    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def share_used(self, evaluations: int) -> float:
        elapsed = (time.monotonic() - self.started) / (self._deadline - self.started)
        return min(1.0, max(elapsed, evaluations / self.evaluations))
