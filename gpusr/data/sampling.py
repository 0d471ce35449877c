"""Rows that stand in for a big table."""

from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square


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
    stood_for = counts / chances[drawn]
    weights = counts * shares[drawn] / chances[drawn]
    return replace(data[drawn], weights=weights / weights.max(), counts=stood_for)


def uniform(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    return data if len(data) <= rows else data[rng.choice(len(data), rows, replace=False)]
