"""This module defines `Formula`, which holds trees and a table of their fitted numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.fitted import Fitted, is_per_group
from gpusr.expression.program import Node, Program, constant, restored_programs, stored_programs
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template
from gpusr.expression.traversal import subtree

Mask = NDArray[np.bool_]

_RANKED_GROUPS = 1024


def steps_in(program: Program) -> Iterator[tuple[int, Program]]:
    """Yield the first place and the nodes of each step's argument."""
    for place, (name, _) in enumerate(program):
        if name == "step":
            yield place - len(argument := subtree(program, place - 1)), argument


def with_parameters(program: Program) -> Program:
    """Mark the numbers that a fit may change, in a program from the islands, a user or the algebra.

    A simple number is read as part of the form, unless it has a mark already. Any other number that
    repeats is one parameter. A step's threshold is always fitted, and equal steps share theirs.
    """
    marked: dict[float, Node] = {}

    def with_mark(node: Node) -> Node:
        name, value = node
        if name != "constant" or _is_simple(float(value)):
            return node
        number = value if isinstance(value, Fitted) else Fitted(value)
        return marked.setdefault(number, constant(number))

    nodes = [*map(with_mark, program)]
    thresholds: dict[tuple[Program, int], Node] = {}
    for first, argument in steps_in(program):
        for place, (name, value) in enumerate(argument, first):
            if name == "constant" and program[place + 1].name != "pow":
                number = constant(value if isinstance(value, Fitted) else Fitted(value))
                nodes[place] = thresholds.setdefault((argument, place - first), number)
    return tuple(nodes)


def _is_simple(value: float) -> bool:
    return not value or simple_cost(value) is not None


@dataclass(frozen=True, eq=False)
class Formula:
    """A `Formula` has fixed numbers and parameters, each shared by all groups or set per group."""

    template: Template
    """The whole formula, whose constants are the fixed numbers."""
    values: Floats
    """The parameters' values, [groups, parameters]. A table without groups is one group."""
    varies: Mask
    """A mask of the parameters that differ between groups."""
    trees: tuple[Program, ...] = ()
    """The parts that a search varies, with a node named "parameter" for each fitted number."""
    names: tuple[str, ...] = ()
    """The user's names for the first parameters."""
    ranges: Floats | None = None
    """The parameters' bounds, [parameters, 2]."""

    @classmethod
    def of(
        cls,
        program: Program,
        columns: int,
        trees: Sequence[Program] = (),
        named: Mapping[str, float] | None = None,
    ) -> "Formula":
        """Build a formula with one parameter for each distinct `Fitted` object in the program."""
        numbers: dict[int, Any] = {id(n): n for _, n in program if type(n) is Fitted}
        named = {name: n for name, n in (named or {}).items() if id(n) in numbers}
        numbers = {id(n): n for n in named.values()} | numbers
        indices = {key: index for index, key in enumerate(numbers)}

        def with_nodes(nodes: Program, name: str, first: int) -> Program:
            return tuple(
                Node(name, first + indices[id(node.operand)])
                if id(node.operand) in indices
                else node
                for node in nodes
            )

        values = np.array([[*numbers.values()]], np.float64)
        varies = np.array([*map(is_per_group, numbers.values())], np.bool_)
        if varies.any():
            tables = (n.by_group if is_per_group(n) else n for n in numbers.values())
            table = np.column_stack(np.broadcast_arrays(*tables))
            values = np.where(np.isfinite(table), table, values)
        template = Template(with_nodes(program, "variable", columns), columns)
        parameter_trees = tuple(with_nodes(tree, "parameter", 0) for tree in trees)
        return cls(template, values, varies, parameter_trees, tuple(named))

    @cached_property
    def _key(self) -> tuple[Program, bytes, bytes]:
        values = self.values if self.varies.any() else self.values[:1]
        return self.template.program, values.tobytes(), self.varies.tobytes()

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._key == other._key

    def __len__(self) -> int:
        return len(self.template.program)

    @property
    def fitted_numbers(self) -> int:
        return int(np.where(self.varies, len(self.values), 1).sum())

    @property
    def counts(self) -> tuple[int, int]:
        """Return the number of parameters, and that of their values in all groups."""
        return self.template.parameters, self.fitted_numbers

    @cached_property
    def typical_values(self) -> Floats:
        """Return the values of the group that has the most central ranks."""
        if len(self.values) == 1:
            return np.asarray(self.values[0])
        sample = self.values[:: len(self.values) // _RANKED_GROUPS + 1]
        ranks = np.argsort(np.argsort(sample, axis=0, kind="stable"), axis=0)
        differs = np.ptp(sample, axis=0) > 0
        distances = np.square(ranks - (len(ranks) - 1) / 2)[:, differs].sum(axis=1)
        return np.asarray(sample[distances.argmin()])

    @cached_property
    def typical(self) -> Program:
        """Return the program with the `typical_values`."""
        return self.template.filled(self.typical_values)

    @cached_property
    def program(self) -> Program:
        """Return the program, with a further variable for each parameter that varies by group."""
        if not self.varies.any():
            return self.typical
        return self.template.filled(self.values[0], self.varies.tolist())

    @cached_property
    def numbers(self) -> list[Fitted]:
        """Return the parameters as `Fitted` numbers, for programs and normal forms."""
        columns = zip(self.typical_values.tolist(), self.values.T, self.varies, strict=True)
        return [Fitted(value, by_group if varies else None) for value, by_group, varies in columns]

    @property
    def marked(self) -> Program:
        """Return the program with a `Fitted` number for each parameter, as `of` takes it."""
        return self.template.filled(self.numbers)

    @property
    def named(self) -> dict[str, float]:
        return dict(zip(self.names, self.numbers, strict=False))

    @cached_property
    def marked_bodies(self) -> tuple[Program, ...]:
        """Return the trees with a `Fitted` number for each parameter."""
        return self._filled_trees(self.numbers)

    @cached_property
    def bodies(self) -> tuple[Program, ...]:
        """Return the trees for the algebra, in which only per-group parameters are `Fitted`."""
        if not self.varies.any():
            return self._filled_trees(self.values[0].tolist())
        return self._filled_trees([n if is_per_group(n) else float(n) for n in self.numbers])

    def _filled_trees(self, numbers: Sequence[float]) -> tuple[Program, ...]:
        return tuple(
            tuple(constant(numbers[int(n.operand)]) if n.name == "parameter" else n for n in tree)
            for tree in self.trees
        )

    def with_values(self, values: Floats) -> "Formula":
        return Formula(self.template, values, self.varies, self.trees, self.names, self.ranges)

    def for_groups(self, groups: int) -> "Formula":
        """Return the formula with values for this many groups: its own, or else typical ones."""
        if len(self.values) == groups:
            return self
        return self.with_values(np.tile(self.typical_values, (groups, 1)))

    def with_sharing(self, varies: Mask) -> "Formula":
        """Return the formula in which only these parameters vary. The others get their median."""
        values = np.where(varies, self.values, np.median(self.values, axis=0))
        return replace(self, values=values, varies=varies)

    def of_rows(self, groups: Any) -> Floats:
        """Return the values for rows of these groups, as the template takes them."""
        return np.asarray(self.values[groups if self.varies.any() else 0])

    def table(self, X: Floats, groups: Any) -> Floats:
        """Return the values of the variables of `program` on these rows."""
        return np.hstack([X, self.values.take(groups, axis=0)]) if self.varies.any() else X

    def outputs(self, X: Floats, groups: Any = None) -> Floats:
        return evaluate(self.program, self.table(X, groups))

    def slopes(self, X: Floats, groups: Any, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the outputs, and their derivatives by some columns, [rows, those columns]."""
        return self.template.slopes(X, self.of_rows(groups), columns)

    def stored(self) -> list[Any]:
        """Return the formula as lists, which JSON can hold."""
        programs = stored_programs([self.template.program, *self.trees])
        ranges = None if self.ranges is None else self.ranges.tolist()
        table = self.values.tolist(), self.varies.tolist(), [*self.names], ranges
        return [programs, self.template.columns, *table]

    @classmethod
    def restored(cls, stored: list[Any]) -> "Formula":
        programs, columns, values, varies, names, ranges = stored
        program, *trees = restored_programs(programs)
        table = np.array(values, np.float64), np.array(varies, np.bool_)
        bounds = None if ranges is None else np.reshape(ranges, (-1, 2))
        return cls(Template(program, columns), *table, tuple(trees), tuple(names), bounds)
