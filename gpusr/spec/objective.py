"""The objective: the loss, the rows' weights, the likelihood, and the order of a front.

A loss is the scale of the noise that a formula leaves, so the log likelihood of a row is
-log(loss) plus a constant. The kernels know only least squares, with the objective's weights.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol, TypeVar

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, explained_share, root_mean_square
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats, evaluate

_ROUNDING_ULPS = 8 * 2.0**-52
# What rounding may leave of an exact formula that is badly conditioned, as a share of the spread.
_EXACT_SHARE = 1e-12


class _HasLoss(Protocol):
    @property
    def loss(self) -> float: ...


Member = TypeVar("Member", bound=_HasLoss)


class Objective(ABC):
    """A model of the noise, on one set of rows."""

    def __init__(self, data: Dataset) -> None:
        self.data = data.weighted_rows()
        self.weights = self._weights()
        self.shares = self.weights / self.weights.sum()
        self.mean, self.centred = centre(self.data.y, self.shares)
        self.deviation = root_mean_square(self.centred, self.shares)
        self.rounding_loss = _ROUNDING_ULPS * math.hypot(self.mean, self.deviation)
        """What rounding leaves of an exact formula that is well conditioned."""
        self.exact_loss = max(self.rounding_loss, _EXACT_SHARE * self.deviation, math.ulp(0))
        """A loss up to this counts as none."""
        self.baseline_loss = max(self.deviation, self.exact_loss)
        """The loss of the mean, kept above zero."""

    @abstractmethod
    def _weights(self) -> Floats:
        """The weight of each row of `data` in least squares."""

    def loss(self, predictions: Floats | float, rows: slice = slice(None)) -> float:
        """The loss of the predictions, or the part of it that comes from some of the rows."""
        return root_mean_square(self.data.y[rows] - predictions, self.shares[rows])

    def reported_errors(self, program: Program, loss: float) -> tuple[float, float]:
        """The RMS error and R² that users see, for a program with this loss."""
        return self.data.errors_of(evaluate(program, self.data.X))

    def log_likelihood_gain(self, loss: float) -> float:
        """How far this loss raises a row's log likelihood above that under the mean."""
        return math.log(self.baseline_loss) - math.log(max(loss, self.exact_loss))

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


class SquaredError(Objective):
    """Gaussian noise that is even but for the user's weights. The loss is the RMS error."""

    def _weights(self) -> Floats:
        return self.data.weights

    def reported_errors(self, program: Program, loss: float) -> tuple[float, float]:
        return loss, explained_share(loss, self.deviation)
