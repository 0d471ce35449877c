"""This module packs programs into padded tensors, and checks that a kernel can safely read them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.operators import BY_NAME, MAX_SIZE, NODE_NAMES, OPCODES
from gpusr.expression.program import Node, Program

Array = Any
"""A NumPy or CuPy array."""

_STACK_GROWTH = np.array(
    [1 - BY_NAME[name].arity if name in BY_NAME else name != "padding" for name in NODE_NAMES],
    np.int8,
)


@dataclass(frozen=True)
class Tensors:
    opcodes: Array
    """The opcode of each node, uint8 [programs, width]."""
    operands: Array
    """The operand of each node, float64 [programs, width]."""
    lengths: Array
    """The length of each program, int32 [programs]."""

    @classmethod
    def empty(cls, xp: Any, count: int, width: int) -> "Tensors":
        """Return uninitialised tensors, for a kernel that writes the padding too."""
        return cls._allocate(xp.empty, count, width)

    @classmethod
    def zeros(cls, xp: Any, count: int, width: int) -> "Tensors":
        return cls._allocate(xp.zeros, count, width)

    @classmethod
    def _allocate(cls, make: Callable[..., Array], count: int, width: int) -> "Tensors":
        nodes = count, width
        return cls(make(nodes, np.uint8), make(nodes, np.float64), make(count, np.int32))

    def __len__(self) -> int:
        return int(self.opcodes.shape[0])

    @property
    def width(self) -> int:
        return int(self.opcodes.shape[1])

    def map(self, function: Callable[[Array], Array]) -> "Tensors":
        return Tensors(function(self.opcodes), function(self.operands), function(self.lengths))

    def __getitem__(self, rows: Any) -> "Tensors":
        return self.map(lambda array: array[rows])

    def programs(self, names: Sequence[str] = NODE_NAMES) -> list[Program]:
        """Return the programs as tuples of nodes. The tensors must be on the host."""
        rows = zip(self.opcodes.tolist(), self.operands.tolist(), self.lengths, strict=True)
        return [
            tuple(map(Node, map(names.__getitem__, opcodes[:length]), operands))
            for opcodes, operands, length in rows
        ]


def program_bytes(width: int) -> int:
    return 9 * width + 4


def pack(
    programs: Sequence[Program], width: int | None = None, opcodes: Mapping[str, int] = OPCODES
) -> Tensors:
    width = width or max(map(len, programs), default=1)
    tensors = Tensors.zeros(np, len(programs), width)
    for row, program in enumerate(programs):
        tensors.opcodes[row, : len(program)] = [opcodes[node.name] for node in program]
        tensors.operands[row, : len(program)] = [node.operand for node in program]
        tensors.lengths[row] = len(program)
    return tensors


def checked_names(variables: Iterable[str]) -> tuple[str, ...]:
    iterable = isinstance(variables, Iterable) and not isinstance(variables, str)
    names = tuple(variables) if iterable else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"variables must be a list of one or more names, not {variables!r}")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise InputError(f"the name {name!r} is used {uses} times; each variable needs its own")
    return tuple(map(str, names))


def _refuse(faults: NDArray[np.bool_], problem: str) -> None:
    if faults.any():
        program, *node = np.unravel_index(faults.argmax(), faults.shape)
        raise InputError(f"program {program}{f', node {node[0]}' if node else ''}: {problem}")


def checked_tensors(opcodes: Array, operands: Array, lengths: Array, variables: int) -> Tensors:
    """Return checked copies of a caller's NumPy arrays, with zeros beyond each program's length."""
    if opcodes.ndim != 2 or not 1 <= opcodes.shape[1] <= MAX_SIZE:
        raise InputError(
            f"opcodes must be [programs, 1 to {MAX_SIZE} nodes], not of shape {opcodes.shape}"
        )
    if operands.shape != opcodes.shape or lengths.shape != opcodes.shape[:1]:
        raise InputError(
            f"opcodes of shape {opcodes.shape} need operands of that shape and one length for "
            f"each program, not shapes {operands.shape} and {lengths.shape}"
        )
    if {opcodes.dtype.kind, lengths.dtype.kind} - set("iu") or operands.dtype.kind not in "iuf":
        raise InputError("opcodes and lengths must be integers, and operands real numbers")
    width = opcodes.shape[1]
    _refuse((lengths < 1) | (lengths > width), f"its length must be from 1 to {width}")
    live = np.arange(width) < lengths[:, None]
    _refuse(live & ((opcodes < 1) | (opcodes >= len(NODE_NAMES))), "unknown opcode")
    opcodes = np.where(live, opcodes, 0).astype(np.uint8, order="C")

    depth = _STACK_GROWTH[opcodes].cumsum(axis=1, dtype=np.int16)
    _refuse(depth < 1, "an operator lacks an argument (nodes are in postfix order)")
    _refuse(depth[:, -1] != 1, "values are left over, so it is not one tree")

    is_variable = opcodes == OPCODES["variable"]
    is_leaf = is_variable | (opcodes == OPCODES["constant"])
    operands = np.where(is_leaf, operands, 0).astype(np.float64, order="C", copy=False)
    _refuse(~np.isfinite(operands), "an operand is NaN or infinite")
    unbound = (operands < 0) | (operands >= variables) | (operands != np.floor(operands))
    _refuse(is_variable & unbound, f"a variable's index must be whole, from 0 to {variables - 1}")
    return Tensors(opcodes, operands, lengths.astype(np.int32))
