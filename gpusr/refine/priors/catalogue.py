"""This module reads the catalogue of named curves, and recognises a formula as one of them."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import permutations, product, starmap
from typing import Any, NamedTuple

from gpusr.expression.algebra import Atom, Sum, attempt, normal_form, variable
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.program import Program, variables_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template

VARIABLES = ("x", "z")
PLACES = ("position", "peak", "phase")
"""The kinds of parameter whose sign means nothing, since it depends on the origin."""
# This share of a curve's probability holds for any signs, even those that give it a pole.
_OTHER_SIGNS = 0.15


class NamedCurve(NamedTuple):
    name: str
    template: Template
    """The curve over `VARIABLES`, with the parameters that people quote."""
    parameters: tuple[str, ...]
    starts: Mapping[int, tuple[str, int]]
    """The kind of each nonlinear parameter, with the variable that sets its scale."""
    weight: int
    """The curve's prior odds, which are higher if many fields use it.

    A weight of 0 marks another curve's function in other parameters.
    """

    @property
    def arity(self) -> int:
        return sum(index < len(VARIABLES) for index in variables_in(self.template.program))

    @property
    def kinds(self) -> list[str]:
        return [self.starts.get(index, ["linear"])[0] for index in range(len(self.parameters))]

    @property
    def example(self) -> Program:
        """Return the curve with positive values, of which no sum or ratio is a simple number."""
        return self.template.filled([1.2345 * 1.1137**i for i in range(len(self.parameters))])


def _curve(row: Mapping[str, str]) -> NamedCurve:
    names = tuple(name for name in variables_named_in(row["formula"]) if name not in VARIABLES)
    template = Template(parse(row["formula"], [*VARIABLES, *names]), len(VARIABLES))
    starts = {}
    for text in row["starts"].split():
        name, kind, along, *_ = [*text.split(":"), VARIABLES[0]]
        starts[names.index(name)] = kind, VARIABLES.index(along)
    return NamedCurve(row["name"], template, names, starts, int(row["weight"]))


@cache
def named_curves() -> tuple[NamedCurve, ...]:
    lines = files(__package__).joinpath("catalogue.csv").read_text("utf-8").splitlines()
    return tuple(map(_curve, csv.DictReader(lines)))


def _skeleton(form: Sum, places: Mapping[int, int], has_signs: bool, has_exponents: bool) -> Any:
    """Return what is left of a normal form without its numbers.

    It may keep simple exponents, and whether the terms of each divisor differ in sign. The other
    exponents are counted, since a curve such as Hill's has one exponent in two places.
    """
    free = set[float]()

    def part(atom: Atom, exponent: float) -> Any:
        inner = tuple(map(whole, atom.arguments))
        place = places[atom.column] if atom.name == "variable" else 0
        signs = set[bool]()
        if has_signs and atom.name == "group" and exponent < 0:
            terms, constant = atom.arguments[0]
            signs = {value > 0 for value in (*(t.coefficient for t in terms), constant) if value}
        stays = abs(exponent) == 1 or (has_exponents and simple_cost(exponent))
        free.update(() if stays else [round(abs(exponent), 9)])
        # A cosine with a phase is a sine with another.
        return atom.name.replace("cos", "sin"), place, inner, len(signs), exponent if stays else 0

    def whole(form: Sum) -> Any:
        terms = (tuple(sorted(starmap(part, term.factors))) for term in form.terms)
        return tuple(sorted(terms)), bool(form.constant)

    return whole(form), len(free)


@cache
def _skeletons() -> dict[Any, dict[int, float]]:
    """Return the weight of the curves with each skeleton, by their number of parameters.

    Each curve's barest skeleton is among the keys, so that other forms are told at once.
    """
    table: dict[Any, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for curve in (curve for curve in named_curves() if curve.weight):
        program, places = curve.example, dict(enumerate(range(curve.arity)))
        orders = product((True, False), permutations(places))
        spaces = ([variable(i, is_positive) for i in order] for is_positive, order in orders)
        forms = [*filter(None, (attempt(normal_form, program, space) for space in spaces))]
        for form in forms:
            table.setdefault(_skeleton(form, places, False, False)[0], defaultdict(float))
        for has_signs, share in ((True, 1 - _OTHER_SIGNS), (False, _OTHER_SIGNS)):
            for skeleton in {_skeleton(form, places, has_signs, True) for form in forms}:
                table[skeleton][len(curve.parameters)] += share * curve.weight
    return table


def curves_like(form: Sum, variables: list[int]) -> dict[int, float]:
    """Return the weight of the curves that the form is a case of, by their number of parameters."""
    places, table = {index: place for place, index in enumerate(variables)}, _skeletons()
    if _skeleton(form, places, False, False)[0] not in table:
        return {}
    weights = defaultdict[int, float](float)
    skeletons = (_skeleton(form, places, *kept) for kept in product((True, False), repeat=2))
    for skeleton in dict.fromkeys(skeletons):
        for parameters, weight in table.get(skeleton, {}).items():
            weights[parameters] += weight
    return weights


@cache
def total_weight() -> int:
    return sum(curve.weight for curve in named_curves())


@cache
def longest_curve() -> int:
    return max(len(curve.template.program) for curve in named_curves())
