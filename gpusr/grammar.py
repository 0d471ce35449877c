"""The operators and variables that random programs are drawn from."""

import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpusr.arrays import whole_number
from gpusr.backends.base import Backend
from gpusr.errors import InputError, unknown_name
from gpusr.expression.operators import BY_NAME, OPCODES
from gpusr.expression.tensors import Tensors

MAX_PROGRAMS = 2**31 - 1
# The time that a tree edit takes for each node, in node evaluations.
EDIT_COST = 200


def checked_operators(names: Iterable[str]) -> tuple[str, ...]:
    """In the table's order, so that a seed's result does not depend on how they were listed."""
    iterable = isinstance(names, Iterable) and not isinstance(names, str)
    chosen = list(names) if iterable else []
    if not chosen:
        raise InputError(f"operators must be a list of one or more names, not {names!r}")
    for name in chosen:
        if not isinstance(name, str) or name not in BY_NAME:
            raise unknown_name("operator", name, BY_NAME)
    return tuple(name for name in OPCODES if name in chosen)


def checked_seed(seed: int | None) -> int:
    return (
        secrets.randbits(63)
        if seed is None
        else whole_number(seed, "the seed (random_state)", 0, 2**63 - 1)
    )


class Grammar:
    def __init__(self, backend: Backend, operators: Iterable[str], variables: int) -> None:
        names = checked_operators(operators)
        self._backend = backend
        self._unary = sum(BY_NAME[name].arity == 1 for name in names)
        self.arguments: dict[str, Any] = {
            "operators": backend.upload(np.array([OPCODES[name] for name in names], np.uint8)),
            "unary": self._unary,
            "binary": len(names) - self._unary,
            "variables": variables,
        }
        self.allowed = sum(1 << OPCODES[name] for name in (*names, "constant", "variable"))
        """A bit for each opcode."""

    def generate(self, programs: Tensors, min_size: int, max_size: int, seed: int) -> None:
        """Fill the tensors with random trees, whose sizes are uniform over the possible ones."""
        if not self._unary:
            if min_size == max_size and min_size % 2 == 0:
                raise InputError(f"binary operators alone make no tree of {min_size} nodes")
            min_size, max_size = min_size | 1, (max_size - 1) | 1
        self._backend.launch(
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
