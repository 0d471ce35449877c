"""This module builds normal forms: a constant plus terms, each a coefficient times atoms' powers.

Building a form collects like terms and factors, and merges constants. Products of sums stay
unexpanded. The result equals the original wherever that is defined, but rounds differently. An
operation with no real, finite result raises `AlgebraError`, which only `attempt` catches.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import truediv
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpusr.expression.fitted import Fitted, exp_of, log_of
from gpusr.expression.operators import POWERS
from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import tidied
from gpusr.expression.traversal import fold, operator_named

_ODD = ("sin", "tan", "tanh", "asin", "atan", "sinh", "erf")
# A sum smaller than this share of its parts is rounding error, and counts as zero.
_CANCELLED = 1e-15
# A larger constant stays inside exp, whose other terms must be large enough to balance it.
_MAX_EXPONENT = 200

T = TypeVar("T")


class AlgebraError(Exception):
    """A formula has no real, finite normal form, or the allowed operators cannot write it."""


def attempt(function: Callable[..., T], *arguments: Any) -> T | None:
    """Return the function's result, or None if the formula that it works on has to be given up."""
    try:
        return function(*arguments)
    except (AlgebraError, np.linalg.LinAlgError):
        return None


def all_or_none(items: Iterable[T]) -> list[T]:
    """Return the items, or none of them if making one has to be given up."""
    return attempt(lambda: [*items]) or []


def _in_range(function: Callable[..., float], *numbers: float) -> float:
    try:
        return function(*numbers)
    except (OverflowError, ZeroDivisionError):
        raise AlgebraError from None


class Atom(NamedTuple):
    name: str
    """An operator's name, "variable", or "group" for a sum in brackets."""
    column: int
    arguments: tuple["Sum", ...]
    positive: bool
    """Whether the atom is known not to be negative."""


Factors = tuple[tuple[Atom, float], ...]


class Term(NamedTuple):
    factors: Factors
    coefficient: float


class Sum(NamedTuple):
    terms: tuple[Term, ...]
    constant: float = 0.0


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise AlgebraError
    return value if type(value) is Fitted else tidied(value)


def _plus(a: float, b: float) -> float:
    return 0.0 if abs(a + b) < _CANCELLED * abs(a) else a + b


def number(value: float) -> Sum:
    return Sum((), _finite(value))


def _single(atom: Atom) -> Sum:
    return Sum((Term(((atom, 1.0),), 1.0),))


def variable(column: int, positive: bool) -> Sum:
    return _single(Atom("variable", column, (), positive))


def _is_positive_power(atom: Atom, exponent: float) -> bool:
    return atom.positive or exponent % 2 != 1


def _is_positive(value: Sum) -> bool:
    return value.constant >= 0 and all(
        term.coefficient > 0 and all(_is_positive_power(*factor) for factor in term.factors)
        for term in value.terms
    )


def total(parts: Iterable[Sum]) -> Sum:
    coefficients: dict[Factors, float] = {}
    constant = 0.0
    for part in parts:
        constant = _plus(constant, part.constant)
        for factors, coefficient in part.terms:
            coefficients[factors] = _plus(coefficients.get(factors, 0.0), coefficient)
    terms = [Term(factors, _finite(value)) for factors, value in coefficients.items() if value]
    return Sum(tuple(sorted(terms)), _finite(constant))


def times(value: Sum, factor: float) -> Sum:
    if factor == 1:
        return value
    terms = (Term(factors, _finite(coefficient * factor)) for factors, coefficient in value.terms)
    return Sum(tuple(term for term in terms if term.coefficient), _finite(value.constant * factor))


def monomial(coefficient: float, factors: Iterable[tuple[Atom, float]]) -> Sum:
    exponents: dict[Atom, float] = {}
    exponentials = []
    for atom, exponent in factors:
        if atom.name == "exp":
            exponentials.append(times(atom.arguments[0], exponent))
        elif atom.name == "step" and exponent > 0:
            exponents[atom] = 1.0
        else:
            exponents[atom] = _plus(exponents.get(atom, 0.0), exponent)
    if exponentials:
        argument = total(exponentials)
        if argument.terms:
            exponents[Atom("exp", 0, (argument,), True)] = 1.0
        else:
            coefficient *= _in_range(exp_of, argument.constant)
    kept = sorted((atom, _finite(exponent)) for atom, exponent in exponents.items() if exponent)
    if not kept or not coefficient:
        return number(coefficient)
    if len(kept) == 1 and kept[0][0].name == "group" and kept[0][1] == 1:
        return times(kept[0][0].arguments[0], coefficient)
    return Sum((Term(tuple(kept), _finite(coefficient)),))


def _ratio(value: float, divisor: float) -> float:
    pair = (float(value), float(divisor)) if abs(value) == abs(divisor) else (value, divisor)
    return _in_range(truediv, *pair)


def divided(value: Sum, divisor: float) -> Sum:
    """Divide a sum. Unlike `times`, this leaves exactly 1 where a number equals the divisor."""
    terms = (Term(factors, _finite(_ratio(c, divisor))) for factors, c in value.terms)
    return Sum(tuple(terms), _finite(_ratio(value.constant, divisor)))


def as_term(value: Sum, keep_sign: bool = False) -> Term:
    """Return the value as one term. A sum goes in brackets, with its common factors outside."""
    if not value.terms:
        return Term((), value.constant)
    if len(value.terms) == 1 and not value.constant:
        return value.terms[0]
    shared = [] if value.constant else shared_factors(value.terms)
    shared = [(atom, exponent) for atom, exponent in shared if atom.positive or not keep_sign]
    if shared:
        value = without_factors(value.terms, shared)
        if not value.terms:
            return Term(tuple(shared), value.constant)
    size = Counter(abs(term.coefficient) for term in value.terms).most_common(1)[0][0]
    pivot = size if keep_sign or value.terms[0].coefficient > 0 else -size
    inner = divided(value, pivot)
    return Term((*shared, (Atom("group", 0, (inner,), _is_positive(inner)), 1.0)), pivot)


def shared_factors(terms: Sequence[Term]) -> list[tuple[Atom, float]]:
    """Return the powers that divide every term."""
    shared = dict(terms[0].factors)
    for term in terms[1:]:
        shared = {
            atom: min(shared[atom], exponent, key=abs)
            for atom, exponent in term.factors
            if shared.get(atom, 0) * exponent > 0 and (2 * (shared[atom] - exponent)) % 1 == 0
        }
    return list(shared.items())


def without_factors(terms: Iterable[Term], factors: Iterable[tuple[Atom, float]]) -> Sum:
    inverse = [(atom, -exponent) for atom, exponent in factors]
    return total(monomial(term.coefficient, (*term.factors, *inverse)) for term in terms)


def product(*parts: Sum) -> Sum:
    varying = [part for part in parts if part.terms]
    factor = math.prod(part.constant for part in parts if not part.terms)
    if len(varying) == 1:
        return times(varying[0], factor)
    terms = [as_term(part) for part in varying]
    coefficient = factor * math.prod(term.coefficient for term in terms)
    return monomial(coefficient, (factor for term in terms for factor in term.factors))


def multiplied_out(first: Sum, second: Sum) -> Sum:
    """Return the product of two sums, as each term of one times each term of the other."""
    lefts, rights = ((*form.terms, Term((), form.constant)) for form in (first, second))
    return total(monomial(a * b, (*left, *right)) for left, a in lefts for right, b in rights)


def power(base: Sum, exponent: float) -> Sum:
    if exponent == 1:
        return base
    is_whole = exponent % 1 == 0
    factors, coefficient = as_term(base, keep_sign=not is_whole)
    signed = [degree for atom, degree in factors if not atom.positive and degree % 1 == 0]
    if not is_whole and factors and (coefficient < 0 or signed not in ([], [1], [-1])):
        # sqrt(x**2) is not x, and sqrt(x*y) is not sqrt(x)*sqrt(y), where they may be negative.
        inner = Sum((Term(factors, math.copysign(1, coefficient)),))
        factors = ((Atom("group", 0, (inner,), True), 1.0),)
        coefficient = abs(coefficient)
    if coefficient < 0 and not is_whole:
        raise AlgebraError
    scale = _in_range(pow, coefficient, exponent)
    if coefficient and not scale:
        raise AlgebraError
    return monomial(scale, ((atom, degree * exponent) for atom, degree in factors))


def base_of(atom: Atom) -> Sum:
    return atom.arguments[0] if atom.name == "group" else _single(atom)


def _call(name: str, *arguments: Sum, positive: bool = False) -> Sum:
    return _single(Atom(name, 0, arguments, positive))


def _exp(argument: Sum) -> Sum:
    powers, rest = [], []
    for term in argument.terms:
        (atom, exponent), *others = term.factors
        if atom.name == "log" and exponent == 1 and not others:
            powers.append(power(atom.arguments[0], term.coefficient))
        else:
            rest.append(term)
    inside = argument.constant if rest and abs(argument.constant) > _MAX_EXPONENT else 0.0
    if rest:
        powers.append(_call("exp", Sum(tuple(rest), inside), positive=True))
    return product(number(_in_range(exp_of, _plus(argument.constant, -inside))), *powers)


def _log(name: str, argument: Sum) -> Sum:
    factors, coefficient = as_term(argument, keep_sign=True)
    outside = [number(log_of(abs(coefficient)))]
    outside += [
        times(atom.arguments[0], exponent) for atom, exponent in factors if atom.name == "exp"
    ]
    if name == "log10":
        outside = [divided(part, math.log(10)) for part in outside]
    factors = tuple((atom, exponent) for atom, exponent in factors if atom.name != "exp")
    if factors:
        # The first exponent comes outside, where no sign is lost with it.
        lead = factors[0][1] if coefficient > 0 and all(a.positive for a, _ in factors) else 1.0
        inner = monomial(math.copysign(1, coefficient), ((a, _ratio(e, lead)) for a, e in factors))
        outside.append(times(_call(name, inner), lead))
    return total(outside)


def _wave(name: str, argument: Sum) -> Sum:
    """Return a sine or cosine with a positive first coefficient and a phase within π/4 of zero."""
    sign = math.copysign(1, argument.terms[0].coefficient)
    terms, phase = times(argument, sign)
    turns = round(phase / (math.pi / 2))
    quadrant = (turns + (name == "cos")) % 4
    wave = _call(("sin", "cos")[quadrant % 2], Sum(terms, _plus(phase, -turns * math.pi / 2)))
    return times(wave, (1 if quadrant < 2 else -1) * (sign if name == "sin" else 1))


def apply(name: str, *arguments: Sum) -> Sum:
    first, last = arguments[0], arguments[-1]
    if not first.terms and not last.terms:
        with np.errstate(all="ignore"):
            values = np.array([argument.constant for argument in arguments])
            return number(float(operator_named(name).numpy(np, *values)))
    if name in POWERS or (name == "pow" and not last.terms):
        return power(first, POWERS.get(name, last.constant))
    match name:
        case "add":
            return total(arguments)
        case "sub":
            return total((first, times(last, -1)))
        case "neg":
            return times(first, -1)
        case "mul":
            return product(first, last)
        case "div":
            return product(first, power(last, -1))
        case "exp":
            return _exp(first)
        case "log" | "log10":
            return _log(name, first)
        case "sin" | "cos":
            return _wave(name, first)
        case "step":
            return _call(name, divided(first, abs(first.terms[0].coefficient)), positive=True)
        case "cosh":
            sign = math.copysign(1, first.terms[0].coefficient)
            return _call(name, times(first, sign), positive=True)
        case "abs" if _is_positive(first):
            return first
        case "abs":
            scale = first.terms[0].coefficient
            return times(_call(name, divided(first, scale), positive=True), abs(scale))
    if name in _ODD and first.terms[0].coefficient < 0:
        return times(apply(name, times(first, -1)), -1)
    is_positive = name == "acos" or (name in ("sinh", "erf") and _is_positive(first))
    return _call(name, *arguments, positive=is_positive)


def normal_form(program: Program, variables: Sequence[Sum]) -> Sum:
    """Return the program's normal form, with the given form in place of each variable."""
    return fold(program, number, variables.__getitem__, lambda op, xs: apply(op.name, *xs))
