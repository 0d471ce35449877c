"""What the units save, or add, in a formula's description.

A formula with pure numbers for constants is fixed by what is left of it when the repeating columns
are 1, since the units say where those belong. So only that rest is described.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.operators import POWERS, Operator
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.traversal import fold
from gpusr.spec.units import Units

_ONE = (constant(1),)
# Of the sets of repeating columns, so many that the formula uses most are tried.
_TRIED_SETS = 3


def _with_ones(program: Program, ones: Collection[int]) -> Program:
    def apply(operator: Operator, parts: list[Program]) -> Program:
        name, first, last = operator.name, parts[0], parts[-1]
        if (name in (*POWERS, "pow", "abs") and first == _ONE) or (
            name in ("mul", "div") and last == _ONE
        ):
            return first
        return last if (name, first) == ("mul", _ONE) else (*sum(parts, ()), Node(name))

    return fold(
        program,
        lambda c: (constant(c),),
        lambda i: _ONE if i in ones else (Node("variable", i),),
        apply,
    )


class RepeatingColumns:
    def __init__(self, units: Units, variables: VariableMap) -> None:
        self._sets, self._columns = units.repeating_sets, variables.shifted_columns
        self._are_repeating = np.array([np.isin(self._columns, each) for each in self._sets])
        self.groups = max(len(units.features) - len(self._sets[0]), 1)
        self.choice_cost = math.log(len(self._sets))

    def rests(self, program: ShiftedProgram) -> Iterator[Program]:
        uses = [int(operand) for name, operand in program if name == "variable"]
        marks = self._are_repeating[:, uses]
        order = np.argsort(-marks.sum(axis=1), kind="stable")
        distinct = dict.fromkeys(
            frozenset(np.compress(marks[each], uses).tolist()) for each in order[: 4 * _TRIED_SETS]
        )
        return (_with_ones(program, ones) for ones in [*distinct][:_TRIED_SETS])
