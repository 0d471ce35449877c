"""By Buckingham's theorem, a law with pure numbers for constants relates dimensionless groups.

Some columns, the repeating ones, span the dimensions of all. Each other column makes a group with
powers of those. `dimensions` is [columns, base units] throughout.
"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from gpusr.expression.reference import Floats

_MOST_SETS = 64
# Powers are rounded to this denominator, which keeps halves and thirds exact.
_DENOMINATOR = 55_440


def powers_for(wanted: Floats, repeating: Floats) -> Floats:
    """Return the powers of these columns that come closest to each of the wanted dimensions."""
    return np.asarray(np.round(wanted @ np.linalg.pinv(repeating) * _DENOMINATOR) / _DENOMINATOR)


def can_form(wanted: Floats, columns: Floats) -> bool:
    return bool(np.allclose(wanted @ np.linalg.pinv(columns) @ columns, wanted, 0, 1e-9))


def independent(dimensions: Floats, order: list[int]) -> tuple[int, ...]:
    """Return each column in `order` that the columns before it cannot form."""
    chosen: list[int] = []
    # Of columns with the same dimensions, only the first can be chosen.
    firsts = np.sort(np.unique(dimensions[order], axis=0, return_index=True)[1])
    for column in (order[first] for first in firsts):
        if not can_form(dimensions[column], dimensions[chosen]):
            chosen.append(column)
    return tuple(chosen)


def repeating_sets(dimensions: Floats) -> Iterator[tuple[int, ...]]:
    """Yield all sets of repeating columns, or a sample if they may be many."""
    columns = np.flatnonzero(dimensions.any(axis=1)).tolist()
    rank = int(np.linalg.matrix_rank(dimensions)) if columns else 0
    if math.comb(len(columns), rank) <= 4 * _MOST_SETS:
        sets = combinations(columns, rank)
        yield from (s for s in sets if not s or np.linalg.matrix_rank(dimensions[[*s]]) == rank)
        return
    rng = np.random.default_rng(0)
    orders = (rng.permutation(columns).tolist() for _ in range(_MOST_SETS))
    yield from dict.fromkeys(tuple(sorted(independent(dimensions, order))) for order in orders)


def length_of(powers: Floats) -> float:
    """Estimate the nodes that products of these powers take, beyond a node for each."""
    sizes = np.abs(powers[powers != 0])
    return float(2 * len(sizes) + (sizes != 1).sum() + 2 * (sizes % 1 != 0).sum())
