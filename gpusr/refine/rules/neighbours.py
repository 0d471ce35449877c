"""This module yields the formulas one step simpler than a given one, for the caller to refit."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from math import copysign, log

from gpusr.expression.algebra import (
    Atom,
    Factors,
    Sum,
    Term,
    apply,
    base_of,
    monomial,
    multiplied_out,
    number,
    power,
    product,
    shared_factors,
    times,
    total,
    without_factors,
)
from gpusr.expression.fitted import is_per_group, log_of
from gpusr.expression.rewriting import (
    Rewritings,
    everywhere,
    factors_in,
    other_factors,
    rebuilt,
    replace_factor,
    replace_terms,
)
from gpusr.expression.simple_numbers import simplest_near
from gpusr.refine.rules.waves import wave_identities

# At this rate, 1 - exp(-rate*u) is close to tanh(u).
_MATCHING_RATE = 1.3717


def prunings(form: Sum) -> Rewritings:
    """Drop the constant, a term, a factor or a function."""
    if form.constant and form.terms:
        yield partial(Sum, form.terms)
    for term, index, atom, exponent in factors_in(form):
        replace = partial(replace_factor, form, term, index)
        if len(form.terms) > 1 and not index:
            yield partial(replace_terms, form, [term])
        if len(term.factors) > 1:
            yield partial(replace, number(1), 1)
        if abs(exponent) != 1:
            yield partial(replace, base_of(atom), copysign(1, exponent))
        if atom.name != "group":
            for argument in atom.arguments:
                yield partial(replace, argument, exponent)


def _saturate(form: Sum, term: Term, index: int) -> Sum:
    atom, exponent = term.factors[index]
    factors, slope = atom.arguments[0].terms[0]
    powers = ((base, round(degree) or copysign(1, degree)) for base, degree in factors)
    decay = apply("exp", monomial(-_MATCHING_RATE * abs(slope), powers))
    curve = times(total((number(1), times(decay, -1))), copysign(1, slope))
    return replace_factor(form, term, index, curve, round(exponent) or exponent)


def saturations(form: Sum) -> Rewritings:
    """Try 1 - exp(-u) for tanh(u), whose powers mimic that curve in fewer nodes."""
    for term, index, atom, _ in factors_in(form):
        if atom.name == "tanh" and len(atom.arguments[0].terms) == 1:
            yield partial(_saturate, form, term, index)


def _factor_out(form: Sum, terms: Sequence[Term]) -> Sum:
    shared = shared_factors(terms)
    inner = without_factors(terms, shared)
    return replace_terms(form, terms, product(monomial(1, shared), inner))


def expanded(form: Sum, term: Term, index: int) -> Sum:
    atom, exponent = term.factors[index]
    others = monomial(term.coefficient, other_factors(term, index))
    # A lone bracket among the others has become a sum, and is multiplied out too.
    expansion = reduce(multiplied_out, atom.arguments * int(exponent), others)
    return replace_terms(form, [term], expansion)


def _absorb_factor(form: Sum, term: Term, index: int, factor: Atom, exponent: float) -> Sum:
    """Return the form with a power of the factor moved into the brackets at `index`."""
    atom, outer = term.factors[index]
    inner = multiplied_out(atom.arguments[0], monomial(1, [(factor, exponent)]))
    rest = monomial(term.coefficient, (*other_factors(term, index), (factor, -exponent * outer)))
    return replace_terms(form, [term], product(rest, power(inner, outer)))


def _complete_square(form: Sum, square: Term, linear: Sequence[Term]) -> Sum:
    atom, size = square.factors[0][0], square.coefficient
    half = times(without_factors(linear, [(atom, 1)]), 0.5 / size)
    whole = times(power(total((base_of(atom), half)), 2), size)
    return replace_terms(form, [square, *linear], whole, times(multiplied_out(half, half), -size))


def _partial_fractions(form: Sum, term: Term, index: int) -> Rewritings:
    """Divide out (t + a)/(t + c) and 1/(1/t + c), so that t occurs once and is not inverted."""
    divisor = term.factors[index][0].arguments[0]
    (factors, slope), *more = divisor.terms
    if more or not (offset := divisor.constant):
        return

    def rewritten(rest: Factors, whole: float, left: float, below: Sum) -> Sum:
        quotient = total((number(whole), times(power(below, -1), left)))
        return replace_terms(form, [term], product(monomial(term.coefficient, rest), quotient))

    others = other_factors(term, index)
    if all(exponent < 0 for _, exponent in factors):
        inverse = total((monomial(offset, ((a, -e) for a, e in factors)), number(slope)))
        yield partial(rewritten, others, 1 / offset, -slope / offset, inverse)
    for place, (atom, exponent) in enumerate(others):
        above = base_of(atom)
        if exponent == 1 and [part.factors for part in above.terms] == [factors]:
            whole, rest = above.terms[0].coefficient / slope, others[:place] + others[place + 1 :]
            yield partial(rewritten, rest, whole, above.constant - whole * offset, divisor)


def _bracket_moves(form: Sum, term: Term, index: int) -> Rewritings:
    atom, outer = term.factors[index]
    if outer in (1, 2, 3):
        yield partial(expanded, form, term, index)
    if outer == -1:
        yield from _partial_fractions(form, term, index)
    inside = {factor for part in atom.arguments[0].terms for factor in part.factors}
    for factor, exponent in sorted(inside):
        if factor in dict(term.factors) and (factor.positive or outer % 1 == 0):
            yield partial(_absorb_factor, form, term, index, factor, -exponent)


def _merge_logarithms(form: Sum, first: Term, second: Term) -> Sum:
    inner = [term.factors[0][0].arguments[0] for term in (first, second)]
    merged = product(inner[0], power(inner[1], second.coefficient / first.coefficient))
    logarithm = product(number(first.coefficient), apply("log", merged))
    return replace_terms(form, [first, second], logarithm)


def constant_base(atom: Atom) -> float | None:
    """Return the base b if the atom is b**u with a positive number b, and otherwise None."""
    base = atom.arguments[0] if atom.name == "pow" else None
    return base.constant if base and not base.terms and base.constant > 0 else None


def as_exp(form: Sum, term: Term, index: int, rate: float) -> Sum:
    """Return the form with exp(rate*u) in place of b**u. If u is log(x), that is a power of x."""
    atom, exponent = term.factors[index]
    return replace_factor(form, term, index, apply("exp", times(atom.arguments[1], rate)), exponent)


def root_of_square(form: Sum) -> Sum | None:
    """Return u if the form is u**2, and otherwise None."""
    (squares, coefficient), *others = form.terms
    if others or form.constant or coefficient != 1 or any(degree % 2 for _, degree in squares):
        return None
    return monomial(1, ((base, exponent / 2) for base, exponent in squares))


def has_logarithm(form: Sum) -> bool:
    return any(_is_logarithm(term) for term in form.terms)


def _is_logarithm(term: Term) -> bool:
    return [(atom.name, exponent) for atom, exponent in term.factors] == [("log", 1)]


def rewritings(form: Sum) -> Rewritings:
    """Yield equal forms with brackets moved, a square completed, or logarithms or waves merged."""
    sharing: dict[tuple[Atom, bool], list[Term]] = {}
    for term in form.terms:
        for index, (atom, exponent) in enumerate(term.factors):
            sharing.setdefault((atom, exponent > 0), []).append(term)
            if atom.name == "group":
                yield from _bracket_moves(form, term, index)
            elif (base := constant_base(atom)) and has_logarithm(atom.arguments[1]):
                yield partial(as_exp, form, term, index, log_of(base))
        if [exponent for _, exponent in term.factors] == [2]:
            linear = [other for other in form.terms if (term.factors[0][0], 1) in other.factors]
            if linear:
                yield partial(_complete_square, form, term, linear)
    for terms in dict.fromkeys(map(tuple, sharing.values())):
        if len(terms) > 1:
            yield partial(_factor_out, form, terms)
    logarithms = filter(_is_logarithm, form.terms)
    for first, second in combinations(logarithms, 2):
        yield partial(_merge_logarithms, form, first, second)
    yield from wave_identities(form)


def compact(form: Sum, size: Callable[[Sum], float]) -> Sum:
    """Rewrite the form one step at a time, while that lowers its size."""
    while (shorter := min((form, *everywhere(rewritings, form)), key=size)) is not form:
        form = shorter
    return form


def _snap_targets(
    value: float, peers: Sequence[float], tolerances: Sequence[float], rational: bool
) -> list[float]:
    """Return the values to snap to: simple numbers near the value, and its nearest peer."""
    nearest = [simplest_near(value, tolerance, rational=rational) for tolerance in tolerances]
    values = [simple[0] for simple in nearest if simple]
    if value in values or is_per_group(value) or not float(value):
        return []
    gaps = [(abs(abs(float(peer) / value) - 1), copysign(peer, value)) for peer in peers]
    values += [peer for gap, peer in sorted(gaps)[:1] if 0 < gap < max(tolerances, default=0)]
    return list(dict.fromkeys(values))


def snaps(tolerances: Sequence[float], rational: bool, form: Sum) -> Rewritings:
    """Move one number to a simple one, or to the size of another."""
    if form.constant:
        for value in _snap_targets(form.constant, (), tolerances, rational):
            yield partial(Sum, form.terms, value)
    for term in form.terms:
        peers = [other.coefficient for other in form.terms if other is not term]
        for value in _snap_targets(term.coefficient, peers, tolerances, rational):
            yield partial(replace_terms, form, [term], Sum((Term(term.factors, value),)))
        for index, (atom, exponent) in enumerate(term.factors):
            peers = [degree for other, degree in term.factors if other is not atom]
            for value in _snap_targets(exponent, peers, tolerances, rational=True):
                yield partial(replace_factor, form, term, index, base_of(atom), value)
            if (base := constant_base(atom)) and base != 1:
                # exp(-x) is as simple as 2**x.
                rates = (simplest_near(log(base), reach, rational=True) for reach in tolerances)
                for rate, _ in dict.fromkeys(filter(None, rates)):
                    yield partial(as_exp, form, term, index, rate)


def snap_all(form: Sum, tolerance: float, rational: bool = False) -> Sum:
    """Return the form with every number that is near a simple one moved to it."""

    def snapped(value: float, rational: bool = rational) -> float:
        simple = simplest_near(value, tolerance, rational=rational)
        return simple[0] if simple and not is_per_group(value) else value

    def factor(atom: Atom, exponent: float) -> Sum:
        arguments = [snap_all(argument, tolerance, rational) for argument in atom.arguments]
        return power(rebuilt(atom, arguments), snapped(exponent, rational=True))

    terms = (
        product(number(snapped(coefficient)), *(factor(*pair) for pair in factors))
        for factors, coefficient in form.terms
    )
    return total((number(snapped(form.constant)), *terms))
