"""What a formula means: NumPy's result. The kernels are tested against this."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.operators import Operator
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.traversal import fold

Floats = NDArray[np.float64]


def folded(program: Program) -> Program:
    """The program with each constant subtree as one number, which may be infinite or NaN."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        whole = (*(node for argument in arguments for node in argument), Node(operator.name))
        if any(node.name == "variable" for node in whole):
            return whole
        return (constant(evaluate(whole, np.empty((1, 0)))[0]),)

    return fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


def evaluate(
    program: Program, X: Floats, disturb: Callable[[Floats], Floats] | None = None
) -> Floats:
    """The outputs on each row of X, in its dtype. `disturb` sees each operator's result."""

    def apply(operator: Operator, arguments: list[Floats]) -> Floats:
        result = operator.numpy(np, *arguments)
        return disturb(result) if disturb else result

    with np.errstate(all="ignore"):
        # Constants are whole columns: NumPy's shortcuts for scalar powers differ at infinity.
        outputs = fold(
            program, lambda value: np.full(len(X), value, X.dtype), lambda i: X[:, i], apply
        )
    return outputs.copy() if len(program) == 1 else outputs
