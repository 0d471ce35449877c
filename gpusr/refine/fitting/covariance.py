"""This module gives the covariance of parameters that were fitted to whitened rows."""

import math

import numpy as np

from gpusr.expression.formula import Mask
from gpusr.expression.reference import Floats

REDUNDANT = 1e-6
"""A direction is not determined if its singular value is below this, among columns of length 1."""


def covariance_factor(slopes: Floats) -> tuple[Floats, Mask]:
    """Return F of the covariance F Fᵀ, and whether the rows determine each parameter."""
    norms = np.linalg.norm(slopes, axis=0)
    norms[norms == 0] = 1
    _, sizes, right = np.linalg.svd(np.linalg.qr(slopes / norms, mode="r"))
    sizes = np.pad(sizes, (0, len(right) - len(sizes)))
    is_seen = sizes > REDUNDANT
    factor = right.T * is_seen / np.maximum(sizes, REDUNDANT) / norms[:, None]
    return factor, np.linalg.norm(right[~is_seen], axis=0) < math.sqrt(REDUNDANT)
