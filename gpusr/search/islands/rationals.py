"""Polynomials and their ratios, found without a search: y Q(x) = P(x) is linear in both.

Monomials, and y times them, are orthogonalised from the lowest degree up. The first column that
the earlier ones explain gives the relation, in its lowest terms. Noise hides it.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement, count, islice

import numpy as np

from gpusr.expression.algebra import Sum, apply, number, power, product, times, total
from gpusr.expression.reference import Floats
from gpusr.search.islands.sparse_shift import Polynomial, sparsest_shift
from gpusr.search.transforms import SquareTransform

ROWS, _ROWS_PER_COLUMN = 450, 1.5
_MAX_TERMS, _MAX_EXPANDED_TERMS = 20, 60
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


def ratios_of_polynomials(X: Floats, target: Floats, variables: Sequence[Sum]) -> list[Sum]:
    """Ways to write the target as a ratio of polynomials in `variables`, whose values X holds."""
    columns = list(islice(_columns(X.shape[1]), int(len(X) / _ROWS_PER_COLUMN)))
    if len(columns) <= X.shape[1] + 1:
        return []
    with np.errstate(all="ignore"):
        design = np.column_stack([X[:, list(f)].prod(axis=1) * target**b for b, f in columns])
        lengths = np.linalg.norm(design, axis=0)
        design /= lengths
    # High powers of a few columns overflow.
    finite = np.logical_and.accumulate(np.isfinite(lengths) & (lengths > 0))
    found = _relation(design[:, finite])
    if found is None or np.count_nonzero(found) > _MAX_EXPANDED_TERMS:
        return []
    count, values = X.shape[1], (found / lengths[: len(found)]).tolist()
    # The target is the last variable.
    relation: Polynomial = {
        (*map(factors.count, range(count)), int(below)): value
        for (below, factors), value in zip(columns, values, strict=False)
        if value
    }
    sparser, origins = sparsest_shift(relation, count)
    moved = [total((form, number(-c))) for form, c in zip(variables, origins, strict=True)]
    choices = [(relation, variables), (sparser, moved)][: 1 + any(origins)]
    return [*filter(None, (_ratio(*each) for each in choices))]


def _ratio(relation: Polynomial, variables: Sequence[Sum]) -> Sum | None:
    if len(relation) > _MAX_TERMS:
        return None
    sides: tuple[list[Sum], list[Sum]] = ([], [])
    for (*powers, below), value in relation.items():
        factors = (form for form, n in zip(variables, powers, strict=True) for _ in range(n))
        sides[below].append(product(number(-value if below else value), *factors))
    return product(total(sides[0]), power(total(sides[1]), -1)) if all(sides) else None


def solvers(
    X: Floats, y: Floats, variables: Sequence[Sum], operators: Collection[str]
) -> Iterator[Callable[[], list[Sum]]]:
    """Each tests the target under one transform, and gives any formulas for y."""
    largest = float(y[np.abs(y).argmax()])

    def solve(transform: Callable[[Floats], Floats], inverse: Callable[[Sum], Sum]) -> list[Sum]:
        ratios = ratios_of_polynomials(X, transform(y / largest), variables)
        return [times(inverse(ratio), largest) for ratio in ratios]

    yield partial(solve, np.positive, lambda ratio: ratio)
    if SquareTransform.suits(y, operators):
        yield partial(solve, np.square, partial(apply, "sqrt"))
    if "exp" in operators and (y.min() > 0 or y.max() < 0):
        yield partial(solve, np.log, partial(apply, "exp"))
