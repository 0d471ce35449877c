"""Choose the rows and weights on which each run of the default search starts."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import uniform
from gpusr.data.statistics import combined_weights, relative_factors
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Noise
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

RESTART_ROWS = 64
# Each sample draws the target from which its errors are relative.
_RELATIVE_ABOVE = (1, 4, math.inf)
# Under relative noise or outliers, this share of the restarts assume them. The others explore.
_ASSUMING_SHARE = 0.6
# In a small table with rows to spare, this share of those that explore leave out doubtful rows.
_OMITTING_SHARE, _LEAST_ROWS, SMALL_ROWS = 0.7, 8, 128
_RESTART_GROUPS, _ROWS_ALONE, _ALONE_SHARE = 3, 8, 0.5


def reweighted(rows: Dataset, factors: Floats, targets: Floats | None = None) -> Dataset:
    weights = combined_weights(rows.weights, factors)
    y = rows.y if targets is None else targets
    return replace(rows, y=y, weights=weights / weights.max()).weighted_rows()


def rows_by_group(rows: Dataset) -> list[Any]:
    """Return the rows of each group, with the largest group first."""
    if rows.groups is None:
        return [slice(None)]
    members = (np.flatnonzero(rows.groups == g) for g in dict.fromkeys(rows.groups.tolist()))
    return sorted(members, key=len, reverse=True)


def _few_groups(rows: Dataset, most_rows: int, rng: np.random.Generator) -> Dataset:
    """Draw a few groups, or at times one, since a fit may not get from one group to another."""
    members = rows_by_group(rows)
    members = [rng.permutation(members[i])[:most_rows] for i in rng.permutation(len(members))]
    is_alone = len(members[0]) >= _ROWS_ALONE and rng.random() < _ALONE_SHARE
    return rows[np.concatenate(members[: 1 if is_alone else _RESTART_GROUPS])]


def _without_doubtful_rows(rows: Dataset, noise: Noise, rng: np.random.Generator) -> Dataset:
    """Leave out some of the outliers, or else one row at an edge.

    A formula can cut off good rows as outliers, or bend to meet a bad one. In a large table,
    sampling gives the search other views.
    """
    is_omitted = noise.outliers & (rng.random(len(rows)) < 0.5)
    if not is_omitted.any():
        table = np.column_stack([rows.X, rows.y])
        is_omitted[rng.choice([*table.argmin(axis=0), *table.argmax(axis=0)])] = True
    return rows[~is_omitted]


def restart_rows(
    rows: Dataset, noise: Noise, spec: SearchSpec, most: int, rng: np.random.Generator
) -> tuple[Dataset, float]:
    """Return a sample of rows for restarts, and the target size above which errors are relative."""
    may_omit = _LEAST_ROWS <= len(rows) <= SMALL_ROWS and spec.loss.may_have_outliers
    may_omit &= spec.loss.family.is_least_squares
    is_known = not noise.is_plain or noise.targets is not None
    follows_noise = is_known and rng.random() <= _ASSUMING_SHARE
    if follows_noise and noise.targets is not None:
        rows = reweighted(rows, noise.factors, noise.targets)
    elif follows_noise:
        # The targets give the sizes, so that a poor formula's errors are not passed on.
        sizes = np.hypot(rows.y, noise.floor) if noise.is_relative else np.ones(len(rows))
        rows = reweighted(rows, relative_factors(sizes) * ~noise.outliers)
    elif may_omit and rng.random() <= _OMITTING_SHARE:
        rows = _without_doubtful_rows(rows, noise, rng)
    if rows.groups is not None:
        rows = _few_groups(rows, most, rng)
    elif spec.tuning.uses("subsamples"):
        rows = uniform(rows, most, rng)
    is_even = follows_noise or spec.loss.link is not Link.IDENTITY
    return rows, math.inf if is_even else float(rng.choice(_RELATIVE_ABOVE))
