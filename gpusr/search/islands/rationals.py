"""Polynomials and their ratios, found without a search: y Q(x) = P(x) is linear in both.

Monomials, and y times them, are orthogonalised from the lowest degree up. The first column that
the earlier ones explain gives the relation, in its lowest terms. Noise hides it.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, count, islice

import numpy as np

from gpusr.expression.algebra import Sum, number, power, product, total
from gpusr.expression.reference import Floats

ROWS, _ROWS_PER_COLUMN = 450, 1.5
_MAX_TERMS = 20
# Ratios approach any smooth function as their degree rises, but only a true one gets there at once.
_SUDDEN_FALL = 1e-4
_ROUNDING = 1e-11
# A coefficient within this multiple of the residual stands for zero.
_NEGLIGIBLE = 1e4

# Whether it is multiplied by the target, and the variables that are its factors.
_Column = tuple[bool, tuple[int, ...]]


def _columns(variables: int) -> Iterator[_Column]:
    yield False, ()
    for degree in count():
        for below in (False, True):
            for factors in combinations_with_replacement(range(variables), degree + (not below)):
                yield below, factors


def _relation(design: Floats) -> Floats | None:
    """Coefficients with which the first columns, of unit length, sum to zero."""
    triangle = np.asarray(np.linalg.qr(design, mode="r"))
    left = np.abs(np.diag(triangle))
    least = np.minimum.accumulate(left)[:-1]
    falls = np.flatnonzero((left[1:] < _SUDDEN_FALL * least) & (least > _ROUNDING))
    if not len(falls):
        return None
    last = falls[0] + 1
    found = np.append(np.linalg.solve(triangle[:last, :last], -triangle[:last, last]), 1)
    negligible = _NEGLIGIBLE * max(left[last], np.finfo(float).eps) / math.sqrt(least[last - 1])
    return np.where(np.abs(found) > min(negligible, _SUDDEN_FALL), found, 0)


def ratio_of_polynomials(X: Floats, target: Floats, variables: Sequence[Sum]) -> Sum | None:
    """The target as a ratio of polynomials in `variables`, whose values X holds, or None."""
    columns = list(islice(_columns(X.shape[1]), int(len(X) / _ROWS_PER_COLUMN)))
    if len(columns) <= X.shape[1] + 1:
        return None
    with np.errstate(all="ignore"):
        design = np.column_stack([X[:, list(f)].prod(axis=1) * target**b for b, f in columns])
        lengths = np.linalg.norm(design, axis=0)
        design /= lengths
    found = _relation(design) if np.isfinite(design).all() else None
    if found is None or np.count_nonzero(found) > _MAX_TERMS:
        return None
    sides: tuple[list[Sum], list[Sum]] = ([], [])
    for (below, factors), value in zip(
        columns, (found / lengths[: len(found)]).tolist(), strict=False
    ):
        if value:
            coefficient = number(-value if below else value)
            sides[below].append(product(coefficient, *(variables[each] for each in factors)))
    return product(total(sides[0]), power(total(sides[1]), -1)) if all(sides) else None
