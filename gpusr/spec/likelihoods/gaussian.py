"""This likelihood is weighted least squares, under even or relative noise, and any outliers."""

import math
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpusr.data.copies import without_copies
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import combined_weights, r_squared, root_mean_square
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import NUMERICAL_ERROR, Likelihood, Loss, Noise
from gpusr.spec.likelihoods.noise import NoiseEstimator, deviance_residuals

# New weights are worth a new start if their logarithms differ from the old by this RMS.
_MATERIAL_DISTANCE = 0.4
# A group whose rows are all outliers still gets constants, and so can come back.
_OUTLIER_SHARE = 1e-300


class Gaussian(Likelihood):
    """The loss is the weighted RMS error."""

    is_least_squares = fits_the_mean = True
    distinct_rows = staticmethod(without_copies)

    def __init__(self, rows: Dataset, settings: Loss | None = None) -> None:
        """Use plain least squares if there are no settings."""
        self._estimators: dict[float | None, NoiseEstimator] = {}
        super().__init__(rows.weighted_rows(), settings or Loss(Gaussian))

    def _assume(self, noise: Noise | None, evidence: float) -> None:
        self.data, self.kept, self.evidence = self.all_rows, slice(None), evidence
        self.noise = noise or Noise.even(len(self.data))
        self.weights = self.data.fitting_weights()
        if not self.noise.is_plain:
            weights = combined_weights(self.weights, self.noise.factors)
            if not weights.all():
                self.kept = np.flatnonzero(weights)
                self.data = self.data[self.kept]
            self.weights = weights[self.kept] / weights.max()
        self._set_scales()
        self._deviance = None
        sigma = self.data.sigma
        self.expected_loss = 0.0 if sigma is None else root_mean_square(sigma, self.shares)
        if self.shared_errors.are_numerical:
            # An error that does not average out weighs as much as noise this large in each row.
            floor = NUMERICAL_ERROR * math.sqrt(self.effective_rows) * self.baseline_loss
            self.expected_loss = max(self.expected_loss, floor)
        self._unit = math.hypot(self.mean, self.deviation) or 1.0
        vars(self).pop("_factors", None)

    def noise_of(
        self,
        predictors: Floats,
        evidence: float = 1.0,
        floor: float | None = None,
        own: int | None = None,
    ) -> Noise | None:
        if floor not in self._estimators:
            self._estimators[floor] = NoiseEstimator(self.settings, self.all_rows, floor)
        return self._estimators[floor].estimate(predictors, evidence, own)

    def is_outdated_by(self, noise: Noise, loss: float) -> bool:
        if (noise.outliers != self.noise.outliers).any():
            return True
        ratios = noise.factors[self.kept] / self.noise.factors[self.kept]
        return bool(np.log(ratios).std() > _MATERIAL_DISTANCE)

    def for_results(self) -> Self:
        """Under relative noise, measure errors as deviance residuals.

        Weights stand for that only near the formula that they came from. This loss compares any
        formulas, and is scaled to agree with the weighted one where errors are small.
        """
        noise, likelihood = self.noise, copy(self)
        if noise.is_relative:
            weights = (
                self.data.weights / (1 if noise.levels is None else noise.levels[self.kept]) ** 2
            )
            total = self.data.weights @ noise.factors[self.kept]
            likelihood._deviance = (
                weights / weights.sum(),
                noise.least_size * math.sqrt(weights.sum() / total),
            )
        return likelihood

    _deviance: tuple[Floats, float] | None
    """The rows' shares in the deviance, and the unit that makes its root a loss."""

    def loss(self, predictors: Floats | float, rows: slice = slice(None)) -> float:
        if not self._deviance:
            return root_mean_square(self.data.y[rows] - predictors, self.shares[rows])
        shares, unit = self._deviance
        with np.errstate(all="ignore"):
            errors = deviance_residuals(self.data.y[rows], np.asarray(predictors), self.noise.floor)
        return unit * root_mean_square(errors, shares[rows])

    @np.errstate(all="ignore")
    def standardised_residuals(self, predictors: Floats) -> Floats:
        if not self._deviance:
            return super().standardised_residuals(predictors)
        errors = deviance_residuals(self.data.y, predictors[self.kept], self.noise.floor)
        return np.nan_to_num(errors * np.sqrt(self._deviance[0]), nan=1e100).clip(-1e100, 1e100)

    @cached_property
    def _factors(self) -> Floats:
        shares = np.full(len(self.all_rows), _OUTLIER_SHARE)
        shares[self.kept] = np.maximum(self.shares, _OUTLIER_SHARE)
        with np.errstate(over="ignore"):
            return np.minimum(np.sqrt(shares) / self._unit, np.finfo(float).max)

    def row_excess(self, predictors: Floats, rows: Any = slice(None)) -> Floats:
        return np.asarray(np.square((self.all_rows.y[rows] - predictors) * self._factors[rows]))

    def linearised(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        return self.all_rows.y - predictors, self._factors

    def loss_of(self, excess: float) -> float:
        return self._unit * math.sqrt(excess)

    def excess_of(self, loss: float) -> float:
        return (loss / self._unit) * (loss / self._unit)

    def reported_errors(self, predictors: Floats, loss: float) -> tuple[float, float]:
        if self.is_squared_error:
            return loss, r_squared(loss, self.deviation)
        return self.all_rows.errors_of(predictors)
