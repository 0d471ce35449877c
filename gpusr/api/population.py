"""A `Population` holds many formulas as padded tensors, on the host or on the GPU."""

import reprlib
from collections.abc import Iterable, Iterator
from itertools import accumulate
from numbers import Real
from typing import Any, overload

import numpy as np

from gpusr.api.randomness import Seed, Stream, drawn_seed
from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.backends.signatures import MUTATIONS
from gpusr.data.arrays import to_host, whole_number
from gpusr.errors import InputError, unknown_name
from gpusr.evaluation.bulk_parsing import parse_all
from gpusr.expression.definitions import checked_operators
from gpusr.expression.operators import DEFAULT_OPERATORS, MAX_SIZE, OPCODES
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program
from gpusr.expression.tensors import (
    Array,
    Tensors,
    checked_names,
    checked_tensors,
    program_bytes,
)
from gpusr.search.breeding import Parents, breed
from gpusr.search.grammar import MAX_PROGRAMS, Grammar
from gpusr.spec.constraints.syntax import Syntax

_DEVICES = ("cpu", "cuda")
# A selection shares the tensors of a population up to this many times its size, and so keeps them
# in memory. It is copied from a larger one.
_MOST_SHARED = 4


def _backend_of(device: str) -> Backend:
    if device not in _DEVICES:
        raise unknown_name("device", device, _DEVICES)
    return choose_backend(device)


def _built_in(operators: Iterable[str]) -> Syntax:
    syntax = Syntax(checked_operators(operators))
    if syntax.alphabet.defined:
        raise InputError("a Population holds only built-in operators, and no definitions")
    return syntax


def _listed(texts: Any) -> list[Any]:
    return [*texts] if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]


def _probability(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"probability must be a number from 0 to 1, not {value!r}")
    return float(value)


def checked_population(population: Any) -> "Population":
    if not isinstance(population, Population):
        raise InputError(
            f"expected a Population, not {type(population).__name__}: "
            "see Population.parse, and population[[i]] for a population of one"
        )
    return population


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
        self._adopt(Parents(tensors), names, _backend_of("cpu"))

    def _adopt(
        self,
        members: Parents,
        variables: tuple[str, ...],
        backend: Backend,
        operators: tuple[str, ...] = (),
    ) -> "Population":
        """Take up valid tensors, and the `operators` that random programs were drawn from."""
        self._members, self._variables, self._backend = members, variables, backend
        self._operators = operators
        if backend.name == "cpu":
            members.programs.map(lambda array: array.setflags(write=False))
        return self

    def _like(self, tensors: Tensors, rows: Array = None) -> "Population":
        members, traits = Parents(tensors, rows), (self._variables, self._backend, self._operators)
        return self.__new__(type(self))._adopt(members, *traits)

    @property
    def _tensors(self) -> Tensors:
        """Return the programs in order. A selection is copied only now."""
        if (members := self._members).rows is not None:
            members = self._members = self._like(members.programs[members.rows])._members
        return members.programs

    @classmethod
    def parse(
        cls, formulas: Iterable[str], variables: Iterable[str], *, max_size: int | None = None
    ) -> "Population":
        """Read formulas in Python's syntax. `max_size` defaults to that of the longest."""
        names = checked_names(variables)
        width = None if max_size is None else whole_number(max_size, "max_size", 1, MAX_SIZE)
        texts, cpu = _listed(formulas), _backend_of("cpu")
        return cls.__new__(cls)._adopt(Parents(parse_all(cpu, texts, names, width)), names, cpu)

    @classmethod
    def random(
        cls,
        count: int,
        variables: Iterable[str],
        *,
        operators: Iterable[str] = DEFAULT_OPERATORS,
        min_size: int = 1,
        max_size: int = 31,
        seed: Seed = None,
        device: str = "cpu",
    ) -> "Population":
        """Return random trees whose sizes are uniform in a range.

        A seed gives the same trees on any device.
        """
        names = checked_names(variables)
        count = whole_number(count, "the number of programs", 0, MAX_PROGRAMS)
        max_size = whole_number(max_size, "max_size", 1, MAX_SIZE)
        min_size = whole_number(min_size, "min_size", 1, max_size)
        backend, syntax = _backend_of(device), _built_in(operators)
        backend.require(count * program_bytes(max_size), "lower the count or max_size")
        tensors = Tensors.empty(backend.xp, count, max_size)
        Grammar(backend, syntax, len(names)).generate(tensors, min_size, max_size, drawn_seed(seed))
        return cls.__new__(cls)._adopt(Parents(tensors), names, backend, syntax.operators)

    @staticmethod
    def concatenate(populations: Iterable["Population"]) -> "Population":
        """Return the programs of all, in order, with the greatest `max_size` among them."""
        is_list = isinstance(populations, Iterable) and not isinstance(populations, Population)
        if not (is_list and (parts := [*map(checked_population, populations)])):
            raise InputError("concatenate takes a list of one or more populations")
        first, width = parts[0], max(part.max_size for part in parts)
        for part in parts:
            first._check_alike(part)
        backend, count = first._backend, sum(map(len, parts))
        backend.require(count * program_bytes(width), "join fewer programs")
        is_ragged = any(part.max_size < width for part in parts)
        tensors = (Tensors.zeros if is_ragged else Tensors.empty)(backend.xp, count, width)
        for part, stop in zip(parts, accumulate(map(len, parts)), strict=True):
            place = tensors[stop - len(part) : stop]
            place.opcodes[:, : part.max_size] = part._tensors.opcodes
            place.operands[:, : part.max_size] = part._tensors.operands
            place.lengths[:] = part._tensors.lengths
        joined = first._like(tensors)
        joined._operators = tuple(sorted({name for part in parts for name in part._operators}))
        return joined

    def crossover(
        self,
        fathers: "Population",
        seed: Seed = None,
        *,
        probability: float = 1.0,
        max_size: int | None = None,
    ) -> "Population":
        """Return a child of each program, with one subtree replaced by one of its father's.

        A child is crossed with this `probability`, and is otherwise a copy. It keeps to the
        mothers' `max_size`, unless a greater one is given.
        """
        self._check_alike(checked_population(fathers))
        if len(fathers) != len(self):
            raise InputError(
                f"there are {len(self):,} mothers and {len(fathers):,} fathers: each needs one"
            )
        draw, chance = (drawn_seed(seed), Stream.CROSSOVER), _probability(probability)
        return self._children(fathers, Syntax(()), max_size, *draw, crossover_probability=chance)

    def mutate(
        self,
        seed: Seed = None,
        *,
        kinds: Iterable[str] = MUTATIONS,
        operators: Iterable[str] | None = None,
        probability: float = 1.0,
        max_size: int | None = None,
    ) -> "Population":
        """Return a child of each program, with one mutation of one of these `kinds`.

        New nodes come from `operators`, which default to those given to `random`, or else to its
        defaults. `probability` and `max_size` are as in `crossover`.
        """
        if not (names := _listed(kinds)):
            raise InputError(f"kinds must name one or more of: {', '.join(MUTATIONS)}")
        for name in names:
            if name not in MUTATIONS:
                raise unknown_name("kind of mutation", name, MUTATIONS)
        syntax = _built_in(self._operators or DEFAULT_OPERATORS if operators is None else operators)
        edit = {"mutations": names, "mutation_probability": _probability(probability)}
        return self._children(self, syntax, max_size, drawn_seed(seed), Stream.MUTATION, **edit)

    def _children(
        self, fathers: "Population", syntax: Syntax, max_size: int | None, *draw: int, **edit: Any
    ) -> "Population":
        backend, width = self._backend, self.max_size if max_size is None else max_size
        width = whole_number(width, "the children's max_size", self.max_size, MAX_SIZE)
        backend.require(len(self) * program_bytes(width), "breed fewer programs at a time")
        grammar = Grammar(backend, syntax, len(self._variables))
        children = Tensors.empty(backend.xp, len(self), width)
        breed(grammar, children, self._members, fathers._members, *draw, **edit)
        return self._like(children)

    def _check_alike(self, other: "Population") -> None:
        if other._variables != self._variables:
            shown = (reprlib.repr([*each._variables]) for each in (self, other))
            raise InputError(
                "the populations have different variables, {} and {}: "
                "they need the same names in the same order".format(*shown)
            )
        if not other._is_on(self._backend):
            places = {self.device, other.device}
            raise InputError(
                f"the populations are on different devices ({' and '.join(sorted(places))}): "
                f"move one with .to({self.device!r})"
            )

    def _is_on(self, backend: Backend) -> bool:
        return backend is self._backend or backend.name == "cpu" == self.device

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
    def max_size(self) -> int:
        return self._members.programs.width

    @property
    def variables(self) -> tuple[str, ...]:
        return self._variables

    @property
    def device(self) -> str:
        return self._backend.name

    def to(self, device: str) -> "Population":
        """Return the same programs on "cpu" or "cuda"."""
        backend = _backend_of(device)
        if self._is_on(backend):
            return self
        tensors = self._tensors.map(self._backend.download).map(backend.upload)
        moved = self.__new__(type(self))
        return moved._adopt(Parents(tensors), self._variables, backend, self._operators)

    def formulas(self) -> list[str]:
        """Return texts that `parse` reads back to exactly these programs."""
        programs = self._tensors.map(self._backend.download).programs()
        return [to_text(program, self._variables) for program in programs]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self.formulas())

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | Array) -> "Population": ...
    def __getitem__(self, index: Any) -> "str | Population":
        """Return one formula as text, or the population that a slice, indices or a mask select."""
        if isinstance(index, slice):
            return self._like(self._tensors[index].map(self._backend.xp.copy))
        if isinstance(index, int) or getattr(index, "shape", None) == ():
            return to_text(self._program(to_host(index, "index").item()), self._variables)
        rows, tensors = self._checked_rows(index), self._tensors
        is_shared = _MOST_SHARED * len(rows) >= len(tensors)
        return self._like(tensors, rows) if is_shared else self._like(tensors[rows])

    def _program(self, row: Any) -> Program:
        if not (type(row) is int and -len(self) <= row < len(self)):
            raise IndexError(f"there is no program {row} in a population of {len(self)}")
        return self._tensors[row : row + 1 or None].map(self._backend.download).programs()[0]

    def _checked_rows(self, index: Any) -> Array:
        """Return the rows that indices or a mask select, as a new array on the device."""
        backend = self._backend
        is_list = isinstance(index, backend.xp.ndarray) and len(index.shape) == 1 and len(index)
        if is_list and index.dtype.kind == "i":
            rows = index.astype(np.int64)
            # As an unsigned number, a negative index is too large.
            if int(rows.view(np.uint64).max()) < len(self):
                return rows
        # NumPy checks the bounds. CuPy would wrap around.
        chosen = to_host(index, "index")
        return backend.upload(np.arange(len(self))[chosen if chosen.size else []].ravel())

    def __getstate__(self) -> dict[str, Any]:
        # Pickle text, because opcodes may change between releases and the reader may have no GPU.
        return {
            "formulas": self.formulas(),
            "variables": self._variables,
            "max_size": self.max_size,
            "operators": self._operators,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        parsed = self.parse(state["formulas"], state["variables"], max_size=state["max_size"])
        vars(self).update(vars(parsed), _operators=state.get("operators", ()))

    def __repr__(self) -> str:
        shown = [*self[:5], "..."] if len(self) > 5 else self
        return "\n  ".join([f"Population of {len(self):,} on {self.device}", *shown])
