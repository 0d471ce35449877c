"""This module rewrites a template's holes, whose numbers a parameter or another hole may absorb."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations
from math import copysign

from gpusr.expression.algebra import Sum, Term, as_term, attempt, divided, number, times, total
from gpusr.expression.rewriting import Rewritings


def without_coefficients(form: Sum) -> Rewritings:
    """Drop a coefficient whatever its size, or leave only a constant."""
    for place, (factors, coefficient) in enumerate(form.terms):
        plain = Term(factors, copysign(1, coefficient))
        yield partial(Sum, (*form.terms[:place], plain, *form.terms[place + 1 :]), form.constant)
    if form.terms:
        # A named factor may take over the sign. Within a wave, a phase of π does the same.
        yield partial(times, Sum(form.terms), -1)
    if len(form.terms) == 1:
        yield partial(Sum, (), form.constant or 1.0)
    elif not form.terms:
        yield from (partial(Sum, (), value) for value in (0.0, 1.0))


def _moves(giver: Sum, taker: Sum) -> list[tuple[Sum, Sum]]:
    moves = []
    if giver.terms and (size := as_term(giver).coefficient) != 1 and float(size):
        moves += [(divided(giver, size), times(taker, factor)) for factor in (size, 1 / size)]
    if giver.terms and giver.constant:
        offsets = giver.constant, -giver.constant
        moves += [(Sum(giver.terms), total((taker, number(offset)))) for offset in offsets]
    return moves


def transfers(forms: list[Sum]) -> Iterator[list[Sum]]:
    """Move a coefficient or a constant between holes, which suits holes that multiply or add."""
    for giver, taker in permutations(range(len(forms)), 2):
        for given, taken in attempt(_moves, forms[giver], forms[taker]) or ():
            yield [{giver: given, taker: taken}.get(hole, form) for hole, form in enumerate(forms)]
