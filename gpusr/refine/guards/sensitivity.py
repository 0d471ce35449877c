"""This module measures how a formula's outputs depend on each of its constants."""

from itertools import count

import numpy as np

from gpusr.expression.operators import Operator
from gpusr.expression.program import Program, constants_in
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold

_STEP = 1e-8


def sensitivities(program: Program, X: Floats) -> Floats:
    """Return the change in each output for a relative change in a constant, [constants, rows].

    A change that leaves a domain counts as none.
    """
    moves, versions = count(1), 1 + len(constants_in(program))

    def values(constant: float) -> Floats:
        column = np.full((versions, 1), constant)
        column[next(moves)] *= 1 + _STEP
        return column

    def apply(operator: Operator, arguments: list[Floats]) -> Floats:
        if operator.name == "step":
            # A row that lies on the threshold would jump.
            arguments = [np.atleast_2d(arguments[0])[0]]
        return np.asarray(operator.numpy(np, *arguments))

    with np.errstate(all="ignore"):
        outputs = fold(program, values, lambda i: X[:, i], apply)
        outputs = np.broadcast_to(outputs, (versions, len(X)))
        changes = (outputs[1:] - outputs[0]) / _STEP
    return np.where(np.isfinite(changes), changes, 0)
