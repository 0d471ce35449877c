"""The objective: the loss, the rows' weights, the likelihood, and the order of a front.

A loss is the scale of the noise that a formula leaves, so the log likelihood of a row is
-log(loss) plus a constant. The kernels know only least squares, with the objective's weights.
"""

import math
from collections.abc import Iterable
from copy import copy
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, combined_weights, explained_share, root_mean_square
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.spec.noise import Noise, transformed

_ROUNDING_ULPS = 8 * 2.0**-52
# What rounding may leave of an exact formula that is badly conditioned, as a share of the spread.
_EXACT_SHARE = 1e-12


class _HasLoss(Protocol):
    @property
    def loss(self) -> float: ...


Member = TypeVar("Member", bound=_HasLoss)


class Objective:
    """A model of the noise, on one set of rows. The loss is the weighted RMS error."""

    def __init__(self, data: Dataset, noise: Noise | None = None, evidence: float = 1.0) -> None:
        """`noise` is even by default. Each row counts for `evidence` independent ones."""
        self.all_rows = self.data = data.weighted_rows()
        self.noise, self.evidence = noise or Noise.even(len(self.data)), evidence
        self.weights = self.data.fitting_weights()
        self.is_squared_error = self.data.sigma is None and self.noise.is_plain
        """Whether the loss is the RMS error that users see."""
        self.kept: Any = slice(None)
        """Which of `all_rows` are the `data`, as the outliers are not."""
        if not self.noise.is_plain:
            weights = combined_weights(self.weights, self.noise.factors)
            if not weights.all():
                self.kept = np.flatnonzero(weights)
                self.data = self.data[self.kept]
            self.weights = weights[self.kept] / weights.max()
        self.effective_rows = evidence * len(self.data)
        self.shares = self.weights / self.weights.sum()
        self.mean, self.centred = centre(self.data.y, self.shares)
        self.deviation = root_mean_square(self.centred, self.shares)
        self.rounding_loss = _ROUNDING_ULPS * math.hypot(self.mean, self.deviation)
        """What rounding leaves of an exact formula that is well conditioned."""
        self.exact_loss = max(self.rounding_loss, _EXACT_SHARE * self.deviation, math.ulp(0))
        """A loss up to this counts as none."""
        self.baseline_loss = max(self.deviation, self.exact_loss)
        """The loss of the mean, kept above zero."""
        sigma = self.data.sigma
        self.expected_loss = 0.0 if sigma is None else root_mean_square(sigma, self.shares)
        """What the user's error bars foretell, if there are any."""

    def with_evidence(self, evidence: float) -> Self:
        other = copy(self)
        other.evidence, other.effective_rows = evidence, evidence * len(self.data)
        return other

    def loss(self, predictions: Floats | float, rows: slice = slice(None)) -> float:
        """The loss of the predictions, or the part of it that comes from some of the rows."""
        return root_mean_square(self.data.y[rows] - predictions, self.shares[rows])

    def linked(self, program: Program) -> Program:
        """The formula that a model holds."""
        return program

    def constant_within(self, low: float, high: float) -> float:
        """The best constant whose prediction keeps to these bounds."""
        return min(max(self.mean, low), high)

    def reported_errors(self, outputs: Floats, loss: float) -> tuple[float, float]:
        """The RMS error and R² that users see, for these outputs on `all_rows` and their loss."""
        if self.is_squared_error:
            return loss, explained_share(loss, self.deviation)
        return self.all_rows.errors_of(outputs)

    def log_likelihood_gain(self, loss: float) -> float:
        """How far this loss raises a row's log likelihood above that under the mean."""
        return self._surprisal(self.baseline_loss) - self._surprisal(max(loss, self.exact_loss))

    def misfit(self, loss: float) -> float:
        """Minus the log likelihood of all rows, counted from that under the mean."""
        return -self.effective_rows * self.log_likelihood_gain(loss)

    def loosened(self, loss: float, nats: float) -> float:
        """The loss at which a row's log likelihood is lower by so much."""
        return loss * math.exp(nats)

    def _surprisal(self, loss: float) -> float:
        """Minus a row's log likelihood. The noise may exceed the error bars, but is never less."""
        if loss >= self.expected_loss:
            return math.log(loss)
        return math.log(self.expected_loss) + ((loss / self.expected_loss) ** 2 - 1) / 2

    def front(
        self, by_size: Iterable[Member], exact_loss: float | None = None, margin: float = 1.0
    ) -> list[Member]:
        """Each member whose loss is below `margin` times the last one's, up to an exact one."""
        exact_loss = self.exact_loss if exact_loss is None else exact_loss
        front: list[Member] = []
        for member in by_size:
            if not front or (front[-1].loss > exact_loss and member.loss < margin * front[-1].loss):
                front.append(member)
        return front


class TransformedObjective(Objective):
    """Relative noise, with errors measured after the transform that makes it even.

    Weights stand for that only near the formula that they came from. This loss compares any
    formulas, and is scaled to agree with the weighted one where errors are small.
    """

    def __init__(self, data: Dataset, noise: Noise | None, evidence: float = 1.0) -> None:
        super().__init__(data, noise, evidence)
        noise = self.noise
        self._targets = transformed(self.data.y, noise.floor)
        self._plain_shares = self.data.weights / self.data.weights.sum()
        mean_factor = noise.factors @ self.all_rows.weights / self.all_rows.weights.sum()
        self._unit = noise.least_size / math.sqrt(mean_factor)

    def loss(self, predictions: Floats | float, rows: slice = slice(None)) -> float:
        errors = self._targets[rows] - transformed(np.asarray(predictions), self.noise.floor)
        return self._unit * root_mean_square(errors, self._plain_shares[rows])
