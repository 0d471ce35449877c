"""This module rewrites formulas for rows in groups, where the form decides what can be shared."""

import math
from functools import partial
from itertools import permutations

from gpusr.expression.algebra import Sum, Term, monomial, number, power, product, times, total
from gpusr.expression.fitted import Fitted, is_per_group, log_of
from gpusr.expression.rewriting import Rewritings, factors_in, replace_factor
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.rules.neighbours import as_exp, constant_base

# Two numbers are tried as equal if their sizes differ by less than this share.
_NEARLY_EQUAL = 0.25


def usual_forms(form: Sum) -> Rewritings:
    """Write exp(k*u) for b**u, and t/(k + c*t) for 1/(k/t + c), whose parameters mean more."""
    for term, index, atom, exponent in factors_in(form):
        if base := constant_base(atom):
            yield partial(as_exp, form, term, index, log_of(base))
        elif atom.name == "group" and exponent == -1:
            inner = atom.arguments[0]
            (factors, size), *more = inner.terms
            if inner.constant and not more and all(degree == -1 for _, degree in factors):
                top = monomial(1, ((base, 1) for base, _ in factors))
                below = total((times(top, inner.constant), number(size)))
                yield partial(replace_factor, form, term, index, product(top, power(below, -1)), 1)


def _with_term(form: Sum, place: int, term: Term) -> Sum:
    return Sum((*form.terms[:place], term, *form.terms[place + 1 :]), form.constant)


def _with_number(form: Sum, place: int, value: float) -> Sum:
    """Replace a term's coefficient, or the constant at the place after the terms."""
    if place == len(form.terms):
        return Sum(form.terms, value)
    return _with_term(form, place, Term(form.terms[place].factors, value))


def proportions(form: Sum) -> Rewritings:
    """Make a number a shared multiple of one of the groups' own, as in a*(1 - exp(-x))."""
    numbers = enumerate([*(term.coefficient for term in form.terms), form.constant])
    for (place, value), (_, reference) in permutations(numbers, 2):
        if is_per_group(reference) and float(reference) and float(value):
            ratio = float(value) / float(reference)
            is_near = abs(abs(ratio) - 1) < _NEARLY_EQUAL
            for factor in (math.copysign(1, ratio), ratio) if is_near else (ratio,):
                yield partial(_with_number, form, place, reference * factor)


def releases(form: Sum) -> Rewritings:
    """Free a simple number, which may be so only in one group, or add a fitted constant."""

    def is_fixed(value: float) -> bool:
        return not isinstance(value, Fitted) and (not value or simple_cost(value) is not None)

    if form.terms and is_fixed(form.constant):
        yield partial(Sum, form.terms, Fitted(form.constant))
    for place, (factors, coefficient) in enumerate(form.terms):
        if is_fixed(coefficient):
            yield partial(_with_number, form, place, Fitted(coefficient))
        for index, (atom, exponent) in enumerate(factors):
            if is_fixed(exponent) and atom.name not in ("exp", "step"):
                freed = (*factors[:index], (atom, Fitted(exponent)), *factors[index + 1 :])
                yield partial(_with_term, form, place, Term(freed, coefficient))
