"""This module reads the catalogue of named curves, and recognises a formula as one of them."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from itertools import permutations, product
from typing import Any, NamedTuple

from gpusr.expression.algebra import Sum, attempt, normal_form, variable
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.program import variables_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template

VARIABLES = ("x", "z")


class NamedCurve(NamedTuple):
    name: str
    template: Template
    """The curve over `VARIABLES`, with the parameters that people quote."""
    parameters: tuple[str, ...]
    starts: Mapping[int, tuple[str, int]]
    """The kind of each nonlinear parameter, with the variable that sets its scale."""
    weight: int
    """The curve's prior odds, which are higher if many fields use it."""

    @property
    def arity(self) -> int:
        return sum(index < len(VARIABLES) for index in variables_in(self.template.program))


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


def _skeleton(form: Sum, places: Mapping[int, int], frees_exponents: bool = False) -> Any:
    """Return what is left of a normal form without its numbers. Simple exponents may stay."""

    def exponent(value: float) -> float:
        stays = abs(value) == 1 or (simple_cost(value) and not frees_exponents)
        return value if stays else 0

    def factors_of(factors: Any) -> Iterator[Any]:
        for (name, column, arguments, _), power in factors:
            inner = tuple(_skeleton(part, places, frees_exponents) for part in arguments)
            place = places[column] if name == "variable" else 0
            # A cosine with a phase is a sine with another.
            yield "sin" if name == "cos" else name, place, inner, exponent(power)

    return tuple(sorted(tuple(sorted(factors_of(t.factors))) for t in form.terms)), bool(form[1])


@cache
def _skeletons() -> dict[Any, Counter[int]]:
    """Return the weight of the curves with each skeleton, by their number of parameters."""
    table: dict[Any, Counter[int]] = {}
    for curve in named_curves():
        # No sum, product or ratio of these values is a simple number.
        program = curve.template.filled([1.2345 * 1.1137**i for i in range(len(curve.parameters))])
        skeletons = set()
        for is_positive, order in product((True, False), permutations(range(curve.arity))):
            if form := attempt(normal_form, program, [variable(i, is_positive) for i in order]):
                skeletons.add(_skeleton(form, dict(enumerate(range(curve.arity)))))
        for skeleton in skeletons:
            table.setdefault(skeleton, Counter())[len(curve.parameters)] += curve.weight
    return table


def curves_like(form: Sum, variables: list[int]) -> Counter[int]:
    """Return the weight of the curves that the form is a case of, by their number of parameters."""
    places, table = {index: place for place, index in enumerate(variables)}, _skeletons()
    skeletons = {_skeleton(form, places, frees_exponents) for frees_exponents in (False, True)}
    return sum((table[skeleton] for skeleton in skeletons if skeleton in table), Counter[int]())


@cache
def total_weight() -> int:
    return sum(curve.weight for curve in named_curves())


@cache
def longest_curve() -> int:
    return max(len(curve.template.program) for curve in named_curves())
