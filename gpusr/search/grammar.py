"""A `Grammar` holds the operators and variables that random programs are drawn from."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gpusr.backends.base import EDIT_COST, Backend
from gpusr.errors import InputError
from gpusr.expression.tensors import Tensors
from gpusr.expression.traversal import operator_named
from gpusr.spec.constraints.syntax import Syntax

MAX_PROGRAMS = 2**31 - 1


class Grammar:
    def __init__(
        self, backend: Backend, syntax: Syntax, variables: int, rare: Collection[str] = ()
    ) -> None:
        """Draw the `rare` operators half as often as the others."""
        self.backend, self.alphabet = backend, syntax.alphabet
        drawn = [*syntax.operators]
        if rare:
            drawn += [name for name in drawn if name not in rare]
        names = sorted(drawn, key=lambda name: operator_named(name).arity)
        opcodes, table = self.alphabet.opcodes, syntax.device_rule()
        self._unary = sum(operator_named(name).arity == 1 for name in names)
        self.arguments: dict[str, Any] = {
            "operators": backend.upload(np.array([opcodes[name] for name in names], np.uint8)),
            "unary": self._unary,
            "binary": len(names) - self._unary,
            "variables": variables,
            "constraints": None if table is None else backend.upload(table),
        }
        self.allowed = sum(1 << opcodes[name] for name in {*names, "constant", "variable"})
        """The allowed opcodes, with a bit for each."""

    def generate(self, programs: Tensors, min_size: int, max_size: int, seed: int) -> None:
        """Fill the tensors with random trees, whose sizes are uniform over the possible ones."""
        if not self._unary:
            if min_size == max_size and min_size % 2 == 0:
                raise InputError(f"binary operators alone make no tree of {min_size} nodes")
            min_size, max_size = min_size | 1, (max_size - 1) | 1
        self.backend.launch(
            "generate",
            len(programs),
            None,
            EDIT_COST * max_size,
            **vars(programs),
            **self.arguments,
            width=programs.width,
            min_size=min_size,
            max_size=max_size,
            seed=seed,
        )
