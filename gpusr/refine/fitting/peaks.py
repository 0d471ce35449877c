"""This module proposes a Gaussian peak in place of a short run of outliers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusr.expression.program import Node, Program, constant, scaled
from gpusr.expression.reference import Floats

_MOST_COLUMNS, _LEAST_RUN = 8, 4


def _longest_run(column: Floats, signs: Floats) -> Any:
    """Return the longest run of rows along the column that share a sign other than zero."""
    order = np.argsort(column, kind="stable")
    starts = np.flatnonzero(np.diff(signs[order], prepend=np.nan))
    lengths = np.diff(starts, append=len(order)) * (signs[order[starts]] != 0)
    return order[starts[lengths.argmax()] :][: lengths.max()]


def _gaussian(variable: int, x: Floats, residuals: Floats) -> Program:
    """Return a Gaussian peak with the height, centre and width of the residuals."""
    centre = np.average(x, weights=np.abs(residuals))
    variance = np.average((x - centre) ** 2, weights=np.abs(residuals))
    distance = (Node("variable", variable), constant(centre), Node("sub"), Node("square"))
    bell: Program = (*scaled(distance, -0.5 / variance, 0), Node("exp"))
    return scaled(bell, float(residuals[np.abs(residuals).argmax()]), 0)


def peaks_among(X: Floats, residuals: Floats, outliers: Any) -> Iterator[tuple[Program, Any]]:
    """Yield peaks along the columns of X, each with the outliers that it may explain."""
    if X.shape[1] > _MOST_COLUMNS:
        return
    for variable in range(X.shape[1]):
        run = _longest_run(X[:, variable], np.sign(residuals) * outliers)
        if len(np.unique(X[run, variable])) >= _LEAST_RUN:
            yield _gaussian(variable, X[run, variable], residuals[run]), run
