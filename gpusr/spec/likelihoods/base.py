"""A `Likelihood` scores predictions on a set of rows, and a `Loss` says which one to use.

A loss is the scale of the noise that a formula leaves, so the log likelihood of a row is
-log(loss) plus a constant. The kernels know only weighted least squares, so each likelihood gives
them working targets and weights.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.dependence import Dependence, Posterior, dependence_in
from gpusr.spec.likelihoods.links import Link

_ROUNDING_ULPS = 8 * 2.0**-52
# Rounding may leave this share of the spread in an exact formula that is badly conditioned.
_EXACT_SHARE = 1e-12
NUMERICAL_ERROR = 7.5e-4
"""The usual error of a solver, an interpolation or a finite difference, over the spread."""
# However many rows such an error has, its size is worth only this many observations.
_NUMERICAL_ROWS = 3


class _HasLoss(Protocol):
    @property
    def loss(self) -> float: ...


Member = TypeVar("Member", bound=_HasLoss)


@dataclass(frozen=True)
class Loss:
    """A `Loss` is the user's choice of a family of likelihoods, and of the noise it may assume."""

    family: type["Likelihood"]
    link: Link = Link.IDENTITY
    may_be_even: bool = True
    may_be_relative: bool = False
    may_have_outliers: bool = False
    expects_outliers: bool = False
    """Whether rows are dropped even if they may be the others' tail, or a feature of the data."""
    program: Program = ()
    """The user's own loss, as a formula of the target and the prediction."""

    @property
    def is_squared(self) -> bool:
        """Return whether the loss is plain least squares, which has no noise to work out."""
        has_choice = self.may_be_relative or self.may_have_outliers
        return self.family.is_least_squares and not has_choice

    def on(self, rows: Dataset) -> "Likelihood":
        """Return the likelihood before any formula is known. It may refuse the rows' targets."""
        return self.family(rows.weighted_rows(), self)

    def mean(self, rows: Dataset, predictions: Floats) -> float:
        """Return the mean loss as users know it, or infinity if a weighted row's is undefined."""
        kept = rows.weights > 0
        with np.errstate(all="ignore"):
            values = self.family.reported_losses(self, rows.y[kept], predictions[kept])
            mean = float(np.average(values, weights=rows.weights[kept]))
        return math.inf if math.isnan(mean) else mean


@dataclass(frozen=True, eq=False)
class Noise:
    """A `Noise` is what a formula's predictions show of the noise, as weights and targets."""

    floor: float
    """The noise is even below this size and relative above it. Infinity means even throughout."""
    factors: Floats
    """The factor on each row's weight. The largest is 1, and an outlier's is 0."""
    least_size: float = 1.0
    """Under relative noise, the size of the prediction whose factor is 1."""
    length: float = math.inf
    """The description length of the targets, given the predictions."""
    gain: float = 0.0
    """The log of the kept targets' spread over that of their errors."""
    targets: Floats | None = None
    """The working targets, if the kernels are to fit those in place of the rows' own."""
    predictors: Floats | None = None
    """The formula's outputs, near which the working targets stand for the true loss."""
    levels: Floats | None = None
    """The level of the noise in each row's group, if the groups differ."""
    deviation: float = math.nan
    """The standard deviation, where the loss itself depends on it."""

    @classmethod
    def even(cls, rows: int) -> "Noise":
        return cls(math.inf, np.ones(rows))

    @property
    def outliers(self) -> NDArray[np.bool_]:
        return np.asarray(self.factors == 0)

    @property
    def is_relative(self) -> bool:
        return self.floor < math.inf

    @property
    def is_plain(self) -> bool:
        """Return whether the noise is the same in all rows, and has no outliers."""
        return not self.is_relative and self.levels is None and bool(self.factors.all())

    def of_rows(self, rows: Any) -> "Noise":
        arrays = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def with_rows_back(self, rows: Any) -> "Noise":
        """Return the noise with these outliers as rows of the median weight."""
        factors = self.factors.copy()
        factors[rows] = np.median(factors[~self.outliers])
        return replace(self, factors=factors)


class SharedErrors(NamedTuple):
    """`SharedErrors` says which errors the rows have in common."""

    source: int | None = None
    """The source of dependence, as `dependence_in` takes it."""
    are_numerical: bool = False
    """Whether they are the tiny errors of a numerical method, which do not average out."""


def numerical_cost(share: float) -> float:
    """Return minus the log likelihood of a numerical error that is this share of the spread."""
    return (share / NUMERICAL_ERROR) ** 2 / 2 + _NUMERICAL_ROWS * math.log(share)


class Scatter(NamedTuple):
    """A `Scatter` describes how one observation scatters about a formula."""

    deviation: float
    """The standard deviation: of asinh(y/floor) under relative noise, and infinite if unknown."""
    floor: float
    degrees_of_freedom: float
    """The degrees of freedom of the standard deviation, which are infinite if it was given."""


class RowErrors(NamedTuple):
    """`RowErrors` holds the standard deviations that a likelihood implies for a model's outputs."""

    deviations: Floats
    """The standard deviation of each row's working target."""
    scatter: Scatter
    is_of_counts: bool = False
    couplings: Floats | None = None
    """The correlation of each row's score for its output with all rows' for the noise's scale."""


class Likelihood(ABC):
    """A `Likelihood` is a loss on one set of rows, under what is known of their noise so far."""

    name: ClassVar[str] = ""
    """The name under which users see the mean loss, unless that is the squared error."""
    is_least_squares: ClassVar[bool] = False
    """Whether the working targets are the true ones, so that the kernels' fit is the final one."""
    fits_the_mean: ClassVar[bool] = False
    """Whether the residuals are a measured quantity's errors, which rows may share."""
    is_smooth: ClassVar[bool] = True
    largest_evolved_size: ClassVar[int] = MAX_SIZE

    data: Dataset
    """The rows that the kernels fit: without the outliers, and with any working targets."""
    kept: Any
    """The index of the `data` among `all_rows`."""
    noise: Noise
    weights: Floats
    evidence: float
    """The number of independent observations that each row counts for."""
    expected_loss: float
    """The loss that error bars or a known dispersion predict, and otherwise 0."""
    shared_errors = SharedErrors()
    rival_floors: tuple[float, ...] = ()
    """The floors of the noise under which a formula needs a refit, to be judged fairly."""

    def __init__(self, rows: Dataset, settings: Loss) -> None:
        """Start on rows that all have weight."""
        self.all_rows, self.settings = rows, settings
        self._assume(None, 1.0)

    @staticmethod
    @abstractmethod
    def distinct_rows(data: Dataset) -> Dataset:
        """Merge the copies of rows, which are no further evidence."""

    @abstractmethod
    def _assume(self, noise: Noise | None, evidence: float) -> None:
        """Set all that depends on the noise. Without one, take what a search starts with."""

    @abstractmethod
    def noise_of(
        self,
        predictors: Floats,
        evidence: float = 1.0,
        floor: float | None = None,
        own: int | None = None,
    ) -> Noise | None:
        """Return the noise that outputs on `all_rows` leave, or None if their loss is undefined.

        Given the number of a group's `own` parameters, each group may have its own level.
        """

    @abstractmethod
    def is_outdated_by(self, noise: Noise, loss: float) -> bool:
        """Return whether the noise of a formula with this loss warrants restarting the islands."""

    @abstractmethod
    def loss(self, predictors: Floats | float, rows: slice = slice(None)) -> float:
        """Return the loss of outputs on the `data`, or the part of it that some rows give."""

    @abstractmethod
    def row_excess(self, predictors: Floats, rows: Any = slice(None)) -> Floats:
        """Return each row's part in the excess, the smooth sum that the solver minimises."""

    @abstractmethod
    def linearised(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Return residuals and factors, whose products' squares add up to about the excess."""

    @abstractmethod
    def loss_of(self, excess: float) -> float: ...

    @abstractmethod
    def excess_of(self, loss: float) -> float: ...

    @abstractmethod
    def reported_errors(self, predictors: Floats, loss: float) -> tuple[float, float]:
        """Return the RMS error and R² that users see, for outputs on `all_rows` and their loss."""

    @classmethod
    def reported_losses(cls, settings: Loss, targets: Floats, predictions: Floats) -> Floats:
        """Return each row's loss as users know it, for the outputs of a model's formula."""
        return np.square(targets - predictions)

    def mean_loss(self, predictors: Floats) -> tuple[str, float] | None:
        """Return the name and the mean of the loss as users know it, unless that is a square."""
        return (self.name, self.settings.mean(self.all_rows, predictors)) if self.name else None

    def row_errors(self, outputs: Floats, rows: Any, fitted_numbers: int) -> RowErrors | None:
        """Return the errors that the loss implies for a model's outputs on some rows, if any."""
        return None

    @property
    def is_squared_error(self) -> bool:
        """Return whether the loss is the RMS error that users see."""
        return self.is_least_squares and self.data.sigma is None and self.noise.is_plain

    @property
    def effective_rows(self) -> float:
        return self.evidence * len(self.data)

    def under(self, noise: Noise | None, evidence: float = 1.0) -> Self:
        """Return the likelihood of the same rows under another noise."""
        likelihood = copy(self)
        vars(likelihood).pop("dependence", None)
        likelihood._assume(noise, evidence)
        return likelihood

    def sharing(self, errors: SharedErrors) -> Self:
        """Return the likelihood under which the rows have these errors in common."""
        if errors == self.shared_errors:
            return self
        likelihood = copy(self)
        likelihood.shared_errors = errors
        return likelihood.under(self.noise, self.evidence)

    @cached_property
    def dependence(self) -> Dependence | None:
        source = self.shared_errors.source
        return None if source is None else dependence_in(self.all_rows[self.kept], source)

    @np.errstate(all="ignore")
    def standardised_residuals(self, predictors: Floats) -> Floats:
        """Return the signed roots of the `data`'s parts in the loss, for outputs on all rows."""
        signs = np.sign(self.linearised(predictors, 1.0)[0])
        residuals = (signs * np.sqrt(self.row_excess(predictors).clip(0)))[self.kept]
        return np.nan_to_num(residuals, nan=1e100).clip(-1e100, 1e100)

    def posterior(
        self, model: Dependence, predictors: Floats, counts: tuple[int, int], is_form_given: bool
    ) -> Posterior | None:
        """Judge a model of dependence by outputs on all rows, unless exact or undefined."""
        with np.errstate(all="ignore"):
            loss = self.loss(predictors[self.kept])
        if not self.exact_loss < loss < math.inf:
            return None
        residuals = self.standardised_residuals(predictors)
        return model.posterior(residuals, counts, self.exact_loss / loss, is_form_given)

    def for_results(self) -> Self:
        """Return the likelihood by which finished formulas are compared."""
        return self

    def _set_scales(self) -> None:
        self.shares = self.weights / self.weights.sum()
        self.mean, self.centred = centre(self.data.y, self.shares)
        self.deviation = root_mean_square(self.centred, self.shares)
        self.rounding_loss = _ROUNDING_ULPS * math.hypot(self.mean, self.deviation)
        """The loss that rounding leaves in an exact formula that is well conditioned."""
        self.exact_loss = max(self.rounding_loss, _EXACT_SHARE * self.deviation, math.ulp(0))
        """The greatest loss that counts as zero."""
        self.baseline_loss = max(self.deviation, self.exact_loss)
        """The loss of the best constant, kept above zero."""

    def log_likelihood_gain(self, loss: float) -> float:
        """Return how far this loss raises a row's log likelihood above that of a constant."""
        return self._surprisal(self.baseline_loss) - self._surprisal(max(loss, self.exact_loss))

    def negative_log_likelihood(self, loss: float) -> float:
        """Return the negative log likelihood of all rows at this loss, less that of a constant."""
        return -self.effective_rows * self.log_likelihood_gain(loss)

    def loosened(self, loss: float, nats: float) -> float:
        """Return the loss at which a row's log likelihood is lower by so much."""
        if loss >= (expected := self.expected_loss):
            return loss * math.exp(nats)
        spare = nats - (1 - (loss / expected) ** 2) / 2
        return expected * (math.exp(spare) if spare > 0 else math.sqrt(max(1 + 2 * spare, 0)))

    def _surprisal(self, loss: float) -> float:
        """Return a row's negative log likelihood. The noise is never less than is expected."""
        if loss >= (expected := self.expected_loss):
            return math.log(loss)
        # Within error bars, not even a numerical error's size counts.
        is_sized = self.shared_errors.are_numerical and self.data.sigma is None
        share, weight = loss / expected, is_sized * _NUMERICAL_ROWS / self.effective_rows
        return math.log(expected) + (share**2 - 1) / 2 + weight * math.log(share)

    def front(
        self, by_size: Iterable[Member], exact_loss: float | None = None, margin: float = 1.0
    ) -> list[Member]:
        """Keep each member with a loss below `margin` times the last one's, up to an exact one."""
        exact_loss = self.exact_loss if exact_loss is None else exact_loss
        front: list[Member] = []
        for member in by_size:
            if not front or (front[-1].loss > exact_loss and member.loss < margin * front[-1].loss):
                front.append(member)
        return front
