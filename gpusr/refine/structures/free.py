"""This module defines the structure of a plain search: one tree, which is the whole formula."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.algebra import Sum, Term, apply, attempt, divided, normal_form
from gpusr.expression.fitted import Fitted, is_per_group
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Node, Program, constant, constants_in
from gpusr.expression.rewriting import everywhere
from gpusr.refine.rules.dimensions import FittedPowers, without_inner_divisors
from gpusr.refine.rules.groups import usual_forms
from gpusr.refine.structures.base import Structure, TreeView
from gpusr.spec.form import SCALING_NODES
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

_MOST_USUAL_FORMS, _MOST_FACTORS = 8, 2


def evolved_in_columns(
    evolved: SearchProgram, spec: SearchSpec, variables: VariableMap, has_coefficients: bool = False
) -> UserProgram | None:
    """Convert a program to the user's columns, or return None if it gets too long to parse."""
    literal, form = variables.search_to_user(evolved), spec.form
    limit = MAX_SIZE if has_coefficients else MAX_SIZE - SCALING_NODES
    if len(literal) > len(evolved):
        merged = variables.search_to_user_merged(
            evolved,
            free_slope=form.has_slope and not has_coefficients,
            free_intercept=form.has_intercept and not has_coefficients,
        )
        # Merging changes the rounding, which may leave a function's domain at a range's end.
        ranges = variables.user_ranges if spec.domain.mode else None
        if len(merged) <= limit and is_defined(merged, ranges):
            return merged
    return literal if len(literal) <= limit else None


def _per_group_numbers(tree: Program) -> int:
    return sum(map(is_per_group, constants_in(tree)))


class FreeStructure(Structure):
    def __init__(self, rows: Dataset, spec: SearchSpec) -> None:
        super().__init__(rows, spec)
        self.tree_variables, self.arities = [self.variables.shifted_variables], [rows.X.shape[1]]
        units, columns = spec.units, self.variables.shifted_columns
        self._powers = FittedPowers(units.matrix[columns]) if units else None

    def tasks(self, rows: Dataset) -> list[Dataset]:
        """Return a task for each class against the rest if there are over two, or else one task."""
        if (count := len(rows.classes or ())) <= 2:
            return [rows]
        return [replace(rows, y=1.0 * (rows.y == code)) for code in range(count)]

    def assembled(self, trees: Sequence[Program], like: Formula | None = None) -> Formula:
        (tree,) = trees
        return Formula.of(tree, self._columns, trees)

    def first_formula(self, likelihood: Likelihood) -> Formula:
        """Return the best constant. Zero is the only one that has every unit."""
        spec = self.spec
        if spec.units and spec.has_pure_constants and spec.units.dimensions[-1]:
            return self.assembled([(constant(0),)])
        low, high = spec.loss.link.predictor_bounds(*spec.shape.bounds)
        return self.assembled([(constant(Fitted(min(max(likelihood.mean, low), high))),)])

    def normal_forms(self, trees: Sequence[Program]) -> list[Sum]:
        forms = (self.variables.shifted_form(ShiftedProgram(tree)) for tree in trees)
        return [self._group_powers(form) for form in forms]

    def _group_powers(self, form: Sum) -> Sum:
        return self._powers.grouped(form) if self._powers else form

    def _tree(self, form: Sum) -> tuple[Program, int]:
        """Build the tree, in a form in which the fewest numbers differ between any groups."""
        form = self._group_powers(form)
        plain_tree = super()._tree
        plain = plain_tree(form)
        if not self.has_groups:
            return plain
        for _ in range(_MOST_USUAL_FORMS):
            usual = ((f, attempt(plain_tree, f)) for f in everywhere(usual_forms, form))
            if not (changed := next(((f, tree) for f, tree in usual if tree), None)):
                break
            form, plain = changed
        numbers = [term.coefficient for term in form.terms]
        if form.constant:
            numbers.insert(0, form.constant)
        factors = [*filter(is_per_group, numbers)][:_MOST_FACTORS] if len(numbers) > 1 else []
        factored = filter(None, (attempt(self._factor_out, form, factor) for factor in factors))
        return min([plain, *factored], key=lambda pair: (_per_group_numbers(pair[0]), len(pair[0])))

    def _factor_out(self, form: Sum, factor: float) -> tuple[Program, int] | None:
        if "mul" not in self.spec.syntax.operators or not float(factor):
            return None
        inner, size = self.builder.build(divided(form, factor), 0, self.spec.form.has_intercept)
        size += 0 if self.spec.form.has_slope else 2
        return (constant(factor), *inner, Node("mul")), size

    def _shortest_formula(self, form: Sum) -> Formula | None:
        if self.has_groups:
            # The islands report one group's coefficients, which may be simple numbers by luck.
            terms = (Term(factors, Fitted(coefficient)) for factors, coefficient in form.terms)
            freed = Sum(tuple(terms), form.constant and Fitted(form.constant))
            if form.terms and (formula := self.formula_of([freed])):
                return formula
        forms = [form, without_inner_divisors(form)] if self.spec.units else [form]
        formulas = (self.formula_of([written]) for written in forms if written.terms)
        return min(filter(None, formulas), key=len, default=None)

    def from_search(self, program: SearchProgram) -> Formula | None:
        form = attempt(self.variables.search_to_shifted_form, program)
        return form and attempt(self._shortest_formula, form)

    def from_user(self, program: UserProgram) -> Formula | None:
        form = attempt(self.variables.shifted_form, program)
        return form and attempt(self._shortest_formula, form)

    def to_search(
        self, formula: Formula, meanings: Sequence[Sum] | None = None
    ) -> SearchProgram | None:
        return attempt(self.without_coefficients, formula.typical, meanings)

    def without_coefficients(
        self, program: Program, meanings: Sequence[Sum] | None = None
    ) -> SearchProgram:
        """Write a program for the islands, which fit the terms' coefficients themselves."""
        if meanings is None:
            form = self.variables.shifted_to_search_form(ShiftedProgram(program))
        else:
            form = normal_form(program, meanings)
        if self.spec.form.has_slope or meanings is not None:
            form = Sum(tuple(Term(term.factors, 1.0) for term in form.terms))
        return SearchProgram(self.search_builder.build(form)[0])

    def views(self, formula: Formula, rows: Dataset) -> list[TreeView]:
        X = self.variables.shifted_values(rows.X)
        return [TreeView(X, formula.outputs(X, rows.groups), np.ones(len(X)))]

    def linear_variables(self, tree: int) -> list[int]:
        return self.variables.linear_variables(self.spec.form.fit_intercept)

    def neighbours(self, formula: Formula, forms: list[Sum]) -> Iterator[list[Sum]]:
        """Write each column that is far from zero in terms of its shifted copy."""
        tree = ShiftedProgram(formula.bodies[0])
        if self.variables.log_offsets and (form := attempt(self.variables.recentred_form, tree)):
            yield [form]

    def with_merged_link(self, formula: Formula) -> Formula | None:
        (tree,) = formula.bodies
        if self.spec.loss.link is not Link.LOG or (len(tree) > 1 and Node("log") not in tree):
            return None
        merged = attempt(self._exponential_of, tree)
        if not merged or len(merged) > len(tree) + 1 or self.spec.syntax.violation_in(merged):
            return None
        # A fitted intercept is a fitted factor, even if that is a simple number.
        if len(tree) == 1 and formula.template.parameters and not formula.varies.any():
            return self.assembled([(constant(Fitted(merged[0].operand)),)])
        return self.assembled([with_parameters(merged)])

    def _exponential_of(self, tree: Program) -> Program:
        return self.builder.build(apply("exp", *self.normal_forms([tree])))[0]
