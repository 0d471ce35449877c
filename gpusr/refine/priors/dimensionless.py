"""This module gives the cost of a formula whose constants are pure numbers, given the units."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from gpusr.data.variables import VariableMap
from gpusr.expression.operators import POWERS, Operator
from gpusr.expression.program import Node, Program, constant, constants_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.traversal import fold
from gpusr.spec.units.table import Units

# In a law of dimensionless groups, fitted numbers are rarer than in other formulas. Squares and
# roots are commoner, since they are how like quantities combine.
_PURE_FITTED_COST, _SQUARE_CREDIT = 3.0, 1.5
# This many sets of repeating columns are tried: the ones that the formula uses most.
_TRIED_SETS = 3
_ONE = (constant(1),)


def _dimensionless_adjustment(pure: Program) -> float:
    fitted = sum(simple_cost(value) is None for value in constants_in(pure))
    squares = sum(name in ("square", "sqrt") for name, _ in pure)
    return _PURE_FITTED_COST * fitted - _SQUARE_CREDIT * squares


def _with_ones(program: Program, ones: Collection[int]) -> Program:
    def apply(operator: Operator, parts: list[Program]) -> Program:
        name, first, last = operator.name, parts[0], parts[-1]
        is_power_of_one = name in (*POWERS, "pow", "abs") and first == _ONE
        if is_power_of_one or (name in ("mul", "div") and last == _ONE):
            return first
        return last if (name, first) == ("mul", _ONE) else (*sum(parts, ()), Node(name))

    def variable(index: int) -> Program:
        return _ONE if index in ones else (Node("variable", index),)

    return fold(program, lambda value: (constant(value),), variable, apply)


class DimensionlessCost:
    """A `DimensionlessCost` prices a formula whose constants are pure numbers, given the units.

    Such a formula is determined by its remainder when the repeating columns are set to 1, since the
    units say where those columns belong. So only the remainder is described.
    """

    def __init__(self, units: Units, variables: VariableMap) -> None:
        sets = units.repeating_sets
        self._are_repeating = np.array([np.isin(variables.shifted_columns, s) for s in sets])
        self._groups = max(len(units.features) - len(sets[0]), 1)
        self._choice_cost = 0.0 if units.has_pure_constants else math.log(len(sets))

    def of(self, program: Program, tree_cost: Callable[[Program, int], float]) -> float:
        """Return the cost, given that of a tree that may use so many columns."""
        return self._choice_cost + min(
            tree_cost(remainder, self._groups) + _dimensionless_adjustment(remainder)
            for remainder in self._remainders(program)
        )

    def _remainders(self, program: Program) -> Iterator[Program]:
        uses = [int(operand) for name, operand in program if name == "variable"]
        marks = self._are_repeating[:, uses]
        order = np.argsort(-marks.sum(axis=1), kind="stable")[: 4 * _TRIED_SETS]
        distinct = dict.fromkeys(frozenset(np.compress(marks[i], uses).tolist()) for i in order)
        return (_with_ones(program, ones) for ones in [*distinct][:_TRIED_SETS])
