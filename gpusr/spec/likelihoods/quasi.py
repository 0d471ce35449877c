"""This module holds the base of the losses that are not weighted squares.

A formula gives each row a predictor, which a link turns into the prediction. Near any predictors,
such a loss is like least squares on working targets with working weights.
"""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.copies import as_observations
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import LEAST_FACTOR, combined_weights, root_mean_square
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Likelihood, Loss, Noise
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.outliers import OutlierModel

# The kernels' weights round off a kink over this many usual errors, or they would cling to one fit.
_SMOOTHING = 2.0
# A row may count so much less or more than its loss alone suggests.
_CALIBRATIONS = (0.05, 20)
# The islands start afresh once the best formula has moved by this share of the usual error.
_MATERIAL_MOVE = 0.15
_EXACT_EXCESS = 1e-16


class QuasiLikelihood(Likelihood):
    """The loss is the true one, rescaled to be the weighted RMS error at the noise's predictors.

    A row's excess is its loss above the least that any predictor gives it.
    """

    distinct_rows = staticmethod(as_observations)
    power = 2.0
    """The power of the errors by which the excess grows."""
    is_skewed = False
    """Whether the loss rises much faster on one side, as that of a quantile does."""
    least_dispersion = 0.0
    """The least dispersion: 1 if the loss is a negative log likelihood with no unknown scale."""
    rounding = 0.0
    """The mean excess that the loss's own arithmetic may leave."""
    ideal: Floats
    """The predictor that suits each row best."""
    best_constant: float

    def __init__(self, rows: Dataset, settings: Loss) -> None:
        self.settings, self.y = settings, rows.y
        self.observations = rows.observations or len(rows)
        self._set_shares(rows.weights)
        self._outliers = OutlierModel(settings, rows, rows.weights / rows.weights.mean())
        super().__init__(rows, settings)

    def _set_shares(self, weights: Floats) -> None:
        self.row_shares = weights / weights.sum()
        with np.errstate(all="ignore"):
            self._read_targets()

    @abstractmethod
    def _read_targets(self) -> None:
        """Set `ideal` and `best_constant`, or raise InputError if the targets do not suit."""

    @abstractmethod
    def excess(self, predictors: Any, rows: Any = slice(None)) -> Floats: ...

    @abstractmethod
    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Return targets and weights, such that the loss is near weight*(target - predictor)**2/2.

        A kink is rounded off over `smoothing` times the usual error.
        """

    @abstractmethod
    def dispersion_at(self, predictors: Floats) -> float:
        """Return what the loss is divided by, to count as a negative log likelihood."""

    def predictions(self, predictors: Floats) -> Floats:
        return predictors

    def _first_noise(self) -> Noise:
        return self._noise_at(np.full(len(self.y), self.best_constant))

    def _noise_at(self, predictors: Floats, working: tuple[Floats, Floats] | None = None) -> Noise:
        with np.errstate(all="ignore"):
            targets, weights = working or self.working(predictors, _SMOOTHING)
        factors = np.maximum(weights / weights.max(), LEAST_FACTOR)
        return Noise(math.inf, factors, targets=targets, predictors=predictors)

    def noise_of(
        self,
        predictors: Floats,
        evidence: float = 1.0,
        floor: float | None = None,
        own: int | None = None,
    ) -> Noise | None:
        is_defined = self.mean_excess(predictors) < math.inf
        return self._with_outliers(self._noise_at(predictors), predictors) if is_defined else None

    @np.errstate(all="ignore")
    def _with_outliers(self, noise: Noise, predictors: Floats) -> Noise:
        """Set aside the rows whose deviance residuals stand apart."""
        if self.settings.may_have_outliers:
            squares = np.maximum(2 * self.excess(predictors), self.least_dispersion)
            sizes = np.sqrt(squares.clip(_EXACT_EXCESS, 1e300))[None]
            ranking = self._outliers.ranked(sizes, sizes.max(axis=1))
            noise.factors[self._outliers.best(ranking, self.predictions(predictors))[1]] = 0
        return noise

    def is_outdated_by(self, noise: Noise, loss: float) -> bool:
        assert noise.predictors is not None and self.noise.predictors is not None
        if self._is_first:
            return bool(np.ptp(noise.predictors))
        if (noise.outliers != self.noise.outliers).any():
            return True
        move = root_mean_square(noise.predictors - self.noise.predictors, self.shares)
        return move > _MATERIAL_MOVE * loss

    def _assume(self, noise: Noise | None, evidence: float) -> None:
        """Ignore the given evidence, since the dispersion gives that of a row."""
        rows, self._is_first = self.all_rows, noise is None
        self.noise, self.kept = noise or self._first_noise(), slice(None)
        assert self.noise.targets is not None and self.noise.predictors is not None
        if self.settings.may_have_outliers:
            self._set_shares(rows.weights * ~self.noise.outliers)
        weights = combined_weights(rows.weights, self.noise.factors.clip(LEAST_FACTOR))
        self.weights = weights / weights.max()
        self.data = replace(rows, y=self.noise.targets, weights=self.weights, sigma=None)
        self._set_scales()
        self.mean = self.best_constant
        self._calibrate(self.noise.predictors if noise else np.full(len(rows), self.mean))

    def _calibrate(self, reference: Floats) -> None:
        excess, baseline = self.mean_excess(reference), self.mean_excess(self.mean)
        error = root_mean_square(self.data.y - reference, self.shares)
        if self.settings.link is not Link.IDENTITY:
            # A few far-off working targets would swell their RMS error.
            curvatures = self.working(reference, _SMOOTHING)[1]
            self._unit = math.sqrt(2 / float(self.row_shares @ curvatures))
        elif excess > self.rounding and error > self.exact_loss:
            self._unit = error / excess ** (1 / self.power)
        else:
            self._unit = self.baseline_loss / (baseline or 1) ** (1 / self.power)
        self.rounding_loss = self._loss_at_distance(self.rounding_loss)
        self.exact_loss = self._loss_at_distance(self.exact_loss)
        self.baseline_loss = max(self.loss_of(baseline), self.exact_loss)
        self.expected_loss = self.loss_of(self.least_dispersion / 2)
        self.dispersion, calibration = 1.0, 1.0
        if self.loss_of(excess) > self.exact_loss:
            self.dispersion = self.dispersion_at(reference)
            calibration = max(self.power * excess, self.least_dispersion) / self.dispersion
        calibration = float(np.clip(calibration, *_CALIBRATIONS))
        self.evidence = self.observations * calibration / len(self.y)

    def _loss_at_distance(self, error: float) -> float:
        """Return the loss of predictors that are so far from the ideal, on the steeper side."""
        sides = (self.mean_excess(self.ideal + step) for step in (-error, error))
        excess = max((side for side in sides if side < math.inf), default=0)
        return max(self.loss_of(excess + self.rounding), error)

    def mean_excess(self, predictors: Any, rows: slice = slice(None)) -> float:
        with np.errstate(all="ignore"):
            mean = float(self.excess(predictors, rows) @ self.row_shares[rows])
        return max(mean, 0.0) if math.isfinite(mean) else math.inf

    def loss(self, predictors: Floats | float, rows: slice = slice(None)) -> float:
        return self.loss_of(self.mean_excess(predictors, rows))

    def row_excess(self, predictors: Floats, rows: Any = slice(None)) -> Floats:
        return np.asarray(self.excess(predictors, rows) * self.row_shares[rows])

    def linearised(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        targets, weights = self.working(predictors, smoothing)
        return targets - predictors, np.sqrt(weights * self.row_shares / 2)

    def loss_of(self, excess: float) -> float:
        return float(self._unit * max(excess, 0) ** (1 / self.power))

    def excess_of(self, loss: float) -> float:
        return float(min(loss / self._unit, 1e30) ** self.power)

    def reported_errors(self, predictors: Floats, loss: float) -> tuple[float, float]:
        return self.all_rows.errors_of(self.predictions(predictors))
