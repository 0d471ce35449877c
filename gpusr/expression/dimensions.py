"""This module finds the units that a formula's constants need for it to be dimensionally sound.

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
"""The power of each named unit. During solving, an integer key stands for an unknown unit."""

_NEGLIGIBLE = 1e-9
_KEEP_THE_UNIT = ("add", "sub", "min", "max", "neg", "abs")


def combined(first: Unit, second: Unit, power: float = 1.0) -> Unit:
    """Return the first unit times a power of the second."""
    powers = dict(first)
    for name, exponent in second.items():
        powers[name] = powers.get(name, 0.0) + power * exponent
        if abs(powers[name]) < _NEGLIGIBLE:
            del powers[name]
    return powers


def unit_text(unit: Unit) -> str:
    """Return the unit as text, such as kg/(m*s**2). A pure number has the unit 1."""
    above, below = (
        [
            f"{name}**{size}".removesuffix("**1")
            for name, power in unit.items()
            if power * sign > 0 and (size := f"{abs(power):.6g}")
        ]
        for sign in (1, -1)
    )
    divisor = f"/({'*'.join(below)})" if below[1:] else "".join(f"/{part}" for part in below)
    return ("*".join(above) or "1") + divisor


class Analysis(NamedTuple):
    program: Program
    """The program, with any factors of 1 that it needs to carry units."""
    units: dict[int, Unit]
    """The unit of each constant or parameter, by its place in the program."""


class _Part(NamedTuple):
    program: Program
    unknowns: tuple[int | None, ...]
    """The unknown that stands for each node's unit, or None for an operator or a column."""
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
        while (known := next((key for key in unit if key in self._solved), None)) is not None:
            assert isinstance(known, int)
            unit = combined(unit, combined(self._solved[known], {known: -1}), unit[known])
        return unit

    def _require_unit(self, part: _Part, unit: Unit) -> _Part:
        """Return the part, constrained to have this unit.

        A parameter takes up any difference, or else a fitted number, or else a simple number.
        """
        excess = self.resolved(combined(part.unit, unit, -1))
        if unknowns := [key for key in excess if isinstance(key, int)]:
            chosen = max(unknowns, key=lambda i: (i < 0, i < 0 or self._are_fitted[i], abs(i)))
            self._solved[chosen] = combined({chosen: 1}, excess, -1 / excess[chosen])
        elif excess and self._reduced(excess):
            factor = self._constant(1)
            end = first_factor_size(part.program)
            program = (*factor.program, *part.program[:end], Node("mul"), *part.program[end:])
            marks = (*factor.unknowns, *part.unknowns[:end], None, *part.unknowns[end:])
            return self._require_unit(_Part(program, marks, combined(part.unit, factor.unit)), unit)
        return part

    def _number(self, program: Program) -> float | None:
        if len(program) == 1 and program[0].name == "constant":
            return program[0].operand
        if not self._values.keys() >= {*variables_in(program)}:
            return None
        known = substituted(program, lambda index: (constant(self._values[index]),))
        return float(evaluate(known, np.empty((1, 0)))[0])

    def part(self, program: Program, wanted: Unit | None = None) -> _Part:
        """Analyse a subtree. A unit `wanted` of a sum is required of each term separately."""
        name, operand = program[-1]
        if name in ("constant", "variable"):
            whole = self._constant(operand) if name == "constant" else self._variable(int(operand))
        else:
            last = subtree(program, len(program) - 2)
            parts, unit = self._operands(
                name, [*filter(None, [program[: -1 - len(last)], last])], wanted
            )
            nodes = (*(node for part in parts for node in part.program), program[-1])
            whole = _Part(nodes, (*(mark for part in parts for mark in part.unknowns), None), unit)
        return whole if wanted is None else self._require_unit(whole, wanted)

    def _operands(
        self, name: str, programs: list[Program], wanted: Unit | None
    ) -> tuple[list[_Part], Unit]:
        """Return the analysed operands of an operator, and the unit of its result."""
        if name in _KEEP_THE_UNIT:
            first = self.part(programs[0], wanted)
            return [
                first,
                *(self.part(operand, first.unit) for operand in programs[1:]),
            ], first.unit
        if name in ("mul", "div"):
            parts = [*map(self.part, programs)]
            return parts, combined(parts[0].unit, parts[1].unit, 1 if name == "mul" else -1)
        if (power := self._number(programs[1]) if name == "pow" else POWERS.get(name)) is not None:
            base = self.part(programs[0])
            exponents = [self.part(operand, {}) for operand in programs[1:]]
            return [base, *exponents], combined({}, base.unit, power)
        # Only the sign of its argument matters to a step.
        return [self.part(operand, None if name == "step" else {}) for operand in programs], {}


def analysed(
    program: Program,
    columns: Sequence[Unit],
    result: Unit,
    values: Mapping[int, float] | None = None,
    reduced: Callable[[Unit], Unit] = dict,
) -> Analysis:
    """Return the units of the program's constants and parameters, given that of its `result`.

    Variables beyond the `columns` are parameters, and one that has a value in `values` may be an
    exponent. Two units are the same if their ratio is `reduced` to nothing.
    """
    solver = _Solver(columns, values or {}, reduced)
    whole = solver.part(program, result)

    def unit_of(unknown: int) -> Unit:
        # An unknown that no equation has fixed may as well be a pure number.
        return {k: v for k, v in solver.resolved({unknown: 1.0}).items() if isinstance(k, str)}

    marks = enumerate(whole.unknowns)
    return Analysis(whole.program, {p: unit_of(mark) for p, mark in marks if mark is not None})
