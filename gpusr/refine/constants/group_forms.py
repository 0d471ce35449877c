"""The templates that a normal form stands for, and the forms near it, for rows in groups.

Which constants can be shared depends on how a formula is written, so it is tried in several ways.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from gpusr.backends.signatures import MAX_FITTED
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.algebra import Sum, Term, monomial, number, power, product, times, total
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.reference import Floats
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template
from gpusr.refine.constants.solver import Solution
from gpusr.refine.neighbours import (
    all_snapped,
    as_exp,
    constant_base,
    everywhere,
    prunings,
    replace_factor,
    rewritings,
    saturations,
    snaps,
    straightenings,
)
from gpusr.refine.presentation import Presenter
from gpusr.refine.refitting import Refitter
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.structure import SCALING_NODES

# It moves a number so far that neither a fit nor an exact snap takes it for a simple one.
_NUDGE, _EXACT_SNAP = 1e-5, 1e-8
_TOLERANCES = (0.03, 0.25)
_COMMON_EXPONENTS = (0.5, 1.5, 2, 3, 4)
_MOST_SCALES, _MOST_REWRITES = 2, 8


def nudged(values: Floats) -> Floats:
    """One group's constants may be simple numbers, or equal, by chance."""
    return values * (1 + _NUDGE * np.sqrt(np.arange(2, len(values) + 2)))


def _usual_forms(form: Sum) -> Iterator[Callable[[], Sum]]:
    """exp(k*u) for b**u, and t/(k + c*t) for 1/(k/t + c), whose constants mean more."""
    for term in form.terms:
        for index, (atom, exponent) in enumerate(term.factors):
            if base := constant_base(atom):
                yield partial(as_exp, form, term, index, math.log(base))
            elif atom.name == "group" and exponent == -1:
                (factors, size), *more = (inner := atom.arguments[0]).terms
                if inner.constant and not more and all(each == -1 for _, each in factors):
                    top = monomial(1, ((base, 1) for base, _ in factors))
                    below = total((times(top, inner.constant), number(size)))
                    whole = product(top, power(below, -1))
                    yield partial(replace_factor, form, term, index, whole, 1)


def _releases(form: Sum) -> Iterator[Callable[[], Sum]]:
    """Let a simple coefficient or exponent be fitted, or add a constant."""
    if not form.constant and form.terms:
        yield partial(Sum, form.terms, _NUDGE * form.terms[0].coefficient)
    for place, (factors, coefficient) in enumerate(form.terms):
        changed = [Term(factors, coefficient * (1 + _NUDGE))] * bool(simple_cost(coefficient))
        for index, (atom, exponent) in enumerate(factors):
            if simple_cost(exponent) and atom.name != "exp":
                moved = atom, exponent * (1 + _NUDGE)
                changed.append(Term((*factors[:index], moved, *factors[index + 1 :]), coefficient))
        for term in changed:
            terms = (*form.terms[:place], term, *form.terms[place + 1 :])
            yield partial(Sum, terms, form.constant)


def _ties(form: Sum) -> Iterator[Callable[[], Sum]]:
    """Give the constant a coefficient's size, as in a*(1 - exp(-x))."""
    for _, coefficient in form.terms:
        if 0 < abs(abs(form.constant / coefficient) - 1) < _TOLERANCES[-1]:
            yield partial(Sum, form.terms, math.copysign(coefficient, form.constant))


def _is_parameter(program: Program, place: int, is_exact: bool) -> bool:
    """Under noise, only 1 and a common exponent stay as simple numbers."""
    name, value = program[place]
    if name != "constant" or place == len(program) - 1 or not simple_cost(value):
        return name == "constant"
    is_exponent = program[place + 1].name == "pow" and abs(value) in _COMMON_EXPONENTS
    return not (is_exact or is_exponent or abs(value) == 1)


class GroupForms:
    def __init__(self, objective: Objective, spec: SearchSpec, variables: VariableMap) -> None:
        self._refitter, self._spec = Refitter(objective, spec, variables), spec
        self._presenter = Presenter(objective, spec.constraints, self._refitter)
        self._columns = len(variables.shifted_ranges)

    def of(self, program: ShiftedProgram) -> Sum | None:
        with suppress(ArithmeticError):
            return self._refitter.form_of(program)
        return None

    def neighbours(self, form: Sum, is_exact: bool) -> Iterator[Sum]:
        may_snap = self._spec.structure.snap
        if is_exact and may_snap:
            with suppress(ArithmeticError):
                yield all_snapped(form, _EXACT_SNAP)
        rules = [prunings, _ties, rewritings, saturations]
        rules += [partial(snaps, _TOLERANCES * may_snap, True)]
        rules += [] if is_exact else [partial(straightenings, self._refitter.line_for), _releases]
        for found in chain.from_iterable(everywhere(rule, form) for rule in rules):
            if self._spec.structure.fit_intercept or form.constant or not found.constant:
                yield found

    def _programs(self, form: Sum) -> Iterator[Program]:
        """As it is, and with a factor on the whole."""
        program_of, constraints = self._refitter.program_of, self._spec.constraints
        for _ in range(_MOST_REWRITES):
            if not (usual := next(filter(program_of, everywhere(_usual_forms, form)), None)):
                break
            form = usual
        yield from filter(None, [program_of(form)])
        sizes = [*filter(None, [form.constant]), *(term.coefficient for term in form.terms)]
        if len(sizes) < 2 or "mul" not in constraints.operators:
            return
        room = constraints.size_limit + SCALING_NODES // 2 * self._spec.structure.has_slope
        for size in [*dict.fromkeys(map(abs, sizes))][:_MOST_SCALES]:
            if inner := program_of(times(form, 1 / size)):
                program = (constant(size), *inner, Node("mul"))
                if constraints.complexity(program) <= room and not constraints.violation(program):
                    yield program

    def templates(self, form: Sum, is_exact: bool) -> list[tuple[Template, Floats]]:
        """Each with its values."""
        found = []
        with suppress(ArithmeticError):
            for program in self._programs(form):
                places = [p for p in range(len(program)) if _is_parameter(program, p, is_exact)]
                if 0 < len(places) <= MAX_FITTED or (is_exact and not places):
                    template = Template.of(program, self._columns, [[each] for each in places])
                    found.append((template, np.array([program[each].operand for each in places])))
        return found

    def tidied(self, solution: Solution) -> Solution:
        """With a - b for a + -b, since a fit may have changed signs."""
        template, values = solution.template, solution.values
        typical = nudged(solution.typical_values)
        program = self._presenter.tidied(ShiftedProgram(template.filled(typical)))
        sizes = [abs(value) * (name == "constant") for name, value in program]
        if not all(each and sizes.count(abs(each)) == 1 for each in typical):
            return solution
        places = [sizes.index(abs(each)) for each in typical]
        signs = [program[place].operand / each for place, each in zip(places, typical, strict=True)]
        order = np.argsort(places)
        tidier = Template.of(program, self._columns, [[places[each]] for each in order])
        return replace(
            solution,
            template=tidier,
            values=(values * signs)[:, order],
            varies=solution.varies[order],
        )
