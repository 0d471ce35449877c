"""Formulas in the user's units, fitted in float64 on one set of rows: the best of each size."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.regression import WHOLE, Regression
from gpusr.expression.algebra import Sum, normal_form
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import simple_cost
from gpusr.options import Options, size_limit
from gpusr.rules import RuledSpeller
from gpusr.search.description import Description
from gpusr.search.ingredients import uses
from gpusr.search.snapshot import restored_programs, stored_programs
from gpusr.search.variables import Variables

_ITERATIONS = 12
# A fit ends once a step promises less than this, in nats.
_NEGLIGIBLE_GAIN = 1e-3
_FREE_COEFFICIENTS = {"none": 0, "linear": 1, "multiple": math.inf}


@dataclass(frozen=True)
class Candidate:
    program: Program
    """Over the variables of a finished formula."""
    size: int
    """With the costs of its operators."""
    rmse: float
    nats: float

    def stored(self) -> list[Any]:
        return [*stored_programs([self.program]), self.size, self.rmse, self.nats]

    @classmethod
    def restored(cls, stored: list[Any]) -> "Candidate":
        return cls(restored_programs(stored[:1])[0], *stored[1:])


class Candidates:
    def __init__(
        self, data: Dataset, options: Options, variables: Variables, description: Description
    ) -> None:
        self._options, self._variables, self.description = options, variables, description
        self._backend = CpuBackend(options.n_jobs)
        features = variables.finished_values(data.X)
        self._rules = rules = description.rules
        self._regression = Regression(
            self._backend, features, data.y, data.weights, alphabet=rules.alphabet
        )
        self._speller = RuledSpeller(rules)
        self._ranges = variables.finished_ranges if options.interval_arithmetic else None
        self._iterations = _ITERATIONS * uses("constants")
        self.by_size: dict[int, Candidate] = {}

    def best(self) -> Candidate:
        return min(self.by_size.values(), key=lambda candidate: (candidate.nats, candidate.size))

    def front(self) -> list[Candidate]:
        """From the smallest up, each more accurate than the one before, and the best among them."""
        best, front = self.best(), []
        least = math.inf
        for size, candidate in sorted(self.by_size.items()):
            hides_the_best = size < best.size and candidate.rmse <= best.rmse
            if self.description.exact_rmse < least > candidate.rmse and not hides_the_best:
                front.append(candidate)
                least = candidate.rmse
        return front if best in front else [*front[:-1], best]

    def rmse_at(self, size: int) -> float:
        """The least error of any candidate up to that size."""
        return min(c.rmse for c in self.by_size.values() if c.size <= size)

    def form_of(self, program: Program) -> Sum:
        return normal_form(program, self._variables.finished_forms)

    def spelled(self, form: Sum) -> Program | None:
        """None unless the user's operators can express it, within the size limit."""
        options = self._options
        has_intercept = options.fit_intercept and options.scaling != "none"
        with suppress(ArithmeticError):
            program, size = self._speller.spell(
                form, _FREE_COEFFICIENTS[options.scaling], has_intercept
            )
            fits = size + self._rules.surcharge(program) <= size_limit(options)
            fits = fits and len(self._variables.in_columns(program)) <= MAX_SIZE
            if fits and not self._rules.breach(program):
                return program
        return None

    def add(self, program: Program, rmse: float, judged_as: Program | None = None) -> Candidate:
        """`judged_as` is another spelling of it, whose description counts."""
        size = self._rules.complexity(self._variables.in_columns(program))
        nats = self.description.nats(self._variables.in_columns(judged_as or program), rmse)
        candidate = Candidate(program, size, rmse, nats)
        holder = self.by_size.get(candidate.size)
        if holder is None or (candidate.nats, rmse) < (holder.nats, holder.rmse):
            self.by_size[candidate.size] = candidate
        return candidate

    def fit(
        self,
        programs: Sequence[Program],
        bars: Iterable[float],
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> list[tuple[Program, float] | None]:
        """Each with its RMS error, or None if it is undefined somewhere.

        Simple and fixed numbers stay. A fit that cannot bring the error to its bar ends early.
        """
        if not programs:
            return []
        alphabet, unit = self._rules.alphabet, self._regression.unit
        tensors = alphabet.pack(programs)
        frozen = np.zeros(tensors.opcodes.shape, np.bool_)
        for row, program in zip(frozen, programs, strict=True):
            row[: len(program)] = [
                name == "constant" and (is_fixed(value) or simple_cost(value) is not None)
                for name, value in program
            ]
        losses = np.empty(len(programs))
        with np.errstate(over="ignore"):
            limits = np.square(np.fromiter(bars, np.float64) / unit)
        self._regression.fit(
            tensors,
            WHOLE,
            losses,
            np.empty(len(programs), np.uint64),
            iterations=self._iterations,
            tolerance=2 * _NEGLIGIBLE_GAIN / self._regression.rows,
            bars=limits,
            frozen=frozen,
        )
        if self._ranges is not None:
            bounds = enclose(self._backend, tensors, self._ranges, alphabet.bodies)
            losses[np.isnan(bounds[:, 0])] = np.inf
        errors = [unit * math.sqrt(loss) for loss in losses.tolist()]
        pairs = zip(alphabet.programs(tensors), errors, strict=True)
        return [pair if math.isfinite(pair[1]) else None for pair in pairs]
