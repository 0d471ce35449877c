"""The length of a description of the target: a formula, and what it leaves unexplained."""

import math
from dataclasses import dataclass

from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import simple_cost
from gpusr.search.verification import Verifier

# What rounding may leave of an exact formula that is badly conditioned, as a share of the spread.
_EXACT_SHARE = 1e-12


@dataclass(frozen=True)
class Description:
    rows: int
    symbols: int
    deviation: float
    rounding_rmse: float
    """What rounding leaves of an exact formula that is well conditioned."""
    exact_rmse: float
    """Errors up to this count as none."""

    @classmethod
    def of(cls, verifier: Verifier, symbols: int) -> "Description":
        exact = max(verifier.exact_rmse, _EXACT_SHARE * verifier.deviation, math.ulp(0))
        return cls(
            verifier.rows, symbols, max(verifier.deviation, exact), verifier.exact_rmse, exact
        )

    def saved_per_row(self, rmse: float) -> float:
        return math.log(self.deviation) - math.log(max(rmse, self.exact_rmse))

    def nats(self, program: Program, rmse: float) -> float:
        saved = self.saved_per_row(rmse)
        # A closer fit needs more digits in each constant, so none can explain a row for free.
        fitted = max(saved, 0) + math.log(self.rows) / 2
        costs = [simple_cost(node.operand) for node in program if node.name == "constant"]
        numbers = sum(fitted if cost is None else min(cost, fitted) for cost in costs)
        # A constant and the operator that attaches it are one choice.
        choices = max(len(program) - len(costs), 1)
        return choices * math.log(self.symbols) + numbers - self.rows * saved
