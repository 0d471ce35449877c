"""Buckingham's theorem: a law with pure numbers for constants relates dimensionless groups.

Some columns, the repeating ones, span the dimensions of all. Each other column makes a group with
powers of those. `dimensions` is [columns, base units] throughout.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from gpusr.expression.reference import Floats

_MOST_SETS = 64
# It keeps halves and thirds exact.
_DENOMINATOR = 55_440


def powers_for(wanted: Floats, repeating: Floats) -> Floats:
    """The powers of these columns that come closest to each of the wanted dimensions."""
    return np.asarray(np.round(wanted @ np.linalg.pinv(repeating) * _DENOMINATOR) / _DENOMINATOR)


def can_form(wanted: Floats, columns: Floats) -> bool:
    return bool(np.allclose(wanted @ np.linalg.pinv(columns) @ columns, wanted, 0, 1e-9))


def independent(dimensions: Floats, order: Sequence[int]) -> tuple[int, ...]:
    """Each of these columns that the ones before it cannot form."""
    chosen: list[int] = []
    for column in order:
        if not can_form(dimensions[column], dimensions[chosen]):
            chosen.append(column)
    return tuple(chosen)


def repeating_sets(dimensions: Floats) -> Iterator[tuple[int, ...]]:
    """All of them, or a sample if they may be many."""
    columns = np.flatnonzero(dimensions.any(axis=1)).tolist()
    rank = int(np.linalg.matrix_rank(dimensions)) if columns else 0
    if math.comb(len(columns), rank) <= 4 * _MOST_SETS:
        sets = combinations(columns, rank)
        yield from (s for s in sets if not s or np.linalg.matrix_rank(dimensions[[*s]]) == rank)
        return
    rng, (_, kinds) = np.random.default_rng(0), np.unique(dimensions, axis=0, return_inverse=True)
    orders = (rng.permutation(len(dimensions)) for _ in range(_MOST_SETS))
    # Of columns with the same dimensions, only the first can be chosen.
    firsts = (order[np.sort(np.unique(kinds[order], return_index=True)[1])] for order in orders)
    yield from dict.fromkeys(tuple(sorted(independent(dimensions, f.tolist()))) for f in firsts)


def length_of(powers: Floats) -> float:
    """About the nodes that products of these powers take, beyond a node for each."""
    sizes = np.abs(powers[powers != 0])
    return float(2 * len(sizes) + (sizes != 1).sum() + 2 * (sizes % 1 != 0).sum())
