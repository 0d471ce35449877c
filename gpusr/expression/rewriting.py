"""This module applies rules to a normal form, at its top or at any depth."""

from collections.abc import Callable, Iterator, Sequence

from gpusr.expression.algebra import (
    Atom,
    Factors,
    Sum,
    Term,
    apply,
    attempt,
    base_of,
    monomial,
    number,
    power,
    product,
    total,
)

Rewritings = Iterator[Callable[[], Sum]]
Rule = Callable[[Sum], Rewritings]
"""A rule takes a sum at any depth, and yields ways to build what may stand in its place."""


def rebuilt(atom: Atom, arguments: Sequence[Sum]) -> Sum:
    """Return the atom's function applied to new arguments. A variable has none, and stays."""
    if not arguments:
        return base_of(atom)
    return arguments[0] if atom.name == "group" else apply(atom.name, *arguments)


def with_atoms(form: Sum, change: Callable[[Atom, Sum], Sum]) -> Sum:
    """Rebuild a form from the leaves up. `change` gets each atom, and what that has become."""

    def factor(atom: Atom, exponent: float) -> Sum:
        arguments = [with_atoms(argument, change) for argument in atom.arguments]
        return power(change(atom, rebuilt(atom, arguments)), exponent)

    terms = (product(number(c), *(factor(*pair) for pair in factors)) for factors, c in form.terms)
    return total((number(form.constant), *terms))


def factors_in(form: Sum) -> Iterator[tuple[Term, int, Atom, float]]:
    """Yield each term with the index, the atom and the exponent of each of its factors."""
    for term in form.terms:
        for index, (atom, exponent) in enumerate(term.factors):
            yield term, index, atom, exponent


def other_factors(term: Term, index: int) -> Factors:
    return term.factors[:index] + term.factors[index + 1 :]


def replace_terms(form: Sum, old: Sequence[Term], *new: Sum) -> Sum:
    return total((Sum(tuple(t for t in form.terms if t not in old), form.constant), *new))


def replace_factor(form: Sum, term: Term, index: int, base: Sum, exponent: float) -> Sum:
    others = monomial(term.coefficient, other_factors(term, index))
    return replace_terms(form, [term], product(others, power(base, exponent)))


def at_the_top(rule: Rule, form: Sum) -> Iterator[Sum]:
    """Yield each form that comes from applying the rule to the whole."""
    builds = rule(form)
    while build := attempt(next, builds, None):
        yield from filter(None, [attempt(build)])


def everywhere(rule: Rule, form: Sum) -> Iterator[Sum]:
    """Yield each form that comes from applying the rule in one place, at any depth."""
    yield from at_the_top(rule, form)
    for term, index, atom, exponent in factors_in(form):
        for position, argument in enumerate(atom.arguments):
            for changed in everywhere(rule, argument):
                arguments = *atom.arguments[:position], changed, *atom.arguments[position + 1 :]
                if base := attempt(rebuilt, atom, arguments):
                    whole = attempt(replace_factor, form, term, index, base, exponent)
                    yield from filter(None, [whole])
