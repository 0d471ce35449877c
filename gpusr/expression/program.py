"""One formula, as a tuple of nodes in postfix order."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from gpusr.expression.operators import BY_NAME, Operator, operator_named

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
            operator = operator_named(name)
            stack[-operator.arity :] = [on_operator(operator, stack[-operator.arity :])]
    return stack[0]


def nesting(program: Program, uncounted: Collection[str]) -> int:
    """How deep the other operators lie in each other."""

    def apply(operator: Operator, depths: list[int]) -> int:
        return max(depths) + (operator.name not in uncounted)

    return fold(program, lambda _: 0, lambda _: 0, apply)


def expanded_size(program: Program) -> int:
    def apply(operator: Operator, sizes: list[int]) -> int:
        parts = (sizes[int(n.operand)] if n.name == "variable" else 1 for n in operator.body)
        return sum(parts) or 1 + sum(sizes)

    return fold(program, lambda _: 1, lambda _: 1, apply)


def definitions_in(program: Program) -> tuple[str, ...]:
    """Those of the user's operators that it calls."""
    names = (name for name, _ in program if name not in ("constant", "variable", *BY_NAME))
    return tuple(dict.fromkeys(names))


def expanded(program: Program) -> Program:
    """With each of the user's operators replaced by its formula."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        if not operator.body:
            return (*(node for argument in arguments for node in argument), Node(operator.name))
        parts = (arguments[int(n.operand)] if n.name == "variable" else (n,) for n in operator.body)
        return tuple(node for part in parts for node in part)

    return fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


def top_level_parts(program: Program, joins: Collection[str]) -> list[Program]:
    """The subtrees that only operators among `joins` lie above, from left to right."""

    def apply(operator: Operator, arguments: list[tuple[Program, list[Program]]]) -> Any:
        whole = (*(node for argument, _ in arguments for node in argument), Node(operator.name))
        joined = [part for _, parts in arguments for part in parts]
        return whole, joined if operator.name in joins else [whole]

    def leaf(node: Node) -> tuple[Program, list[Program]]:
        return (node,), [(node,)]

    return fold(program, lambda c: leaf(constant(c)), lambda i: leaf(Node("variable", i)), apply)[1]


def renumbered(program: Program, places: Mapping[int, int]) -> Program:
    """With each variable's index replaced."""
    return tuple(
        Node("variable", places[int(node.operand)]) if node.name == "variable" else node
        for node in program
    )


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
