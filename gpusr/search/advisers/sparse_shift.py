"""Find the origins about which a polynomial has the fewest terms, such as 3 for (x - 3)**4."""

import math
from collections import defaultdict
from collections.abc import Iterator

Polynomial = dict[tuple[int, ...], float]
"""A polynomial holds each term's coefficient, by the powers of its variables."""

# A coefficient within this share of its parts is what rounding left of zero.
_CANCELLED = 1e-6


def _with_power(powers: tuple[int, ...], variable: int, power: int) -> tuple[int, ...]:
    return (*powers[:variable], power, *powers[variable + 1 :])


def _about(polynomial: Polynomial, variable: int, origin: float) -> Polynomial:
    """Return the polynomial in powers of (variable - origin)."""
    parts = defaultdict(list)
    for powers, coefficient in polynomial.items():
        degree = powers[variable]
        for power in range(degree + 1):
            part = coefficient * math.comb(degree, power) * math.prod([origin] * (degree - power))
            parts[_with_power(powers, variable, power)].append(part)
    return {p: sum(v) for p, v in parts.items() if abs(sum(v)) > _CANCELLED * max(map(abs, v))}


def _origins(polynomial: Polynomial, variable: int) -> Iterator[float]:
    """Yield the origins at which a term cancels the one a degree below it."""
    for powers, coefficient in polynomial.items():
        if degree := powers[variable]:
            below = polynomial.get(_with_power(powers, variable, degree - 1), 0)
            yield -below / (degree * coefficient)


def sparsest_shift(polynomial: Polynomial, variables: int) -> tuple[Polynomial, list[float]]:
    """Return the polynomial about new origins of its first `variables`, and those origins."""
    origins = [0.0] * variables
    for variable in [*range(variables)] * 2:
        choices = ((_about(polynomial, variable, c), c) for c in _origins(polynomial, variable))
        polynomial, step = min([(polynomial, 0.0), *choices], key=lambda pair: len(pair[0]))
        origins[variable] += step
    return polynomial, origins
