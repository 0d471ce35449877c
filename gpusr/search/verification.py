"""Turns an evolved program into a model: scaled and scored again in float64, on all rows."""

import math
from dataclasses import replace

import numpy as np

from gpusr.evaluation.dataset import Dataset, centre, explained_share, root_mean_square
from gpusr.expression.program import Program, constant, round_constants, scaled
from gpusr.expression.reference import Floats, evaluate
from gpusr.model.storage import ALL_DIGITS, Record
from gpusr.options import Options
from gpusr.rules import Rules

_EPSILON = 2.0**-52
_EXACT_ULPS = 8
# A program is rounding noise if one ulp in each operation moves it by this share of its spread.
_NOISE_SHARE = 1e-3
_SAMPLE_ROWS = 4096
_MIN_DIGITS = 4
_DISPLAY_TOLERANCE = 1e-4


def _disturb(values: Floats) -> Floats:
    """Move by an ulp or so. The direction is a hash of the value, so f(x) - f(x) stays zero."""
    upwards = (values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64) < 0
    return values * np.where(upwards, 1 + _EPSILON, 1 - _EPSILON)


class Verifier:
    def __init__(self, data: Dataset, options: Options) -> None:
        self._data = data = data.weighted_rows()
        self._options, self.rules = options, Rules.of(options)
        self._shares = data.weights / data.weights.sum()
        self.mean, self._centred = centre(data.y, self._shares)
        self.deviation = root_mean_square(self._centred, self._shares)
        self._sample = slice(None, None, -(-len(data.y) // _SAMPLE_ROWS))
        self.exact_rmse = _EXACT_ULPS * _EPSILON * math.hypot(self.mean, self.deviation)
        """An error that rounding alone explains."""
        self.rows, self.target = len(data.y), data.y

    def constant_model(self) -> Record:
        return self.record((constant(self.mean),), self._rmse(self.mean))

    def verify(self, program: Program) -> Record | None:
        """None if the program is not finite, or holds nothing but rounding noise."""
        with np.errstate(all="ignore"):
            outputs = evaluate(program, self._data.X)
            if not np.isfinite(outputs).all():
                return None
            lines = self._lines(program, outputs) if self._options.scaling != "none" else [(1, 0)]
            errors = [self._rmse(slope * outputs + intercept) for slope, intercept in lines]
        for line, rmse in zip(lines, errors, strict=True):
            # The last line is the best. An earlier one is shorter, and wins if it is as good.
            if rmse <= max(errors[-1], self.exact_rmse):
                record = self.record(scaled(program, *line), rmse)
                return record if math.isfinite(record.rmse + record.r2) else None
        return None

    def measure(self, program: Program) -> Record | None:
        """Like `verify`, for a program that has its coefficients."""
        with np.errstate(all="ignore"):
            outputs = evaluate(program, self._data.X)
            spread = self._rms(centre(outputs, self._shares)[1])
            if (
                not self._rounding_noise(program, outputs)
                <= _NOISE_SHARE * spread + self.exact_rmse
            ):
                return None
            record = self.record(program, self._rmse(outputs))
        return record if math.isfinite(record.rmse + record.r2) else None

    def with_display_digits(self, record: Record) -> Record:
        """Find the fewest digits that leave the error as it is."""
        # A sample gives a cheap start, but may miss the few rows that need more digits.
        start = self._enough_digits(record.program, self._sample, _MIN_DIGITS)
        return replace(record, digits=self._enough_digits(record.program, slice(None), start))

    def _enough_digits(self, program: Program, rows: slice, start: int) -> int:
        X, y, shares = (a[rows] for a in (self._data.X, self._data.y, self._shares))

        def error(digits: int) -> float:
            with np.errstate(all="ignore"):
                outputs = evaluate(round_constants(program, digits), X)
                return root_mean_square(y - outputs, shares)

        exact = error(ALL_DIGITS)
        tolerance = _DISPLAY_TOLERANCE * exact + self.exact_rmse * math.sqrt(shares.sum())
        enough = (n for n in range(start, ALL_DIGITS) if abs(error(n) - exact) <= tolerance)
        return next(enough, ALL_DIGITS)

    def _lines(self, program: Program, outputs: Floats) -> list[tuple[float, float]]:
        """Least-squares slopes and intercepts, from the fewest coefficients to the most."""
        mean, centred = centre(outputs, self._shares)
        basis = centred if self._options.fit_intercept else outputs
        if not self._rounding_noise(program, outputs) < _NOISE_SHARE * self._rms(basis):
            return []
        lines = [(1.0, 0.0), (self._slope(outputs, self._data.y), 0.0)]
        if self._options.fit_intercept:
            slope = self._slope(centred, self._centred)
            lines += [(1.0, self.mean - mean), (slope, self.mean - slope * mean)]
        return lines

    def _rounding_noise(self, program: Program, outputs: Floats) -> float:
        moved = evaluate(program, self._data.X[self._sample], _disturb) - outputs[self._sample]
        shares = self._shares[self._sample]
        # A disturbed value may leave a domain, as in acos(x/x), which says nothing about noise.
        return root_mean_square(np.where(np.isfinite(moved), moved, 0), shares / shares.sum())

    def _slope(self, values: Floats, target: Floats) -> float:
        size = self._rms(values)
        return float((values / size * self._shares * target).sum() / size)

    def _rms(self, values: Floats) -> float:
        return root_mean_square(values, self._shares)

    def _rmse(self, predictions: Floats | float) -> float:
        return self._rms(self._data.y - predictions)

    def record(self, program: Program, rmse: float) -> Record:
        named = self._data.names is not None
        r2 = explained_share(rmse, self.deviation)
        surcharge = self.rules.surcharge(program)
        return Record(program, self._data.variables, named, rmse, r2, surcharge=surcharge)
