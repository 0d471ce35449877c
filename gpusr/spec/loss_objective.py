"""The objective under a `RowLoss`: the true loss, and the least squares that resemble it."""

import math
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import combined_weights, root_mean_square
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.spec.noise import Noise
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Poisson, RowLoss

# The kernels' weights round off a kink over this many usual errors, or they would cling to one fit.
_SMOOTHING = 2.0
# How much more or less a row may count than its loss alone suggests.
_CALIBRATIONS = (0.05, 20)


class LossObjective(Objective):
    """`data` and `weights` hold the working targets and weights at the `reference` predictors.

    `loss` is the true one, rescaled to be the weighted RMS error there.
    """

    def __init__(self, rows: Dataset, row_loss: RowLoss, reference: Floats | None = None) -> None:
        """Without a `reference`, the working targets are those for the start of a search."""
        self.row_loss, constant = row_loss, np.full(len(rows), row_loss.best_constant)
        with np.errstate(all="ignore"):
            targets, factors = (
                row_loss.first_working()
                if reference is None
                else row_loss.working(reference, _SMOOTHING)
            )
        factors = np.maximum(factors / factors.max(), 1e-280)
        weights = combined_weights(rows.weights, factors)
        super().__init__(replace(rows, y=targets, weights=weights / weights.max()))
        self.all_rows, self.noise = rows, Noise(math.inf, factors, targets=targets)
        self.is_squared_error, self.mean = False, row_loss.best_constant
        reference = constant if reference is None else reference
        self._calibrate(reference)

    def _calibrate(self, reference: Floats) -> None:
        row_loss, power = self.row_loss, self.row_loss.power
        excess, baseline = row_loss.mean_excess(reference), row_loss.mean_excess(self.mean)
        error = root_mean_square(self.data.y - reference, self.shares)
        if row_loss.has_link:
            # A few far-off working targets would swell their RMS error.
            curvatures = row_loss.working(reference, _SMOOTHING)[1]
            self._unit = math.sqrt(2 / float(row_loss.shares @ curvatures))
        elif excess > row_loss.rounding and error > self.exact_loss:
            self._unit = error / excess ** (1 / power)
        else:
            self._unit = self.baseline_loss / (baseline or 1) ** (1 / power)
        for name in ("rounding_loss", "exact_loss"):
            error = getattr(self, name)
            moved = (row_loss.mean_excess(row_loss.ideal + each) for each in (-error, error))
            least = max((each for each in moved if each < math.inf), default=0)
            setattr(self, name, max(self.loss_of(least + row_loss.rounding), error))
        self.baseline_loss = max(self.loss_of(baseline), self.exact_loss)
        self.expected_loss = self.loss_of(row_loss.least_dispersion / 2)
        self.dispersion, calibration = 1.0, 1.0
        if self.loss_of(excess) > self.exact_loss:
            self.dispersion = row_loss.dispersion(reference)
            calibration = max(power * excess, row_loss.least_dispersion) / self.dispersion
        rows = self.all_rows
        self.observations = rows.observations or len(rows)
        self.effective_rows = self.observations * float(np.clip(calibration, *_CALIBRATIONS))
        self.evidence = self.effective_rows / len(rows)

    def loss_of(self, excess: float) -> float:
        return float(self._unit * excess ** (1 / self.row_loss.power))

    def excess_of(self, loss: float) -> float:
        return float(min(loss / self._unit, 1e30) ** self.row_loss.power)

    def misfit_of(self, excess: float) -> float:
        return self.misfit(self.loss_of(excess))

    def loss(self, predictions: Floats | float, rows: slice = slice(None)) -> float:
        return self.loss_of(self.row_loss.mean_excess(predictions, rows))

    def loosened(self, loss: float, nats: float) -> float:
        if loss >= (expected := self.expected_loss):
            return super().loosened(loss, nats)
        spare = nats - (1 - (loss / expected) ** 2) / 2
        return expected * (math.exp(spare) if spare > 0 else math.sqrt(max(1 + 2 * spare, 0)))

    def linked(self, program: Program) -> Program:
        return self.row_loss.linked(program)

    def constant_within(self, low: float, high: float) -> float:
        if isinstance(self.row_loss, Poisson) and self.row_loss.has_link:
            # The margin is for the rounding of exp.
            low, high = math.log(low) + 1e-12 if low > 0 else -math.inf, math.log(high) - 1e-12
        return super().constant_within(low, high)

    def reported_errors(self, outputs: Floats, loss: float) -> tuple[float, float]:
        return self.all_rows.errors_of(self.row_loss.predictions(outputs))
