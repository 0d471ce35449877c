"""The length of a description of the target: a formula, and what it leaves unexplained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.search.verification import Verifier

# What rounding may leave of an exact formula that is badly conditioned, as a share of the spread.
_EXACT_SHARE = 1e-12
# With fewer rows for each constant, some formula passes through all of them by chance.
_ROWS_PER_CONSTANT = 3
_PLAIN_DIGITS, _PLAIN_TOLERANCE = 6, 1e-11
# A longer formula must be better by this much: odds of 20 to 1, Kass and Raftery's strong evidence.
_EVIDENCE = 3.0


def _is_plain(value: float) -> bool:
    """Whether a rounded table could hold it exactly: a short decimal or a simple fraction."""
    is_short = math.isclose(float(f"{value:.{_PLAIN_DIGITS}g}"), value, rel_tol=_PLAIN_TOLERANCE)
    return is_short or simplest_near(value, _PLAIN_TOLERANCE, rational=True) is not None


def _last_place(values: Sequence[float]) -> float:
    """The finest decimal place that any of them uses, and at most one."""
    return float(
        10.0 ** min(0, *(int(Decimal(repr(v)).normalize().as_tuple().exponent) for v in values))
    )


def shortest_supported(sizes_and_nats: Sequence[tuple[int, float]]) -> int:
    """The position of the smallest formula that no other is clearly better than."""
    bar = min(nats for _, nats in sizes_and_nats) + _EVIDENCE
    return sizes_and_nats.index(min(pair for pair in sizes_and_nats if pair[1] <= bar))


@dataclass(frozen=True)
class Description:
    rows: int
    symbols: int
    deviation: float
    rounding_rmse: float
    """What rounding leaves of an exact formula that is well conditioned."""
    exact_rmse: float
    """Errors up to this count as none."""
    written_rmse: float
    """What writing the target down has added to it."""

    @classmethod
    def of(cls, verifier: Verifier, symbols: int) -> "Description":
        exact = max(verifier.exact_rmse, _EXACT_SHARE * verifier.deviation, math.ulp(0))
        written = _last_place(verifier.target[: _ROWS_PER_CONSTANT * MAX_SIZE].tolist())
        deviation = max(verifier.deviation, exact)
        return cls(
            verifier.rows,
            symbols,
            deviation,
            verifier.exact_rmse,
            exact,
            min(written / math.sqrt(12), deviation),
        )

    def saved_per_row(self, rmse: float) -> float:
        return math.log(self.deviation) - math.log(max(rmse, self.exact_rmse))

    def nats(self, program: Program, rmse: float) -> float:
        constants = [node.operand for node in program if node.name == "constant"]
        if self.rows < _ROWS_PER_CONSTANT * len(constants) and not all(map(_is_plain, constants)):
            rmse = max(rmse, self.written_rmse)
        saved = self.saved_per_row(rmse)
        # A closer fit needs more digits in each constant, so none can explain a row for free.
        fitted = max(saved, 0) + math.log(self.rows) / 2
        costs = list(map(simple_cost, constants))
        numbers = sum(fitted if cost is None else min(cost, fitted) for cost in costs)
        # A constant and the operator that attaches it are one choice.
        choices = max(len(program) - len(costs), 1)
        return choices * math.log(self.symbols) + numbers - self.rows * saved
