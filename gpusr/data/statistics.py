"""This module computes weighted statistics that neither overflow nor cancel."""

import math
from decimal import Decimal

import numpy as np

from gpusr.expression.reference import Floats

_SAMPLE_ROWS, _INSPECTED_VALUES = 4096, 64
LEAST_FACTOR, _LEAST_WEIGHT = 1e-280, 1e-300
# Any term that has underflowed is negligible in a mean square larger than this.
_SAFE_SQUARE = 1e-280


def root_mean_square(values: Floats, shares: Floats) -> float:
    """Return the weighted RMS, without overflow or underflow. The `shares` must add up to 1."""
    if _SAFE_SQUARE < (square := float(np.einsum("i,i,i", values, shares, values))) < math.inf:
        return math.sqrt(square)
    terms = values * np.sqrt(shares)
    largest = float(np.abs(terms).max())
    if largest == 0 or not math.isfinite(largest):
        return largest
    return largest * math.sqrt(np.square(terms / largest).sum())


def median_spread(values: Floats) -> float:
    """Return the median of the nonzero distances from the median, or 1 if there are none."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    distances = np.abs(sample - np.sort(sample)[len(sample) // 2])
    distances = np.sort(distances[distances > 0])
    return float(distances[len(distances) // 2]) if len(distances) else 1.0


def rounding_error(values: Floats) -> float:
    """Return the RMS error of rounding to the decimals that the values have."""
    sample = values[:: len(values) // _INSPECTED_VALUES + 1].tolist()
    exponents = (int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in sample)
    return float(10.0 ** min(0, *exponents)) / math.sqrt(12)


def relative_factors(sizes: Floats) -> Floats:
    """Return weights, up to 1, under which errors count relative to these sizes."""
    return np.maximum(np.square(sizes.min() / sizes), LEAST_FACTOR)


def r_squared(rmse: float, deviation: float) -> float:
    """Return R². As in scikit-learn, a constant target gives 1 if it is met, and otherwise 0."""
    ratio = rmse / deviation if deviation else float(rmse > 0)
    return 1 - ratio * ratio


def centre(values: Floats, shares: Floats) -> tuple[float, Floats]:
    """Return the weighted mean and the differences from it. Equal values give exact zeros."""
    pivot = values[shares.argmax()]
    moved = values - pivot
    mean = (moved * shares).sum()
    return float(pivot + mean), moved - mean


def combined_weights(first: Floats, second: Floats) -> Floats:
    """Return the product of two weights, with a floor so that no underflow drops a row."""
    return np.maximum(first * second, _LEAST_WEIGHT * (np.minimum(first, second) > 0))
