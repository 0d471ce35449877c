"""Finds where along a column one law gives way to another, so that the step can be a variable.

Smooth models are fitted on both sides of every gap between rows, from running sums.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legvander

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.program import Node, joined, scaled
from gpusr.expression.reference import Floats, evaluate

_DEGREE, _MOST_COLUMNS, _PAIRED_COLUMNS, _MOST_ROWS = 3, 6, 4, 512
_ROWS_PER_TERM, _RIDGE = 4, 1e-12
# In log likelihood, beyond one for each further term.
_LEAST_GAIN = 5.0


def _explained(design: Floats, target: Floats) -> Floats:
    """The squares that least squares explain in the first row, the first two, and so on."""
    grams = np.cumsum(design[:, :, None] * design[:, None], axis=0)
    moments = np.cumsum(design * target[:, None], axis=0)
    grams += _RIDGE * np.trace(grams[-1]) * np.eye(design.shape[1])
    return np.asarray((np.linalg.solve(grams, moments[..., None])[..., 0] * moments).sum(axis=1))


def _spread_out(values: Floats) -> Floats:
    """From -1 to 1, along the first axis."""
    return np.asarray(np.nan_to_num(2 * (values - values.min(axis=0)) / np.ptp(values, axis=0) - 1))


def _along(x: Floats, others: Floats, target: Floats, roots: Floats) -> tuple[float, float]:
    """The gain in log likelihood from the best threshold on x, and that threshold."""
    order, terms = np.argsort(x), max(len(x) // (2 * _ROWS_PER_TERM), 1)
    x, target = x[order], (target * roots)[order]
    design = np.hstack([legvander(_spread_out(x), _DEGREE), others[order]])[:, :terms]
    design *= roots[order, None]
    below, above = _explained(design, target), _explained(design[::-1], target[::-1])[::-1]
    whole, terms = target @ target, design.shape[1]
    left = np.maximum(whole - below[:-1] - above[1:], _RIDGE * whole)
    left[x[:-1] == x[1:]] = left[:terms] = left[-terms:] = np.inf
    best = int(left.argmin())
    gain = len(x) / 2 * np.log((whole - below[-1]) / left[best]) - terms
    return float(np.nan_to_num(gain)), float(x[best : best + 2].mean())


def switching_candidates(columns: Sequence[SearchProgram]) -> list[SearchProgram]:
    """The columns, and if they are few their products, ratios and differences."""
    pairs = combinations(columns if len(columns) <= _PAIRED_COLUMNS else (), 2)
    return [
        *columns,
        *(SearchProgram(joined(p, name)) for p in pairs for name in ("mul", "div", "sub")),
    ]


def best_switch(
    candidates: Sequence[SearchProgram], rows: Dataset, outputs: Floats
) -> SearchProgram | None:
    """The step of one of them that best explains what these outputs leave, if it is clear."""
    taken = slice(None, None, len(rows) // _MOST_ROWS + 1)
    rows, outputs = rows[taken], outputs[taken]
    with np.errstate(all="ignore"):
        residuals = rows.y - outputs
        target, roots = residuals / np.abs(residuals).max(), np.sqrt(rows.weights)
        if len(rows) < _ROWS_PER_TERM or not np.isfinite(target).all():
            return None
        relevance = np.abs((target - target.mean()) @ (np.median(rows.X, axis=0) < rows.X))
        columns = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]
        others = _spread_out(np.column_stack([outputs, rows.X[:, columns]]))
        best, step = _LEAST_GAIN, None
        for candidate in candidates:
            if np.isfinite(np.ptp(x := evaluate(candidate, rows.X))):
                gain, place = _along(x, others, target, roots)
                if gain > best + _LEAST_GAIN * (len(candidate) > 1):
                    best, step = gain, SearchProgram((*scaled(candidate, 1, -place), Node("step")))
    return step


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
