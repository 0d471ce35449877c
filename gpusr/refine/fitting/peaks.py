"""Offers a peak in place of a short run of outliers, which the search no longer sees."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusr.expression.program import Node, Program, constant, scaled
from gpusr.expression.reference import Floats

_MOST_COLUMNS, _LEAST_RUN = 8, 4


def _longest_run(column: Floats, signs: Floats) -> Any:
    """The most rows that lie side by side along the column and share a sign other than zero."""
    order = np.argsort(column, kind="stable")
    starts = np.flatnonzero(np.diff(signs[order], prepend=np.nan))
    lengths = np.diff(starts, append=len(order)) * (signs[order[starts]] != 0)
    return order[starts[lengths.argmax()] :][: lengths.max()]


def _gaussian(variable: int, x: Floats, errors: Floats) -> Program:
    """With the errors' height, centre and width."""
    centre = np.average(x, weights=np.abs(errors))
    variance = np.average((x - centre) ** 2, weights=np.abs(errors))
    distance = (Node("variable", variable), constant(centre), Node("sub"), Node("square"))
    bell: Program = (*scaled(distance, -0.5 / variance, 0), Node("exp"))
    return scaled(bell, float(errors[np.abs(errors).argmax()]), 0)


def peaks_among(X: Floats, errors: Floats, outliers: Any) -> Iterator[tuple[Program, Any]]:
    """Yield peaks along the columns of X, each with the outliers that it may explain."""
    for variable in range(X.shape[1] if X.shape[1] <= _MOST_COLUMNS else 0):
        run = _longest_run(X[:, variable], np.sign(errors) * outliers)
        if len(np.unique(X[run, variable])) >= _LEAST_RUN:
            yield _gaussian(variable, X[run, variable], errors[run]), run
