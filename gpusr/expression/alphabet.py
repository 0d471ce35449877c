"""This module assigns a search's opcodes: first the built-in ones, then the user's operators'."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpusr.expression.operators import BY_NAME, MAX_BODY, MAX_DEFINED, NODE_NAMES, OPCODES
from gpusr.expression.program import Program
from gpusr.expression.tensors import Tensors, checked_tensors, pack
from gpusr.expression.traversal import operator_named

# This layout matches `Body` in cuda_kernels/core/trees.h.
_BODY = np.dtype(
    [("operands", "f8", MAX_BODY), ("length", "i4"), ("opcodes", "u1", MAX_BODY)], align=True
)


class Alphabet:
    def __init__(self, operators: Iterable[str] = ()) -> None:
        self.defined = tuple(name for name in operators if name not in BY_NAME)
        self.names = list(NODE_NAMES)
        """The name of each opcode."""
        for arity in (2, 1):
            names = [name for name in self.defined if operator_named(name).arity == arity]
            self.names += names + [""] * (MAX_DEFINED - len(names))
        self.opcodes = {name: opcode for opcode, name in enumerate(self.names) if name}
        bodies = np.zeros(2 * MAX_DEFINED, _BODY)
        for name in self.defined:
            body = pack([operator_named(name).body], MAX_BODY)
            slot = self.opcodes[name] - len(OPCODES)
            bodies[slot] = body.operands[0], body.lengths[0], body.opcodes[0]
        self.bodies = bodies.view(np.uint8) if self.defined else None

    def pack(self, programs: Sequence[Program], width: int | None = None) -> Tensors:
        return pack(programs, width, self.opcodes)

    def programs(self, tensors: Tensors) -> list[Program]:
        return tensors.programs(self.names)

    def stored(self, tensors: Tensors) -> dict[str, Any]:
        """Return the host tensors without their padding, and with the names of their opcodes."""
        live = np.arange(tensors.width) < tensors.lengths[:, None]
        nodes = {"opcodes": tensors.opcodes[live], "operands": tensors.operands[live]}
        return {"names": self.names, "lengths": tensors.lengths.copy(), **nodes}

    def restored(self, stored: dict[str, Any], width: int, variables: int) -> Tensors:
        """Invert `stored`, and check the programs, because a kernel trusts its input."""
        lengths = stored["lengths"]
        tensors = Tensors.zeros(np, len(lengths), width)
        live = np.arange(width) < lengths[:, None]
        renumbered = np.array([self.opcodes.get(name, 0) for name in stored["names"]])
        tensors.opcodes[live] = renumbered[stored["opcodes"]]
        tensors.operands[live] = stored["operands"]
        of_same_arity = [OPCODES["add"], OPCODES["neg"]]
        stand_ins = np.append(np.arange(len(OPCODES)), np.repeat(of_same_arity, MAX_DEFINED))
        checked = checked_tensors(stand_ins[tensors.opcodes], tensors.operands, lengths, variables)
        return Tensors(tensors.opcodes, checked.operands, checked.lengths)


BUILT_IN = Alphabet()
