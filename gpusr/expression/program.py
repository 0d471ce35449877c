"""This module defines `Program`, which is one formula as a tuple of nodes in postfix order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar, cast

from gpusr.expression.fitted import Fitted
from gpusr.expression.operators import BY_NAME


class Node(NamedTuple):
    name: str
    operand: float = 0.0
    """A constant's value, or a variable's index."""


Program = tuple[Node, ...]
P = TypeVar("P", bound=Program)
"""A program's type, for a function whose result is over the same variables as its argument."""


def constant(value: float) -> Node:
    return Node("constant", value if type(value) is Fitted else float(value))


def constants_in(program: Program) -> list[float]:
    return [value for name, value in program if name == "constant"]


def definitions_in(program: Program) -> tuple[str, ...]:
    """Return the user's own operators that the program calls."""
    names = (name for name, _ in program if name not in ("constant", "variable", *BY_NAME))
    return tuple(dict.fromkeys(names))


def variables_in(program: Program) -> list[int]:
    return sorted({int(index) for name, index in program if name == "variable"})


def substituted(program: Program, meaning: Callable[[int], Program]) -> Program:
    """Return the program with each variable replaced by the program that `meaning` gives it."""
    parts = (meaning(int(node.operand)) if node.name == "variable" else (node,) for node in program)
    return tuple(node for part in parts for node in part)


def renumbered(program: Program, places: Mapping[int, int]) -> Program:
    """Return the program with each variable's index replaced by its entry in `places`."""
    return substituted(program, lambda index: (Node("variable", places[index]),))


def on_columns(program: Program, columns: Sequence[int]) -> Program:
    """Return the program for a table that has only these columns, in this order."""
    return renumbered(program, {column: place for place, column in enumerate(columns)})


def scaled(program: P, slope: float, intercept: float) -> P:
    """Return slope*program + intercept, leaving out a slope of 1 or an intercept of 0."""
    nodes: Program = program if slope == 1 else (constant(slope), *program, Node("mul"))
    if intercept:
        nodes = (*nodes, constant(abs(intercept)), Node("add" if intercept > 0 else "sub"))
    return cast(P, nodes)


def round_constants(program: P, digits: int) -> P:
    rounded = (
        constant(float(f"{node.operand:.{digits}g}")) if node.name == "constant" else node
        for node in program
    )
    return cast(P, tuple(rounded))


def without_marks(program: P) -> P:
    """Return the program with a plain number for each `Fitted` one."""
    nodes = (constant(float(n.operand)) if type(n.operand) is Fitted else n for n in program)
    return cast(P, tuple(nodes))


def with_signed_numbers(program: Program) -> Program:
    """Return the program with -2.5 in place of -(2.5), which is what a template's -k becomes."""
    nodes: list[Node] = []
    for node in program:
        is_sign = node.name == "neg" and nodes[-1].name == "constant"
        nodes.append(constant(-nodes.pop().operand) if is_sign else node)
    return tuple(nodes)


def joined(parts: Iterable[Program], operator: str) -> Program:
    """Return the parts combined from left to right by a binary operator."""
    return reduce(lambda left, right: (*left, *right, Node(operator)), parts)


def stored_programs(programs: Iterable[Program]) -> list[Any]:
    """Return the programs as lists, which JSON can hold."""
    return [[list(node) for node in program] for program in programs]


def restored_programs(stored: list[Any]) -> list[Any]:
    """Invert `stored_programs`. The caller knows which variables the programs are over."""
    return [tuple(Node(*node) for node in program) for program in stored]
