"""A `Structure` says which trees a search varies, and how those trees make a formula."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram
from gpusr.expression.algebra import AlgebraError, Sum, attempt, normal_form
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import program_bytes
from gpusr.refine.structures.building import TreeBuilder
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec

HOLE = "padding"
"""The name of a hole's node in the kernels."""


@dataclass(frozen=True)
class HoleLayout:
    """A `HoleLayout` is a template as cuda_kernels/core/holes.h reads it."""

    template: Program
    arities: tuple[int, ...]
    starts: Floats
    """The values from which the parameters are fitted, [starts, parameters]."""
    limits: Floats
    """The parameters' bounds, [parameters, 2]."""
    width: int
    """The most nodes in a filled template."""

    @property
    def exempt_nodes(self) -> int:
        """The number of nodes in an evolved program besides its holes' bodies."""
        return len(self.arities) - 1 + 2 * len(self.limits)

    @property
    def child_bytes(self) -> int:
        return program_bytes(self.width) + 2 * self.width


class TreeView(NamedTuple):
    """A `TreeView` shows one tree of a formula on some rows, while the rest stays as it is."""

    X: Floats
    """The values of the tree's variables."""
    outputs: Floats
    slopes: Floats
    """The derivative of the formula's outputs with respect to the tree's outputs."""


class Structure(ABC):
    """A `Structure` has formulas over the shifted space, and normal forms over tree variables."""

    tree_variables: list[list[Sum]]
    """The normal form of each variable of each tree."""
    arities: list[int]
    """The number of different quantities that each tree may use."""

    def __init__(self, rows: Dataset, spec: SearchSpec) -> None:
        self.spec, self.variables, self.rows = spec, spec.variables(rows), rows
        self.has_groups = rows.groups is not None and bool(rows.groups.any())
        self.builder = TreeBuilder(spec.syntax)
        self.search_builder = TreeBuilder(spec.syntax, for_search=True)
        self._columns = len(self.variables.shifted_ranges)

    def tasks(self, rows: Dataset) -> list[Dataset]:
        """Return the regressions that the islands work on, each with its own pipeline."""
        return [rows]

    def layout(self, rows: Dataset, rng: np.random.Generator) -> HoleLayout | None:
        """Return the template that the kernels put an evolved program into, if there is one."""
        return None

    @abstractmethod
    def assembled(self, trees: Sequence[Program], like: Formula | None = None) -> Formula:
        """Make a formula of trees with `Fitted` numbers. Named parameters are those of `like`."""

    @abstractmethod
    def first_formula(self, likelihood: Likelihood) -> Formula:
        """Return the formula that needs no search."""

    @abstractmethod
    def from_search(self, program: SearchProgram) -> Formula | None:
        """Return the formula for what a worker proposes, or None if none is allowed."""

    @abstractmethod
    def from_user(self, program: UserProgram) -> Formula | None:
        """Return the formula for a guess or an earlier result, or None if none is allowed."""

    @abstractmethod
    def to_search(
        self, formula: Formula, meanings: Sequence[Sum] | None = None
    ) -> SearchProgram | None:
        """Return the program that stands for a formula on the islands, if they can hold it.

        `meanings` writes each variable of the shifted space in the islands' own, if those differ.
        """

    @abstractmethod
    def views(self, formula: Formula, rows: Dataset) -> list[TreeView]: ...

    @abstractmethod
    def neighbours(self, formula: Formula, forms: list[Sum]) -> Iterator[list[Sum]]:
        """Yield the steps of simplification that only this structure has."""

    def starts(self) -> list[Formula]:
        """Return the formulas that the user's starts alone give."""
        return []

    def linear_variables(self, tree: int) -> list[int]:
        """Return the variables of a tree, with one for each quantity."""
        return [*range(self.arities[tree])]

    def with_merged_link(self, formula: Formula) -> Formula | None:
        """Return the whole prediction, if the link cancels some of the predictor's logarithms."""
        return None

    def hole_texts(self, formula: Formula, digits: int) -> list[str]:
        return []

    def forms_of(self, formula: Formula) -> list[Sum] | None:
        return attempt(self.normal_forms, formula.bodies)

    def normal_forms(self, trees: Sequence[Program]) -> list[Sum]:
        return [*map(normal_form, trees, self.tree_variables)]

    def formula_of(self, forms: Sequence[Sum], like: Formula | None = None) -> Formula | None:
        """Write the trees' normal forms as a formula, unless no fit could make that allowed."""
        if (trees := attempt(self._trees, forms)) is None:
            return None
        formula = self.assembled([*map(with_parameters, trees)], like)
        is_short = len(self.variables.shifted_to_user(ShiftedProgram(formula.typical))) <= MAX_SIZE
        return formula if is_short and not self.violation(formula, is_fitted=False) else None

    def with_tree(
        self, formula: Formula, forms: Sequence[Sum], tree: int, form: Sum
    ) -> Formula | None:
        """Return the formula, whose normal forms are given, with another form for one tree."""
        return self.formula_of([*forms[:tree], form, *forms[tree + 1 :]], formula)

    def _trees(self, forms: Sequence[Sum]) -> list[Program]:
        built = [*map(self._tree, forms)]
        if sum(size for _, size in built) > self.spec.syntax.size_limit:
            raise AlgebraError
        return [tree for tree, _ in built]

    def _tree(self, form: Sum) -> tuple[Program, int]:
        outer = self.spec.form
        return self.builder.build(form, outer.free_coefficients, outer.has_intercept)

    def violation(self, formula: Formula, *, is_fitted: bool = True) -> str | None:
        """Name the first constraint that the formula breaks, if any."""
        for constraint in self.spec.constraints:
            if is_fitted or not constraint.depends_on_values:
                in_columns = self.variables.formula_to_user(formula)
                if text := constraint.violation(in_columns, self.variables.user_ranges):
                    return text
        return None

    def tidied(self, formula: Formula) -> Formula:
        """Write a - 2 for a + -2 and the like, since a fit may have changed signs."""
        trees = [*map(self.builder.tidied, formula.marked_bodies)]
        return formula if tuple(trees) == formula.marked_bodies else self.assembled(trees, formula)

    def complexity(self, formula: Formula) -> int:
        program = self.variables.shifted_to_user(ShiftedProgram(formula.typical))
        return self.spec.syntax.complexity(program)

    def dimensional_constants(self, formula: Formula) -> list[float]:
        """Return the formula's numbers that need a unit, with 1 for each that is missing."""
        units = self.spec.units
        assert units
        columns = [units.dimensions[column] for column in self.variables.shifted_columns]
        return units.dimensional_constants(formula.typical, columns)
