"""Formulas that enter a population from outside: guesses, an earlier fit's, and refined ones."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np

from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.errors import InputError
from gpusr.evaluation.intervals import bounds_of, is_defined
from gpusr.expression.algebra import Sum, Term, times
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.program import Node, Program
from gpusr.expression.template import Template
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.knowledge import shape_breach, unit_breach
from gpusr.search.origins import common_origins
from gpusr.search.subexpressions import common_products
from gpusr.spec.row_losses import Poisson
from gpusr.spec.search_spec import SearchSpec

# These are written with products and quotients, if they are not allowed themselves.
_DERIVED = ("neg", "inv", "square", "cube")
# The square of a variable must be within float32's range.
_LARGEST = 1e18
# One edit builds any smaller subexpression.
_LEAST_NODES = 5
# A formula must have room for so many copies of one.
_MOST_USES = 6


class Guess(NamedTuple):
    formula: UserProgram
    seed: SearchProgram
    """The formula without the coefficients that scaling will find."""


def _without_coefficients(form: Sum) -> tuple[Term, ...]:
    return tuple(Term(term.factors, 1.0) for term in form.terms)


class Seeds:
    def __init__(self, spec: SearchSpec, columns: Sequence[str], variables: VariableMap) -> None:
        self._spec, self._columns, self._variables = spec, columns, variables
        self._builder = ConstrainedBuilder(spec.constraints, for_search=True)

    def guesses(self, earlier: Sequence[str]) -> list[Guess]:
        """The user's guesses, which must be usable, and those `earlier` formulas that still are."""
        found = []
        for text in self._spec.structure.guesses:
            try:
                found.append(guess := self._guess(text))
            except InputError as error:
                raise InputError(f"guesses: {error}") from None
            if breach := self._breach(text):
                raise InputError(f"guesses: {text!r} goes against {breach}")
            if not self.is_defined(guess):
                warnings.warn(
                    f"the guess {text!r} may be undefined within the features' ranges, so it "
                    "cannot be an answer: turn interval_arithmetic off to allow it",
                    stacklevel=1,
                )
        for text in earlier:
            with suppress(InputError):
                found.append(self._guess(text))
        return found

    def _breach(self, text: str) -> str | None:
        """What it goes against as it was typed, among the units and the shape."""
        constraints, ranges = self._spec.constraints, self._variables.user_ranges
        formula = parse(text, self._columns, operators=constraints.operators)
        units = constraints.units
        by_units = units and unit_breach(Template(formula, len(self._columns)), units)
        return by_units or shape_breach(formula, constraints, ranges)

    def is_defined(self, guess: Guess) -> bool:
        return is_defined(guess.formula, self._spec.constraints.domain(self._variables.user_ranges))

    def immigrant(self, refined: ShiftedProgram) -> SearchProgram | None:
        """A refined formula without its coefficients, if the operators can express that."""
        with suppress(ArithmeticError):
            form = self._variables.shifted_to_search_form(refined)
            if self._spec.structure.has_slope:
                form = Sum(_without_coefficients(form))
            return SearchProgram(self._builder.build(form)[0])
        return None

    def step(self, argument: Program) -> SearchProgram | None:
        """The step of an argument in a refined formula."""
        step = self.immigrant(ShiftedProgram((*argument, Node("step"))))
        return step if step and is_defined(step, self._variables.search_ranges) else None

    def subexpression(self, front: Sequence[ShiftedProgram]) -> SearchProgram | None:
        """The commonest product in the front that suits a variable of the search."""
        for product in common_products(front, self._variables.shifted_form):
            with suppress(ArithmeticError):
                program = self.immigrant(ShiftedProgram(self._builder.build(product)[0]))
                if program and self._suits_a_variable(program):
                    return program
        return None

    def origins(self, front: Sequence[ShiftedProgram]) -> tuple[SearchProgram, ...]:
        """Each column far from zero, counted from where the front's formulas count it."""
        if self._spec.constraints.table() is not None:
            return ()
        found = []
        for origin in common_origins(front, self._variables):
            with suppress(ArithmeticError):
                form = self._variables.shifted_to_search_form(origin)
                form = times(form, 1 / form.terms[0].coefficient)
                found.append(SearchProgram(self._builder.build(form)[0]))
        return tuple(found)

    def _suits_a_variable(self, program: SearchProgram) -> bool:
        """The kernels cannot hold its nodes to the constraints, so those must leave it room."""
        constraints = self._spec.constraints
        has_room = _LEAST_NODES <= len(program) <= constraints.size_limit / _MOST_USES
        if constraints.table() is not None or not has_room:
            return False
        size = np.abs(bounds_of(program, self._variables.search_ranges)).max()
        return bool(1 / _LARGEST < size < _LARGEST)

    def _guess(self, text: str) -> Guess:
        constraints, limit = self._spec.constraints, self._spec.constraints.size_limit
        formula = cast(UserProgram, parse(text, self._columns, operators=constraints.operators))
        if self._spec.loss.by_row is Poisson:
            formula = cast(UserProgram, Poisson.unlinked(formula))
        lacking = sorted(
            {name for name, _ in formula if name in BY_NAME} - {*constraints.operators}
        )
        needed = [name for name in lacking if name not in _DERIVED] or lacking
        problem = f"needs {', '.join(needed)} among the operators" if needed else "is undefined"
        for seed in self._seeds(formula, as_typed=not lacking):
            if option := constraints.violation(seed):
                problem = f"goes against {option}"
            elif (size := constraints.complexity(seed)) > limit:
                problem = f"has size {size}, and max_size is {limit}"
            else:
                return Guess(formula, seed)
        raise InputError(f"{text!r} {problem}")

    def _seeds(self, formula: UserProgram, as_typed: bool) -> Iterator[SearchProgram]:
        """Ways to write the formula for the search, the best first."""
        structure = self._spec.structure
        with suppress(ArithmeticError):
            form = self._variables.shifted_to_search_form(formula)
            if form.terms and structure.has_slope:
                form = Sum(form.terms, 0.0 if structure.fit_intercept else form.constant)
                form = times(form, 1 / form.terms[0].coefficient)
                if not self._spec.tuning.is_plain or structure.scaling == "multiple":
                    form = Sum(_without_coefficients(form), form.constant)
            yield SearchProgram(self._builder.build(form)[0])
        if as_typed and (same := self._variables.user_to_search(formula)):
            yield same
