"""This module finds formulas that shoot off between or beside rows, or spike to meet one row."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, constants_in, on_columns, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.guards.poles import near_zero
from gpusr.refine.guards.sensitivity import sensitivities
from gpusr.spec.likelihoods.base import Likelihood

_MOST_ROWS, _PROBES = 2048, 1024
# A row with more leverage than this has a constant nearly to itself.
_HIGH_LEVERAGE = 0.9
_EXTREME_ROWS, _STEP_ROWS = 3, 2
_RANK_TOLERANCE = 1e-6
_WHOLE_LEVERAGE, _LEAST_ROWS = 1 - 1e-9, 8
# New rows often lie as far beyond a column's last value as that lies beyond the fifth from last.
_TAIL_ROWS, _TAIL_SHARE = 5, 0.1
_STEPS, _EXPLOSION = 512, 30


class SpikeDetector:
    """A `SpikeDetector` examines formulas in the user's columns."""

    def __init__(self, likelihood: Likelihood) -> None:
        data, self._stride = likelihood.data, len(likelihood.data) // _MOST_ROWS + 1
        sample = slice(None, None, self._stride)
        self._X, self._roots = data.X[sample], np.sqrt(likelihood.shares[sample])
        low, high = float(data.y.min()), float(data.y.max())
        self._all_rows, self._groups, self._span = data.X, data.groups, high - low
        self._limits = low - self._span, high + self._span
        rng = np.random.default_rng(0)
        self._pairs = rng.integers(len(self._X), size=(2, _PROBES))
        self._steps = rng.random(_PROBES)
        sizes = np.abs(data.y[sample])
        self._sizes = np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)
        self._median = float(np.median(data.y[sample]))
        self._extremes = np.argsort(np.abs(data.y[sample] - self._median))[-_EXTREME_ROWS:]
        self._probes, self._neighbours = cache(self._between_rows), cache(self._beside_extremes)
        self._scans = cache(self._along)

    def _between_rows(self, column: int) -> Floats:
        """Return values between those of pairs of rows, by rank, which suits any scale."""
        values = np.sort(self._X[:, column])
        first, second = np.searchsorted(values, self._X[self._pairs, column])
        return np.interp(first + self._steps * (second - first), np.arange(len(values)), values)

    def _beside_extremes(self, column: int) -> Floats:
        """Return the column at the extreme targets' rows: as it is, a step below, and one above."""
        values, at_rows = self._X[:, column], self._X[self._extremes, column]
        step = _STEP_ROWS * np.ptp(values) / len(values)
        return np.array([at_rows, at_rows - step, at_rows + step]).clip(values.min(), values.max())

    def _along(self, column: int) -> tuple[NDArray[np.intp], Floats]:
        """Return the rows near even steps through the column and a little beyond, and the steps."""
        values = self._all_rows[:, column]
        rank = min(_TAIL_ROWS - 1, int(_TAIL_SHARE * len(values)))
        rows = np.r_[values.argmin(), values.argmax(), : len(values) : self._stride]
        ends, inner = values[rows[:2]], np.partition(values, [rank, -1 - rank])[[rank, -1 - rank]]
        nears_zero = (np.abs(ends) < np.abs(inner)) & (ends * inner >= 0)
        low, high = np.where(nears_zero, ends * (ends / inner), 2 * ends - inner)
        steps, rows = np.linspace(low, high, _STEPS), rows[np.argsort(values[rows])]
        return rows[np.searchsorted(values[rows], steps).clip(max=len(rows) - 1)], steps

    def _columns(self, formula: Formula) -> list[int]:
        return [index for index in variables_in(formula.program) if index < self._X.shape[1]]

    def _outputs(self, formula: Formula, points: Floats, rows: NDArray[np.intp]) -> Floats:
        """Evaluate at points [..., used columns], each in the group of one of the table's rows."""
        used, table = variables_in(formula.program), points.reshape(-1, points.shape[-1])
        if formula.varies.any():
            assert self._groups is not None
            groups = np.broadcast_to(self._groups[rows], points.shape[:-1]).ravel()
            table = np.hstack([table, formula.values[groups][:, formula.varies]])
        return evaluate(on_columns(formula.program, used), table).reshape(points.shape[:-1])

    def _table(self, formula: Formula) -> Floats:
        groups = None if self._groups is None else self._groups[:: self._stride]
        return formula.table(self._X, groups)

    @np.errstate(all="ignore")
    def explodes(self, formula: Formula) -> bool:
        """Return whether the formula far exceeds all targets in or just beside a column's range."""
        if not (columns := self._columns(formula)):
            return False
        rows, steps = map(np.array, zip(*map(self._scans, columns), strict=True))
        points = self._all_rows[rows[..., None], columns]
        points[range(len(columns)), :, range(len(columns))] = steps
        outputs = self._outputs(formula, points, rows)
        return bool((np.abs(outputs - self._median) > _EXPLOSION * self._span).any())

    @np.errstate(all="ignore")
    def has_spike(self, formula: Formula, divisors: Sequence[Program] = ()) -> bool:
        """Return whether the formula overshoots or has a narrow peak, and rests on a single row.

        Rows near the zeros of the `divisors` do not count, since the data show those poles.
        """
        columns = self._columns(formula)
        if not (columns and (self._overshoots(formula, columns) or self._peaks(formula, columns))):
            return False
        leverages = self._leverages(formula, self._roots)
        for divisor in divisors:
            leverages[near_zero(evaluate(divisor, self._table(formula)))[0]] = 0
        return bool(leverages.max() > _HIGH_LEVERAGE)

    @np.errstate(all="ignore")
    def has_needle(self, formula: Formula) -> bool:
        """Return whether one row has a constant wholly to itself, which no law would need.

        Errors count as relative here, or a steep law's largest target would have its own constant.
        """
        if len(self._X) < _LEAST_ROWS or not constants_in(formula.program):
            return False
        rows = np.flatnonzero(self._leverages(formula, 1 / self._sizes) > _WHOLE_LEVERAGE)
        columns = self._X[:, self._columns(formula)]
        # A constant on a column that marks the row alone is not a needle.
        return any(np.ptp(np.delete(columns, row, axis=0), axis=0).all() for row in rows)

    def _overshoots(self, formula: Formula, columns: list[int]) -> bool:
        points = np.column_stack([*map(self._probes, columns)])
        outputs = self._outputs(formula, points, self._stride * self._pairs[0])
        return bool(((outputs < self._limits[0]) | (outputs > self._limits[1])).any())

    def _peaks(self, formula: Formula, columns: list[int]) -> bool:
        """Return whether the formula falls to half height on both sides of an extreme row."""
        steps = np.stack([*map(self._neighbours, columns)], axis=-1)
        points = np.where(np.eye(len(columns), dtype=bool)[:, None, None], steps, steps[0])
        heights = self._outputs(formula, points, self._stride * self._extremes) - self._median
        at_row, below, above = np.abs(heights).transpose(1, 0, 2)
        return bool((np.maximum(below, above) < at_row / 2).any())

    def _leverages(self, formula: Formula, roots: Floats) -> Floats:
        changes = sensitivities(formula.program, self._table(formula)) * roots
        changes = np.nan_to_num(changes / np.abs(changes).max(axis=1, keepdims=True))
        _, sizes, directions = np.linalg.svd(changes, full_matrices=False)
        return np.asarray(np.square(directions[sizes > _RANK_TOLERANCE * sizes[0]]).sum(axis=0))
