"""Genetic programming as in Keijzer's paper: one population, and no fitting of constants."""

import math
from collections.abc import Sequence

import numpy as np

from gpusr.backends.base import Backend, Kernel
from gpusr.errors import InputError
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.recipe import scorer_for
from gpusr.evaluation.regression import Regression
from gpusr.evaluation.scorer import Scorer
from gpusr.expression.program import Program
from gpusr.grammar import checked_seed
from gpusr.model.storage import Record
from gpusr.options import Options, size_limit
from gpusr.rules import Rules
from gpusr.search.archive import Archive
from gpusr.search.budget import Budget
from gpusr.search.champions import Champion
from gpusr.search.description import Description
from gpusr.search.evolution import Evolution
from gpusr.search.guesses import Guesses
from gpusr.search.multiple import MultipleScorer
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State, restored_programs, stored_programs
from gpusr.search.variables import Variables
from gpusr.search.verification import Verifier

# After an exact fit, the generations that may pass without finding a shorter one.
_PATIENCE = 20


def _scorer_kind(options: Options) -> type[Scorer] | None:
    """None where the fitting kernel must do the scoring."""
    has_definitions = bool(Rules.of(options).alphabet.defined)
    if has_definitions and options.recipe == "keijzer":
        raise InputError("recipe 'keijzer' has only the built-in operators: define none")
    kind = scorer_for(options.recipe, options.fit_intercept, options.scaling)
    return None if options.scaling == "multiple" or has_definitions else kind


class PlainSearch:
    def __init__(self, data: Dataset, options: Options, backend: Backend, started: float) -> None:
        self._options = options
        self._columns = len(data.variables)
        kind, weighted = _scorer_kind(options), data.weighted_rows()
        self._variables = variables = Variables(weighted, options)
        features = variables.features(data)
        self._scorer: Scorer | MultipleScorer = (
            MultipleScorer(backend, weighted, variables, options)
            if kind is None
            else kind(
                backend,
                data,
                features,
                fit_intercept=options.fit_intercept,
                scaled_loss=options.scaling == "linear",
            )
        )
        self.budget = Budget.for_evolution(options, backend, len(weighted), started)
        self._verifier = Verifier(weighted, options)
        self._archive = Archive(self._verifier)
        self._evolution = Evolution(
            self._scorer,
            options,
            len(variables),
            self.budget.population_size,
            checked_seed(options.random_state),
            variables.ranges,
            self.kernels(data, options, backend),
        )
        self._slices = Slices(self.budget.out_of_time)
        # By evolved size: the loss that is worth a check in float64, and the last one checked.
        self._loss_to_beat = [math.inf] * (size_limit(options) + 1)
        self._last_checked = [math.inf] * (size_limit(options) + 1)
        # The search cannot see an error below its own dtype's rounding.
        resolution = 4 * float(np.finfo(options.dtype).eps) * self._scorer.loss_unit
        self._solved_rmse = max(resolution, self._verifier.exact_rmse)
        self._champions: list[Champion] = []
        self._guesses = Guesses(options, data.variables, variables)
        self._generation = self._scored = 0
        self._solved_size, self._solved_at = math.inf, math.inf

    @staticmethod
    def kernels(data: Dataset, options: Options, backend: Backend) -> list[Kernel]:
        dtype = np.dtype(options.dtype)
        if kind := _scorer_kind(options):
            scoring = kind.kernels(backend, data, dtype)
        else:
            scoring = Regression.kernels(backend, data.X.shape[1], dtype)
        others = ["generate", "breed", "find_champions"]
        if options.interval_arithmetic:
            others.append("enclose")
        return [*scoring, *((name, None) for name in others)]

    def start_from(self, earlier: Sequence[str]) -> None:
        guesses = self._guesses.read(earlier)
        self._evolution.plant([guess.seed for guess in guesses])
        # Keijzer's guard on the variance may reject them in the population.
        for guess in guesses if self._options.recipe == "keijzer" else ():
            if self._variables.is_defined(guess.formula) and (record := self._verified(guess.seed)):
                self._archive.offer(record)

    def finds(self) -> list[Program]:
        return [record.program for record in self._archive.front()]

    def state(self) -> State:
        records = self._archive.by_size.values()
        return {
            "progress": [self._generation, self._scored, self._solved_size, self._solved_at],
            "losses": [[*self._loss_to_beat], [*self._last_checked]],
            "archive": stored_programs(record.program for record in records),
            "errors": [record.rmse for record in records],
            "evolution": self._evolution.state(self._scored),
        }

    def restore(self, state: State) -> None:
        self._generation, self._scored, self._solved_size, self._solved_at = state["progress"]
        self._loss_to_beat, self._last_checked = map(list, state["losses"])
        for pair in zip(restored_programs(state["archive"]), state["errors"], strict=True):
            self._archive.offer(self._verifier.record(*pair))
        self._evolution.restore(state["evolution"])
        self._champions = self._evolution.champions(self.budget.population_size)

    def generation(self, count: int) -> int:
        evolution = self._evolution
        if self._generation:
            evolution.breed(self._champions, self._generation)
        self._scored, self._champions = self._slices.run(evolution, count, evolution.champions)
        self._check()
        self._generation += 1
        sizes = [len(r.program) for r in self._archive.front() if r.rmse <= self._solved_rmse]
        if sizes and sizes[0] < self._solved_size:
            self._solved_size, self._solved_at = sizes[0], self._generation
        return self._scored

    def best(self) -> Record:
        return self._archive.front()[-1]

    def is_settled(self) -> bool:
        return self._solved_size == 1 or self._generation >= self._solved_at + _PATIENCE

    def conclude(self) -> None:
        """Every champion has been checked as it came."""

    def results(self) -> tuple[list[Record], Record]:
        front = [self._verifier.with_display_digits(record) for record in self._archive.front()]
        if self._options.strategy == "gp":
            return front, front[-1]
        description = Description.of(self._verifier, self._columns)
        lengths = [description.nats(each.program, each.rmse) for each in front]
        return front, front[description.answer(lengths)]

    def _check(self) -> None:
        """Offer the archive each champion that may improve on it."""
        news = [
            each
            for each in self._champions
            if self._last_checked[each.size] != each.loss < self._loss_to_beat[each.size]
        ]
        programs = self._evolution.programs([each.index for each in news]) if news else []
        for champion, program in zip(news, programs, strict=True):
            if champion is not self._champions[0] and self.budget.out_of_time():
                return
            size, loss, error = champion.size, champion.loss, math.inf
            if record := self._verified(program):
                self._archive.offer(record)
                error = record.rmse / self._scorer.loss_unit
            self._last_checked[size] = loss
            # A program that only float32's rounding flatters must not bar honest ones.
            self._loss_to_beat[size] = min(self._loss_to_beat[size], max(loss, error * error))

    def _verified(self, evolved: Program) -> Record | None:
        if isinstance(self._scorer, MultipleScorer) and self._options.scaling == "multiple":
            formula = self._scorer.with_coefficients(evolved)
            return self._verifier.measure(formula) if formula else None
        formula = self._variables.formula(evolved)
        return self._verifier.verify(formula) if formula else None
