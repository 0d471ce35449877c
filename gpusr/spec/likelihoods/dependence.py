"""This module models errors that rows share: along a series, or among replicates of a setting.

Each model has one parameter, which is integrated out on a grid under the restricted likelihood.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.copies import row_hashes
from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats

FILE_ORDER, SETTINGS = -1, -2
"""The sources of dependence other than a column, which its index names."""

# These are the prior odds of each kind of dependence, against independent errors. A column is
# seldom the time of the readings unless most of its steps are equal, as those of a clock are.
_SERIES_ODDS, _UNEVEN_ODDS, _SETTING_ODDS = 0.4, 0.01, 0.1
# The correlation of neighbours is 1 minus one of these gaps. Its prior is uniform. While the form
# is open, it falls below the usual gap, since a slow drift is more often structure than noise.
_GAPS, _USUAL_GAP = np.geomspace(0.9, 1e-4, 40), 0.4
# A setting's variance is a reading's times one of these ratios. Their logarithm is logistic.
_RATIOS = np.geomspace(0.03, 1e26, 100)


class Posterior(NamedTuple):
    log_odds: float
    """The log odds that the errors are dependent."""
    probabilities: Floats
    """The probability of each value on the grid, if they are."""
    variances: Floats
    """An error's variance at each value, over its estimate for independent errors."""


class Dependence(ABC):
    """A `Dependence` is a family of correlation matrices C, one for each value on a grid."""

    log_priors: Floats
    log_discounts: Floats | float = 0.0
    """How much less likely each C is while a formula may yet explain what it describes."""
    log_determinants: Floats
    precisions: Floats
    """The information on a constant under each C, over that of independent rows."""
    _sharpness: Floats
    """The greatest eigenvalue of the inverse of each C."""

    @abstractmethod
    def _squares(self, residuals: Floats) -> Floats:
        """Return rᵀC⁻¹r for each C."""

    @abstractmethod
    def _log_information(self, parameters: int, numbers: int) -> Floats:
        """Return log det(JᵀC⁻¹J) for each C, and for typical orthonormal derivatives J."""

    @abstractmethod
    def covariance(self, table: Floats, weights: Floats) -> Floats:
        """Return the sum of tableᵀ C table, with a weight for each C."""

    def posterior(
        self,
        residuals: Floats,
        counts: tuple[int, int],
        rounding: float = 0.0,
        is_form_given: bool = False,
    ) -> Posterior:
        """Judge standardised residuals, given the `counts` of parameters and of their values.

        A difference between rows counts as at least the `rounding`, a share of the residuals' RMS.
        """
        residuals = residuals / (np.abs(residuals).max() or 1)
        # An offset is the formula's fault, and counts as it would among independent errors.
        mean = float(residuals.mean())
        offsets = len(residuals) * mean * mean * np.exp(-self.log_determinants / len(residuals))
        squares = self._squares(residuals - mean) + offsets
        squares /= residuals @ residuals or 1
        squares += rounding**2 * self._sharpness
        parameters, numbers = (min(count, len(residuals)) for count in counts)
        variances, freedom = squares.clip(1e-300), len(residuals) - numbers
        volumes = self.log_determinants + self._log_information(parameters, numbers)
        logs = self.log_priors - (freedom * np.log(variances) + volumes) / 2
        logs += 0 if is_form_given else self.log_discounts
        log_odds = float(np.logaddexp.reduce(logs))
        return Posterior(log_odds, np.exp(logs - log_odds), variances)


class Series(Dependence):
    """The errors are autoregressive, in an order of the rows of each group."""

    def __init__(self, order: Any, groups: Any, is_smooth: bool, odds: float) -> None:
        """`is_smooth` says whether a formula is smooth in this order."""
        self._order, self._correlations, self._is_smooth = order, 1 - _GAPS, is_smooth
        self._links = np.ones(len(order) - 1) if groups is None else np.diff(groups[order]) == 0
        self.log_priors = np.log(odds * _GAPS / _GAPS.sum())
        self.log_discounts = 2 * np.log(np.minimum(_GAPS / _USUAL_GAP, 1))
        self.log_determinants = self._links.sum() * np.log1p(-(self._correlations**2))
        self._sharpness = (1 + self._correlations) / _GAPS
        self.precisions = self._squares(np.ones(len(order))) / len(order)

    def _squares(self, residuals: Floats) -> Floats:
        series, correlations = residuals[self._order], self._correlations
        earlier, later = series[:-1] * self._links, series[1:] * self._links
        steps = later - earlier
        innovations = steps @ steps + 2 * _GAPS * (steps @ earlier) + _GAPS**2 * (earlier @ earlier)
        return np.asarray(series @ series - later @ later + innovations / (1 - correlations**2))

    def _log_information(self, parameters: int, numbers: int) -> Floats:
        """Take the slowest waves along a column, and otherwise a constant and rough derivatives."""
        places = np.linspace(0, max(numbers - 1, 0), max(min(numbers, len(_GAPS)), 1))
        squares = np.sin(places * math.pi / (2 * len(self._order))) ** 2
        squares = squares if self._is_smooth else (places > 0) / 2
        slopes = 4 * self._correlations / (1 - self._correlations**2)
        return np.asarray(
            numbers * np.log(self.precisions + slopes * squares[:, None]).mean(axis=0)
        )

    def covariance(self, table: Floats, weights: Floats) -> Floats:
        rows, series = len(table), table[self._order]
        likely = np.flatnonzero(weights > 1e-6 * weights.max())
        lags = sum(weights[i] * self._correlations[i] ** np.arange(rows) for i in likely)
        kernel = np.fft.rfft(np.r_[lags, 0, np.flip(lags)[:-1]])
        spread = np.fft.irfft(np.fft.rfft(series, 2 * rows, 0) * kernel[:, None], 2 * rows, 0)
        return np.asarray(series.T @ spread[:rows])


class Replicates(Dependence):
    """Rows with equal features share an error of their setting, besides their own."""

    def __init__(self, settings: Any) -> None:
        self._settings, self._sizes = settings, np.bincount(settings)
        sizes, self._kinds, counts = np.unique(self._sizes, return_inverse=True, return_counts=True)
        self._spreads = 1 + _RATIOS[:, None] * sizes
        self._sharpness = 1 + _RATIOS
        priors = _RATIOS / (1 + _RATIOS) ** 2
        self.log_priors = np.log(_SETTING_ODDS * priors / priors.sum())
        self.log_determinants = np.log(self._spreads) @ counts - len(settings) * np.log1p(_RATIOS)
        self.precisions = (1 + _RATIOS) * (1 / self._spreads @ (sizes * counts)) / len(settings)

    def _squares(self, residuals: Floats) -> Floats:
        means = np.bincount(self._settings, residuals) / self._sizes
        within = float(np.square(residuals - means[self._settings]).sum())
        between = np.bincount(self._kinds, self._sizes * means * means)
        return np.asarray((1 + _RATIOS) * (within + 1 / self._spreads @ between))

    def _log_information(self, parameters: int, numbers: int) -> Floats:
        between = min(parameters, len(self._sizes))
        return between * np.log(self.precisions) + (numbers - between) * np.log1p(_RATIOS)

    def covariance(self, table: Floats, weights: Floats) -> Floats:
        sums = np.array([np.bincount(self._settings, column) for column in table.T])
        own = weights @ (1 / (1 + _RATIOS))
        return np.asarray(own * table.T @ table + (weights.sum() - own) * sums @ sums.T)


def _steps(values: Any, order: Any, groups: Any) -> Floats:
    """Return the differences between neighbours of the same group."""
    steps = np.diff(values[order], axis=0)
    return steps if groups is None else steps[np.diff(groups[order]) == 0]


def _are_sorted(steps: Floats) -> Any:
    return (steps > 0).any(axis=0) != (steps < 0).any(axis=0)


def _settings(X: Floats) -> Any:
    """Return the number of each row's setting, or None if replicates can show no error of theirs.

    With as few settings as the linear model has parameters, they are categories.
    """
    hashes = row_hashes(X)
    distinct = np.count_nonzero(np.diff(np.sort(hashes))) + 1
    return np.unique(hashes, return_inverse=True)[1] if X.shape[1] + 1 < distinct < len(X) else None


def dependence_in(rows: Dataset, source: int) -> Dependence | None:
    """Return the model of a source of dependence, or None if these rows cannot have it.

    An order in time has no ties, and is not that of a table that was sorted.
    """
    if source == SETTINGS:
        settings = _settings(rows.X)
        return None if settings is None else Replicates(settings)
    keys, groups = rows.row_positions() if source == FILE_ORDER else rows.X[:, source], rows.groups
    order = np.argsort(keys, kind="stable") if groups is None else np.lexsort((keys, groups))
    if not (steps := _steps(keys, order, groups)).all() or not len(steps):
        return None
    if source == FILE_ORDER:
        stride = order[:: math.ceil(rows.X.size / 1e5)]
        steps = _steps(rows.X, stride, groups)
        is_timed = _are_sorted(steps) & steps.all(axis=0)
        is_sorted = _are_sorted(steps).any() or _are_sorted(_steps(rows.y, stride, groups))
        if is_sorted and not is_timed.any():
            return None
        return Series(order, groups, bool(is_timed.any()), _SERIES_ODDS)
    is_even = np.isclose(steps, np.median(steps), 0.1, 0).mean() > 1 / 2
    return Series(order, groups, True, _SERIES_ODDS if is_even else _UNEVEN_ODDS)
