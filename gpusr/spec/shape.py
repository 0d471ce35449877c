"""What is known of the prediction's shape: its monotony in some features, and its bounds."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Claim(NamedTuple):
    """That sign * (the slope by a column) is never negative, or else sign * (value - limit)."""

    column: int | None
    sign: int
    limit: float = 0.0


@dataclass(frozen=True)
class Shape:
    claims: tuple[Claim, ...] = ()
    columns: tuple[str, ...] = ()
    """The features' names."""

    def __bool__(self) -> bool:
        return bool(self.claims)

    @property
    def bounds(self) -> tuple[float, float]:
        limits = {sign: limit for column, sign, limit in self.claims if column is None}
        return limits.get(1, -math.inf), limits.get(-1, math.inf)

    def text(self, claim: Claim) -> str:
        column, sign, limit = claim
        if column is None:
            return f"prediction_range: it may be {'below' if sign > 0 else 'above'} {limit:g}"
        return (
            f"monotone: it may {'fall' if sign > 0 else 'rise'} as {self.columns[column]!r} grows"
        )
