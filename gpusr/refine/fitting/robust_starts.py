"""This module fits a plane and a power law robustly, as starts from which to look for outliers.

Each fit is the best of many fits to a few rows, as in Rousseeuw's least trimmed squares.
"""

from collections.abc import Iterator

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.algebra import attempt
from gpusr.expression.program import Node, Program, constant, joined, scaled
from gpusr.expression.reference import Floats
from gpusr.refine.priors.numbers import ROWS_PER_CONSTANT

_SUBSETS, _MOST_ROWS = 200, 256
_MOST_COLUMNS = 6
_KEPT_SHARE = 0.6


def _trimmed_fit(X: Floats, y: Floats) -> tuple[float, list[float]]:
    """Return the intercept and the slopes of a fit to the rows that agree best."""
    centres, spans = X.mean(axis=0), np.ptp(X, axis=0)
    spans[spans == 0] = np.inf
    design = np.column_stack([np.ones(len(y)), (X - centres) / spans])
    subsets = np.random.default_rng(0).integers(len(y), size=(_SUBSETS, design.shape[1]))
    solutions = (np.linalg.pinv(design[subsets]) @ y[subsets, None])[..., 0]
    errors = np.abs(solutions @ design.T - y)
    count = int(_KEPT_SHARE * len(y)) + 1
    kept = np.argsort(errors[np.sort(errors, axis=1)[:, :count].sum(axis=1).argmin()])[:count]
    intercept, *slopes = np.linalg.lstsq(design[kept], y[kept])[0]
    return float(intercept - (slopes / spans) @ centres), (slopes / spans).tolist()


def _plane(X: Floats, y: Floats) -> Program:
    intercept, slopes = _trimmed_fit(X, y)
    terms = (scaled((Node("variable", i),), slope, 0) for i, slope in enumerate(slopes))
    return scaled(joined(terms, "add"), 1, intercept)


def _power_law(X: Floats, y: Floats) -> Program:
    intercept, powers = _trimmed_fit(np.log(X), np.log(y))
    factors = ((Node("variable", i), constant(p), Node("pow")) for i, p in enumerate(powers))
    return scaled(joined(factors, "mul"), float(np.exp(intercept)), 0)


def robust_starts(rows: Dataset) -> Iterator[Program]:
    sample, columns = rows[:: len(rows) // _MOST_ROWS + 1], rows.X.shape[1]
    if columns <= _MOST_COLUMNS and len(sample) >= ROWS_PER_CONSTANT * (columns + 1):
        is_positive = min(rows.X.min(), rows.y.min()) > 0
        for fit in (_plane, _power_law) if is_positive else (_plane,):
            with np.errstate(all="ignore"):
                program = attempt(fit, sample.X, sample.y)
            if program:
                yield program
