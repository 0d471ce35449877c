"""This module gives the description length of a formula's symbols and numbers, in nats."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpusr.data.variables import VariableMap
from gpusr.expression.fitted import is_per_group
from gpusr.expression.operators import BY_NAME, POWERS, Operator
from gpusr.expression.program import Node, Program, constant, constants_in, variables_in
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.expression.traversal import fold, subtree
from gpusr.spec.constraints.syntax import Syntax
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.units.table import Units

# A symbol costs minus the log of how often its kind occurs in known laws.
# Arithmetic comes cheaper by log 2, as a + b and b + a are one formula.
VARIABLE_COST, _OTHER_FUNCTION_COST = 1.2, 5.5
_OPERATOR_COSTS = {
    **dict.fromkeys(BY_NAME, _OTHER_FUNCTION_COST),
    **dict.fromkeys(("add", "sub", "mul", "div", "neg"), 1.3),
    **dict.fromkeys(("inv", "square", "cube", "sqrt", "pow"), 3.0),
    **dict.fromkeys(("exp", "log"), 4.5),
    "step": 3.0,
}
# Under relative noise a product of powers is the linear model, of logarithms, and so comes cheap.
_POWER_LAW_COSTS = dict.fromkeys(("mul", "div", "inv", "square", "cube", "sqrt", "pow"), 0.5)
# An operator that the user defines is cheap, since the user expects it in the formula.
# Each unit of operator_costs costs as much as a typical node.
_DEFINED_COST, _TYPICAL_NODE_COST = 3.0, 2.5
# A fitted number and a short decimal cost this much, besides their digits.
_NUMBER_COST, _DECIMAL_COST = 1.0, 5.0
# With fewer rows for each constant, some formula passes through all of them by chance.
ROWS_PER_CONSTANT = 3
_PLAIN_DIGITS, _PLAIN_TOLERANCE = 6, 1e-11
# A shifted copy of a column costs this much more than the column, so that the column wins a tie.
# A wave of a column that is far from zero costs at most this much more.
_SHIFT_COST, _MOST_PHASE_COST = 1.0, 6.0
# In a law of dimensionless groups, fitted numbers are rarer than in other formulas. Squares and
# roots are commoner, since they are how like quantities combine.
_PURE_FITTED_COST, _SQUARE_CREDIT = 3.0, 1.5
# This many sets of repeating columns are tried: the ones that the formula uses most.
_TRIED_SETS = 3
_ONE = (constant(1),)


class Precision(NamedTuple):
    """A `Precision` holds the facts of a fit that set the cost of a formula's numbers."""

    rows: float
    gain: float
    """The gain in log likelihood per row."""
    is_relative: bool


def _decimal_cost(value: float) -> float:
    """Return the cost of a short decimal's digits and point, or infinity for any other number."""
    short = f"{abs(value):.{_PLAIN_DIGITS - 1}e}"
    if not math.isclose(float(short), abs(value), rel_tol=_PLAIN_TOLERANCE):
        return math.inf
    digits = len(short.partition("e")[0].replace(".", "").rstrip("0"))
    return _DECIMAL_COST + digits * math.log(10)


def is_plain(value: float) -> bool:
    """Return whether a rounded table can hold the value: a short decimal or a simple fraction."""
    is_short = _decimal_cost(value) < math.inf
    return is_short or simplest_near(value, _PLAIN_TOLERANCE, rational=True) is not None


def fitted_cost(gain: float, rows: float) -> float:
    """Return the cost of a fitted number, which needs more digits the closer the fit is."""
    return _NUMBER_COST + max(gain, 0) + math.log(rows) / 2


def mean_cost(likelihood: Likelihood, gain: float = 0.0) -> float:
    """Return the cost of stating the target's mean, which is small if that is about zero."""
    rows, offset = likelihood.effective_rows, likelihood.mean / likelihood.baseline_loss
    return min(fitted_cost(gain, rows), rows * math.log(math.hypot(offset, 1)))


def _is_power_law(program: Program) -> bool:
    return all(
        name in _POWER_LAW_COSTS and (name != "pow" or before == "constant")
        for (before, _), (name, _) in pairwise(program)
        if name not in ("constant", "variable")
    )


def tree_cost(tree: Program, columns: int, syntax: Syntax, precision: Precision) -> float:
    """Return the description length of a tree that may use this many columns."""
    rows, gain, is_relative = precision
    fitted, constants = fitted_cost(gain, rows), constants_in(tree)
    operators = _POWER_LAW_COSTS if is_relative and _is_power_law(tree) else _OPERATOR_COSTS
    # A curve through a few short decimals has short decimals too.
    decimal = _decimal_cost if rows >= ROWS_PER_CONSTANT * len(constants) else lambda _: fitted
    numbers = sum(
        fitted if is_per_group(value) else min(simple_cost(value) or decimal(value), fitted)
        for value in constants
    )
    variable = VARIABLE_COST + math.log(columns)
    symbols = _TYPICAL_NODE_COST * syntax.surcharge(tree) + sum(
        variable if name == "variable" else operators.get(name, _DEFINED_COST)
        for name, _ in tree
        if name != "constant"
    )
    return symbols + numbers


def trees_cost(
    trees: Sequence[Program], arities: Sequence[int], syntax: Syntax, precision: Precision
) -> float:
    pairs = zip(trees, arities, strict=True)
    return sum(tree_cost(tree, arity, syntax, precision) for tree, arity in pairs)


def _dimensionless_adjustment(pure: Program) -> float:
    fitted = sum(simple_cost(value) is None for value in constants_in(pure))
    squares = sum(name in ("square", "sqrt") for name, _ in pure)
    return _PURE_FITTED_COST * fitted - _SQUARE_CREDIT * squares


def origin_cost(program: Program, variables: VariableMap) -> float:
    """Return the cost of shifted copies, and of waves of columns that are far from zero."""
    if not (offsets := variables.log_offsets):
        return 0.0
    cost = 0.0
    for place, (name, operand) in enumerate(program):
        if name == "variable":
            cost += _SHIFT_COST * variables.is_shifted(int(operand))
        elif name in ("sin", "cos"):
            # Only by coincidence can such a wave do without a phase, by bending its period.
            columns = variables_in(subtree(program, place))
            cost += min(max((offsets.get(c, 0) for c in columns), default=0), _MOST_PHASE_COST)
    return cost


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

    def __init__(self, units: Units, variables: VariableMap, syntax: Syntax) -> None:
        sets, self._syntax = units.repeating_sets, syntax
        self._are_repeating = np.array([np.isin(variables.shifted_columns, s) for s in sets])
        self._groups = max(len(units.features) - len(sets[0]), 1)
        self._choice_cost = 0.0 if units.has_pure_constants else math.log(len(sets))

    def of(self, program: Program, precision: Precision) -> float:
        return self._choice_cost + min(
            tree_cost(remainder, self._groups, self._syntax, precision)
            + _dimensionless_adjustment(remainder)
            for remainder in self._remainders(program)
        )

    def _remainders(self, program: Program) -> Iterator[Program]:
        uses = [int(operand) for name, operand in program if name == "variable"]
        marks = self._are_repeating[:, uses]
        order = np.argsort(-marks.sum(axis=1), kind="stable")[: 4 * _TRIED_SETS]
        distinct = dict.fromkeys(frozenset(np.compress(marks[i], uses).tolist()) for i in order)
        return (_with_ones(program, ones) for ones in [*distinct][:_TRIED_SETS])
