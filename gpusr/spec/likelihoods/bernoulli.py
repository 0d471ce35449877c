"""This module holds the likelihood of two classes."""

import math
from typing import Any

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Loss, RowErrors, Scatter
from gpusr.spec.likelihoods.quasi import QuasiLikelihood

PSEUDO_ROWS = 0.02
"""Each class gets this share of a row from the other, so that constants stay finite."""

# However large the weights are, a probability stays this far from 0 and 1.
_LEAST_PROBABILITY = 1e-12
# A working weight is at least this share of the mean one, which bounds the working targets.
_LEAST_WEIGHT = 1e-3


def _logistic(log_odds: Any) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


class Bernoulli(QuasiLikelihood):
    """The loss is the log loss of targets that are 0 or 1. The predictor is the log odds of a 1."""

    name, least_dispersion = "log loss", 1.0
    # Classes tell too little for a long formula to evolve. Only their linear model is long.
    largest_evolved_size = 40

    def _read_targets(self) -> None:
        moved = max(PSEUDO_ROWS / max(self.observations, 2), _LEAST_PROBABILITY)
        self._probabilities = self.y + moved * (1 - 2 * self.y)
        self._entropy = -moved * math.log(moved) - (1 - moved) * math.log1p(-moved)
        self.ideal = np.log(self._probabilities / (1 - self._probabilities))
        mean = float(self.row_shares @ self._probabilities)
        self.best_constant = math.log(mean / (1 - mean))

    @classmethod
    def reported_losses(cls, settings: Loss, targets: Floats, predictions: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, (1 - 2 * targets) * predictions))

    def excess(self, predictors: Any, rows: Any = slice(None)) -> Floats:
        losses = np.logaddexp(0, predictors) - self._probabilities[rows] * predictors
        return np.asarray(losses - self._entropy)

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        probabilities = _logistic(predictors)
        weights = probabilities * (1 - probabilities)
        weights = np.maximum(weights, max(_LEAST_WEIGHT * float(self.row_shares @ weights), 1e-300))
        return predictors + (self._probabilities - probabilities) / weights, weights

    def dispersion_at(self, predictors: Floats) -> float:
        return 1.0

    def predictions(self, predictors: Floats) -> Floats:
        return _logistic(predictors)

    def row_errors(self, outputs: Floats, rows: Any, fitted_numbers: int) -> RowErrors:
        """Return the errors of the log odds, whose variance for one row is 1/(p*(1 - p))."""
        return RowErrors(2 * np.cosh(outputs.clip(-200, 200) / 2), Scatter(1.0, math.inf, math.inf))
