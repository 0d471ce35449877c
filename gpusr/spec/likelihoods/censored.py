"""This module holds the likelihood of targets of which some are only limits, as in Tobit's model.

The noise is even or relative, as under `Gaussian`. A limit counts by the probability that the noise
puts a value beyond it.
"""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from gpusr.data.copies import without_copies
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, Noise, RowErrors, Scatter
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.noise import deviance_residuals, floor_costs
from gpusr.spec.likelihoods.quasi import QuasiLikelihood
from gpusr.spec.likelihoods.scatter import noise_sizes, scatter_like_sigma

# A limit that is kept with room to spare still has this weight, for each unit of smoothing.
_LEAST_WEIGHT = 0.01
# Where a value may be an outlier, so is a limit that is missed by this many standard deviations.
_FAR = 6.0
# The first standard deviation is this share of the values' spread.
_FIRST = 1e-3
_LEAST_DEVIATION, _OCTAVES = 1e-14, 6


def _mills_ratios(margins: Floats) -> Floats:
    """Return the normal density over the normal distribution function."""
    return np.asarray(math.sqrt(2 / math.pi) / scipy.special.erfcx(-margins / math.sqrt(2)))


def _information(margins: Floats) -> Floats:
    """Return what a limit tells of the mean, as a share of what a value would."""
    ratios = _mills_ratios(margins := margins.clip(-1e3, 1e3))
    return np.asarray(ratios * (ratios + margins))


class Censored(QuasiLikelihood):
    """The excess is the negative log likelihood, times the variance of the noise."""

    distinct_rows = staticmethod(without_copies)

    def __init__(self, rows: Dataset, settings: Loss) -> None:
        self._flags = np.zeros(len(rows)) if rows.censored is None else rows.censored
        self._are_values = self._flags == 0
        # The values alone show the outliers among them. A sample may lack values.
        self._shown = self._are_values if self._are_values.any() else ~self._are_values
        self._values = Gaussian(rows[self._shown], settings)
        self._sizes = self._given = np.ones(len(rows)) if rows.sigma is None else rows.sigma
        self._floor, self._deviation = math.inf, 1.0
        costs = floor_costs(settings, rows.y) if rows.sigma is None else {math.inf: 0.0}
        self._floor_costs, self.rival_floors = costs, (*costs,)[:2]
        self.least_dispersion = float(rows.sigma is not None)
        super().__init__(rows, settings)

    def _read_targets(self) -> None:
        self.ideal = self.y

    def _loss_at_distance(self, error: float) -> float:
        return error

    def _errors(self, predictors: Any, rows: Any = slice(None)) -> Floats:
        return (
            deviance_residuals(self.y[rows], np.asarray(predictors), self._floor)
            / self._sizes[rows]
        )

    def excess(self, predictors: Any, rows: Any = slice(None)) -> Floats:
        errors, flags = self._errors(predictors, rows), self._flags[rows]
        excess, limits = errors * errors / 2, np.flatnonzero(flags)
        margins = -flags[limits] * errors[limits] / self._deviation
        # An infinite prediction keeps a limit, but is no prediction.
        excess[limits] = -(self._deviation**2) * scipy.special.log_ndtr(margins) + 0 * margins
        return excess

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        errors, scales = (
            self._errors(predictors),
            noise_sizes(predictors, self._floor) * self._sizes,
        )
        margins, residuals = -self._flags * errors / self._deviation, self.y - predictors
        shares = np.maximum(_information(margins), _LEAST_WEIGHT * smoothing)
        stretches = np.where(np.abs(errors) > _LEAST_DEVIATION, residuals / errors, scales)
        pulls = self._flags * self._deviation * _mills_ratios(margins) * stretches
        targets = np.where(self._are_values, self.y, predictors + pulls / shares)
        return targets, np.where(self._are_values, 1, shares) / scales / scales

    def dispersion_at(self, predictors: Floats) -> float:
        return 2 * self.mean_excess(predictors) if self._is_first else self._deviation**2

    def _likeliest_deviation(self, predictors: Floats, weights: Floats) -> float:
        """Return the standard deviation that maximises the likelihood, unless sigma gives it."""
        if self.all_rows.sigma is not None:
            return 1.0
        errors, values, limits = self._errors(predictors), self._shown, ~self._are_values
        count, margins = weights[values].sum(), (-self._flags * errors)[limits]
        least = _LEAST_DEVIATION * (np.abs(self.y).max() or 1 if self._floor == math.inf else 1)
        start = max(root_mean_square(errors[values], weights[values] / count), least)

        def cost(octaves: float) -> float:
            beyond = weights[limits] @ scipy.special.log_ndtr(margins / start / 2**octaves)
            return float(count * (octaves * math.log(2) + 4**-octaves / 2) - beyond)

        return float(start * 2 ** scipy.optimize.minimize_scalar(cost, bounds=(-1, _OCTAVES)).x)

    def _first_noise(self) -> Noise:
        """Give the kernels the limits as values, and let the loss count only those that are missed.

        Under large noise, a group that has mostly limits would be fitted far beyond them.
        """
        noise = self._values.noise
        self._deviation = (
            _FIRST * self._values.baseline_loss if self.all_rows.sigma is None else 1.0
        )
        factors = np.square(self._sizes.min() / self._sizes)
        predictors = np.full(len(self.y), self._values.mean)
        return replace(
            noise, factors=factors, targets=self.y, predictors=predictors, deviation=self._deviation
        )

    @np.errstate(all="ignore")
    def noise_of(
        self,
        predictors: Floats,
        evidence: float = 1.0,
        floor: float | None = None,
        own: int | None = None,
    ) -> Noise | None:
        floors = self._floor_costs if floor is None else [floor]
        noises = (self._noise_above(each, predictors) for each in floors)
        found = filter(None, noises if np.isfinite(predictors).all() else ())
        return min(found, key=lambda noise: noise.length, default=None)

    def _levels(self, shown: Noise) -> Floats | None:
        """Give each row the level of the values that have the same gaps, or else the highest."""
        if shown.levels is None or (patterns := self.all_rows.gap_patterns) is None:
            return None
        by_pattern = np.full(patterns.max() + 1, shown.levels.max())
        by_pattern[patterns[self._shown]] = shown.levels
        return np.asarray(by_pattern[patterns] / shown.levels.min())

    def _noise_above(self, floor: float, predictors: Floats) -> Noise | None:
        """Return the likeliest noise that has this floor. An outlier may lie anywhere."""
        if not (shown := self._values.noise_of(predictors[self._shown], 1.0, floor)):
            return None
        trial, is_kept = copy(self), np.ones(len(self.y), np.bool_)
        trial._floor, is_kept[self._shown] = floor, ~shown.outliers
        weights, levels = self.all_rows.weights / self.all_rows.weights.mean(), self._levels(shown)
        trial._sizes = self._given * (1 if levels is None else levels)
        if self.settings.may_have_outliers:
            usual = trial._likeliest_deviation(predictors, weights * is_kept * self._shown)
            is_kept &= self._flags * trial._errors(predictors) < _FAR * usual
        trial._deviation = deviation = trial._likeliest_deviation(predictors, weights * is_kept)
        widths = math.sqrt(2 * math.pi) * deviation * noise_sizes(self.y, floor) * trial._sizes
        costs = trial.excess(predictors) / deviation**2 + np.log(widths) * self._are_values
        costs[~is_kept] = np.log(2 * np.ptp(self.y) / np.mean(~is_kept))
        length = float(weights @ costs) + self._floor_costs.get(floor, 0.0)
        noise = replace(trial._noise_at(predictors), floor=floor, gain=shown.gain, length=length)
        return replace(noise, factors=noise.factors * is_kept, levels=levels, deviation=deviation)

    def is_outdated_by(self, noise: Noise, loss: float) -> bool:
        is_other = noise.floor != self._floor or not math.isclose(
            noise.deviation, self._deviation, rel_tol=0.02
        )
        return is_other or super().is_outdated_by(noise, loss)

    def _assume(self, noise: Noise | None, evidence: float) -> None:
        self._floor, self._deviation = (noise.floor, noise.deviation) if noise else (math.inf, 1.0)
        self._sizes = self._given * (1 if not noise or noise.levels is None else noise.levels)
        self.best_constant = self._values.mean
        super()._assume(noise, evidence)

    def _calibrate(self, reference: Floats) -> None:
        low, high = self.y.min(), self.y.max()
        width, middle = high - low or abs(high) or 1.0, self._values.mean
        best = scipy.optimize.minimize_scalar(
            lambda step: self.mean_excess(middle + step * width), bounds=(-3, 3)
        )
        self.mean = self.best_constant = float(middle + best.x * width)
        super()._calibrate(reference)

    def reported_errors(self, predictors: Floats, loss: float) -> tuple[float, float]:
        return self.all_rows.errors_of(predictors)

    @np.errstate(all="ignore")
    def row_errors(self, outputs: Floats, rows: Any, fitted_numbers: int) -> RowErrors:
        """Return the errors that the observed information implies."""
        is_kept, sigma = ~self.noise.outliers, self.all_rows.sigma
        values = int(np.count_nonzero(self._are_values & is_kept))
        freedom = max(values - fitted_numbers, 1)
        scores = self._errors(outputs, rows) / self._deviation
        margins = -self._flags[rows] * scores
        shares = np.where(self._are_values[rows], 1, _information(margins)) * is_kept[rows]
        roots = np.sqrt(shares.clip(1e-30))
        if sigma is not None:
            return RowErrors(self._sizes[rows] / roots, scatter_like_sigma(sigma[rows], outputs))
        # These are the second derivatives by a standardised mean and the log of the deviation.
        of_limits = self._flags[rows] * (_mills_ratios(margins) - shares * margins)
        mixed = np.where(self._are_values[rows], 2 * scores, of_limits) * is_kept[rows]
        couplings = mixed / roots / np.sqrt(mixed @ scores)
        deviation = self._deviation * math.sqrt(values / freedom)
        deviations = deviation * noise_sizes(outputs, self._floor) * self._sizes[rows] / roots
        scatter = Scatter(deviation, self._floor, freedom)
        return RowErrors(deviations, scatter, couplings=np.nan_to_num(couplings))
