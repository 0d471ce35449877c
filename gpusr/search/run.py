"""The generation loop, for either strategy."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from gpusr.backends.choice import choose_backend
from gpusr.evaluation.dataset import Dataset
from gpusr.model.model import Model
from gpusr.model.storage import Record
from gpusr.options import Options
from gpusr.search.budget import Budget
from gpusr.search.exploration import Exploration
from gpusr.search.plain import PlainSearch


@dataclass(frozen=True)
class Progress:
    generation: int
    evaluations: int
    seconds: float
    share_used: float
    best: Model
    """The most accurate model so far."""


class Strategy(Protocol):
    budget: Budget

    def generation(self, count: int) -> int:
        """Score up to `count` new programs, and return how many the time allowed."""

    def best(self) -> Record: ...

    def is_settled(self) -> bool:
        """Whether it has an exact fit, and little hope of a shorter one."""

    def conclude(self) -> None:
        """Make the most of what it has found. No generation follows."""

    def results(self) -> tuple[list[Record], Record]:
        """The front, and the member of it that is the answer."""


class Search:
    def __init__(self, data: Dataset, options: Options, started: float) -> None:
        self.backend = choose_backend(options.backend, options.n_jobs)
        # Keijzer's recipe is a way to score whole programs, and fits no constants.
        is_plain = options.strategy == "gp" or options.recipe == "keijzer"
        kind = PlainSearch if is_plain else Exploration
        self._strategy: Strategy = kind(data, options, self.backend, started)
        self._is_concluded = False

    @property
    def population_size(self) -> int:
        return self._strategy.budget.population_size

    def generations(self) -> Iterator[Progress]:
        """Run to the end of the budget. The results are usable at any moment."""
        strategy, generation, evaluations = self._strategy, 0, 0
        budget = strategy.budget
        while not self._is_concluded:
            count = int(min(budget.population_size, budget.evaluations - evaluations))
            generation, evaluations = generation + 1, evaluations + strategy.generation(count)
            is_spent = evaluations >= budget.evaluations or budget.out_of_time()
            if is_spent or (budget.is_open_ended and strategy.is_settled()):
                self._conclude()
            seconds, share = time.monotonic() - budget.started, budget.share_used(evaluations)
            yield Progress(generation, evaluations, seconds, share, Model(strategy.best()))

    def results(self) -> tuple[list[Model], Model]:
        """The front, and the member of it that is the answer."""
        if not self._is_concluded:
            self._strategy.budget.hurry()
            self._conclude()
        front, chosen = self._strategy.results()
        models = [Model(record) for record in front]
        return models, models[front.index(chosen)]

    def _conclude(self) -> None:
        self._is_concluded = True
        self._strategy.conclude()
