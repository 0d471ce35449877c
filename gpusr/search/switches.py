"""Finds where along a column one law gives way to another, so that the step can be a variable.

Smooth models are fitted on both sides of every gap between rows, from running sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from gpusr.data.variables import SearchProgram
from gpusr.expression.reference import Floats, evaluate

_DEGREE, _MOST_COLUMNS, _MOST_ROWS = 3, 8, 1024
_ROWS_PER_TERM, _RIDGE = 4, 1e-12
# In log likelihood, beyond one for each further term.
_LEAST_GAIN = 5.0


class Switch(NamedTuple):
    gain: float
    column: int
    place: float


def _explained(design: Floats, target: Floats) -> Floats:
    """The squares that least squares explain in the first row, the first two, and so on."""
    grams = np.cumsum(design[:, :, None] * design[:, None], axis=0)
    moments = np.cumsum(design * target[:, None], axis=0)
    grams += _RIDGE * np.trace(grams[-1]) * np.eye(design.shape[1])
    return np.asarray((np.linalg.solve(grams, moments[..., None])[..., 0] * moments).sum(axis=1))


def _spread_out(values: Floats) -> Floats:
    """From -1 to 1, along the first axis."""
    return np.asarray(np.nan_to_num(2 * (values - values.min(axis=0)) / np.ptp(values, axis=0) - 1))


def _along(column: int, X: Floats, others: Floats, target: Floats, roots: Floats) -> Switch | None:
    order, terms = np.argsort(X[:, column]), max(len(X) // (2 * _ROWS_PER_TERM), 1)
    x, target = X[order, column], (target * roots)[order]
    design = np.hstack([legvander(_spread_out(x), _DEGREE), others[order]])[:, :terms]
    design *= roots[order, None]
    below, above = _explained(design, target), _explained(design[::-1], target[::-1])[::-1]
    whole, terms = target @ target, design.shape[1]
    left = np.maximum(whole - below[:-1] - above[1:], _RIDGE * whole)
    left[x[:-1] == x[1:]] = left[:terms] = left[-terms:] = np.inf
    if not np.isfinite(left).any():
        return None
    best = int(left.argmin())
    gain = len(x) / 2 * np.log((whole - below[-1]) / left[best]) - terms
    return Switch(float(gain), column, float(x[best : best + 2].mean()))


def best_switch(X: Floats, residuals: Floats, outputs: Floats, weights: Floats) -> Switch | None:
    """The clearest one in what a formula with these `outputs` leaves, if any is clear."""
    rows = slice(None, None, len(X) // _MOST_ROWS + 1)
    X, residuals, outputs, roots = X[rows], residuals[rows], outputs[rows], np.sqrt(weights[rows])
    with np.errstate(all="ignore"):
        spread, target = _spread_out(X), residuals / np.abs(residuals).max()
        if not np.isfinite(target).all():
            return None
        relevance = np.abs(np.sign(spread - np.median(spread, axis=0)).T @ (target - target.mean()))
        columns, found = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS].tolist(), []
        for column in columns:
            others = [_spread_out(outputs), *(spread[:, c] for c in columns if c != column)]
            found.append(_along(column, X, np.column_stack(others), target, roots))
    return max((each for each in found if each and each.gain > _LEAST_GAIN), default=None)


def distinct_on(
    steps: Sequence[SearchProgram], known: Sequence[SearchProgram], X: Floats
) -> tuple[SearchProgram, ...]:
    """One for each way to part the rows. The `known` ones stay if they part them in all those."""

    def by_sides(programs: Sequence[SearchProgram]) -> dict[bytes, SearchProgram]:
        values = (evaluate(each, X) for each in programs)
        pairs = zip(values, programs, strict=True)
        return {(v == v[0]).tobytes(): step for v, step in reversed([*pairs]) if np.ptp(v) > 0}

    new = by_sides(steps)
    return tuple(known) if new.keys() <= by_sides(known).keys() else tuple(new.values())
