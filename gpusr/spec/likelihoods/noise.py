"""Work out the noise that a formula leaves: its scale, each group's level, and the outliers.

The variance is proportional to the square of the mean plus that of a floor. So the noise is even
below the floor and relative above it, and an infinite floor means even noise throughout.

A search compares floors by the errors of asinh(y/floor), which is Carroll and Ruppert's transform
of both sides, since that rewards each step towards a far target. Once the floor is known, errors
are deviance residuals, whose squares the mean minimises however skewed the noise is.
"""

import math
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.labels import Codes
from gpusr.data.statistics import median_spread, relative_factors, rounding_error
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, Noise
from gpusr.spec.likelihoods.outliers import OutlierModel

# The floors to try are these quantiles of the targets' sizes, and this share of the least size.
_FLOOR_QUANTILES = (0.01, 0.04, 0.12, 0.3, 0.6, 0.9)
_BELOW_ALL = 0.1
# A floor must lie above this many times as many targets as are zero, which it would flatter.
_ROWS_PER_ZERO = 5
# If no target lies between these shares of the largest, those below are rounded zeros.
_ROUNDING_GAP = (1e-13, 1e-5)
RELATIVE_ODDS, FLOOR_ODDS = 0.5, 0.04
"""The prior odds against even noise: of relative noise, and of each floor above the lowest."""
# A fit is rough if its errors are this share of the median spread. Much of its error is then not
# noise, and mild weights only cost accuracy, so relative noise pays this much for each row.
_ROUGH, _ROUGH_COST = 0.4, 0.15
# Errors are rounding within these shares: of the spread, and of a transformed target.
_EXACT_SHARE, _ROUNDING = 1e-12, 2.0**-49
LEAST_STEPS = 2.5
"""Targets are rounded values of a curve if their spread is so many times the error of rounding."""
# A row's scale comes from its prediction, but is at least this share of its error. In a search, it
# may not inflate or shrink a transformed error by more than this factor.
_LEAST_SCALE, _MOST_DISTORTION = 0.05, 2.0
# Below this size, a deviance residual equals the difference of the transformed values.
_SMALL_ERROR = 1e-3
# The groups' variances scatter like estimates on one of these degrees of freedom, at these odds.
_LEVEL_FREEDOMS, _LEVEL_ODDS = (1, 2, 4, 8, 16), 0.1
_SCALE_STEPS = 5


def transformed(values: Floats, floor: float) -> Floats:
    return values if floor == math.inf else np.arcsinh(values / floor)


def _transformed_errors(y: Floats, means: Floats, floor: float) -> Floats:
    return transformed(y, floor) - transformed(means, floor)


def deviance_residuals(y: Floats, means: Floats, floor: float) -> Floats:
    """Return the signed roots of the quasi-deviances, for a variance of mean**2 + floor**2."""
    errors = _transformed_errors(y, means, floor)
    if floor < math.inf and len(large := np.flatnonzero(np.abs(errors) > _SMALL_ERROR)):
        y, means = y[large], np.broadcast_to(means, errors.shape)[large]
        sizes, scales = np.hypot(y, floor), np.hypot(means, floor)
        cosines = (floor / sizes) * (floor / scales) + (y / sizes) * (means / scales)
        angles = np.arctan2(floor / sizes * ((y - means) / scales), cosines)
        halves = (y / floor * angles - np.log(sizes) + np.log(scales)).clip(0, 1e300)
        errors[large] = np.copysign(np.sqrt(2 * halves), errors[large])
    return errors


def _nonzero_sizes(y: Floats) -> Floats:
    """Return the sorted sizes, without zeros, even those that rounding has moved, as in sin(π)."""
    sizes = np.sort(np.abs(y[y != 0]))
    rounded, small = np.searchsorted(sizes, sizes.max(initial=0) * np.array(_ROUNDING_GAP))
    return sizes[rounded:] if rounded == small and 2 * rounded < len(sizes) else sizes


def relative_floors(y: Floats) -> list[float]:
    """Return the floors that suit these targets, from the lowest up."""
    sizes = _nonzero_sizes(y)
    least = _ROWS_PER_ZERO * (1 - len(sizes) / len(y))
    floors = [sizes[int(share * len(sizes))] for share in _FLOOR_QUANTILES if share >= least]
    floors = floors if least else [_BELOW_ALL * sizes[0], *floors]
    return list(dict.fromkeys(max(float(floor), sizes[-1] / 1e300) for floor in floors))


def floor_costs(loss: Loss, y: Floats) -> dict[float, float]:
    """Return each floor that the loss allows, with its description length."""
    costs = {math.inf: 0.0} if loss.may_be_even else {}
    if loss.may_be_relative:
        lowest, *others = relative_floors(y) or [float(np.abs(y).max()) or 1.0]
        # Where the user calls the noise relative, only targets of both signs need a higher floor.
        others = others if loss.may_be_even or y.min() < 0 < y.max() else []
        costs |= {lowest: -math.log(RELATIVE_ODDS)} | dict.fromkeys(others, -math.log(FLOOR_ODDS))
    return costs


class NoiseEstimator:
    def __init__(self, loss: Loss, rows: Dataset, floor: float | None = None) -> None:
        """Start on rows that all have weight. If a `floor` is given, try no other."""
        self._loss, self._rows = loss, rows
        self._errors = _transformed_errors if floor is None else deviance_residuals
        counts = np.ones(len(rows)) if rows.counts is None else rows.counts
        self._counts = counts / counts.mean()
        self._outliers = OutlierModel(loss, rows, self._counts)
        costs = floor_costs(loss, rows.y) if floor is None else {floor: 0.0}
        # Weights may tell of each row's noise, as error bars do, or only of how much it matters.
        sigma = rows.sigma
        roots = np.sqrt(rows.weights / counts) if sigma is None else sigma.min() / sigma
        kinds = [(floor, np.ones(len(rows))) for floor in costs if sigma is None]
        self._is_weighted = math.inf in costs and roots.min() < 0.999 * roots.max()
        if self._is_weighted or not kinds:
            kinds.append((math.inf, roots / roots.max()))
        self._floors = [floor for floor, _ in kinds]
        self._are_relative = np.isfinite(self._floors)
        self._costs = np.array([costs.get(floor, 0.0) for floor in self._floors])
        with np.errstate(all="ignore"):
            self._targets = np.array([transformed(rows.y, floor) for floor in self._floors])
            spreads = np.array([[median_spread(targets)] for targets in self._targets])
            self._scales = np.array([scales for _, scales in kinds]) / spreads
            # Each error is in other units than its target, which the density must allow for.
            units = self._scales.copy()
            floors = np.array(self._floors)[self._are_relative, None]
            units[self._are_relative] /= np.hypot(rows.y, floors)
            self._unit_costs = -np.log(units) @ self._counts
            self._spans = np.ptp(self._targets, axis=1) * self._scales.max(axis=1)
            rounding = _ROUNDING * np.abs(self._targets) / spreads
            if LEAST_STEPS * (by_decimals := rounding_error(rows.y)) < rows.y.std():
                rounding = np.maximum(rounding, by_decimals * units)
        self._least_errors = np.maximum(_EXACT_SHARE, rounding)

    def estimate(
        self, predictions: Floats, evidence: float = 1.0, own: int | None = None
    ) -> Noise | None:
        """Return the noise, or None if a prediction is not finite."""
        y, strata = self._rows.y, self._strata(own)
        with np.errstate(all="ignore"):
            signed = np.array([self._errors(y, predictions, floor) for floor in self._floors])
            if not np.isfinite(signed).all():
                return None
            errors = np.abs(signed * self._scales).clip(self._least_errors, 1e150)
            ranking = self._outliers.ranked(errors, self._spans)
            lengths, deviations = ranking.lengths, ranking.deviations
            if self._loss.may_be_even:
                roughness = np.minimum(deviations / _ROUGH, 1) ** 2
                lengths += self._are_relative[:, None] * _ROUGH_COST * len(y) * roughness
            lengths = evidence * (lengths + self._unit_costs[:, None]) + self._costs[:, None]
            if self._is_weighted and len(lengths) > 2 and _weights_explain(lengths.min(axis=1)):
                lengths[1:-1] = math.inf
            best, outliers = self._outliers.best(ranking._replace(lengths=lengths), predictions)
            if strata and not len(outliers):
                # A noisy group can pass for relative noise.
                savings = np.array([_levels(e / e.max(), [], strata)[1] for e in errors])
                best = int((lengths[:, 0] - evidence * savings).argmin()), 0
            floor = self._floors[kind := best[0]]
            sizes = self._sizes(floor, predictions, signed[kind])
            levels, saving = _levels(errors[kind] / deviations[best], outliers, strata)
            sizes *= 1 if levels is None else levels
            sizes[outliers] = np.inf
            factors = relative_factors(sizes)
            factors[outliers] = 0
            kept = np.delete(self._targets[kind] * self._scales[kind].mean(), outliers)
            gain = math.log(max(float(kept.std()), 1)) - math.log(deviations[best])
        gain, length = min(gain, -math.log(_ROUNDING)), float(lengths[best]) - evidence * saving
        return Noise(floor, factors, float(sizes.min()), length, gain, levels=levels)

    def _sizes(self, floor: float, predictions: Floats, errors: Floats) -> Floats:
        """Return the size that each row's noise is proportional to."""
        if floor == math.inf:
            return np.ones(len(errors))
        sizes, misses = np.hypot(predictions, floor), self._rows.y - predictions
        if self._errors is deviance_residuals:
            return np.maximum(sizes, _LEAST_SCALE * np.abs(misses))
        # With these sizes, least squares would give exactly the transformed errors.
        secants = np.where(np.abs(errors) > _SMALL_ERROR, misses / errors, sizes)
        return np.asarray(sizes.clip(secants / _MOST_DISTORTION, secants * _MOST_DISTORTION))

    def _strata(self, own: int | None) -> tuple[Codes, Codes] | None:
        """Return a code for the rows that share a level of noise, and each level's own parameters.

        A fill value adds an error, so rows with the same gaps share a level, whatever their group.
        """
        rows, patterns = self._rows, self._rows.gap_patterns
        if not self._loss.may_have_outliers:
            return None
        has_groups = rows.group_count > 1 and rows.sigma is None
        if has_groups and own is not None and rows.groups is not None:
            count, codes = rows.group_count, rows.groups
        elif patterns is not None:
            count, codes, own = 1, np.zeros(len(rows), np.intp), 0
        else:
            return None
        codes = codes if patterns is None else np.where(patterns, count + patterns - 1, codes)
        return codes, (np.arange(codes.max() + 1) < count) * own


def _levels(
    errors: Floats, outliers: Any, strata: tuple[Codes, Codes] | None
) -> tuple[Floats | None, float]:
    """Return the level of each row's noise, with the log odds that the levels differ."""
    if not strata:
        return None, 0.0
    (codes, own), errors = strata, np.delete(errors, outliers)
    kept = np.delete(codes, outliers)
    freedoms = (np.bincount(kept, minlength=len(own)) - own).clip(0)
    squares = np.bincount(kept, errors * errors, len(own)) * (freedoms > 0)
    if np.count_nonzero(freedoms) < 2:
        return None, 0.0
    variances, log_odds = _group_variances(squares * freedoms.sum() / squares.sum(), freedoms)
    return (np.sqrt(variances)[codes], log_odds) if log_odds > 0 else (None, 0.0)


def _group_variances(squares: Floats, freedoms: Any) -> tuple[Floats, float]:
    """Return the groups' variances under an inverse gamma prior, and the log odds that they differ.

    The sums of `squares` are scaled so that the pooled variance is 1.
    """
    distinct, counts = np.unique(freedoms, return_counts=True)
    fits = []
    for prior in _LEVEL_FREEDOMS:
        scale = 1.0
        for _ in range(_SCALE_STEPS):
            scale = 1 / float(np.mean((prior + freedoms) / (prior * scale + squares)))
        gammas = [math.lgamma((prior + n) / 2) - math.lgamma(prior / 2) for n in distinct.tolist()]
        totals = prior * scale + squares
        logs = prior * math.log(prior * scale / 2) - (prior + freedoms) * np.log(totals / 2)
        fits.append((float(counts @ gammas + (logs + freedoms).sum() / 2), prior, totals))
    log_odds, prior, totals = max(fits, key=lambda fit: fit[0])
    return totals / (prior + freedoms), log_odds + math.log(_LEVEL_ODDS)


def _weights_explain(lengths: Floats) -> bool:
    """Return whether the user's weights do half of what relative noise would, and so replace it.

    The lengths are those under even noise, each kind of relative noise, and the weights.
    """
    return bool(lengths[-1] < (lengths[0] + lengths[1:-1].min()) / 2)
