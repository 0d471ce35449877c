"""This module draws samples of rows that stand in for a big table."""

from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square

# This many groups are enough to show a formula's form, and which of its constants differ.
_GROUPS = 24
# More groups are drawn if they are so small that they could not add up to this many rows.
_LEAST_ROWS = 256


def representative(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    """Return at most `rows` rows, on which a weighted error estimates the whole table's.

    Rows with rare targets are drawn more often and weigh less, so that a sample does not miss them.
    """
    if len(data) <= rows:
        return data
    shares = data.weights / data.weights.sum()
    deviations = centre(data.y, shares)[1]
    spread = root_mean_square(deviations, shares) or 1.0
    probabilities = (shares + np.square(np.sqrt(shares) * deviations / spread)) / 2
    # One row is drawn from each of `rows` equal parts of the total probability.
    ends = np.cumsum(probabilities)
    draws = (np.arange(rows) + rng.random(rows)) / rows * ends[-1]
    drawn, counts = np.unique(np.searchsorted(ends, draws), return_counts=True)
    stood_for = counts / probabilities[drawn]
    weights = counts * shares[drawn] / probabilities[drawn]
    sample = replace(data[drawn], weights=weights / weights.max(), counts=stood_for)
    return replace(sample, observations=data.observations and min(data.observations, rows))


def by_class(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    """Return at most `rows` rows. A large class gets fewer rows than its share, of more weight."""
    if len(data) <= rows:
        return data
    codes = data.y.astype(np.intp)
    sizes, totals = np.bincount(codes), np.bincount(codes, data.weights)
    quotas = (rows * (sizes / len(data) + 1 / len(sizes)) / 2).astype(np.intp)
    members = (rng.permutation(np.flatnonzero(codes == k))[:n] for k, n in enumerate(quotas))
    sample = data[drawn := np.sort(np.concatenate([*members]))]
    weights = sample.weights * (totals / np.bincount(codes[drawn], sample.weights))[codes[drawn]]
    observations = min(data.observations or len(data), len(sample))
    return replace(sample, weights=weights / weights.max(), observations=observations)


def whole_groups(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    """Return at most about `rows` rows, from a few of the groups, which are numbered afresh."""
    assert data.groups is not None
    sizes = np.bincount(data.groups)
    count = min(max(_GROUPS, _LEAST_ROWS // int(sizes.max())), len(sizes))
    if count == len(sizes) and len(data) <= rows:
        return data
    # A small group says less about the formula's form, so it is drawn less often.
    probabilities = np.square(np.minimum(sizes, rows / count))
    chosen = np.sort(
        rng.choice(len(sizes), count, replace=False, p=probabilities / probabilities.sum())
    )
    members = (rng.permutation(np.flatnonzero(data.groups == group)) for group in chosen)
    kept = np.sort(np.concatenate([shuffled[: rows // count] for shuffled in members]))
    observations = data.observations and data.observations * data.weights[kept].sum()
    observations = observations and observations / data.weights.sum()
    groups = np.searchsorted(chosen, data.groups[kept])
    return replace(data[kept], groups=groups, observations=observations)


def uniform(data: Dataset, rows: int, rng: np.random.Generator) -> Dataset:
    return data if len(data) <= rows else data[rng.choice(len(data), rows, replace=False)]
