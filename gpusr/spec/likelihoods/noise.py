"""Work out the noise that a formula leaves: even or relative, and with which outliers.

Errors are measured between asinh(y/floor) and asinh(prediction/floor), which is Carroll and
Ruppert's transform of both sides. So the noise is even below the floor and relative above it, and
an infinite floor means even noise throughout. The floor and the outliers are those that give the
shortest description of the targets.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import median_spread, relative_factors
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, Noise
from gpusr.spec.likelihoods.clustering import are_clustered, remote_rows

Mask = NDArray[np.bool_]

# The floors to try are these quantiles of the targets' sizes, and this share of the least size.
_FLOOR_QUANTILES = (0.01, 0.04, 0.12, 0.3, 0.6, 0.9)
_BELOW_ALL = 0.1
# A floor must lie above this many times as many targets as are zero, which it would flatter.
_ROWS_PER_ZERO = 5
# If no target lies between these shares of the largest, those below are rounded zeros.
_ROUNDING_GAP = (1e-13, 1e-5)
# Relative noise costs so many nats, and a floor above the lowest costs so many more.
_RELATIVE_COST, _FLOOR_COST = 7.0, 2.5
# A fit is rough if its errors are this share of the median spread. Much of its error is then not
# noise, and mild weights only cost accuracy, so relative noise pays this much for each row.
_ROUGH, _ROUGH_COST = 0.4, 0.15
# An outlier's error has either sign, and a size that is spread evenly over some e-folds: those from
# a usual error up to the span of the targets.
_LEAST_FOLDS, _MOST_FOLDS = 2, 8
_MOST_OUTLIERS, _LEAST_KEPT = 0.4, 6
_LEAST_TAIL, _TAIL_PROBABILITY = 10, 0.02
_GAUSS, _LAPLACE = math.log(2 * math.pi * math.e) / 2, math.log(2 * math.e)
# Errors are rounding within these shares: of the spread, a transformed target, and an outlier.
_EXACT_SHARE, _ROUNDING, _NEGLIGIBLE = 1e-12, 2.0**-49, 1e-9
# A row's scale comes from its prediction, but may not inflate its error by more than this.
_MOST_DISTORTION = 2.0
_SAMPLE_ROWS = 4096


def transformed(values: Floats, floor: float) -> Floats:
    return values if floor == math.inf else np.arcsinh(values / floor)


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


def _floor_costs(loss: Loss, y: Floats) -> dict[float, float]:
    """Return each floor that the loss allows, with its description length."""
    costs = {math.inf: 0.0} if loss.may_be_even else {}
    if loss.may_be_relative:
        lowest, *others = relative_floors(y) or [float(np.abs(y).max()) or 1.0]
        # Where the user calls the noise relative, only targets of both signs need a higher floor.
        others = others if loss.may_be_even or y.min() < 0 < y.max() else []
        costs |= {lowest: _RELATIVE_COST} | dict.fromkeys(others, _RELATIVE_COST + _FLOOR_COST)
    return costs


class NoiseEstimator:
    def __init__(self, loss: Loss, rows: Dataset, floor: float | None = None) -> None:
        """Start on rows that all have weight. If a `floor` is given, try no other."""
        self._loss, self._rows = loss, rows
        counts = np.ones(len(rows)) if rows.counts is None else rows.counts
        self._counts = counts / counts.mean()
        costs = _floor_costs(loss, rows.y) if floor is None else {floor: 0.0}
        # Weights may tell of each row's noise, as error bars do, or only of how much it matters.
        sigma = rows.sigma
        roots = np.sqrt(rows.weights / counts) if sigma is None else sigma.min() / sigma
        kinds = [(floor, np.ones(len(rows))) for floor in costs if sigma is None]
        self._is_weighted = math.inf in costs and roots.min() < 0.999 * roots.max()
        if self._is_weighted or not kinds:
            kinds.append((math.inf, roots / roots.max()))
        self._floors = [floor for floor, _ in kinds]
        self._are_relative = np.isfinite(self._floors)
        self._costs = np.array([costs[floor] for floor in self._floors])
        with np.errstate(all="ignore"):
            self._targets = np.array([transformed(rows.y, floor) for floor in self._floors])
            spreads = np.array([[median_spread(targets)] for targets in self._targets])
            self._scales = np.array([scales for _, scales in kinds]) / spreads
            # Each error is in other units than its target, which the density must allow for.
            units = self._scales.copy()
            floors = np.array(self._floors)[self._are_relative, None]
            units[self._are_relative] /= np.hypot(rows.y, floors)
            self._unit_costs = -np.log(units, out=units) @ self._counts
            self._spans = np.ptp(self._targets, axis=1) * self._scales.max(axis=1)
            rounding = _ROUNDING * np.abs(self._targets) / spreads
        self._least_errors = np.maximum(_EXACT_SHARE, rounding)

    @cached_property
    def _are_remote(self) -> Mask:
        return remote_rows(self._rows.X)

    @cached_property
    def _most_outliers(self) -> int:
        """Return the limit on outliers, low enough that more than one target value is kept."""
        if not self._loss.may_have_outliers:
            return 0
        y, step = self._rows.y, len(self._rows) // _SAMPLE_ROWS + 1
        others = len(y) - step * np.unique(y[::step], return_counts=True)[1].max()
        return max(min(int(_MOST_OUTLIERS * (others + 1)), len(y) - _LEAST_KEPT), 0)

    def estimate(self, predictions: Floats, evidence: float = 1.0) -> Noise | None:
        """Return the noise, or None if a prediction is not finite."""
        with np.errstate(all="ignore"):
            errors = self._targets - [transformed(predictions, floor) for floor in self._floors]
            if not np.isfinite(errors).all():
                return None
            sizes = np.abs(errors * self._scales).clip(self._least_errors, 1e150)
            order = np.argsort(sizes, axis=1)
            sizes = np.take_along_axis(sizes, order, 1)
            lengths, deviations = self._lengths(sizes, order)
            if self._loss.may_be_even:
                roughness = np.minimum(deviations / _ROUGH, 1) ** 2
                lengths += self._are_relative[:, None] * _ROUGH_COST * len(predictions) * roughness
            lengths = evidence * (lengths + self._unit_costs[:, None]) + self._costs[:, None]
            if self._is_weighted and len(lengths) > 2 and _weights_explain(lengths.min(axis=1)):
                lengths[1:-1] = math.inf
            for kind, count in self._contenders(sizes, lengths):
                outliers = order[kind, len(predictions) - count :]
                if not count or self._are_outliers(outliers, errors[kind]):
                    break
            # However small the other errors are, rounding makes no outlier.
            y = self._rows.y[outliers]
            outliers = outliers[np.abs(y - predictions[outliers]) > _NEGLIGIBLE * np.abs(y)]
            sizes = self._sizes(self._floors[kind], predictions, errors[kind])
            sizes[outliers] = np.inf
            factors = relative_factors(sizes)
            factors[outliers] = 0
            kept = np.delete(self._targets[kind] * self._scales[kind].mean(), outliers)
            gain = math.log(max(float(kept.std()), 1)) - math.log(deviations[kind, count])
        gain, length = min(gain, -math.log(_ROUNDING)), float(lengths[kind, count])
        return Noise(self._floors[kind], factors, float(sizes.min()), length, gain)

    def _contenders(self, sizes: Floats, lengths: Floats) -> list[tuple[int, int]]:
        """Return pairs of a kind of noise and a count of outliers, with the best first."""
        pairs = set(_local_minima(lengths))
        most = max(count for _, count in pairs)
        if most and not self._loss.expects_outliers:
            counts = _beyond_the_tail(sizes, most)
            pairs = {(kind, int(counts[kind, count])) for kind, count in pairs}
        return sorted(pairs, key=lambda pair: (lengths[pair], pair))

    def _lengths(self, sizes: Floats, order: Any) -> tuple[Floats, Floats]:
        """Return the description length and RMS, [kinds, outliers], of sorted error sizes."""
        counts, rows, most = self._counts[order], sizes.shape[1], self._most_outliers

        def of_kept(values: Floats) -> Floats:
            return np.cumsum(values, axis=1)[:, ::-1][:, : most + 2]

        kept = of_kept(counts)
        deviations = np.sqrt(of_kept(counts * sizes * sizes) / kept)
        per_row = np.log(deviations) + _GAUSS
        if self._loss.may_have_outliers and not self._loss.expects_outliers:
            per_row = np.minimum(per_row, np.log(of_kept(counts * sizes) / kept) + _LAPLACE)
        lengths, largest = kept * per_row, slice(-1, -kept.shape[1], -1)
        # A remote row is as likely wrong as right, and then its target may be any of the others'.
        is_remote, spans = self._are_remote[order[:, largest]], self._spans[:, None]
        folds = np.log(spans / deviations[:, 1:]).clip(_LEAST_FOLDS, _MOST_FOLDS)
        costs = np.log(np.where(is_remote, spans, 2 * folds * sizes[:, largest]))
        left = np.cumsum(counts[:, largest] * ~is_remote, axis=1)
        places = left * np.log(rows / left) + (rows - left) * np.log(rows / (rows - left))
        lengths[:, 1:] += np.cumsum(counts[:, largest] * costs, axis=1) + np.nan_to_num(places)
        return lengths, deviations

    def _are_outliers(self, rows: Any, errors: Floats) -> bool:
        return self._loss.expects_outliers or not are_clustered(self._rows, rows, errors)

    def _sizes(self, floor: float, predictions: Floats, errors: Floats) -> Floats:
        """Return the size that each row's noise is proportional to."""
        sizes = np.ones(len(errors))
        if floor < math.inf:
            sizes = np.hypot(predictions, floor)
            # With these sizes, least squares would give exactly the transformed errors.
            secants = np.where(np.abs(errors) > 1e-3, (self._rows.y - predictions) / errors, sizes)
            sizes = sizes.clip(secants / _MOST_DISTORTION, secants * _MOST_DISTORTION)
        return sizes


def _weights_explain(lengths: Floats) -> bool:
    """Return whether the user's weights do half of what relative noise would, and so replace it.

    The lengths are those under even noise, each kind of relative noise, and the weights.
    """
    return bool(lengths[-1] < (lengths[0] + lengths[1:-1].min()) / 2)


def _local_minima(lengths: Floats) -> Iterator[tuple[int, int]]:
    """Yield each kind of noise with the counts of outliers that a row more or less would not beat.

    Having no outliers always counts. The last column is only there to compare with.
    """
    is_minimum = np.zeros(lengths.shape, np.bool_)
    inner = lengths[:, 1:-1]
    is_minimum[:, 1:-1] = (inner < lengths[:, :-2]) & (inner <= lengths[:, 2:])
    is_minimum[:, 0] = True
    return ((kind, count) for kind, count in np.argwhere(is_minimum).tolist())


def _beyond_the_tail(sizes: Floats, most: int) -> NDArray[np.intp]:
    """Return, for each kind of noise and count of outliers, how many stand apart from the rest.

    The sizes are sorted. The largest of those that are kept give an exponential tail, and an
    outlier is one that this tail would rarely reach.
    """
    tail = min(max(sizes.shape[1] // 10, _LEAST_TAIL), sizes.shape[1] - most - 1)
    falling = sizes[:, ::-1][:, : most + tail + 1]
    # The sums run from the smallest up, so that an outlier does not swamp them.
    sums = np.cumsum(falling[:, ::-1], axis=1)[:, ::-1]
    starts = falling[:, tail + 1 :]
    excess = (sums[:, 1 : most + 1] - sums[:, tail + 1 :]) / max(tail, 1) - starts
    stands_apart = falling[:, :most] > starts + excess * math.log(max(tail, 1) / _TAIL_PROBABILITY)
    counts = np.pad(stands_apart * np.arange(1, most + 1), ((0, 0), (1, 0)))
    return np.maximum.accumulate(counts, axis=1)
