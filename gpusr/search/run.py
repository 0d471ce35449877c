"""The generation loop."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpusr.backends.choice import choose_backend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.scorer import Scorer
from gpusr.evaluation.tiled_table import cast_features
from gpusr.grammar import checked_operators, checked_seed
from gpusr.model.model import Model
from gpusr.model.storage import Record
from gpusr.options import Options
from gpusr.search.archive import Archive
from gpusr.search.budget import Budget
from gpusr.search.evolution import Champion, Evolution
from gpusr.search.verification import Verifier

# After an exact fit, the generations that may pass without finding a shorter one.
_PATIENCE = 20
# The float32 values that a feature's range should span.
_MIN_FEATURE_STEPS = 1000


@dataclass(frozen=True)
class Progress:
    generation: int
    evaluations: int
    seconds: float
    share_used: float
    best: Model
    """The most accurate model so far."""


def _warn_of_lost_detail(data: Dataset) -> None:
    low, high, limits = data.X.min(axis=0), data.X.max(axis=0), np.finfo(np.float32)
    step = np.maximum(np.maximum(-low, high) * float(limits.eps), float(limits.tiny))
    blurred = np.flatnonzero((high > low) & (high - low < _MIN_FEATURE_STEPS * step))
    if blurred.size:
        names = ", ".join(repr(data.variables[column]) for column in blurred[:5])
        warnings.warn(
            f"float32 is too coarse for the variation in {names}: "
            "subtract an offset, rescale, or set dtype to float64",
            stacklevel=5,
        )


class Search:
    def __init__(self, data: Dataset, options: Options, started: float) -> None:
        self._options = options
        self._symbols = len(checked_operators(options.operators)) + len(data.variables) + 1
        self.backend = choose_backend(options.backend, options.n_jobs)
        features = cast_features(data, np.dtype(options.dtype))
        weighted = data.weighted_rows()
        if options.dtype == "float32":
            _warn_of_lost_detail(weighted)
        scorer = Scorer(
            self.backend,
            data,
            features,
            fit_intercept=options.fit_intercept,
            scaled_loss=options.scaling == "linear",
        )
        self._loss_unit = scorer.loss_unit
        self._budget = Budget(options, self.backend, scorer.rows, started)
        self._verifier = Verifier(weighted, options)
        self._archive = Archive(self._verifier)
        self._evolution = Evolution(
            scorer,
            options,
            len(data.variables),
            self._budget.population_size,
            checked_seed(options.random_state),
        )
        # By evolved size: the loss that is worth a check in float64, and the last one checked.
        self._loss_to_beat = [math.inf] * (options.max_size + 1)
        self._last_checked = [math.inf] * (options.max_size + 1)
        # The search cannot see an error below its own dtype's rounding.
        resolution = 4 * float(np.finfo(options.dtype).eps) * scorer.loss_unit
        self._solved_rmse = max(resolution, self._verifier.exact_rmse)

    def generations(self) -> Iterator[Progress]:
        """Run to the end of the budget. The results are usable at any moment."""
        budget, generation, evaluations = self._budget, 0, 0
        solved_size, solved_at = math.inf, math.inf
        while True:
            scored = self._score(int(min(budget.population_size, budget.evaluations - evaluations)))
            champions = self._evolution.champions(scored)
            self._check(champions)
            generation, evaluations = generation + 1, evaluations + scored
            front = self._archive.front()
            seconds = time.monotonic() - budget.started
            yield Progress(
                generation, evaluations, seconds, budget.share_used(evaluations), Model(front[-1])
            )
            sizes = [len(record.program) for record in front if record.rmse <= self._solved_rmse]
            if sizes and sizes[0] < solved_size:
                solved_size, solved_at = sizes[0], generation
            settled = solved_size == 1 or generation >= solved_at + _PATIENCE
            if evaluations >= budget.evaluations or budget.out_of_time():
                return
            if settled and budget.is_open_ended:
                return
            self._evolution.breed(champions, generation)

    def results(self) -> tuple[list[Model], Model]:
        """The front, and the member of it that is the answer."""
        front = self._archive.front()
        chosen: Record = front[-1]
        if self._options.strategy == "auto":
            chosen = self._archive.shortest_description(self._symbols)
        models = [Model(self._verifier.with_display_digits(record)) for record in front]
        return models, models[front.index(chosen)]

    def _score(self, count: int) -> int:
        """Score up to `count` programs, and return how many the time allowed."""
        for first in range(0, count, self._budget.slice_size):
            if first:
                self._evolution.wait()
                if self._budget.out_of_time():
                    return first
            self._evolution.score(first, min(first + self._budget.slice_size, count))
        return count

    def _check(self, champions: list[Champion]) -> None:
        """Offer the archive each champion that may improve on it."""
        for position, champion in enumerate(champions):
            size, loss = champion.size, champion.loss
            if loss >= self._loss_to_beat[size] or loss == self._last_checked[size]:
                continue
            if position and self._budget.out_of_time():
                return
            error = self._archive.offer(self._evolution.program(champion.index)) / self._loss_unit
            self._last_checked[size] = loss
            # A program that only float32's rounding flatters must not bar honest ones.
            self._loss_to_beat[size] = min(self._loss_to_beat[size], max(loss, error * error))
