"""This module gives whole log likelihoods, with the terms that a search leaves out.

Information criteria need those terms. They follow R's `logLik` for `nls`, `lm` and `glm`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, Noise
from gpusr.spec.likelihoods.censored import Censored
from gpusr.spec.likelihoods.gamma import Gamma
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.poisson import Poisson

_LOG_TWO_PI = math.log(2 * math.pi)
# A prediction within this share of its target may differ from it by rounding alone.
_ROUNDING_SHARE = 1e-12
# Beyond this argument, Stirling's series is more accurate than a difference of large terms.
_STIRLING = 1e3
# The square of a standardised residual this large, summed over any table, is still finite.
_LARGEST_RESIDUAL = 1e140


class LogLikelihood(NamedTuple):
    value: float
    gain: float
    """The gain per row over a constant, as the Occam factor takes it."""
    observations: float
    noise_parameters: int
    """The number of the noise's parameters that were estimated, such as a variance."""


IMPOSSIBLE = LogLikelihood(-math.inf, 0.0, 1.0, 0)


def _log_gamma_peak(shapes: Floats) -> Floats:
    """Return the log density at 1 of gamma distributions that have a mean of 1."""
    from scipy.special import gammaln

    small = np.minimum(shapes, _STIRLING)
    series = (np.log(shapes) - _LOG_TWO_PI) / 2 - 1 / shapes / 12
    return np.where(shapes < _STIRLING, small * np.log(small) - small - gammaln(small), series)


def of_classes(rows: Dataset, log_loss: float, observations: float) -> LogLikelihood:
    """Return a classifier's log likelihood, on rows that stand for so many observations."""
    shares = np.bincount(rows.y.astype(np.intp), rows.weights) / rows.weights.sum()
    entropy = -float(shares[shares > 0] @ np.log(shares[shares > 0]))
    return LogLikelihood(-observations * log_loss, entropy - log_loss, observations, 0)


class Density:
    """A `Density` gives the log likelihood of predicted means on all rows, under a named loss.

    Weights multiply the log likelihoods of counts, which makes them frequencies or exposures.
    Elsewhere only their ratios count.
    """

    def __init__(self, loss: Loss, rows: Dataset, observations: float) -> None:
        """Start on rows that all have weight, or refuse their targets. The link is the identity."""
        self._loss, self._rows, self._observations = loss, rows, observations
        self._precisions = rows.weights / rows.weights.mean()
        self._squares = Gaussian(rows)
        if not loss.family.is_least_squares:
            loss = replace(loss, may_have_outliers=False)
        elif not loss.may_be_even:
            # Relative noise heeds a row's count, and not its weight.
            rows = replace(rows, counts=rows.weights)
        loss = loss if rows.censored is None else replace(loss, family=Censored)
        self._likelihood = loss.on(rows)

    @np.errstate(all="ignore")
    def of(self, predictions: Floats, own: int = 0) -> LogLikelihood:
        """Return the log likelihood of a formula that has `own` parameters in each group."""
        y, family = self._rows.y, self._loss.family
        if not np.isfinite(y - predictions).all():
            return IMPOSSIBLE
        rounding = np.minimum(_ROUNDING_SHARE * np.abs(y), self._squares.exact_loss)
        predictions = np.where(np.abs(y - predictions) <= rounding, y, predictions)
        has_limits = self._rows.censored is not None
        if has_limits or (family.is_least_squares and not self._loss.is_squared):
            result = self._under_own_noise(predictions, own)
        else:
            gain = self._likelihood.log_likelihood_gain(self._likelihood.loss(predictions))
            method = {Gaussian: self._normal, Poisson: self._poisson, Gamma: self._gamma}[family]
            result = method(predictions, gain)
        return result if math.isfinite(result.value + result.gain) else IMPOSSIBLE

    def _normal(self, predictions: Floats, gain: float) -> LogLikelihood:
        rows, squares = len(self._rows), self._squares
        error = squares.loss(predictions)
        if self._rows.sigma is not None:
            means = self._rows.y if error <= squares.exact_loss else predictions
            return LogLikelihood(float(self._within_sigma(means).sum()), gain, rows, 0)
        per_row = math.log(max(error, squares.exact_loss)) + (_LOG_TWO_PI + 1) / 2
        value = float(np.log(self._precisions).sum()) / 2 - rows * per_row
        return LogLikelihood(value, gain, rows, 1)

    def _within_sigma(self, predictions: Floats) -> Floats:
        """Return each row's log density under its known standard error."""
        assert self._rows.sigma is not None
        deviations = self._rows.sigma / np.sqrt(self._precisions)
        residuals = np.minimum(np.abs(self._rows.y - predictions) / deviations, _LARGEST_RESIDUAL)
        return np.asarray(-np.log(deviations) - (np.square(residuals) + _LOG_TWO_PI) / 2)

    def _under_own_noise(self, predictions: Floats, own: int) -> LogLikelihood:
        """Let the formula have the noise that suits it best. Its outliers have a density too."""
        rows = len(self._rows)
        if not (noise := self._likelihood.noise_of(predictions, own=own)):
            return IMPOSSIBLE
        if self._rows.sigma is None or self._rows.censored is not None:
            return LogLikelihood(-noise.length, noise.gain, rows, int(self._rows.sigma is None))
        return self._with_outliers(predictions, noise)

    def _with_outliers(self, predictions: Floats, noise: Noise) -> LogLikelihood:
        """Mix the known errors with outliers that lie anywhere within the targets' span."""
        y, rows, squares = self._rows.y, len(self._rows), self._squares
        logs = self._within_sigma(predictions)
        anywhere = -np.log(2 * np.maximum(np.ptp(y), np.abs(y - predictions)))
        mixed = logs
        if share := float(noise.outliers.mean()):
            mixed = np.logaddexp(math.log1p(-share) + logs, math.log(share) + anywhere)
        kept = squares.shares * ~noise.outliers
        gain = squares.log_likelihood_gain(root_mean_square(y - predictions, kept / kept.sum()))
        return LogLikelihood(float(max(logs.sum(), mixed.sum())), gain, rows, 0)

    def _poisson(self, predictions: Floats, gain: float) -> LogLikelihood:
        y = self._rows.y
        saturated = np.where(y > 0, _log_gamma_peak(y) - np.log(y), 0) @ self._precisions / len(y)
        per_row = float(saturated) - self._loss.mean(self._rows, predictions) / 2
        return LogLikelihood(self._observations * per_row, gain, self._observations, 0)

    def _gamma(self, predictions: Floats, gain: float) -> LogLikelihood:
        """Take the mean deviance for the dispersion."""
        y = self._rows.y
        dispersion = max(self._loss.mean(self._rows, predictions), _ROUNDING_SHARE**2)
        logs = _log_gamma_peak(self._precisions / dispersion) - np.log(y)
        return LogLikelihood(float(logs.sum()) - len(y) / 2, gain, len(y), 1)
