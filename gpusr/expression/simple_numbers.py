"""This module lists the numbers that a law may hold exactly: integers, fractions, multiples of π.

Each number's cost is its description length, in a code that spends more on longer fractions.
"""

import math
from bisect import bisect_left, bisect_right
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product

# Simplification asks about the same numbers many times.
_REMEMBERED = 4096
_MAX_COST = 8.6
_MAX_DENOMINATOR = 12
_PI_COSTS = {0: 0.0, 1: 2.0, -1: 2.0, 2: 3.5, -2: 3.5}
_ROOT_COST = 3.0
# Arithmetic on simple numbers moves them by a few ulps.
_ROUNDING = 1e-15


@cache
def _table(rational: bool) -> tuple[list[float], list[float]]:
    costs: dict[float, float] = {}
    for q in range(1, _MAX_DENOMINATOR + 1):
        for p in (p for p in range(1, 160 // q) if math.gcd(p, q) == 1):
            cost = 1 + 1.5 * math.log(p * q)
            costs[p / q] = cost
            for power, extra in () if rational else _PI_COSTS.items():
                value = p * math.pi**power / q if power >= 0 else p / (q * math.pi**-power)
                costs.setdefault(value, cost + extra)
                if abs(power) == 1 or (power == 0 and math.isqrt(p * q) ** 2 != p * q):
                    costs[math.sqrt(value)] = cost + extra + _ROOT_COST
    values = sorted(value for value, cost in costs.items() if cost <= _MAX_COST)
    return values, [costs[value] for value in values]


def simplest_near(
    value: float, tolerance: float, *, rational: bool = False
) -> tuple[float, float] | None:
    """Return the cheapest simple number within a relative tolerance and its cost, or None."""
    values, costs = _table(rational)
    size = abs(value)
    first = bisect_left(values, size * (1 - tolerance))
    stop = bisect_right(values, size * (1 + tolerance), first)
    if first == stop:
        return None
    best = min(range(first, stop), key=costs.__getitem__)
    return math.copysign(values[best], value), costs[best]


def _multiple_of_pi(whole: int, power: int) -> str:
    """Return the text of whole*pi**power, leaving out a whole of 1 and a power below 1."""
    factors = [str(whole)] if whole > 1 else []
    if power > 0:
        factors.append("pi" if power == 1 else f"pi**{power}")
    return "*".join(factors)


def simple_text(value: float) -> str:
    """Return a simple number as people write it, such as 2/3 or sqrt(1/(2*pi))."""
    for root, power in product((1, 2), _PI_COSTS):
        size = abs(value) ** root / math.pi**power
        ratio = Fraction(size).limit_denominator(_MAX_DENOMINATOR)
        if math.isclose(ratio, size, rel_tol=1e-12):
            above = _multiple_of_pi(ratio.numerator, power)
            below = _multiple_of_pi(ratio.denominator, -power)
            below = f"({below})" if ratio.denominator > 1 and power < 0 else below
            text = (above or "1") + (below and f"/{below}")
            text = text if root == 1 else f"sqrt({text})"
            return f"-{text}" if value < 0 else text
    return repr(value)


def is_short(digits: int, value: float) -> bool:
    """Return whether this many significant digits write the value exactly."""
    return float(f"{value:.{digits}g}") == value


@lru_cache(maxsize=_REMEMBERED)
def simple_cost(value: float) -> float | None:
    """Return the description length of a simple number, or None for any other."""
    nearest = simplest_near(value, _ROUNDING)
    return nearest[1] if nearest else None


@lru_cache(maxsize=_REMEMBERED)
def tidied(value: float) -> float:
    """Return the simple number within rounding error of the value, or else the value.

    A negative zero becomes zero.
    """
    nearest = simplest_near(value, _ROUNDING)
    return nearest[0] if nearest else float(value) + 0.0
