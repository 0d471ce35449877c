"""Judge rows by where they lie: a peak or a step is no error, but a remote row may be one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats

# A run of bad rows may be this long. Whether a formula explains it is then left to the choice.
_LONGEST_RUN = 8
# Clustering must exceed what is expected at random by so many standard errors.
_STANDARD_ERRORS = 5
_MOST_ROWS, _MOST_COLUMNS = 2048, 128
# Values are far out beyond Tukey's fence, which lies at so many interquartile ranges.
_FENCE = 3
# Rows count as remote only among so few columns, and if they are at most this share of all.
_MOST_FENCED_COLUMNS, _MOST_REMOTE_SHARE = 6, 0.15


def _are_far_out(X: Floats) -> NDArray[np.bool_]:
    low, high = np.quantile(X[:: len(X) // _MOST_ROWS + 1], [0.25, 0.75], axis=0, method="nearest")
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    return np.asarray((low - reach > X) | (high + reach < X))


def remote_rows(X: Floats) -> NDArray[np.bool_]:
    """Mark the few rows that are far out in some column, both as it is and in its logarithm."""
    if X.shape[1] > _MOST_FENCED_COLUMNS:
        return np.zeros(len(X), np.bool_)
    with np.errstate(all="ignore"):
        are_remote = (_are_far_out(X) & _are_far_out(np.log(np.abs(X)))).any(axis=1)
    return np.asarray(are_remote & (are_remote.mean() <= _MOST_REMOTE_SHARE))


def are_clustered(data: Dataset, rows: Any, errors: Floats) -> bool:
    """Return whether, along some column, these rows lie side by side with errors of one sign.

    Rows that repeat one target beyond all others are a code for a gap, wherever they lie.
    """
    if len(rows) <= _LONGEST_RUN:
        return False
    others = np.delete(np.arange(len(data)), rows)
    values, places, repeats = np.unique(data.y[rows], return_inverse=True, return_counts=True)
    low, high = data.y[others].min(), data.y[others].max()
    is_far = (values < 2 * low - high) | (values > 2 * high - low)
    rows = rows[~(is_far & (repeats > _LONGEST_RUN))[places]]
    rows, others = (part[:: len(part) // _MOST_ROWS + 1] for part in (rows, others))
    # The shuffle breaks ties in a column at random.
    shuffle = np.random.default_rng(0).permutation(len(rows) + len(others))
    signs = np.concatenate([np.sign(errors[rows]), np.zeros(len(others))])[shuffle]
    columns = data.X[np.concatenate([rows, others])[shuffle], :_MOST_COLUMNS]
    ordered = signs[np.argsort(columns, axis=0, kind="stable")]
    pairs = (ordered[1:] * ordered[:-1] > 0).sum(axis=0).max()
    expected = ((signs > 0).sum() ** 2 + (signs < 0).sum() ** 2) / len(signs)
    return bool(pairs >= expected + max(_STANDARD_ERRORS * math.sqrt(expected), _LONGEST_RUN - 1))
