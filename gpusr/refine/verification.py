"""Scores programs in float64 with NumPy, and rejects those that are only rounding noise."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gpusr.data.statistics import centre, explained_share, root_mean_square
from gpusr.data.variables import UserProgram
from gpusr.expression.program import constant, round_constants, scaled
from gpusr.expression.reference import Floats, evaluate, evaluate_all
from gpusr.model.record import ALL_DIGITS, Record
from gpusr.spec.objective import Objective
from gpusr.spec.structure import Structure

_EPSILON = 2.0**-52
# A program is rounding noise if one ulp in each operation moves it by this share of its spread.
_NOISE_SHARE = 1e-3
_SAMPLE_ROWS = 4096
MIN_DIGITS = 4
DISPLAY_TOLERANCE = 1e-4


class Scored(NamedTuple):
    program: UserProgram
    loss: float


def _disturb(values: Floats) -> Floats:
    """Move by an ulp or so. The direction is a hash of the value, so f(x) - f(x) stays zero."""
    upwards = (values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64) < 0
    return values * np.where(upwards, 1 + _EPSILON, 1 - _EPSILON)


class _Evaluated(NamedTuple):
    """All that one pass over the rows tells of a program."""

    loss: float
    errors: tuple[float, float]
    is_above_rounding: bool


class Verifier:
    def __init__(self, objective: Objective) -> None:
        self.objective, self._X = objective, objective.data.X
        self._sample = slice(None, None, -(-len(self._X) // _SAMPLE_ROWS))
        self._remembered: dict[UserProgram, _Evaluated] = {}

    def evaluate_all(self, programs: Sequence[UserProgram], threads: int = 1) -> None:
        """Take these over the rows together, and remember what their scores and records need."""
        new = [each for each in dict.fromkeys(programs) if each not in self._remembered]
        found = evaluate_all(new, self.objective.all_rows.X, threads)
        self._remembered |= zip(new, map(self._measured, new, found), strict=True)

    def _evaluated(self, program: UserProgram) -> _Evaluated:
        found = self._remembered.get(program)
        return found or self._measured(program, evaluate(program, self.objective.all_rows.X))

    def _measured(self, program: UserProgram, everywhere: Floats) -> _Evaluated:
        objective, outputs = self.objective, everywhere[self.objective.kept]
        with np.errstate(all="ignore"):
            loss, noise = objective.loss(outputs), self._rounding_noise(program, outputs)
            # The sample's part of the spread is mostly enough.
            is_above = any(
                noise <= _NOISE_SHARE * self._spread(outputs, rows) + objective.rounding_loss
                for rows in (self._sample, slice(None))
            )
            return _Evaluated(loss, objective.reported_errors(everywhere, loss), is_above)

    def _spread(self, outputs: Floats, rows: slice) -> float:
        shares = self.objective.shares[rows]
        return root_mean_square(centre(outputs[rows], shares / shares.sum())[1], shares)

    def constant_model(self) -> Scored:
        mean = self.objective.mean
        return Scored(cast(UserProgram, (constant(mean),)), self.objective.loss(mean))

    def score(self, program: UserProgram) -> Scored | None:
        """The program as it stands, or None if it is not finite or is only rounding noise."""
        found = self._evaluated(program)
        is_usable = found.is_above_rounding and math.isfinite(sum(found.errors))
        return Scored(program, found.loss) if is_usable else None

    def scale_and_score(self, program: UserProgram, structure: Structure) -> Scored | None:
        """Like `score`, but it first adds the least-squares slope and intercept, where allowed."""
        with np.errstate(all="ignore"):
            outputs = evaluate(program, self._X)
            if not np.isfinite(outputs).all():
                return None
            lines = [(1.0, 0.0)]
            if structure.has_slope:
                lines = self._lines(program, outputs, structure.fit_intercept)
            losses = [self.objective.loss(slope * outputs + offset) for slope, offset in lines]
        for line, loss in zip(lines, losses, strict=True):
            # The last line is the best. An earlier one is shorter, and wins if it is as good.
            if loss <= max(losses[-1], self.objective.rounding_loss):
                return self._if_finite(scaled(program, *line), loss)
        return None

    def record(self, program: UserProgram, loss: float, surcharge: int = 0) -> Record:
        data, errors = self.objective.data, self._reported_errors(program, loss)
        record = Record(program, data.variables, data.names is not None, *errors)
        own = None if self.objective.is_squared_error else loss
        return replace(record, surcharge=surcharge, weighted_error=own)

    def with_display_digits(self, record: Record) -> Record:
        """The record with the fewest digits that leave its loss as it is."""
        # A sample gives a cheap start, but may miss the few rows that need more digits.
        digits = self._enough_digits(record.program, self._sample, MIN_DIGITS)
        if len(self._X) > _SAMPLE_ROWS:
            digits = self._enough_digits(record.program, slice(None), digits)
        return replace(record, digits=digits)

    def _enough_digits(self, program: UserProgram, rows: slice, start: int) -> int:
        objective = self.objective

        def loss(digits: int) -> float:
            with np.errstate(all="ignore"):
                outputs = evaluate(round_constants(program, digits), self._X[rows])
                return objective.loss(outputs, rows)

        exact = self._evaluated(program).loss if rows == slice(None) else loss(ALL_DIGITS)
        share = objective.shares[rows].sum()
        tolerance = DISPLAY_TOLERANCE * exact + objective.rounding_loss * math.sqrt(share)
        enough = (n for n in range(start, ALL_DIGITS) if abs(loss(n) - exact) <= tolerance)
        return next(enough, ALL_DIGITS)

    def _lines(
        self, program: UserProgram, outputs: Floats, fit_intercept: bool
    ) -> list[tuple[float, float]]:
        """Least-squares slopes and intercepts, from the fewest coefficients to the most."""
        objective, shares = self.objective, self.objective.shares
        mean, centred = centre(outputs, shares)
        basis = centred if fit_intercept else outputs
        if not self._rounding_noise(program, outputs) < _NOISE_SHARE * self._rms(basis):
            return []
        lines = [(1.0, 0.0), (self._slope(outputs, objective.data.y), 0.0)]
        if fit_intercept:
            slope = self._slope(centred, objective.centred)
            lines += [(1.0, objective.mean - mean), (slope, objective.mean - slope * mean)]
        return lines

    def _rounding_noise(self, program: UserProgram, outputs: Floats) -> float:
        moved = evaluate(program, self._X[self._sample], _disturb) - outputs[self._sample]
        shares = self.objective.shares[self._sample]
        # A disturbed value may leave a domain, as in acos(x/x), which says nothing about noise.
        return root_mean_square(np.where(np.isfinite(moved), moved, 0), shares / shares.sum())

    def _slope(self, values: Floats, target: Floats) -> float:
        along = values / self._rms(values) * self.objective.shares
        return float((along * target).sum() / (along * values).sum())

    def _rms(self, values: Floats) -> float:
        return root_mean_square(values, self.objective.shares)

    def _if_finite(self, program: UserProgram, loss: float) -> Scored | None:
        is_finite = math.isfinite(sum(self._reported_errors(program, loss)))
        return Scored(program, loss) if is_finite else None

    def _reported_errors(self, program: UserProgram, loss: float) -> tuple[float, float]:
        if self.objective.is_squared_error:
            return loss, explained_share(loss, self.objective.deviation)
        return self._evaluated(program).errors
