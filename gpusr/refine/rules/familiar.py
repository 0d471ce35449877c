"""This module rewrites a function in a form that people write, even if that takes more nodes."""

from collections.abc import Iterable
from functools import partial
from math import exp, log

from gpusr.expression.algebra import (
    Atom,
    Sum,
    Term,
    apply,
    as_term,
    monomial,
    number,
    product,
    times,
    total,
)
from gpusr.expression.fitted import log_of
from gpusr.expression.rewriting import Rewritings, factors_in, replace_factor
from gpusr.expression.simple_numbers import is_short
from gpusr.refine.rules.neighbours import (
    as_exp,
    constant_base,
    expanded,
    has_logarithm,
    root_of_square,
)

_TRUSTED_DIGITS, _LARGEST_RATE = 12, 10


def _roots_of_square(form: Sum, term: Term, index: int) -> Rewritings:
    """Rewrite (u**2)**p as a power of u, -u or abs(u). The data decide which holds."""
    atom, outer = term.factors[index]
    if root := root_of_square(atom.arguments[0]):
        for base in (root, times(root, -1), apply("abs", root)):
            yield partial(replace_factor, form, term, index, base, 2 * outer)


def _about_midpoint(form: Sum, term: Term, index: int, columns: int) -> Rewritings:
    """Rewrite exp(k*u) + c as c*(exp(k*(u - m)) + 1), if u is a shifted copy of a column."""
    atom, outer = term.factors[index]
    match atom.arguments[0]:
        case Sum((Term(((Atom("exp", _, (rate,)), 1),), size),), offset):
            are_shifted = [a.column >= columns for t in rate.terms for a, _ in t.factors]
            if float(size) * float(offset) > 0 and are_shifted == [True]:
                shift = number(log_of(abs(size)) - log_of(abs(offset)))
                moved = Atom("exp", 0, (total((rate, shift)),), True)
                inner = times(total((monomial(1, [(moved, 1)]), number(1))), offset)
                yield partial(replace_factor, form, term, index, inner, outer)


def _plain_base(rate: float, is_exact: bool) -> float | None:
    """Return the base of exp(rate*u) if it is surely meant: 1.05 if exact, or 2 under noise."""
    base = float(f"{exp(min(rate, _LARGEST_RATE)):.{_TRUSTED_DIGITS}g}")
    is_plain = is_short(4, base) if is_exact else base > 1 and is_short(2, base)
    return base if is_plain and base != 1 and abs(rate) < _LARGEST_RATE else None


def _exponentials(form: Sum, term: Term, index: int, is_exact: bool) -> Rewritings:
    """Rewrite between exp(k*u) and b**u, towards the form with the plainer number."""
    atom, exponent = term.factors[index]
    first, last = atom.arguments[0], atom.arguments[-1]
    replace = partial(replace_factor, form, term, index)
    if base := constant_base(atom):
        plain = None if has_logarithm(last) else _plain_base(exponent * log(base), is_exact)
        is_divisor = is_exact and exponent == -1 and _plain_base(log(base), is_exact)
        if plain and exponent != 1:
            yield lambda: replace(apply("pow", number(plain), last), 1)
        elif not plain and not (is_divisor and not has_logarithm(last)):
            yield partial(as_exp, form, term, index, log_of(base))
    elif atom.name == "pow" and [inner.name for inner, _ in as_term(first).factors] == ["exp"]:
        yield lambda: replace(apply("exp", product(apply("log", first), last)), exponent)
    elif atom.name == "exp" and is_exact and len(first.terms) == 1:
        rate = first.terms[0].coefficient
        if (meant := _plain_base(rate, is_exact)) and not has_logarithm(first):
            yield lambda: replace(apply("pow", number(meant), times(first, 1 / rate)), 1)


def _sum_of_exponentials(form: Sum, term: Term, index: int) -> Rewritings:
    """Rewrite exp(a*x)*(exp(b*x) + c) as two terms, each with its own rate."""
    atom, exponent = term.factors[index]
    inner = atom.arguments[0]

    def columns(terms: Iterable[Term]) -> list[object]:
        atoms = (a for part in terms for a, _ in part.factors if a is not atom)
        return [a.name == "exp" and [t.factors for t in a.arguments[0].terms] for a in atoms]

    first, *others = columns([term, *inner.terms]) or [False]
    is_alike = first and others and all(other == first for other in others)
    if exponent == 1 and len(term.factors) == 2 and is_alike:
        yield partial(expanded, form, term, index)


def familiar_forms(is_exact: bool, columns: int, form: Sum) -> Rewritings:
    """Yield the ways to rewrite a form as people write it."""
    for term, index, atom, exponent in factors_in(form):
        if atom.name == "group":
            yield from _roots_of_square(form, term, index)
            yield from _about_midpoint(form, term, index, columns)
            yield from _sum_of_exponentials(form, term, index)
        elif atom.name == "log" and (root := root_of_square(atom.arguments[0])):
            halved = times(apply("log", apply("abs", root)), 2)
            yield partial(replace_factor, form, term, index, halved, exponent)
        elif atom.name in ("pow", "exp"):
            yield from _exponentials(form, term, index, is_exact)
