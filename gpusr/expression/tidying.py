"""This module rewrites single nodes as people write them: a - 2 for a + -2, and x**2 for x*x."""

from collections.abc import Collection, Iterator

from gpusr.expression.operators import Operator
from gpusr.expression.program import Node, Program, constant, with_signed_numbers
from gpusr.expression.traversal import fold

_ONE, _MINUS_ONE = (constant(1),), (constant(-1),)
_POWERS = {2.0: "square", 3.0: "cube", 0.5: "sqrt", -1.0: "inv"}

_Signed = tuple[Program, Program | None]
"""A subtree, and the same without its leading minus if it has one."""


def _number(program: Program) -> float | None:
    return program[0].operand if len(program) == 1 and program[0].name == "constant" else None


def _without_minus(program: Program) -> Program | None:
    """Return the program's negative if it starts with a minus sign, and otherwise None."""

    def apply(operator: Operator, arguments: list[_Signed]) -> _Signed:
        (first, positive), *others = arguments
        rest = (*(node for argument, _ in others for node in argument), Node(operator.name))
        if operator.name == "neg":
            return (*first, *rest), first
        is_product = operator.name in ("mul", "div")
        return (*first, *rest), (*positive, *rest) if positive and is_product else None

    def number(value: float) -> _Signed:
        return (constant(value),), (constant(-value),) if value < 0 else None

    return fold(program, number, lambda index: ((Node("variable", index),), None), apply)[1]


def with_plain_signs(program: Program) -> Program:
    """Return the program with -2 for -(2), and a - 2 for a + -2. Its values stay the same."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        name = operator.name
        if name in ("add", "sub") and (positive := _without_minus(arguments[1])):
            return (*arguments[0], *positive, Node("sub" if name == "add" else "add"))
        return (*(node for argument in arguments for node in argument), Node(name))

    signed = with_signed_numbers(program)
    return fold(signed, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


def _alternatives(name: str, left: Program, right: Program) -> Iterator[tuple[str, list[Program]]]:
    """Yield better operators with their arguments. An empty name stands for the argument itself."""
    if name in ("mul", "div", "pow") and right == _ONE:
        yield "", [left]
    if name == "mul":
        for factor, other in ((left, right), (right, left)):
            if factor in (_ONE, _MINUS_ONE):
                yield "" if factor == _ONE else "neg", [other]
        if left == right:
            yield "square", [left]
            yield "pow", [left, (constant(2),)]
    if name == "pow" and (exponent := _number(right)) is not None:
        if exponent in _POWERS:
            yield _POWERS[exponent], [left]
        if exponent == 0.25 and left[-1].name == "square":
            yield "sqrt", [(*left, Node("sqrt"))]
    if name in ("add", "sub") and (positive := _without_minus(right)):
        yield "sub" if name == "add" else "add", [left, positive]
    if name == "add" and left[-1].name == "neg":
        yield "sub", [right, left[:-1]]


def tidy(program: Program, allowed: Collection[str]) -> Program:
    """Return the program tidied with the `allowed` operators. Values change only by rounding."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        name = operator.name
        better = _alternatives(name, *arguments) if len(arguments) == 2 else ()
        name, arguments = next(
            (choice for choice in better if choice[0] in allowed or not choice[0]),
            (name, arguments),
        )
        nodes = tuple(node for argument in arguments for node in argument)
        return (*nodes, Node(name)) if name else nodes

    tidier = fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)
    return program if tidier == program else tidy(tidier, allowed)
