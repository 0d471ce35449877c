"""This module holds the base of the losses for a positive mean whose variance is a power of it.

A search has a log link, which keeps the mean positive. A template gives the mean itself, and below
zero its loss rises steeply, to lead a fit back.
"""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, Noise, RowErrors, Scatter
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.quasi import QuasiLikelihood

# Under the link, a target of zero counts as this share of a row with the least positive one. So the
# best constants are finite even where a formula separates the zeros.
_PSEUDO_TARGET = 0.01
# For the first working targets, zeros are raised by this share of the mean target, up to one.
_FIRST_OFFSET = 0.5
# A mean counts as at least this share of its target in a step, which keeps the step moderate.
_LEAST_SHARE = 1e-3
_LARGEST_EXPONENT, _USUAL_ROWS = 700, 0.995
_LEAST_MEAN, _NEGATIVE_SLOPE = 1e-9, 100.0
_LEAST_DISPERSION = 1e-32


class PositiveMean(QuasiLikelihood):
    """The loss is half the deviance."""

    name, fits_the_mean = "deviance", True
    variance_power: ClassVar[int]

    @staticmethod
    @abstractmethod
    def _half_deviances(targets: Floats, log_ratios: Floats) -> Floats:
        """Return the half deviances of positive targets, given log(mean/target)."""

    @abstractmethod
    def _check_targets(self) -> None:
        """Raise InputError if the distribution cannot give the targets."""

    @abstractmethod
    def _with_scatter(self, errors: RowErrors, log_ratios: Floats, shares: Floats) -> RowErrors:
        """Say how a new observation scatters. The errors come with the root of the dispersion."""

    def _read_targets(self) -> None:
        self._check_targets()
        self._has_link = self.settings.link is Link.LOG
        self._mean, self._least = float(self.row_shares @ self.y), float(self.y[self.y > 0].min())
        pseudo_target = _PSEUDO_TARGET * min(self._least, 1) / len(self.y)
        self._positive = np.where(self.y > 0, self.y, pseudo_target)
        self.ideal = np.log(self._positive) if self._has_link else self.y
        self.best_constant = math.log(self._mean) if self._has_link else self._mean

    def _means(self, predictors: Floats) -> Floats:
        if self._has_link:
            return np.exp(predictors.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        return np.maximum(predictors, _LEAST_MEAN * self._least)

    @classmethod
    def reported_losses(cls, settings: Loss, targets: Floats, predictions: Floats) -> Floats:
        halves = cls._half_deviances(targets, np.log(predictions / targets))
        # Only counts can be zero, and their half deviance is then the mean.
        halves = np.where((targets == 0) & (cls.variance_power == 1), predictions, halves)
        return np.where((predictions < 0) | (targets < 0), np.inf, 2 * halves)

    def excess(self, predictors: Any, rows: Any = slice(None)) -> Floats:
        if self._has_link:
            return self._half_deviances(self._positive[rows], predictors - self.ideal[rows])
        means = self._means(np.asarray(predictors))
        shortfalls = (means - predictors) / self._positive[rows] ** (self.variance_power - 1)
        halves = self.reported_losses(self.settings, self.y[rows], means) / 2
        return np.asarray(halves + _NEGATIVE_SLOPE * shortfalls)

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        means, power = self._means(predictors), self.variance_power
        if self._has_link:
            sizes = np.maximum(means, _LEAST_SHARE * self._positive)
            targets = predictors + (self._positive - means) / sizes
            return targets, np.minimum(sizes / means ** (power - 1), 1e300)
        sizes = np.maximum(self._means(np.abs(predictors)), _LEAST_SHARE * self.y)
        weights = np.where(predictors < means, _NEGATIVE_SLOPE, 1) / sizes**power
        return 2 * self._means(self.y / 2), weights.clip(1e-300, 1e300)

    def _first_noise(self) -> Noise:
        self._set_shares(self.all_rows.weights)
        is_raised = not self.y.all() or (self.variance_power == 1 and not self._has_link)
        means = self.y + (_FIRST_OFFSET * min(self._mean, 1) if is_raised else 0)
        predictors = np.log(means) if self._has_link else means
        # A gross error would mislead the first formulas, but does not move the median.
        usual = np.full(len(means), np.median(predictors))
        return self._with_outliers(self._noise_at(predictors), usual)

    def _pearson_squares(self, means: Floats, rows: Any = slice(None)) -> Floats:
        with np.errstate(all="ignore"):
            residuals = (self.y[rows] - means) / means ** (self.variance_power / 2)
            return np.asarray(np.square(np.nan_to_num(residuals).clip(-1e150, 1e150)))

    def dispersion_at(self, predictors: Floats) -> float:
        """Take Pearson's statistic, or more if the rows that steer a fit scatter more.

        The few most extreme rows do not count in full, since the choice guards against those.
        """
        means = self._means(predictors)
        with np.errstate(all="ignore"):
            influence = (means / self._mean) ** (2 - self.variance_power)
            squares = self._pearson_squares(means) * [np.ones(len(means)), influence]
            squares = squares.clip(max=1e300)
        limits = np.quantile(squares, _USUAL_ROWS, 1, method="higher", keepdims=True)
        largest = float((np.minimum(squares, limits) @ self.row_shares).max())
        return max(largest, self.least_dispersion, _LEAST_DISPERSION)

    def predictions(self, predictors: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(predictors) if self._has_link else predictors

    def mean_loss(self, predictors: Floats) -> tuple[str, float]:
        return self.name, max(self.settings.mean(self.all_rows, self._means(predictors)), 0.0)

    def row_errors(self, outputs: Floats, rows: Any, fitted_numbers: int) -> RowErrors:
        """Widen the distribution's own errors by Pearson's dispersion."""
        means = np.maximum(outputs, 1e-3 * _LEAST_MEAN * self._least)
        freedom = max(self.observations - fitted_numbers, 1)
        pearson = np.average(self._pearson_squares(means, rows), weights=self.row_shares[rows])
        dispersion = min(float(pearson) * self.observations / freedom, 1e100)
        deviation = math.sqrt(max(dispersion, self.least_dispersion, _LEAST_DISPERSION))
        degrees = freedom if dispersion > self.least_dispersion else math.inf
        deviations = deviation * means ** (self.variance_power / 2)
        errors = RowErrors(deviations, Scatter(deviation, math.inf, degrees))
        return self._with_scatter(
            errors, np.log(means / self._positive[rows]), self.row_shares[rows]
        )
