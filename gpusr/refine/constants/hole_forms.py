"""The bodies of a template's holes as normal forms, and the fillings one step simpler."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, permutations
from math import copysign

from gpusr.evaluation.intervals import bounds_of
from gpusr.expression.algebra import Sum, Term, as_term, normal_form, number, times, total, variable
from gpusr.expression.holes import Filling, Holes
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.printing import quote_name, to_text
from gpusr.expression.program import Node, Program, round_constants, variables_in
from gpusr.expression.reference import Floats
from gpusr.refine.branches import step_rewritings
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.neighbours import (
    all_snapped,
    everywhere,
    prunings,
    rewritings,
    saturations,
    snaps,
)
from gpusr.refine.presentation import tidied
from gpusr.refine.simplification import snapping_reach
from gpusr.spec.search_spec import SearchSpec


def _without_coefficients(form: Sum) -> Iterator[Callable[[], Sum]]:
    """A parameter or another hole may stand in for a coefficient, whatever its size."""
    for place, (factors, coefficient) in enumerate(form.terms):
        plain = Term(factors, copysign(1, coefficient))
        yield partial(Sum, (*form.terms[:place], plain, *form.terms[place + 1 :]), form.constant)
    if form.terms and form.constant:
        # Within a wave, that is the same as a phase of π.
        yield partial(times, Sum(form.terms), -1)
    if len(form.terms) == 1:
        yield partial(Sum, (), form.constant or 1.0)
    elif not form.terms:
        yield from (partial(Sum, (), value) for value in (0.0, 1.0))


def _transfers(forms: list[Sum]) -> Iterator[list[Sum]]:
    """Holes that multiply or add can pass a coefficient or a constant from one to another."""
    for (giver, form), (taker, other) in permutations(enumerate(forms), 2):
        moves = []
        with suppress(ArithmeticError):
            if form.terms and (size := as_term(form).coefficient) != 1:
                moves += [(times(form, 1 / size), times(other, size**sign)) for sign in (1, -1)]
            if form.terms and form.constant:
                moves += [
                    (Sum(form.terms), total((other, number(form.constant * s)))) for s in (1, -1)
                ]
        for given, taken in moves:
            yield [{giver: given, taker: taken}.get(hole, each) for hole, each in enumerate(forms)]


class HoleForms:
    def __init__(self, holes: Holes, spec: SearchSpec, ranges: Floats) -> None:
        self._holes, self._spec, self._builder = holes, spec, ConstrainedBuilder(spec.constraints)
        calls: list[list[list[Program]]] = [[] for _ in holes.arities]

        def note(hole: int, arguments: list[Program]) -> Program:
            calls[hole].append(arguments)
            return (Node("variable", holes.columns),)

        def is_known(argument: Program) -> bool:
            return all(index < holes.columns for index in variables_in(argument))

        def is_positive(given: Sequence[Program]) -> bool:
            return all(is_known(each) and bounds_of(each, ranges)[0] >= 0 for each in given)

        holes.rewritten(note)
        self.arguments = [[each if is_known(each) else None for each in own[0]] for own in calls]
        """Those of each hole's first call, but for any that hold a parameter or a hole."""
        self.variables = [
            [variable(i, is_positive(given)) for i, given in enumerate(zip(*own, strict=True))]
            for own in calls
        ]

    def filling(self, forms: Sequence[Sum], values: tuple[float, ...]) -> Filling | None:
        """None if it goes against the constraints. They apply to the bodies together."""
        structure, constraints = self._spec.structure, self._spec.constraints
        free = structure.free_coefficients, structure.has_intercept
        with suppress(ArithmeticError):
            bodies, sizes = zip(*(self._builder.build(form, *free) for form in forms), strict=True)
            is_allowed = (
                sum(sizes) + sum(map(constraints.surcharge, bodies)) <= constraints.size_limit
                and not any(map(constraints.violation, bodies))
                and len(self._holes.with_bodies(bodies)) <= MAX_SIZE
            )
            return Filling(bodies, values) if is_allowed else None
        return None

    def texts(self, filling: Filling, columns: Sequence[str], digits: int) -> list[str]:
        """Each hole's definition, in the names of its arguments if those are columns."""
        found = []
        for name, body, given in zip(
            self._holes.arities, filling.bodies, self.arguments, strict=True
        ):
            names = [
                columns[int(p[0].operand)] for p in given if p and len(p) == 1 and variables_in(p)
            ]
            if len({*names}) < len(given):
                names = [f"u{index + 1}" for index in range(len(given))]
            text = to_text(round_constants(body, digits), names)
            found.append(f"{name}({', '.join(map(quote_name, names))}) = {text}")
        return found

    def tidied(self, filling: Filling) -> Filling:
        bodies = (tidied(each, self._spec.constraints) for each in filling.bodies)
        return filling._replace(bodies=tuple(bodies))

    def neighbours(self, filling: Filling, error: float) -> Iterator[Iterator[Filling]]:
        """By kind of step, for a filling with this relative error."""
        tolerances, rational = snapping_reach(error, self._spec.structure.snap)
        try:
            forms = [*map(normal_form, filling.bodies, self.variables)]
        except ArithmeticError:
            return

        def snapped() -> Iterator[list[Sum]]:
            yield forms
            for tolerance in tolerances:
                with suppress(ArithmeticError):
                    yield [all_snapped(form, tolerance, rational) for form in forms]

        def by(*rules: Callable[[Sum], Iterator[Callable[[], Sum]]]) -> Iterator[list[Sum]]:
            for hole, form in enumerate(forms):
                for changed in chain.from_iterable(everywhere(rule, form) for rule in rules):
                    yield [*forms[:hole], changed, *forms[hole + 1 :]]

        snaps_here = partial(snaps, tolerances, rational)
        kinds = (
            _transfers(forms),
            snapped(),
            by(prunings),
            by(rewritings, saturations, step_rewritings),
        )
        for kind in (*kinds, by(_without_coefficients), by(snaps_here)):
            yield filter(None, (self.filling(each, filling.values) for each in kind))
