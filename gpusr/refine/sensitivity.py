"""How a formula's outputs depend on each of its constants."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold

_STEP = 1e-8


def sensitivities(program: Program, X: Floats, varied: Sequence[bool]) -> Floats:
    """The change in each output for a relative change in a constant, [varied constants, rows].

    `varied` has an entry for each constant. A change that leaves a domain counts as none.
    """
    moves, marks = count(1), iter(varied)

    def values(constant: float) -> Floats:
        if not next(marks):
            return np.full(1, constant)
        column = np.full((sum(varied) + 1, 1), constant)
        column[next(moves)] *= 1 + _STEP
        return column

    with np.errstate(all="ignore"):
        outputs = fold(program, values, lambda i: X[:, i], lambda op, xs: op.numpy(np, *xs))
        outputs = np.broadcast_to(outputs, (sum(varied) + 1, len(X)))
        changes = (outputs[1:] - outputs[0]) / _STEP
    return np.where(np.isfinite(changes), changes, 0)
