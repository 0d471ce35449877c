"""This module estimates true features from their measurements alone, by regression calibration.

Errors blur a curve, and flatten its ends, where the measured values reach further than the true
ones. A search would take that for part of the law. So it starts on each value's posterior mean.
"""

from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats

_COMPONENTS, _ITERATIONS, _SAMPLE_ROWS, _ROWS_AT_ONCE = 64, 100, 4096, 16_384


def _posterior_means(values: Floats, errors: Floats) -> Floats:
    """Fit a mixture of evenly spaced normals to the true values, by expectation maximisation."""
    centres, width = np.linspace(values.min(), values.max(), _COMPONENTS, retstep=True)
    totals = np.hypot(errors, width / 2)

    def densities(rows: slice) -> Floats:
        return np.exp(-np.square((values[rows, None] - centres) / totals[rows, None]) / 2)

    sample = densities(slice(None, None, len(values) // _SAMPLE_ROWS + 1))
    shares = np.ones(_COMPONENTS)
    for _ in range(_ITERATIONS):
        shares = np.maximum(shares * (1 / (sample @ shares) @ sample), 1e-9)
    means = np.empty(len(values))
    for first in range(0, len(values), _ROWS_AT_ONCE):
        table = densities(rows := slice(first, first + _ROWS_AT_ONCE))
        means[rows] = table @ (shares * centres) / (table @ shares)
    return np.asarray(values + np.square(errors / totals) * (means - values))


def calibrated(rows: Dataset) -> Dataset:
    assert rows.feature_sigma is not None
    X = rows.X.copy()
    for column in np.flatnonzero(rows.feature_sigma.any(axis=0)).tolist():
        if np.ptp(values := X[measured := ~rows.have_gaps([column]), column]):
            X[measured, column] = _posterior_means(values, rows.feature_sigma[measured, column])
    return replace(rows, X=X)
