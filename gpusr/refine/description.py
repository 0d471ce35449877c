"""Minimum description length: the cost of a formula minus its log likelihood, in natural logs."""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.operators import BY_NAME, MAX_SIZE
from gpusr.expression.program import Program, constants_in, variables_in
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.expression.traversal import subtree
from gpusr.refine.knowledge import dimensional_constants
from gpusr.refine.poles import PoleDetector
from gpusr.refine.sensitivity import sensitivities
from gpusr.refine.spikes import SpikeDetector
from gpusr.refine.unit_description import RepeatingColumns
from gpusr.spec.constraints import Constraints
from gpusr.spec.objective import Objective

# Minus the log of how often a law's symbol is of each kind.
# Arithmetic comes cheaper by log 2, as a + b and b + a are one formula.
_VARIABLE_COST, _OTHER_FUNCTION_COST = 1.2, 5.5
_OPERATOR_COSTS = {
    **dict.fromkeys(BY_NAME, _OTHER_FUNCTION_COST),
    **dict.fromkeys(("add", "sub", "mul", "div", "neg"), 1.3),
    **dict.fromkeys(("inv", "square", "cube", "sqrt", "pow"), 3.0),
    **dict.fromkeys(("exp", "log"), 4.5),
    "step": 3.0,
}
# Under relative noise a product of powers is the linear model, of logarithms, and so comes cheap.
_POWER_LAW_COSTS = dict.fromkeys(("mul", "div", "inv", "square", "cube", "sqrt", "pow"), 0.5)
# Users define the operators that they expect, so those come cheap.
# Each unit of operator_costs is priced as a typical node.
_DEFINED_COST, _TYPICAL_NODE_COST = 3.0, 2.5
# What a number costs before its digits: one that is fitted, and a short decimal.
_NUMBER_COST, _DECIMAL_COST = 1.0, 5.0
# With fewer rows for each constant, some formula passes through all of them by chance.
_ROWS_PER_CONSTANT = 3
_PLAIN_DIGITS, _PLAIN_TOLERANCE = 6, 1e-11
# A constant costs more if 1% in it moves the outputs by more than 3% of the target's spread.
_USUAL_SENSITIVITY, _SENSITIVITY_ROWS = 3.0, 256
# In a small table, a longer formula must win by odds of 20 to 1, or by a fair share of all that
# it saves. With more rows, the growing cost of constants takes over that guard.
_DECISIVE_MARGIN, _DECISIVE_SHARE, _SMALL_ROWS = 3.0, 0.25, 50
# A pole costs this much. Unless the rows show it, the loss counts so many times.
_POLE_COST, _UNSHOWN_POLE = 5.0, 10
# A formula with more than this share of a constant's loss must not explode beside the rows.
_ROUGH_LOSS = 0.2
# A shifted copy of a column costs a little more than the column, so that a tie goes to that.
_SHIFT_COST, _MOST_PHASE_COST = 1.0, 6.0
# Given the units, a constant that needs one costs this much more than a pure number.
_UNIT_COST = 6.0
# In a law of dimensionless groups, fitted numbers are rarer than in other formulas. Squares and
# roots are commoner, since they are how like quantities combine.
_PURE_FITTED_COST, _SQUARE_CREDIT = 3.0, 1.5


class Evidence(NamedTuple):
    """What a formula's cost depends on, besides the formula."""

    rows: float
    columns: int
    gain: float
    """A row's, in log likelihood."""
    is_relative: bool


def _decimal_cost(value: float) -> float:
    """That of a short decimal's digits and its point, and infinite for any other number."""
    short = f"{abs(value):.{_PLAIN_DIGITS - 1}e}"
    if not math.isclose(float(short), abs(value), rel_tol=_PLAIN_TOLERANCE):
        return math.inf
    digits = len(short.partition("e")[0].replace(".", "").rstrip("0"))
    return _DECIMAL_COST + digits * math.log(10)


def _is_plain(value: float) -> bool:
    """Whether a rounded table could hold it exactly: a short decimal or a simple fraction."""
    is_short = _decimal_cost(value) < math.inf
    return is_short or simplest_near(value, _PLAIN_TOLERANCE, rational=True) is not None


def _last_place(values: Sequence[float]) -> float:
    """The finest decimal place that any of them uses, and at most one."""
    exponents = (int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in values)
    return float(10.0 ** min(0, *exponents))


def fitted_cost(gain: float, rows: float) -> float:
    """A closer fit needs more digits in each constant, so none can explain a row for free."""
    return _NUMBER_COST + max(gain, 0) + math.log(rows) / 2


def mean_cost(objective: Objective, gain: float = 0.0) -> float:
    """A mean that is about zero need not be stated."""
    rows, offset = objective.effective_rows, objective.mean / objective.baseline_loss
    return min(fitted_cost(gain, rows), rows * math.log(math.hypot(offset, 1)))


def _is_power_law(program: Program) -> bool:
    return all(
        name in _POWER_LAW_COSTS and (name != "pow" or before == "constant")
        for (before, _), (name, _) in pairwise(program)
        if name not in ("constant", "variable")
    )


def formula_cost(program: Program, constraints: Constraints, evidence: Evidence) -> float:
    """The description length of the symbols and numbers."""
    rows, columns, gain, is_relative = evidence
    fitted = fitted_cost(gain, rows)
    operators = _POWER_LAW_COSTS if is_relative and _is_power_law(program) else _OPERATOR_COSTS
    constants = constants_in(program)
    # A curve through a few short decimals has short decimals too.
    decimal = _decimal_cost if rows >= _ROWS_PER_CONSTANT * len(constants) else lambda _: fitted
    numbers = sum(min(simple_cost(value) or decimal(value), fitted) for value in constants)
    variable = _VARIABLE_COST + math.log(columns)
    symbols = _TYPICAL_NODE_COST * constraints.surcharge(program) + sum(
        variable if name == "variable" else operators.get(name, _DEFINED_COST)
        for name, _ in program
        if name != "constant"
    )
    return symbols + numbers


def _prior_shift(pure: Program) -> float:
    fitted = sum(simple_cost(value) is None for value in constants_in(pure))
    return _PURE_FITTED_COST * fitted - _SQUARE_CREDIT * sum(
        name in ("square", "sqrt") for name, _ in pure
    )


def origin_cost(program: ShiftedProgram, variables: VariableMap) -> float:
    """Only a coincidence lets a wave far from zero do without a phase, by bending its period."""
    if not (offsets := variables.log_offsets):
        return 0.0
    cost = 0.0
    for place, (name, operand) in enumerate(program):
        if name == "variable":
            cost += _SHIFT_COST * variables.is_shifted(int(operand))
        elif name in ("sin", "cos"):
            columns = variables_in(subtree(program, place))
            cost += min(max((offsets.get(c, 0) for c in columns), default=0), _MOST_PHASE_COST)
    return cost


class DescriptionLength:
    """Formulas are described over the shifted copies, so that no column's origin adds to them."""

    def __init__(
        self, objective: Objective, constraints: Constraints, variables: VariableMap
    ) -> None:
        self._objective, self._constraints, self._variables = objective, constraints, variables
        self.poles = PoleDetector(objective, variables.user_ranges)
        self._rows, self._columns = objective.effective_rows, objective.data.X.shape[1]
        sample = slice(None, None, len(objective.data) // _SENSITIVITY_ROWS + 1)
        self._X, shares = (
            variables.shifted_values(objective.data.X[sample]),
            objective.shares[sample],
        )
        self._shares = shares / shares.sum()

    @cached_property
    def _spikes(self) -> SpikeDetector:
        return SpikeDetector(self._objective)

    @cached_property
    def _quantisation(self) -> float:
        """The error that comes from writing the target with so few decimals."""
        step = _last_place(self._objective.data.y[: _ROWS_PER_CONSTANT * MAX_SIZE].tolist())
        return min(step / math.sqrt(12), self._objective.baseline_loss)

    def of(self, program: ShiftedProgram, loss: float) -> float:
        objective, rows = self._objective, self._rows
        constants = constants_in(program)
        if rows < _ROWS_PER_CONSTANT * len(constants) and not all(map(_is_plain, constants)):
            loss = max(loss, self._quantisation)
        gain = objective.log_likelihood_gain(loss)
        if len(program) == 1 and constants:
            return _VARIABLE_COST + mean_cost(objective, gain) - rows * gain
        evidence = Evidence(rows, self._columns, gain, objective.noise.is_relative)
        cost = self._formula_cost(program, evidence, loss)
        return cost + origin_cost(program, self._variables) - rows * gain

    def _formula_cost(self, program: ShiftedProgram, evidence: Evidence, loss: float) -> float:
        constraints, units = self._constraints, self._constraints.units
        if not units:
            return formula_cost(program, constraints, evidence)
        is_pure, repeating = units.has_pure_constants, self._repeating
        if not (
            values := [] if is_pure else dimensional_constants(program, units, self._variables)
        ):
            evidence = evidence._replace(columns=repeating.groups)
            costs = (
                formula_cost(each, constraints, evidence) + _prior_shift(each)
                for each in repeating.rests(program)
            )
            return repeating.choice_cost * (not is_pure) + min(costs)
        cost = formula_cost(program, constraints, evidence) + _UNIT_COST * len(values)
        if loss > self._objective.exact_loss:
            # A constant with a unit is simple only by a choice of units.
            fitted = fitted_cost(evidence.gain, evidence.rows)
            cost += sum(max(fitted - (simple_cost(value) or fitted), 0) for value in values)
        return cost

    @cached_property
    def _repeating(self) -> RepeatingColumns:
        assert self._constraints.units
        return RepeatingColumns(self._constraints.units, self._variables)

    def pole_cost(self, shifted: ShiftedProgram, loss: float) -> float:
        """What it costs that the formula may be undefined within the ranges."""
        mode, misfit = self._constraints.interval_arithmetic, self._objective.misfit
        program = self._variables.shifted_to_user(shifted)
        if not mode or (found := self.poles.singularities(program, loss)) is None:
            return 0.0
        if mode is True:
            return math.inf
        is_shown = found and all(self.poles.is_shown(program, each, loss) for each in found)
        return _POLE_COST + (0 if is_shown else misfit(_UNSHOWN_POLE * loss) - misfit(loss))

    def _has_spike(self, program: Program, loss: float, has_pole: bool) -> bool:
        if loss <= self._objective.exact_loss:
            return self._spikes.has_needle(program)
        objective, poles = self._objective, self.poles
        # A steep law explodes too, but has a close fit or relative noise.
        is_rough = loss > _ROUGH_LOSS * objective.baseline_loss and not objective.noise.is_relative
        if is_rough and not has_pole and self._spikes.explodes(program):
            return True
        found = (has_pole and poles.singularities(program, loss)) or ()
        shown = (
            p for p in found if poles.is_shown(program, p, loss) and poles.blows_up(program, p)
        )
        return self._spikes.has_spike(program, [each.argument for each in shown])

    def precision_cost(self, program: ShiftedProgram, loss: float, has_pole: bool) -> float:
        """The further digits that sensitive constants need, such as a high frequency.

        A formula with a spike forfeits all that it has gained.
        """
        constants = constants_in(program)
        if constants and self._has_spike(self._variables.shifted_to_user(program), loss, has_pole):
            return abs(self._objective.misfit(loss))
        if loss <= self._objective.exact_loss or not constants:
            return 0.0
        with np.errstate(all="ignore"):
            changes = sensitivities(program, self._X)
            # A change that is the same in all rows only moves the intercept.
            changes -= (changes @ self._shares)[:, None]
            changes *= np.sqrt(self._shares) / self._objective.baseline_loss
            sizes = np.linalg.norm(changes, axis=1) / _USUAL_SENSITIVITY
        digits = np.log(np.fmin(np.fmax(sizes, 1), 1 / _PLAIN_TOLERANCE))
        # A simple number never costs more than its own length.
        fitted = fitted_cost(self._objective.log_likelihood_gain(loss), self._rows)
        limits = [max((simple_cost(value) or math.inf) - fitted, 0) for value in constants]
        return float(np.minimum(digits, limits).sum())

    def choice(self, lengths: Sequence[float]) -> int:
        """Given a front's description lengths, the first member that no other beats decisively."""
        least = min(lengths)
        margin = _DECISIVE_MARGIN * min(1, _SMALL_ROWS / self._rows)
        # A formula with more nodes may well be the simpler one in its groups.
        margin *= not self._constraints.has_pure_constants
        limit = least + min(margin, _DECISIVE_SHARE * (lengths[0] - least))
        return next(position for position, length in enumerate(lengths) if length <= limit)
