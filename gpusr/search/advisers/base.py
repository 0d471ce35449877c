"""An `Adviser` is a source of formulas for the pipeline, or of variables for the islands."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.algebra import Sum
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node
from gpusr.expression.reference import Floats
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.structures.base import Structure
from gpusr.search.islands.proposals import NO_FACTOR, Variables
from gpusr.spec.likelihoods.base import Likelihood


def as_variables(columns: Iterable[int]) -> Variables:
    return tuple(SearchProgram((Node("variable", column),)) for column in columns)


def largest_group(rows: Dataset) -> Dataset:
    return rows if rows.groups is None else rows[rows.groups == np.bincount(rows.groups).argmax()]


class Basis(NamedTuple):
    """A `Basis` is what the islands build their programs from."""

    variables: Variables
    factor: SearchProgram = NO_FACTOR
    """The factor that divides the target, if the variables are dimensionless. It may be empty."""
    meanings: tuple[Sum, ...] | None = None
    """Each variable of the shifted space in terms of the dimensionless ones, if there are any."""


class Occasion(Enum):
    START = auto()
    GENERATION = auto()
    REVIEW = auto()
    """Reviews come at growing intervals, when the noise is worked out again."""
    END = auto()


class PartialResiduals(NamedTuple):
    """`PartialResiduals` are what one tree lacks, to first order, if the rest stays as it is."""

    X: Floats
    """The values of the tree's variables."""
    outputs: Floats
    residuals: Floats
    shares: Floats
    """The rows' weights, which add up to 1."""

    def rows(self, groups: Any = None) -> Dataset:
        """Return the regression that the tree should solve."""
        weights = self.shares / self.shares.max()
        return Dataset(self.X, self.outputs + self.residuals, weights, None, groups=groups)


@np.errstate(all="ignore")
def partial_residuals(
    formula: Formula, structure: Structure, likelihood: Likelihood
) -> dict[int, PartialResiduals]:
    """Return the partial residuals of each tree that has an effect, on the likelihood's `data`."""
    rows, by_tree = likelihood.data, {}
    errors = rows.y - formula.outputs(structure.variables.shifted_values(rows.X), rows.groups)
    for tree, (X, outputs, slopes) in enumerate(structure.views(formula, rows)):
        residuals = errors / slopes
        weights = likelihood.shares * np.square(slopes / np.abs(slopes).max())
        is_usable = np.isfinite(residuals) & (weights > 0)
        if is_usable.any() and np.isfinite(X).all() and np.isfinite(outputs).all():
            residuals, weights = np.where(is_usable, residuals, 0), np.where(is_usable, weights, 0)
            by_tree[tree] = PartialResiduals(X, outputs, residuals, weights / weights.sum())
    return by_tree


class Adviser:
    """An `Adviser` reads a pipeline's front and residuals, and is asked whenever it is due."""

    ingredient: ClassVar[str]
    """The name by which a benchmark can leave the adviser out."""
    uses_the_backend: ClassVar[bool] = False
    """Whether the adviser launches kernels, which it may do only while the search has time."""

    def __init__(self, pipeline: Pipeline, rows: Dataset, backend: Backend) -> None:
        """Take the working `rows`, with the search's variables and the first working targets."""
        self._pipeline, self._structure, self._rows = pipeline, pipeline.structure, rows
        self._spec, self._backend = pipeline.structure.spec, backend

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        return bool(structure.arities)

    def is_due(self, occasion: Occasion, age: float) -> bool:
        """Return whether to ask now. `age` counts generations, with a wide one as several."""
        return occasion is Occasion.REVIEW

    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        """Add formulas to the pipeline, and return whether any were tried."""
        return False

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        """Return the basis that follows from the `earlier` one. Think anew only if `is_due`."""
        return earlier

    @property
    def leaves_nothing_to_search(self) -> bool:
        return False

    def state(self) -> Any:
        """Return what later advice depends on, as JSON can hold it."""

    def restore(self, state: Any) -> None: ...

    def _is_unsolved(self) -> bool:
        return 0 < self._pipeline.archive.relative_loss() < np.inf
