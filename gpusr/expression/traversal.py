"""This module has the walks over a program's tree that need to know each node's operator."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, TypeVar

from gpusr.expression.operators import BY_NAME, MAX_BODY, Operator
from gpusr.expression.program import Node, Program, constant, substituted
from gpusr.expression.syntax import Parser, split_definition

T = TypeVar("T")


def operator_named(name: str) -> Operator:
    """Look up an operator. The name of a user's operator is its whole definition."""
    return BY_NAME.get(name) or _defined_operator(name)


@lru_cache(maxsize=256)
def _defined_operator(name: str) -> Operator:
    _, parameters, formula = split_definition(name)
    body = Parser(parameters, MAX_BODY).parse(formula)

    def value(numpy: Any, *arguments: Any) -> Any:
        return fold(
            body,
            lambda number: numpy.full_like(arguments[0], number),
            arguments.__getitem__,
            lambda operator, values: operator.numpy(numpy, *values),
        )

    def symbolic(sympy: Any, *arguments: Any) -> Any:
        return fold(body, sympy.Float, arguments.__getitem__, lambda op, xs: op.sympy(sympy, *xs))

    return Operator(name, len(parameters), value, symbolic, body)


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
    """Return the greatest depth of nested operators, leaving out the `uncounted` ones."""

    def apply(operator: Operator, depths: list[int]) -> int:
        return max(depths) + (operator.name not in uncounted)

    return fold(program, lambda _: 0, lambda _: 0, apply)


def expanded_size(program: Program) -> int:
    def apply(operator: Operator, sizes: list[int]) -> int:
        parts = (sizes[int(n.operand)] if n.name == "variable" else 1 for n in operator.body)
        return sum(parts) or 1 + sum(sizes)

    return fold(program, lambda _: 1, lambda _: 1, apply)


def expanded(program: Program) -> Program:
    """Return the program with each of the user's operators replaced by its formula."""

    def apply(operator: Operator, arguments: list[Program]) -> Program:
        if not operator.body:
            return (*(node for argument in arguments for node in argument), Node(operator.name))
        return substituted(operator.body, arguments.__getitem__)

    return fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


def subtree(program: Program, root: int) -> Program:
    """Return the node at this index, with all that lies below it."""
    start, missing = root + 1, 1
    while missing:
        start -= 1
        name = program[start].name
        missing += -1 if name in ("constant", "variable") else operator_named(name).arity - 1
    return program[start : root + 1]


def first_factor_size(program: Program) -> int:
    """Return the number of nodes in the leftmost factor of a product or a quotient."""
    end = len(program)
    while program[end - 1].name in ("mul", "div"):
        end -= 1 + len(subtree(program, end - 2))
    return end


def top_level_parts(program: Program, joins: Collection[str]) -> list[Program]:
    """Split the program at the operators in `joins` at its top, and return the parts in order."""
    parts, end, waiting = [], len(program), 1
    while waiting:
        if (name := program[end - 1].name) in joins:
            end, waiting = end - 1, waiting + operator_named(name).arity - 1
        else:
            parts.append(part := subtree(program, end - 1) if waiting > 1 else program[:end])
            end, waiting = end - len(part), waiting - 1
    return parts[::-1]
