"""A `Population` holds many formulas as padded tensors, on the host or on the GPU."""

from collections.abc import Iterable, Iterator
from typing import Any, overload

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.data.arrays import checked_seed, to_host, whole_number
from gpusr.errors import InputError, unknown_name
from gpusr.expression.definitions import checked_operators
from gpusr.expression.operators import DEFAULT_OPERATORS, MAX_SIZE, OPCODES
from gpusr.expression.parsing import parse
from gpusr.expression.printing import to_text
from gpusr.expression.tensors import (
    Array,
    Tensors,
    checked_names,
    checked_tensors,
    pack,
    program_bytes,
)
from gpusr.search.grammar import MAX_PROGRAMS, Grammar
from gpusr.spec.constraints.syntax import Syntax

_DEVICES = ("cpu", "cuda")


def _backend_of(device: str) -> Backend:
    if device not in _DEVICES:
        raise unknown_name("device", device, _DEVICES)
    return choose_backend(device)


class Population:
    """A `Population` is an immutable batch of formulas, each a row of nodes in postfix order.

    The constructor checks and copies a caller's own tensors. `opcodes` is [programs, max_size],
    with numbers from `Population.opcode`. `operands` has the same shape, and holds a constant's
    value or a variable's index. `lengths` gives the number of nodes in each row.
    """

    def __init__(
        self, opcodes: Any, operands: Any, lengths: Any, *, variables: Iterable[str]
    ) -> None:
        names = checked_names(variables)
        tensors = checked_tensors(
            to_host(opcodes, "opcodes"),
            to_host(operands, "operands"),
            to_host(lengths, "lengths"),
            len(names),
        )
        self._adopt(tensors, names, _backend_of("cpu"))

    def _adopt(self, tensors: Tensors, variables: tuple[str, ...], backend: Backend) -> None:
        self._tensors, self._variables, self._backend = tensors, variables, backend
        if backend.name == "cpu":
            tensors.map(lambda array: array.setflags(write=False))

    @classmethod
    def _from_valid_tensors(
        cls, tensors: Tensors, variables: tuple[str, ...], backend: Backend
    ) -> "Population":
        population = cls.__new__(cls)
        population._adopt(tensors, variables, backend)
        return population

    @classmethod
    def parse(
        cls, formulas: Iterable[str], variables: Iterable[str], *, max_size: int | None = None
    ) -> "Population":
        """Read formulas in Python's syntax. `max_size` defaults to that of the longest."""
        names = checked_names(variables)
        limit = MAX_SIZE if max_size is None else whole_number(max_size, "max_size", 1, MAX_SIZE)
        texts = [formulas] if isinstance(formulas, str) else formulas
        programs = [parse(text, names, limit) for text in texts]
        return cls._from_valid_tensors(pack(programs, max_size), names, _backend_of("cpu"))

    @classmethod
    def random(
        cls,
        count: int,
        variables: Iterable[str],
        *,
        operators: Iterable[str] = DEFAULT_OPERATORS,
        min_size: int = 1,
        max_size: int = 31,
        seed: int | None = None,
        device: str = "cpu",
    ) -> "Population":
        """Return random trees whose sizes are uniform in a range.

        A seed gives the same trees on any device.
        """
        names = checked_names(variables)
        count = whole_number(count, "the number of programs", 0, MAX_PROGRAMS)
        max_size = whole_number(max_size, "max_size", 1, MAX_SIZE)
        min_size = whole_number(min_size, "min_size", 1, max_size)
        backend = _backend_of(device)
        constraints = Syntax(checked_operators(operators))
        if constraints.alphabet.defined:
            raise InputError("a Population holds only built-in operators, and no definitions")
        backend.require(count * program_bytes(max_size), "lower the count or max_size")
        grammar = Grammar(backend, constraints, len(names))
        tensors = Tensors.empty(backend.xp, count, max_size)
        grammar.generate(tensors, min_size, max_size, checked_seed(seed))
        return cls._from_valid_tensors(tensors, names, backend)

    @staticmethod
    def opcode(name: str) -> int:
        """Return the number of an operator, "constant" or "variable".

        The numbers may change between releases.
        """
        if name not in OPCODES:
            raise unknown_name("operator", name, OPCODES)
        return OPCODES[name]

    def _public_array(self, array: Array) -> Array:
        # CuPy has no read-only arrays, and an edit could send a kernel out of bounds.
        return array.view() if self.device == "cpu" else self._backend.xp.copy(array)

    @property
    def opcodes(self) -> Array:
        return self._public_array(self._tensors.opcodes)

    @property
    def operands(self) -> Array:
        return self._public_array(self._tensors.operands)

    @property
    def lengths(self) -> Array:
        return self._public_array(self._tensors.lengths)

    @property
    def variables(self) -> tuple[str, ...]:
        return self._variables

    @property
    def device(self) -> str:
        return self._backend.name

    def to(self, device: str) -> "Population":
        """Return the same programs on "cpu" or "cuda"."""
        backend = _backend_of(device)
        if device == "cpu" == self.device or backend is self._backend:
            return self
        tensors = self._tensors.map(self._backend.download).map(backend.upload)
        return self._from_valid_tensors(tensors, self._variables, backend)

    def formulas(self) -> list[str]:
        """Return texts that `parse` reads back to exactly these programs."""
        programs = self._tensors.map(self._backend.download).programs()
        return [to_text(program, self._variables) for program in programs]

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[str]:
        return iter(self.formulas())

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | Array) -> "Population": ...
    def __getitem__(self, index: Any) -> "str | Population":
        """Return one formula as text, or the population that a slice, indices or a mask select."""
        if isinstance(index, int | np.integer):
            if not -len(self) <= int(index) < len(self):
                raise IndexError(f"there is no program {index} in a population of {len(self)}")
            row = int(index) % len(self)
            return self[row : row + 1].formulas()[0]
        xp = self._backend.xp
        if not isinstance(index, slice):
            # NumPy checks the bounds. CuPy would wrap around.
            chosen = to_host(index, "index")
            index = self._backend.upload(
                np.arange(len(self))[chosen if chosen.size else []].ravel()
            )
        selected = self._tensors[index].map(xp.copy)
        return self._from_valid_tensors(selected, self._variables, self._backend)

    def __getstate__(self) -> dict[str, Any]:
        # Pickle text, because opcodes may change between releases and the reader may have no GPU.
        return {
            "formulas": self.formulas(),
            "variables": self._variables,
            "max_size": self._tensors.width,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.parse(**state)))

    def __repr__(self) -> str:
        shown = [*self[:5], "..."] if len(self) > 5 else self
        return "\n  ".join([f"Population of {len(self):,} on {self.device}", *shown])
