"""The length of a description of the target: a formula, and what it leaves unexplained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from gpusr.expression.operators import BY_NAME, MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.rules import Rules
from gpusr.search.verification import Verifier

# Minus the log of how often a law's symbol is of each kind.
# Arithmetic comes cheaper by log 2, as a + b and b + a are one formula.
_VARIABLE_NATS, _OTHER_FUNCTION_NATS = 1.2, 5.5
_OPERATOR_NATS = {
    **dict.fromkeys(BY_NAME, _OTHER_FUNCTION_NATS),
    **dict.fromkeys(("add", "sub", "mul", "div", "neg"), 1.3),
    **dict.fromkeys(("inv", "square", "cube", "sqrt", "pow"), 3.0),
    **dict.fromkeys(("exp", "log"), 4.5),
}
# Users define the operators that they expect, and each unit of a cost counts as a typical node.
_DEFINED_NATS, _NATS_PER_COST = 3.0, 2.5
# What any number costs before its digits.
_NUMBER_NATS = 1.0
# What rounding may leave of an exact formula that is badly conditioned, as a share of the spread.
_EXACT_SHARE = 1e-12
# With fewer rows for each constant, some formula passes through all of them by chance.
_ROWS_PER_CONSTANT = 3
_PLAIN_DIGITS, _PLAIN_TOLERANCE = 6, 1e-11
# In a small table, a longer formula must win by odds of 150 to 1, or by a fair share of all that
# it saves. With more rows, the growing cost of constants takes over that guard.
_DECISIVE_NATS, _DECISIVE_SHARE, _SMALL_ROWS = 5.0, 0.25, 50


def _is_plain(value: float) -> bool:
    """Whether a rounded table could hold it exactly: a short decimal or a simple fraction."""
    is_short = math.isclose(float(f"{value:.{_PLAIN_DIGITS}g}"), value, rel_tol=_PLAIN_TOLERANCE)
    return is_short or simplest_near(value, _PLAIN_TOLERANCE, rational=True) is not None


def _last_place(values: Sequence[float]) -> float:
    """The finest decimal place that any of them uses, and at most one."""
    exponents = (int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in values)
    return float(10.0 ** min(0, *exponents))


@dataclass(frozen=True)
class Description:
    rows: int
    columns: int
    mean: float
    deviation: float
    rounding_rmse: float
    """What rounding leaves of an exact formula that is well conditioned."""
    exact_rmse: float
    """Errors up to this count as none."""
    written_rmse: float
    """What writing the target down has added to it."""
    rules: Rules

    @classmethod
    def of(cls, verifier: Verifier, columns: int) -> "Description":
        exact = max(verifier.exact_rmse, _EXACT_SHARE * verifier.deviation, math.ulp(0))
        deviation = max(verifier.deviation, exact)
        step = _last_place(verifier.target[: _ROWS_PER_CONSTANT * MAX_SIZE].tolist())
        written = min(step / math.sqrt(12), deviation)
        errors = verifier.exact_rmse, exact, written
        return cls(verifier.rows, columns, verifier.mean, deviation, *errors, verifier.rules)

    def saved_per_row(self, rmse: float) -> float:
        return math.log(self.deviation) - math.log(max(rmse, self.exact_rmse))

    def nats(self, program: Program, rmse: float) -> float:
        constants = [node.operand for node in program if node.name == "constant"]
        if self.rows < _ROWS_PER_CONSTANT * len(constants) and not all(map(_is_plain, constants)):
            rmse = max(rmse, self.written_rmse)
        saved = self.saved_per_row(rmse)
        # A closer fit needs more digits in each constant, so none can explain a row for free.
        fitted = _NUMBER_NATS + max(saved, 0) + math.log(self.rows) / 2
        if len(program) == 1 and constants:
            # A mean that is about zero need not be stated.
            unstated = self.rows * math.log(math.hypot(self.mean / self.deviation, 1))
            return _VARIABLE_NATS + min(fitted, unstated) - self.rows * saved
        costs = map(simple_cost, constants)
        numbers = sum(fitted if cost is None else min(cost, fitted) for cost in costs)
        variable = _VARIABLE_NATS + math.log(self.columns)
        symbols = _NATS_PER_COST * self.rules.surcharge(program) + sum(
            variable if name == "variable" else _OPERATOR_NATS.get(name, _DEFINED_NATS)
            for name, _ in program
            if name != "constant"
        )
        return symbols + numbers - self.rows * saved

    def answer(self, front_nats: Sequence[float]) -> int:
        """The position of the first member of a front that no other beats decisively."""
        least = min(front_nats)
        margin = _DECISIVE_NATS * min(1, _SMALL_ROWS / self.rows)
        bar = least + min(margin, _DECISIVE_SHARE * (front_nats[0] - least))
        return next(position for position, nats in enumerate(front_nats) if nats <= bar)
