"""Estimate how one observation scatters about a fitted formula, for its errors and intervals."""

import math
from collections.abc import Callable

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Likelihood, Scatter
from gpusr.spec.likelihoods.noise import FLOOR_ODDS, RELATIVE_ODDS, relative_floors, transformed

# A kind of noise that is less likely hardly moves a 95% interval.
_LEAST_PROBABILITY = 0.03
# Larger relative noise is rare, yet a few large rows that the fit passes through cannot refute it.
_USUAL_RELATIVE = 0.25


def noise_sizes(outputs: Floats, floor: float) -> Floats:
    """Return the size that each row's noise is proportional to."""
    return np.ones(len(outputs)) if floor == math.inf else np.hypot(outputs, floor)


def scatter_like_sigma(sigma: Floats, outputs: Floats) -> Scatter:
    """Return the even or relative noise that is most like `sigma`, for new rows that have none."""
    ratios = {f: sigma / noise_sizes(outputs, f) for f in (math.inf, *relative_floors(outputs))}
    floor = min(ratios, key=lambda f: round(float(np.log(ratios[f]).std()), 2))
    even = np.full(len(sigma), 1 / len(sigma))
    return Scatter(root_mean_square(ratios[floor], even), floor, math.inf)


def residual_scatter(likelihood: Likelihood, data: Dataset, outputs: Floats, rank: int) -> Scatter:
    """Return the scatter of a row with the mean weight, under the likelihood's noise."""
    floor, rows = likelihood.noise.floor, len(likelihood.data)
    if rows <= rank:
        return Scatter(math.inf, math.inf, 1.0)
    errors = transformed(data.y, floor) - transformed(outputs, floor)
    deviation = root_mean_square(errors, data.weights / data.weights.sum())
    degrees = max(round(likelihood.effective_rows - rank), 1)
    return Scatter(deviation * math.sqrt(rows / (rows - rank)), floor, degrees)


def average_over_noises(
    scatter: Scatter,
    likelihood: Likelihood,
    outputs: Floats,
    rank: int,
    refit: Callable[[Floats], tuple[float, float]],
) -> tuple[Scatter, list[tuple[float, Floats]]]:
    """Return the variance averaged over the kinds of noise that the rows leave open.

    Each kind's probability and weights follow, unless only the fit's own kind is likely.

    A few rows cannot tell even from relative noise, and either alone would make the interval too
    narrow at one end. `refit` takes weights, and gives the root of the sum of squares and the log
    determinant of R, for the restricted likelihood.
    """
    data, freedom = likelihood.data, len(likelihood.data) - rank
    floors = relative_floors(data.y)
    # Every other floor stands for two.
    odds = dict.fromkeys(floors[2::2], 2 * FLOOR_ODDS)
    odds |= dict.fromkeys([*floors[:1], scatter.floor], RELATIVE_ODDS)
    odds[math.inf] = 1
    deviations, logs, weightings = [], [], []
    for floor in odds:
        sizes = noise_sizes(outputs, floor)
        weights = data.weights / data.weights.mean() * np.square(sizes.min() / sizes)
        length, log_determinant = refit(weights)
        weightings.append(weights)
        deviations.append(length / sizes.min() / math.sqrt(freedom))
        deviance = freedom * np.log(length) + log_determinant - np.log(weights).sum() / 2
        excess = 0 if floor in (math.inf, scatter.floor) else deviations[-1] / _USUAL_RELATIVE
        logs.append(math.log(odds[floor]) - likelihood.evidence * deviance - excess * excess)
    probabilities = np.nan_to_num(np.exp(np.subtract(logs, np.nanmax(logs))))
    probabilities *= probabilities > _LEAST_PROBABILITY * probabilities.sum()
    kinds = np.array([*odds])
    if not probabilities[kinds != scatter.floor].any():
        return scatter, []
    is_even, shares = kinds == math.inf, probabilities / probabilities.sum()
    relative = root_mean_square(np.where(is_even, 0, deviations), shares)
    even = root_mean_square(np.where(is_even, 1, kinds) * deviations, shares)
    floor = even / relative if relative else math.inf
    likely = [pair for pair in zip(shares.tolist(), weightings, strict=True) if pair[0]]
    return scatter._replace(deviation=relative or even, floor=floor), likely
