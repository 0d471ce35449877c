"""Losses that are no weighted squares: those of counts and of two classes, and their base.

A formula gives each row a predictor, which a link turns into the prediction. Near any predictors,
such a loss is like least squares on working targets with working weights.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.errors import InputError
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import subtree

# Each class, and the zero counts, get this share of a row from the other side. So the best
# constants are finite even where a formula separates them.
PSEUDO_ROWS, _PSEUDO_COUNT = 0.02, 0.01
# However large the weights are, a probability stays this far from 0 and 1.
_LEAST_PROBABILITY = 1e-12
# A working weight is at least this share of the mean one, which bounds the working targets.
_LEAST_WEIGHT = 1e-3
_LARGEST_EXPONENT, _USUAL_ROWS = 700, 0.995
# For the first working targets, zero counts are raised by this share of the mean count, up to one.
_FIRST_OFFSET = 0.5
_LEAST_MEAN, _NEGATIVE_SLOPE = 1e-9, 100.0


class RowLoss(ABC):
    """A loss on one set of rows, which all have weight."""

    name = "loss"
    power = 2.0
    """The excess grows as this power of the errors."""
    is_smooth = True
    is_skewed = False
    """Whether the user's own loss rises much faster on one side."""
    has_link = False
    least_dispersion = 0.0
    """It is 1 if the loss is minus a log likelihood with no unknown scale."""

    def __init__(self, rows: Dataset) -> None:
        self.y, self.shares = rows.y, rows.weights / rows.weights.sum()

    @property
    @abstractmethod
    def ideal(self) -> Floats:
        """The predictor that suits each row best."""

    @property
    @abstractmethod
    def best_constant(self) -> float: ...

    @abstractmethod
    def excess(self, predictors: Any, rows: slice = slice(None)) -> Floats:
        """Each row's loss above its least."""

    @abstractmethod
    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Targets and weights, such that the loss is near weight*(target - predictor)**2/2.

        A kink is rounded off over `smoothing` times the usual error.
        """

    def first_working(self) -> tuple[Floats, Floats]:
        """Those with which a search starts, when it has no formula yet."""
        return self.working(np.full(len(self.y), self.best_constant), 1.0)

    @abstractmethod
    def dispersion(self, predictors: Floats) -> float:
        """What the loss is divided by, to count as minus a log likelihood."""

    @abstractmethod
    def reported(self, predictors: Floats) -> float:
        """The mean loss as users know it."""

    @property
    def rounding(self) -> float:
        """The mean excess that the loss's own arithmetic may leave."""
        return 0.0

    def mean_excess(self, predictors: Any, rows: slice = slice(None)) -> float:
        with np.errstate(all="ignore"):
            mean = float(self.excess(predictors, rows) @ self.shares[rows])
        return max(mean, 0.0) if math.isfinite(mean) else math.inf

    def predictions(self, predictors: Floats) -> Floats:
        return predictors

    @staticmethod
    def linked(predictor: Program) -> Program:
        """The formula that a model holds."""
        return predictor

    def for_templates(self, rows: Dataset) -> "RowLoss":
        """The same loss on its rows, as a function of the formula that a model holds."""
        return self


def deviances(counts: Floats, means: Floats) -> Floats:
    ratios = np.where(counts > 0, counts / means, 1)
    return np.where(
        (means < 0) | (counts < 0), np.inf, 2 * (counts * np.log(ratios) - counts + means)
    )


class Poisson(RowLoss):
    """Half the deviance of counts, whose mean is the exponential of the predictor."""

    name, has_link = "deviance", True

    def __init__(self, rows: Dataset) -> None:
        super().__init__(rows)
        if (least := float(self.y.min())) < 0:
            raise InputError(
                f"loss poisson is for counts, but {np.count_nonzero(self.y < 0):,} target(s) are "
                f"negative, down to {least:g}: correct them, or choose another loss"
            )
        if not self.y.any():
            raise InputError("loss poisson needs a count above zero, but every target is 0")
        self.least_dispersion = float(not (self.y % 1).any())
        self._mean = float(self.shares @ self.y)
        self._least_positive = self.y[self.y > 0].min()
        zero = _PSEUDO_COUNT * min(self._least_positive, 1) / len(self.y)
        self._counts = np.where(self.y > 0, self.y, zero)

    @cached_property
    def ideal(self) -> Floats:
        return np.log(self._counts)

    @property
    def best_constant(self) -> float:
        return math.log(self._mean)

    def _means(self, predictors: Floats) -> Floats:
        return np.exp(predictors.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def excess(self, predictors: Any, rows: slice = slice(None)) -> Floats:
        errors = predictors - self.ideal[rows]
        return np.asarray(self._counts[rows] * (np.expm1(errors) - errors))

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        means = self._means(predictors)
        # A mean far below its count would give a step beyond all reason.
        weights = np.maximum(means, _LEAST_WEIGHT * self._counts)
        return predictors + (self._counts - means) / weights, weights

    def first_working(self) -> tuple[Floats, Floats]:
        raised = self.y + (0 if self.y.all() else _FIRST_OFFSET * min(self._mean, 1))
        return self.working(np.log(raised), 1.0)

    def pearson(self, means: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(self.shares @ np.nan_to_num((self.y - means) / np.sqrt(means)) ** 2)

    def dispersion(self, predictors: Floats) -> float:
        """Large counts steer a fit, and often scatter more than Pearson's statistic foretells.

        The few most extreme rows do not count in full, since the choice guards against those.
        """
        means = self._means(predictors)
        with np.errstate(over="ignore"):
            squares = np.square(
                (self.y - means) / np.sqrt([means, np.full(len(means), self._mean)])
            )
        limits = np.quantile(
            squares.clip(max=1e300), _USUAL_ROWS, 1, method="higher", keepdims=True
        )
        return max(float((np.minimum(squares, limits) @ self.shares).max()), self.least_dispersion)

    def reported(self, predictors: Floats) -> float:
        with np.errstate(all="ignore"):
            return max(float(self.shares @ deviances(self.y, self._means(predictors))), 0.0)

    def predictions(self, predictors: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(predictors)

    @staticmethod
    def linked(predictor: Program) -> Program:
        return (*predictor, Node("exp"))

    @staticmethod
    def unlinked(formula: Program) -> Program:
        match formula:
            case (*predictor, Node("exp")):
                return tuple(predictor)
            case (Node("constant", factor), *predictor, Node("exp"), Node("mul")) if factor > 0:
                if len(subtree(formula, len(formula) - 2)) == len(predictor) + 1:
                    return (*predictor, constant(math.log(factor)), Node("add"))
        return (*formula, Node("log"))

    def for_templates(self, rows: Dataset) -> RowLoss:
        return PoissonMeans(rows)


class PoissonMeans(Poisson):
    """The predictor is the mean itself. Below zero the loss rises steeply, to lead a fit back."""

    has_link = False

    @cached_property
    def ideal(self) -> Floats:
        return self.y

    @property
    def best_constant(self) -> float:
        return self._mean

    def _means(self, predictors: Floats) -> Floats:
        return np.maximum(predictors, _LEAST_MEAN * self._least_positive)

    def excess(self, predictors: Any, rows: slice = slice(None)) -> Floats:
        y, means = self.y[rows], self._means(np.asarray(predictors))
        errors = np.log(means / np.where(y > 0, y, 1))
        halves = np.where(y > 0, y * (np.expm1(errors) - errors), means)
        return np.asarray(halves + _NEGATIVE_SLOPE * (means - predictors))

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        sizes = np.maximum(self._means(np.abs(predictors)), _LEAST_WEIGHT * self.y)
        slopes = np.where(predictors < self._means(predictors), _NEGATIVE_SLOPE, 1)
        return 2 * self._means(self.y / 2), slopes / sizes

    def first_working(self) -> tuple[Floats, Floats]:
        return self.working(self.y + _FIRST_OFFSET * min(self._mean, 1), 1.0)

    def predictions(self, predictors: Floats) -> Floats:
        return predictors


def logistic(log_odds: Any) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


class Bernoulli(RowLoss):
    """The log loss of targets that are 0 or 1. The predictor is the log odds of a 1."""

    name, has_link, least_dispersion = "log loss", True, 1.0

    def __init__(self, rows: Dataset) -> None:
        super().__init__(rows)
        moved = max(PSEUDO_ROWS / max(rows.observations or len(rows), 2), _LEAST_PROBABILITY)
        self._chances = self.y + moved * (1 - 2 * self.y)
        self._entropy = -moved * math.log(moved) - (1 - moved) * math.log1p(-moved)

    @cached_property
    def ideal(self) -> Floats:
        return np.log(self._chances / (1 - self._chances))

    @property
    def best_constant(self) -> float:
        chance = float(self.shares @ self._chances)
        return math.log(chance / (1 - chance))

    def excess(self, predictors: Any, rows: slice = slice(None)) -> Floats:
        losses = np.logaddexp(0, predictors) - self._chances[rows] * predictors
        return np.asarray(losses - self._entropy)

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        chances = logistic(predictors)
        weights = chances * (1 - chances)
        weights = np.maximum(weights, max(_LEAST_WEIGHT * float(self.shares @ weights), 1e-300))
        return predictors + (self._chances - chances) / weights, weights

    def predictions(self, predictors: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return logistic(predictors)

    def dispersion(self, predictors: Floats) -> float:
        return 1.0

    def reported(self, predictors: Floats) -> float:
        return float(self.shares @ np.logaddexp(0, (1 - 2 * self.y) * predictors))
