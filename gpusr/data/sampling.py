"""Rows that stand in for a big table."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square
from gpusr.expression.reference import Floats

# In a larger table, copies of rows do not tip the choice of a formula.
_SMALL_ROWS = 2048


def without_copies(data: Dataset) -> Dataset:
    """A small table in a standard order, with copies of a row as one row of their total weight.

    A copy is no further evidence for a formula. Rows stay apart where the same features also have
    another target, as repeated measurements do.
    """
    if len(data) > _SMALL_ROWS:
        return data

    def groups(cells: Floats) -> Any:
        rows = np.ascontiguousarray(cells + 0.0).view(f"V{cells.itemsize * cells.shape[1]}")
        return np.unique(rows.ravel(), return_inverse=True)[1]

    places, copies = groups(data.X), groups(np.column_stack([data.y, data.X]))
    first = np.unique(copies, return_index=True)[1]
    is_measured_again = np.bincount(places[first])[places] > 1
    kept = np.union1d(first, np.flatnonzero(is_measured_again))
    kept = kept[np.lexsort((data.weights[kept], copies[kept]))]
    weights = np.where(is_measured_again, data.weights, np.bincount(copies, data.weights)[copies])
    return replace(data, weights=weights)[kept]


def representative(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    """At most `rows` rows, on which a weighted error estimates the whole table's.

    Rows with rare targets are drawn more often and weigh less, so that a sample does not miss them.
    """
    if len(data) <= rows:
        return data
    shares = data.weights / data.weights.sum()
    deviations = centre(data.y, shares)[1]
    spread = root_mean_square(deviations, shares) or 1.0
    chances = (shares + np.square(np.sqrt(shares) * deviations / spread)) / 2
    # One draw from each of `rows` equal parts of the total chance.
    ends = np.cumsum(chances)
    marks = (np.arange(rows) + rng.random(rows)) / rows * ends[-1]
    drawn, counts = np.unique(np.searchsorted(ends, marks), return_counts=True)
    weights = counts * shares[drawn] / chances[drawn]
    return replace(data[drawn], weights=weights / weights.max())


def uniform(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    return data if len(data) <= rows else data[rng.choice(len(data), rows, replace=False)]
