"""Weighted statistics that neither overflow nor cancel."""

import math

import numpy as np

from gpusr.expression.reference import Floats


def root_mean_square(values: Floats, shares: Floats) -> float:
    """With weights that add up to 1, and no square that could overflow or underflow."""
    terms = values * np.sqrt(shares)
    largest = float(np.abs(terms).max())
    if largest == 0 or not math.isfinite(largest):
        return largest
    return largest * math.sqrt(np.square(terms / largest).sum())


def explained_share(rmse: float, deviation: float) -> float:
    """R². A constant target follows scikit-learn: 1 if it is met, and otherwise 0."""
    ratio = rmse / deviation if deviation else float(rmse > 0)
    return 1 - ratio * ratio


def centre(values: Floats, shares: Floats) -> tuple[float, Floats]:
    """The weighted mean and the deviations from it. Equal values give exact zeros."""
    pivot = values[shares.argmax()]
    moved = values - pivot
    mean = (moved * shares).sum()
    return float(pivot + mean), moved - mean
