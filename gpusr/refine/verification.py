"""This module scores programs in float64, and rejects those that are only rounding noise."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gpusr.data.statistics import centre, root_mean_square
from gpusr.data.variables import UserProgram
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, constant, round_constants, scaled
from gpusr.expression.reference import Floats, evaluate, evaluate_all
from gpusr.model.record import ALL_DIGITS, Record
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.base import Likelihood

_EPSILON = 2.0**-52
# A program is rounding noise if one ulp in each operation moves it by this share of its spread.
_NOISE_SHARE = 1e-3
_SAMPLE_ROWS = 4096
MIN_DIGITS = 4
DISPLAY_TOLERANCE = 1e-4


class Scored(NamedTuple):
    program: Program
    loss: float


def _disturb(values: Floats) -> Floats:
    """Move each value by about an ulp, in a direction hashed from it, so f(x) - f(x) stays zero."""
    upwards = (values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64) < 0
    return values * np.where(upwards, 1 + _EPSILON, 1 - _EPSILON)


class _Evaluation(NamedTuple):
    loss: float
    errors: tuple[float, float]
    mean_loss: tuple[str, float] | None
    is_above_rounding: bool


class Verifier:
    def __init__(
        self, likelihood: Likelihood, X: Floats | None = None, noise_share: float = _NOISE_SHARE
    ) -> None:
        """Take the programs' variables on all rows from X, if they are not just the columns."""
        self.likelihood, self._noise_share = likelihood, noise_share
        self._all_rows = likelihood.all_rows.X if X is None else X
        self._X = likelihood.data.X if X is None else X[likelihood.kept]
        self._by_formula: dict[Formula, Verifier] = {}
        self._sample = slice(None, None, -(-len(self._X) // _SAMPLE_ROWS))
        self._remembered: dict[Program, _Evaluation] = {}

    def evaluate_all(self, programs: Sequence[Program], threads: int) -> None:
        """Evaluate the programs together, and remember what their scores and records need."""
        new = [program for program in dict.fromkeys(programs) if program not in self._remembered]
        for program, outputs in zip(new, evaluate_all(new, self._all_rows, threads), strict=True):
            self._remembered[program] = self._measure(program, outputs)

    def with_values(self, formula: Formula) -> "Verifier":
        """Return a verifier for the formula's `program`, whose rows hold their groups' values."""
        if formula.varies.any() and formula not in self._by_formula:
            table = formula.table(self._all_rows, self.likelihood.all_rows.groups)
            self._by_formula = {formula: Verifier(self.likelihood, table)}
        return self._by_formula.get(formula, self)

    def _evaluation(self, program: Program) -> _Evaluation:
        remembered = self._remembered.get(program)
        return remembered or self._measure(program, evaluate(program, self._all_rows))

    def _measure(self, program: Program, everywhere: Floats) -> _Evaluation:
        likelihood, outputs = self.likelihood, everywhere[self.likelihood.kept]
        with np.errstate(all="ignore"):
            loss, noise = likelihood.loss(outputs), self._rounding_noise(program, outputs)
            # The sample's part of the spread is mostly enough.
            is_above = any(
                noise <= self._noise_share * self._spread(outputs, rows) + likelihood.rounding_loss
                for rows in (self._sample, slice(None))
            )
            errors = likelihood.reported_errors(everywhere, loss)
            return _Evaluation(loss, errors, likelihood.mean_loss(everywhere), is_above)

    def _spread(self, outputs: Floats, rows: slice) -> float:
        shares = self.likelihood.shares[rows]
        return root_mean_square(centre(outputs[rows], shares / shares.sum())[1], shares)

    def constant_model(self) -> Scored:
        mean = self.likelihood.mean
        return Scored((constant(mean),), self.likelihood.loss(mean))

    def score(self, program: Program) -> Scored | None:
        """Score the program as it is, or return None if it is not finite or is rounding noise."""
        evaluation = self._evaluation(program)
        is_usable = evaluation.is_above_rounding and math.isfinite(sum(evaluation.errors))
        return Scored(program, evaluation.loss) if is_usable else None

    def scale_and_score(self, program: Program, form: Form) -> Scored | None:
        """Add the least-squares slope and intercept that the form allows, and score the result."""
        with np.errstate(all="ignore"):
            outputs = evaluate(program, self._X)
            if not np.isfinite(outputs).all():
                return None
            lines = [(1.0, 0.0)]
            if form.has_slope:
                lines = self._lines(program, outputs, form.fit_intercept)
            losses = [self.likelihood.loss(slope * outputs + offset) for slope, offset in lines]
        likelihood = self.likelihood
        # The last line is the best. An earlier one is shorter, and wins if it is as good.
        for line, loss in zip(lines, losses, strict=True):
            if loss <= max(losses[-1], likelihood.rounding_loss):
                best, ratio = scaled(program, *line), loss / likelihood.baseline_loss
                errors = () if likelihood.is_squared_error else self._evaluation(best).errors
                return Scored(best, loss) if math.isfinite(ratio * ratio + sum(errors)) else None
        return None

    def record(self, program: Program, surcharge: int = 0) -> Record:
        loss, errors, mean_loss, _ = self._evaluation(program)
        rows = self.likelihood.data
        record = Record(cast(UserProgram, program), rows.variables, rows.names is not None, *errors)
        weighted = None if self.likelihood.is_squared_error else loss
        return replace(record, surcharge=surcharge, weighted_error=weighted, mean_loss=mean_loss)

    def with_display_digits(self, record: Record) -> Record:
        """Return the record with the fewest digits that leave its loss about the same."""
        # A sample gives a cheap start, but may miss the few rows that need more digits.
        digits = self._enough_digits(record.program, self._sample, MIN_DIGITS)
        if len(self._X) > _SAMPLE_ROWS:
            digits = self._enough_digits(record.program, slice(None), digits)
        return replace(record, digits=digits)

    def _enough_digits(self, program: Program, rows: slice, start: int) -> int:
        likelihood = self.likelihood

        def loss(digits: int) -> float:
            with np.errstate(all="ignore"):
                outputs = evaluate(round_constants(program, digits), self._X[rows])
                return likelihood.loss(outputs, rows)

        exact = self._evaluation(program).loss if rows == slice(None) else loss(ALL_DIGITS)
        share = likelihood.shares[rows].sum()
        tolerance = DISPLAY_TOLERANCE * exact + likelihood.rounding_loss * math.sqrt(share)
        enough = (n for n in range(start, ALL_DIGITS) if abs(loss(n) - exact) <= tolerance)
        return next(enough, ALL_DIGITS)

    def _lines(
        self, program: Program, outputs: Floats, fit_intercept: bool
    ) -> list[tuple[float, float]]:
        """Return least-squares slopes and intercepts, from the fewest coefficients to the most."""
        likelihood, shares = self.likelihood, self.likelihood.shares
        mean, centred = centre(outputs, shares)
        basis = centred if fit_intercept else outputs
        if not self._rounding_noise(program, outputs) < self._noise_share * self._rms(basis):
            return []
        lines = [(1.0, 0.0), (self._slope(outputs, likelihood.data.y), 0.0)]
        if fit_intercept:
            slope = self._slope(centred, likelihood.centred)
            lines += [(1.0, likelihood.mean - mean), (slope, likelihood.mean - slope * mean)]
        return lines

    def _rounding_noise(self, program: Program, outputs: Floats) -> float:
        moved = evaluate(program, self._X[self._sample], _disturb) - outputs[self._sample]
        shares = self.likelihood.shares[self._sample]
        # A disturbed value may leave a domain, as in acos(x/x), which says nothing about noise.
        return root_mean_square(np.where(np.isfinite(moved), moved, 0), shares / shares.sum())

    def _slope(self, values: Floats, target: Floats) -> float:
        along = values / self._rms(values) * self.likelihood.shares
        return float((along * target).sum() / (along * values).sum())

    def _rms(self, values: Floats) -> float:
        return root_mean_square(values, self.likelihood.shares)
