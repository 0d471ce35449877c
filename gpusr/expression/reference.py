"""This module evaluates formulas in NumPy, the reference that the kernels are tested against."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.operators import Operator
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.traversal import fold

Floats = NDArray[np.float64]

# A long table is taken in blocks, whose values stay in a core's cache.
_BLOCK_ROWS = 8192


def folded(program: Program) -> Program:
    """Return the program with each constant subtree as one number, which may be inf or NaN."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        whole = (*(node for argument in arguments for node in argument), Node(operator.name))
        if any(node.name == "variable" for node in whole):
            return whole
        return (constant(evaluate(whole, np.empty((1, 0)))[0]),)

    return fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


def evaluate(
    program: Program, X: Floats, disturb: Callable[[Floats], Floats] | None = None
) -> Floats:
    """Return the outputs on each row of X, in its dtype. `disturb` maps each operator's result."""
    if len(X) > _BLOCK_ROWS and not disturb:
        return evaluate_all([program], X)[0]

    def apply(operator: Operator, arguments: list[Floats]) -> Floats:
        result = operator.numpy(np, *arguments)
        return disturb(result) if disturb else result

    with np.errstate(all="ignore"):
        # Constants are whole columns: NumPy's shortcuts for scalar powers differ at infinity.
        outputs = fold(
            program, lambda value: np.full(len(X), value, X.dtype), lambda i: X[:, i], apply
        )
    return outputs.copy() if len(program) == 1 else outputs


def evaluate_all(programs: Sequence[Program], X: Floats, threads: int = 1) -> list[Floats]:
    """Return what `evaluate` gives for each program, computing shared subtrees only once."""
    places: dict[Hashable, int] = {}
    steps: list[tuple[Callable[..., Floats], list[int]]] = []

    def place_of(key: Hashable, step: Callable[..., Floats], arguments: list[int]) -> int:
        """Return the place of a step's value, adding the step if it is new. Place 0 is the rows."""
        if key not in places:
            steps.append((step, arguments))
            places[key] = len(steps)
        return places[key]

    def of_constant(value: float) -> int:
        # The key is text, which tells 0.0 from -0.0.
        return place_of(repr(value), lambda rows: np.full(len(rows), value, X.dtype), [0])

    def of_variable(index: int) -> int:
        return place_of(index, lambda rows: np.ascontiguousarray(rows[:, index]), [0])

    def of_operator(operator: Operator, arguments: list[int]) -> int:
        return place_of((operator.name, *arguments), partial(operator.numpy, np), arguments)

    roots = [fold(program, of_constant, of_variable, of_operator) for program in programs]
    last_uses = {i: place for place, (_, used) in enumerate(steps, 1) for i in used}
    last_uses |= dict.fromkeys(roots, 0)
    outputs = [np.empty(len(X), X.dtype) for _ in programs]

    def fill(first: int) -> None:
        rows = slice(first, first + _BLOCK_ROWS)
        values = {0: X[rows]}
        with np.errstate(all="ignore"):
            for place, (step, used) in enumerate(steps, 1):
                values[place] = step(*(values[i] for i in used))
                for done in {i for i in used if last_uses[i] == place}:
                    del values[done]
        for column, root in zip(outputs, roots, strict=True):
            column[rows] = values[root]

    firsts = range(0, len(X), _BLOCK_ROWS)
    with ThreadPoolExecutor(threads, "gpusr") as pool:
        [*(pool.map if min(threads, len(firsts)) > 1 else map)(fill, firsts)]
    return outputs
