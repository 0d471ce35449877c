"""This module finds outliers, under a mixture of usual errors and of errors of any size.

Outliers are unrelated to the features. So rows that lie together are no outliers, but structure.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.copies import inputs_of, row_hashes
from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss

# An outlier's error has either sign, and a size that is spread evenly over some e-folds: those from
# a usual error up to the span of the targets.
_LEAST_FOLDS, _MOST_FOLDS = 2, 8
_MOST_OUTLIERS, _LEAST_KEPT = 0.4, 4
_LEAST_TAIL, _TAIL_PROBABILITY = 10, 0.02
_GAUSS, _LAPLACE = math.log(2 * math.pi * math.e) / 2, math.log(2 * math.e)
_NEGLIGIBLE = 1e-9
# Rows lie together if these are the odds, against their lying anywhere.
_CLUSTER_ODDS = 10
_MOST_ROWS, _MOST_COLUMNS, _MOST_EDGES = 2048, 128, 32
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


def _log_odds_of_a_window(values: Floats, count: int, log_factorials: Floats) -> float:
    """Return the log odds that the first `count` rows have another rate in some range of values."""
    rows, everything, marked = len(values), np.sort(values), np.sort(values[:count])
    edges = np.unique(marked[np.linspace(0, count - 1, min(count, _MOST_EDGES)).astype(int)])
    lows, highs = np.r_[-np.inf, edges][:, None], np.r_[edges, np.inf]
    inside, hits = (
        (np.searchsorted(part, highs, "right") - np.searchsorted(part, lows)).clip(0)
        for part in (everything, marked)
    )

    def marginal(hits: Any, trials: Any) -> Any:
        return log_factorials[hits] + log_factorials[trials - hits] - log_factorials[trials + 1]

    logs = marginal(hits, inside) + marginal(count - hits, rows - inside) - marginal(count, rows)
    # Half of the prior is on the windows that reach an end of the range.
    levels = np.count_nonzero(np.diff(everything)) + 1
    windows = np.where(np.isinf(lows) | np.isinf(highs), 4 * levels, levels * (levels + 1))
    return float(np.logaddexp.reduce((logs - np.log(windows))[(hits > 0) & (inside < rows)]))


class Ranking(NamedTuple):
    """A `Ranking` holds errors under several kinds of noise, each sorted by size."""

    order: NDArray[np.intp]
    sizes: Floats
    lengths: Floats
    """The errors' negative log likelihood, [kinds, outliers], if so many largest are outliers."""
    deviations: Floats
    """The RMS of the other errors."""


class OutlierModel:
    def __init__(self, loss: Loss, rows: Dataset, counts: Floats) -> None:
        """Let each row stand for as many as `counts` says, which has a mean of 1."""
        self._loss, self._rows, self._counts = loss, rows, counts

    @cached_property
    def _are_remote(self) -> NDArray[np.bool_]:
        return remote_rows(self._rows.X)

    @cached_property
    def _are_codes(self) -> NDArray[np.bool_]:
        """Mark the least or the greatest target, if it repeats and lies far from all others."""
        y = self._rows.y
        are_codes = np.zeros(len(y), np.bool_)
        if len(inner := y[(y > y.min()) & (y < y.max())]):
            for end in (y.min(), y.max()):
                is_far = np.abs(inner - end).min() > np.ptp(inner) > 0
                are_codes |= (y == end) & (is_far and np.count_nonzero(y == end) > 1)
        return are_codes

    @cached_property
    def _settings(self) -> tuple[Any, Any]:
        """Return the number of each row's setting, and the size of each setting."""
        return np.unique(
            row_hashes(inputs_of(self._rows)), return_inverse=True, return_counts=True
        )[1:]

    def _log_odds_of_settings(self, rows: Any) -> float:
        """Return the log odds that whole settings are off, rather than these single rows."""
        if len(np.unique(row_hashes(self._rows.X[rows]))) == len(rows):
            return 0.0
        settings, sizes = self._settings
        is_whole = np.bincount(settings[rows], minlength=len(sizes)) == sizes
        # Only if most of the rows fill settings can those be the cause.
        share = sizes[is_whole & (sizes > 1)].sum() / len(rows)
        further = int((sizes[is_whole] - 1).sum()) * (share > 1 / 2)
        return float(further * math.log((len(settings) - 1) / (len(rows) - 1)))

    @cached_property
    def _most_outliers(self) -> int:
        """Return the limit on outliers, low enough that more than one target value is kept."""
        if not self._loss.may_have_outliers:
            return 0
        y, step = self._rows.y, len(self._rows) // _MOST_ROWS + 1
        others = len(y) - step * np.unique(y[::step], return_counts=True)[1].max()
        return max(min(int(_MOST_OUTLIERS * (others + 1)), len(y) - _LEAST_KEPT), 0)

    def ranked(self, sizes: Floats, spans: Floats) -> Ranking:
        """Rank the errors' sizes [kinds, rows]. The targets have these `spans` in such units."""
        order = np.argsort(sizes, axis=1)
        sizes = np.take_along_axis(sizes, order, 1)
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
        is_remote, spans = self._are_remote[order[:, largest]], spans[:, None]
        folds = np.log(spans / deviations[:, 1:]).clip(_LEAST_FOLDS, _MOST_FOLDS)
        costs = np.log(np.where(is_remote, spans, 2 * folds * sizes[:, largest]))
        # A code for a gap needs no digits, and so costs no more than a usual error.
        costs = np.where(self._are_codes[order[:, largest]], per_row[:, 1:], costs)
        left = np.cumsum(counts[:, largest] * ~is_remote, axis=1)
        places = left * np.log(rows / left) + (rows - left) * np.log(rows / (rows - left))
        lengths[:, 1:] += np.cumsum(counts[:, largest] * costs, axis=1) + np.nan_to_num(places)
        return Ranking(order, sizes, lengths, deviations)

    def best(self, ranking: Ranking, predictions: Floats) -> tuple[tuple[int, int], Any]:
        """Return the likeliest place in the ranking's `lengths`, and the outliers."""
        y = self._rows.y
        order, sizes, lengths, _ = ranking
        pairs = set(_local_minima(lengths))
        if (codes := int(self._are_codes.sum())) <= self._most_outliers:
            pairs |= {(kind, codes) for kind in range(len(lengths))}
        is_wary = not self._loss.expects_outliers
        if is_wary and (most := max(count for _, count in pairs)):
            counts = _beyond_the_tail(sizes, most)
            pairs = {(kind, int(counts[kind, count])) for kind, count in pairs}
        for kind, count in sorted(pairs, key=lambda pair: (lengths[pair], pair)):
            outliers = order[kind, len(predictions) - count :]
            # However small the other errors are, rounding makes no outlier.
            misses = np.abs(y[outliers] - predictions[outliers])
            outliers = outliers[misses > _NEGLIGIBLE * np.abs(y[outliers])]
            if not (is_wary and len(outliers) and self._lie_together(outliers, predictions)):
                break
        return (kind, count), outliers

    def _lie_together(self, rows: Any, predictions: Floats) -> bool:
        """Return whether the rows crowd into a range of a column, of the curve or of the groups.

        Remote rows may have wrong features, and a repeated far-off target is a code for a gap.
        """
        data = self._rows
        others = np.delete(np.arange(len(data)), rows)
        rows = np.sort(rows[~(self._are_codes[rows] | self._are_remote[rows])])
        if len(rows) > 1 and self._log_odds_of_settings(rows) > math.log(_CLUSTER_ODDS):
            return True
        rng = np.random.default_rng(0)
        if data.counts is not None:
            # A sample favours extreme targets, which thinning undoes.
            is_left = rng.random(len(data)) * data.counts.max() < data.counts
            rows, others = rows[is_left[rows]], others[is_left[others]]
        if len(rows) < 2 or not len(others):
            return False
        rows, others = (rng.choice(p, min(len(p), _MOST_ROWS), False) for p in (rows, others))
        taken = np.concatenate([rows, others])
        columns = [*data.X[taken, :_MOST_COLUMNS].T, predictions[taken]]
        if data.groups is not None:
            columns.append(data.groups[taken])
        log_factorials = np.r_[0, np.log(np.arange(1, len(taken) + 2)).cumsum()]
        odds = [_log_odds_of_a_window(column, len(rows), log_factorials) for column in columns]
        return bool(np.logaddexp.reduce(odds) > math.log(_CLUSTER_ODDS * len(columns)))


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
