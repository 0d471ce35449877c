"""This module defines the structure of a template: named parameters, and a tree for each hole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, UserProgram
from gpusr.evaluation.intervals import bounds_of
from gpusr.expression.algebra import Sum, attempt, variable
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.printing import quote_name, to_text
from gpusr.expression.program import (
    Node,
    Program,
    constant,
    round_constants,
    substituted,
    variables_in,
)
from gpusr.expression.reference import Floats
from gpusr.expression.rewriting import everywhere
from gpusr.refine.rules.holes import transfers, without_coefficients
from gpusr.refine.structures.base import HoleLayout, Structure, TreeView
from gpusr.refine.structures.holes import HoleCoding
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec


class TemplateStructure(Structure):
    """A `TemplateStructure` uses the columns as they are, so its three variable spaces are one."""

    def __init__(self, rows: Dataset, spec: SearchSpec) -> None:
        super().__init__(rows, spec)
        assert spec.form.template
        self.form = form = spec.form.template.bound(rows.variables, spec.syntax.operators)
        self._names, self.arities = rows.variables, [*form.holes.arities.values()]
        calls: list[list[list[Program]]] = [[] for _ in self.arities]

        def note(hole: int, arguments: list[Program]) -> Program:
            calls[hole].append(arguments)
            return (Node("variable", self._columns),)

        form.holes.rewritten(note)
        self._arguments = [[a if self._is_known(a) else None for a in uses[0]] for uses in calls]
        """The arguments of each hole's first call, or None if they hold a parameter or a hole."""
        self.tree_variables = []
        for uses in calls:
            are_positive = map(self._are_positive, zip(*uses, strict=True))
            self.tree_variables.append([variable(i, flag) for i, flag in enumerate(are_positive)])
        self._coding = HoleCoding(form, self._arguments, self.tree_variables, rows, spec)

    def _is_known(self, argument: Program) -> bool:
        return all(index < self._columns for index in variables_in(argument))

    def _are_positive(self, arguments: Sequence[Program]) -> bool:
        ranges = self.variables.user_ranges
        return all(self._is_known(part) and bounds_of(part, ranges)[0] >= 0 for part in arguments)

    def layout(self, rows: Dataset, rng: np.random.Generator) -> HoleLayout | None:
        return self._coding.layout(rows, rng) if self.arities else None

    def _named_values(self, like: Formula | None) -> dict[str, float]:
        """Return the named parameters of `like`, with the start for any that its holes ignore."""
        starts = np.where(np.isnan(self.form.starts), 1, self.form.starts)
        starts = starts if self.form.ranges is None else starts.clip(*self.form.ranges.T)
        named = dict(zip(self.form.names, map(Fitted, starts.tolist()), strict=True))
        return named | (like.named if like else {})

    def _with_numbers(self, program: Program, named: dict[str, float]) -> Program:
        numbers = [(constant(number),) for number in named.values()]
        first = self._columns
        return substituted(
            program, lambda i: numbers[i - first] if i >= first else (Node("variable", i),)
        )

    def assembled(self, trees: Sequence[Program], like: Formula | None = None) -> Formula:
        named = self._named_values(like)
        program = self._with_numbers(self.form.holes.with_bodies(trees), named)
        formula = Formula.of(program, self._columns, trees, named)
        if self.form.ranges is None:
            return formula
        ranges = np.tile([-math.inf, math.inf], (len(formula.varies), 1))
        indices = [self.form.names.index(name) for name in formula.names]
        ranges[: len(indices)] = self.form.ranges[indices]
        return replace(formula, ranges=ranges)

    def first_formula(self, likelihood: Likelihood) -> Formula:
        """Return the template at the user's starts, with a constant in each hole."""
        return self.assembled([(constant(Fitted(1.0)),) for _ in self.arities])

    def starts(self) -> list[Formula]:
        """Return the template at the user's starts, if it has no holes and every start is given."""
        return [] if self.arities or np.isnan(self.form.starts).any() else [self.assembled(())]

    def _with_values(self, forms: Sequence[Sum], values: dict[int, float]) -> Formula | None:
        named = self._named_values(None)
        ranges = self.form.ranges
        for index, value in values.items():
            low, high = (-math.inf, math.inf) if ranges is None else ranges[index]
            named[self.form.names[index]] = Fitted(min(max(value, low), high))
        constants = [(constant(1),)] * len(self.arities)
        carrier = Formula.of(tuple(map(constant, named.values())), self._columns, constants, named)
        return self.formula_of(forms, carrier)

    def from_search(self, program: SearchProgram) -> Formula | None:
        decoded = attempt(self._coding.decoded, program)
        return decoded and self._with_values(decoded[0], dict(enumerate(decoded[1])))

    def from_user(self, program: UserProgram) -> Formula | None:
        """Return the formula for a program that is the template with numbers and holes filled."""
        if not (match := self.form.holes.match(program)):
            return None
        forms = attempt(self.normal_forms, match[0])
        return None if forms is None else self._with_values(forms, match[1])

    def to_search(
        self, formula: Formula, meanings: Sequence[Sum] | None = None
    ) -> SearchProgram | None:
        values = [*map(float, self._named_values(formula).values())]
        return attempt(self._coding.encoded, formula.bodies, values, self.search_builder)

    def views(self, formula: Formula, rows: Dataset) -> list[TreeView]:
        """Return a view of each hole, at its first call if it has several."""
        bodies, named = formula.marked_bodies, self._named_values(formula)
        offsets = {f"offset {hole}": Fitted(0.0) for hole in range(len(bodies))}
        first_calls: dict[int, list[Program]] = {}

        def call(hole: int, arguments: list[Program]) -> Program:
            body = substituted(bodies[hole], arguments.__getitem__)
            if hole in first_calls:
                return body
            first_calls[hole] = [*arguments, body]
            return (*body, constant(offsets[f"offset {hole}"]), Node("add"))

        def values_of(part: Program) -> Floats:
            filled = Formula.of(self._with_numbers(part, named), self._columns)
            return filled.outputs(rows.X, rows.groups)

        program = self._with_numbers(self.form.holes.rewritten(call), named)
        whole = Formula.of(program, self._columns, named=offsets)
        jacobian = whole.template.jacobian(rows.X, whole.of_rows(rows.groups))[1]
        slopes = dict(zip(whole.names, jacobian.T, strict=False))
        views = []
        for hole, name in enumerate(offsets):
            *arguments, outputs = map(values_of, first_calls[hole])
            hole_slopes = slopes.get(name, np.zeros(len(rows)))
            views.append(TreeView(np.column_stack(arguments), outputs, hole_slopes))
        return views

    def neighbours(self, formula: Formula, forms: list[Sum]) -> Iterator[list[Sum]]:
        yield from transfers(forms)
        for hole, form in enumerate(forms):
            for changed in everywhere(without_coefficients, form):
                yield [*forms[:hole], changed, *forms[hole + 1 :]]

    def hole_texts(self, formula: Formula, digits: int) -> list[str]:
        """Return each hole's definition, in the names of its arguments if those are columns."""
        first_group = formula.with_values(formula.values[:1])
        differs_by_group = formula.varies[len(formula.names) :].any()
        texts = []
        holes = zip(self.form.holes.arities, first_group.bodies, self._arguments, strict=True)
        for name, body, given in holes:
            leaves = [part[0] for part in given if part and len(part) == 1]
            names = [self._names[int(leaf.operand)] for leaf in leaves if leaf.name == "variable"]
            if len({*names}) < len(given):
                names = [f"u{index + 1}" for index in range(len(given))]
            text = to_text(round_constants(body, digits), names)
            text = f"{name}({', '.join(map(quote_name, names))}) = {text}"
            texts.append(f"{text} in the first group" if differs_by_group else text)
        return texts
