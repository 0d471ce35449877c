"""One formula, as a tuple of nodes in postfix order."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from gpusr.expression.operators import BY_NAME, Operator

T = TypeVar("T")


class Node(NamedTuple):
    name: str
    operand: float = 0.0
    """A constant's value, or a variable's index."""


Program = tuple[Node, ...]


def constant(value: float) -> Node:
    return Node("constant", float(value))


def fold(
    program: Program,
    on_constant: Callable[[float], T],
    on_variable: Callable[[int], T],
    on_operator: Callable[[Operator, list[T]], T],
) -> T:
    """Combine values from the leaves up to the root."""
    stack: list[T] = []
    for name, operand in program:
        if name == "constant":
            stack.append(on_constant(operand))
        elif name == "variable":
            stack.append(on_variable(int(operand)))
        else:
            operator = BY_NAME[name]
            stack[-operator.arity :] = [on_operator(operator, stack[-operator.arity :])]
    return stack[0]


def top_level_parts(program: Program, joins: Collection[str]) -> list[Program]:
    """The subtrees that only operators among `joins` lie above, from left to right."""

    def apply(operator: Operator, arguments: list[tuple[Program, list[Program]]]) -> Any:
        whole = (*(node for argument, _ in arguments for node in argument), Node(operator.name))
        joined = [part for _, parts in arguments for part in parts]
        return whole, joined if operator.name in joins else [whole]

    def leaf(node: Node) -> tuple[Program, list[Program]]:
        return (node,), [(node,)]

    return fold(program, lambda c: leaf(constant(c)), lambda i: leaf(Node("variable", i)), apply)[1]


def scaled(program: Program, slope: float, intercept: float) -> Program:
    if slope != 1:
        program = (constant(slope), *program, Node("mul"))
    if intercept:
        program = (*program, constant(abs(intercept)), Node("add" if intercept > 0 else "sub"))
    return program


def round_constants(program: Program, digits: int) -> Program:
    return tuple(
        constant(float(f"{node.operand:.{digits}g}")) if node.name == "constant" else node
        for node in program
    )
