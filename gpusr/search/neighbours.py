"""The formulas one step simpler than a given one. The caller refits them, and keeps what pays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from math import copysign

from gpusr.expression.algebra import (
    Atom,
    Sum,
    Term,
    apply,
    base_of,
    monomial,
    number,
    power,
    product,
    shared_factors,
    total,
    without_factors,
)
from gpusr.expression.simple_numbers import simplest_near

# Given a sum at any depth, it yields ways to build what may stand in its place.
Rule = Callable[[Sum], Iterator[Callable[[], Sum]]]


def _rebuilt(atom: Atom, arguments: Sequence[Sum]) -> Sum:
    return arguments[0] if atom.name == "group" else apply(atom.name, *arguments)


def _replace_terms(form: Sum, old: Sequence[Term], *new: Sum) -> Sum:
    return total((Sum(tuple(t for t in form.terms if t not in old), form.constant), *new))


def _replace_factor(form: Sum, term: Term, index: int, base: Sum, exponent: float) -> Sum:
    others = monomial(term.coefficient, term.factors[:index] + term.factors[index + 1 :])
    return _replace_terms(form, [term], product(others, power(base, exponent)))


def everywhere(rule: Rule, form: Sum) -> Iterator[Sum]:
    """The formula with the rule applied in one place."""
    for build in rule(form):
        with suppress(ArithmeticError):
            yield build()
    for term in form.terms:
        for index, (atom, exponent) in enumerate(term.factors):
            for position, argument in enumerate(atom.arguments):
                for changed in everywhere(rule, argument):
                    arguments = list(atom.arguments)
                    arguments[position] = changed
                    with suppress(ArithmeticError):
                        base = _rebuilt(atom, arguments)
                        yield _replace_factor(form, term, index, base, exponent)


def prunings(form: Sum) -> Iterator[Callable[[], Sum]]:
    """Drop the constant, a term, a factor or a function."""
    if form.constant and form.terms:
        yield partial(Sum, form.terms)
    for term in form.terms:
        if len(form.terms) > 1:
            yield partial(_replace_terms, form, [term])
        for index, (atom, exponent) in enumerate(term.factors):
            if len(term.factors) > 1:
                yield partial(_replace_factor, form, term, index, number(1), 1)
            if abs(exponent) != 1:
                yield partial(_replace_factor, form, term, index, base_of(atom), copysign(1, exponent))
            for argument in atom.arguments if atom.name != "group" else ():
                yield partial(_replace_factor, form, term, index, argument, exponent)


def _factored(form: Sum, terms: Sequence[Term]) -> Sum:
    shared = shared_factors(terms)
    inner = without_factors(terms, shared)
    return _replace_terms(form, terms, product(monomial(1, shared), inner))


def _expanded(form: Sum, term: Term, index: int) -> Sum:
    atom, exponent = term.factors[index]
    others = (*term.factors[:index], *term.factors[index + 1 :], (atom, exponent - 1))
    terms, constant = atom.arguments[0]
    parts = (*terms, Term((), constant))
    products = (monomial(term.coefficient * c, (*others, *factors)) for factors, c in parts)
    return _replace_terms(form, [term], *products)


def _one_logarithm(form: Sum, first: Term, second: Term) -> Sum:
    inner = [term.factors[0][0].arguments[0] for term in (first, second)]
    merged = product(inner[0], power(inner[1], second.coefficient / first.coefficient))
    return _replace_terms(
        form, [first, second], product(number(first.coefficient), apply("log", merged))
    )


def rewritings(form: Sum) -> Iterator[Callable[[], Sum]]:
    """The same function: with a factor taken out, a product expanded, or logarithms merged."""
    sharing: dict[tuple[Atom, bool], list[Term]] = {}
    for term in form.terms:
        for index, (atom, exponent) in enumerate(term.factors):
            sharing.setdefault((atom, exponent > 0), []).append(term)
            if atom.name == "group" and exponent in (1, 2):
                yield partial(_expanded, form, term, index)
    for terms in dict.fromkeys(map(tuple, sharing.values())):
        if len(terms) > 1:
            yield partial(_factored, form, terms)
    logarithms = [t for t in form.terms if [(a.name, e) for a, e in t.factors] == [("log", 1)]]
    for first, second in combinations(logarithms, 2):
        yield partial(_one_logarithm, form, first, second)


def _rounder(
    value: float, peers: Sequence[float], tolerances: Sequence[float], rational: bool = False
) -> list[float]:
    """Simple numbers near the value, and the nearest size among its peers."""
    found = [simplest_near(value, tolerance, rational=rational) for tolerance in tolerances]
    values = [simple[0] for simple in found if simple]
    if value in values:
        return []
    gaps = [(abs(abs(peer / value) - 1), copysign(peer, value)) for peer in peers]
    values += [peer for gap, peer in sorted(gaps)[:1] if 0 < gap < max(tolerances)]
    return list(dict.fromkeys(values))


def snaps(tolerances: Sequence[float], form: Sum) -> Iterator[Callable[[], Sum]]:
    """Move one number to a simple one, or to the size of another."""
    for value in _rounder(form.constant, (), tolerances) if form.constant else ():
        yield partial(Sum, form.terms, value)
    for term in form.terms:
        peers = [other.coefficient for other in form.terms if other is not term]
        for value in _rounder(term.coefficient, peers, tolerances):
            yield partial(_replace_terms, form, [term], Sum((Term(term.factors, value),)))
        for index, (atom, exponent) in enumerate(term.factors):
            peers = [each for other, each in term.factors if other is not atom]
            for value in _rounder(exponent, peers, tolerances, rational=True):
                yield partial(_replace_factor, form, term, index, base_of(atom), value)


def all_snapped(form: Sum, tolerance: float) -> Sum:
    """With every number that is near a simple one moved to it."""

    def snapped(value: float, rational: bool = False) -> float:
        simple = simplest_near(value, tolerance, rational=rational)
        return simple[0] if simple else value

    def factor(atom: Atom, exponent: float) -> Sum:
        arguments = [all_snapped(argument, tolerance) for argument in atom.arguments]
        base = _rebuilt(atom, arguments) if arguments else base_of(atom)
        return power(base, snapped(exponent, rational=True))

    terms = (
        product(number(snapped(coefficient)), *(factor(*each) for each in factors))
        for factors, coefficient in form.terms
    )
    return total((number(snapped(form.constant)), *terms))
