"""This module applies identities that write sines and cosines with fewer of them."""

import cmath
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from gpusr.expression.algebra import (
    Atom,
    Factors,
    Sum,
    Term,
    apply,
    monomial,
    multiplied_out,
    number,
    times,
    total,
)
from gpusr.expression.rewriting import Rewritings

# Fitted frequencies that agree to this share count as equal.
_SAME_FREQUENCY = 1e-6

_Wave = tuple[Term, Atom, Factors]
"""A wave is a term, a sine or cosine in the term, and the term's other factors."""


def _waves(form: Sum, power: float) -> Iterator[_Wave]:
    for term in form.terms:
        for atom, exponent in term.factors:
            if atom.name in ("sin", "cos") and exponent == power:
                yield term, atom, tuple(factor for factor in term.factors if factor[0] != atom)


def _replace_waves(form: Sum, old: tuple[Term, ...], others: Factors, new: Sum) -> Sum:
    rest = Sum(tuple(term for term in form.terms if term not in old), form.constant)
    return total((rest, multiplied_out(monomial(1, others), new)))


def _double_angle(form: Sum, wave: _Wave) -> Sum:
    term, atom, others = wave
    cosine = times(apply("cos", times(atom.arguments[0], 2)), 1 if atom.name == "cos" else -1)
    return _replace_waves(
        form, (term,), others, times(total((number(1), cosine)), term.coefficient / 2)
    )


def _phasor(wave: _Wave) -> complex:
    term, atom, _ = wave
    turn = 1j if atom.name == "cos" else 1
    return cmath.rect(term.coefficient, atom.arguments[0].constant) * turn


def _merge_waves(form: Sum, first: _Wave, second: _Wave) -> Sum:
    size, phase = cmath.polar(_phasor(first) + _phasor(second))
    sine = apply("sin", Sum(first[1].arguments[0].terms, phase))
    return _replace_waves(form, (first[0], second[0]), first[2], times(sine, size))


def _have_one_frequency(first: Atom, second: Atom) -> bool:
    left_terms, right_terms = first.arguments[0].terms, second.arguments[0].terms
    return len(left_terms) == len(right_terms) and all(
        left.factors == right.factors
        and cmath.isclose(left.coefficient, right.coefficient, rel_tol=_SAME_FREQUENCY)
        for left, right in zip(left_terms, right_terms, strict=True)
    )


def wave_identities(form: Sum) -> Rewritings:
    """Write a square as the cosine of the double angle, and two waves of one frequency as one."""
    for wave in _waves(form, 2):
        yield partial(_double_angle, form, wave)
    for first, second in combinations(_waves(form, 1), 2):
        if first[2] == second[2] and _have_one_frequency(first[1], second[1]):
            yield partial(_merge_waves, form, first, second)
