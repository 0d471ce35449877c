"""Dimensional analysis: the units that a formula's constants must have for it to be sound.

Each constant's unit is an unknown. Sums and functions give linear equations in the exponents, which
are solved as they come. Where one has no solution, a factor of 1 is added to carry the unit.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpusr.expression.operators import POWERS
from gpusr.expression.program import Node, Program, constant, substituted, variables_in
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.traversal import first_factor_size, subtree

Unit = Mapping[str | int, float]
"""The power of each named unit. While solving, a number stands for an unknown one."""

_NEGLIGIBLE = 1e-9
_KEEP_THE_UNIT = ("add", "sub", "min", "max", "neg", "abs")


def combined(first: Unit, second: Unit, power: float = 1.0) -> Unit:
    """The first, times a power of the second."""
    powers = dict(first)
    for name, own in second.items():
        powers[name] = powers.get(name, 0.0) + power * own
        if abs(powers[name]) < _NEGLIGIBLE:
            del powers[name]
    return powers


def unit_text(unit: Unit) -> str:
    """As in kg/(m*s**2). A pure number has the unit 1."""
    above, below = (
        [
            f"{name}**{size}".removesuffix("**1")
            for name, power in unit.items()
            if power * sign > 0 and (size := f"{abs(power):.6g}")
        ]
        for sign in (1, -1)
    )
    divisor = f"/({'*'.join(below)})" if below[1:] else "".join(f"/{each}" for each in below)
    return ("*".join(above) or "1") + divisor


class Analysis(NamedTuple):
    program: Program
    """With any factors of 1 that it needs."""
    units: dict[int, Unit]
    """By the place of each constant or parameter."""


class _Part(NamedTuple):
    program: Program
    unknowns: tuple[int | None, ...]
    """For each node."""
    unit: Unit


class _Solver:
    def __init__(
        self, columns: Sequence[Unit], values: Mapping[int, float], reduced: Callable[[Unit], Unit]
    ) -> None:
        self._columns, self._values, self._reduced = columns, values, reduced
        self._solved: dict[int, Unit] = {}
        self._are_fitted: list[bool] = []

    def _constant(self, value: float) -> _Part:
        unknown = len(self._are_fitted)
        self._are_fitted.append(simple_cost(value) is None)
        return _Part((constant(value),), (unknown,), {unknown: 1.0})

    def _variable(self, index: int) -> _Part:
        node = (Node("variable", index),)
        if index < len(self._columns):
            return _Part(node, (None,), self._columns[index])
        return _Part(node, (-index,), {-index: 1.0})

    def resolved(self, unit: Unit) -> Unit:
        while (known := next((each for each in unit if each in self._solved), None)) is not None:
            assert isinstance(known, int)
            unit = combined(unit, combined(self._solved[known], {known: -1}), unit[known])
        return unit

    def _given(self, part: _Part, unit: Unit) -> _Part:
        """The part with that unit. A parameter or a fitted number takes it, before a simple one."""
        excess = self.resolved(combined(part.unit, unit, -1))
        if unknowns := [each for each in excess if isinstance(each, int)]:
            chosen = max(unknowns, key=lambda i: (i < 0, i < 0 or self._are_fitted[i], abs(i)))
            self._solved[chosen] = combined({chosen: 1}, excess, -1 / excess[chosen])
        elif excess and self._reduced(excess):
            one, end = self._constant(1), first_factor_size(part.program)
            program = (*one.program, *part.program[:end], Node("mul"), *part.program[end:])
            marks = (*one.unknowns, *part.unknowns[:end], None, *part.unknowns[end:])
            return self._given(_Part(program, marks, combined(part.unit, one.unit)), unit)
        return part

    def _number(self, program: Program) -> float | None:
        if len(program) == 1 and program[0].name == "constant":
            return program[0].operand
        if not self._values.keys() >= {*variables_in(program)}:
            return None
        known = substituted(program, lambda index: (constant(self._values[index]),))
        return float(evaluate(known, np.empty((1, 0)))[0])

    def part(self, program: Program, wanted: Unit | None = None) -> _Part:
        """A unit that is `wanted` of a sum is asked of each term, so that each shows its own."""
        name, operand = program[-1]
        if name in ("constant", "variable"):
            found = self._constant(operand) if name == "constant" else self._variable(int(operand))
        else:
            last = subtree(program, len(program) - 2)
            parts, unit = self._operands(
                name, [*filter(None, [program[: -1 - len(last)], last])], wanted
            )
            nodes = (*(node for each in parts for node in each.program), program[-1])
            found = _Part(nodes, (*(mark for each in parts for mark in each.unknowns), None), unit)
        return found if wanted is None else self._given(found, wanted)

    def _operands(
        self, name: str, programs: list[Program], wanted: Unit | None
    ) -> tuple[list[_Part], Unit]:
        """And the unit of the result."""
        if name in _KEEP_THE_UNIT:
            first = self.part(programs[0], wanted)
            return [first, *(self.part(each, first.unit) for each in programs[1:])], first.unit
        if name in ("mul", "div"):
            parts = [*map(self.part, programs)]
            return parts, combined(parts[0].unit, parts[1].unit, 1 if name == "mul" else -1)
        if (power := self._number(programs[1]) if name == "pow" else POWERS.get(name)) is not None:
            base = self.part(programs[0])
            return [base, *(self.part(each, {}) for each in programs[1:])], combined(
                {}, base.unit, power
            )
        # Only the sign of its argument matters to a step.
        return [self.part(each, None if name == "step" else {}) for each in programs], {}


def analysed(
    program: Program,
    columns: Sequence[Unit],
    result: Unit,
    values: Mapping[int, float] | None = None,
    reduced: Callable[[Unit], Unit] = dict,
) -> Analysis:
    """Variables beyond the `columns` are parameters. One with `values` may be an exponent.

    Two units are the same if their ratio is `reduced` to nothing.
    """
    solver = _Solver(columns, values or {}, reduced)
    whole = solver.part(program, result)

    def unit_of(unknown: int) -> Unit:
        # An unknown that no equation has fixed may as well be a pure number.
        return {k: v for k, v in solver.resolved({unknown: 1.0}).items() if isinstance(k, str)}

    marks = enumerate(whole.unknowns)
    return Analysis(whole.program, {p: unit_of(each) for p, each in marks if each is not None})
