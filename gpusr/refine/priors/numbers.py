"""This module gives the cost of a formula's numbers: minus their log probability, in nats.

Fitted numbers are integrated out under Zellner's g-prior, whose g has Maruyama and George's
prior. A simple number, a short decimal and a repeated number are hypotheses of their own.
"""

import math
from typing import NamedTuple

from gpusr.expression.fitted import is_per_group
from gpusr.expression.operators import POWERS
from gpusr.expression.program import Program, constants_in
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.spec.likelihoods.base import Likelihood

# A short decimal costs this much, besides its digits.
_DECIMAL_COST = 5.0
# A number that repeats another, or that needs no node, costs as much as the number 2.
IMPLIED_COST = 2.0
# In a law, halves and thirds are commoner as exponents than as coefficients.
EXPONENT_CREDIT = 1.0
# Beyond this size, an exponent's density falls as its inverse square.
_USUAL_EXPONENT = 4.0
# A named form's parameters are measured quantities, so a simple one costs this much more.
_MEASURED_COST = 2.0
# With fewer rows for each constant, some formula passes through all of them by chance.
ROWS_PER_CONSTANT = 3
_PLAIN_DIGITS, _PLAIN_TOLERANCE = 6, 1e-11


class Precision(NamedTuple):
    """A `Precision` holds the facts of a fit that set the cost of a formula's numbers."""

    rows: float
    gain: float
    """The gain in log likelihood per row."""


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


def fitted_cost(gain: float, rows: float, count: int = 1) -> float:
    """Return minus the log of the Occam factor for so many fitted numbers."""
    left = max(rows - count, 1)
    volume = math.lgamma((left + count) / 2) - math.lgamma(left / 2)
    return count * max(gain, 0) + max(volume - math.lgamma((count + 1) / 2) + math.lgamma(0.5), 0)


def mean_cost(likelihood: Likelihood, gain: float = 0.0) -> float:
    """Return the cost of stating the target's mean, which is small if that is about zero."""
    rows, offset = likelihood.effective_rows, likelihood.mean / likelihood.baseline_loss
    return min(fitted_cost(gain, rows), rows * math.log(math.hypot(offset, 1)))


def numbers_cost(
    tree: Program, precision: Precision, parameters: int | None = None, are_measured: bool = True
) -> float:
    """Return the cost of a tree's numbers.

    A named form has so many `parameters`, and any further ones and exponents come with its name.
    Unless they `are_measured`, the parameters are as often simple as any other number.
    """
    rows, gain = precision
    one_fitted, fitted = fitted_cost(gain, rows), set[float]()
    as_measured = _MEASURED_COST * (are_measured and parameters is not None)
    implied = min(IMPLIED_COST + as_measured, one_fitted)
    # A curve through a few short decimals has short decimals too.
    has_room = rows >= ROWS_PER_CONSTANT * len(constants_in(tree))
    costs, of_the_name, for_steepness = list[float](), list[float](), 0.0
    for (name, value), after in zip(tree, (*tree[1:], None), strict=True):
        if name in POWERS and parameters is not None:
            of_the_name.append(implied)
        if name != "constant":
            continue
        size, is_shared = abs(float(value)), not is_per_group(value)
        if is_exponent := bool(after and after.name == "pow"):
            for_steepness += 2 * math.log(max(size / _USUAL_EXPONENT, 1))
        if is_shared and (cost := simple_cost(size)):
            cost = max(cost - EXPONENT_CREDIT, IMPLIED_COST) if is_exponent else cost
            cost = min(cost + as_measured, one_fitted)
            (of_the_name if is_exponent or size == 1 else costs).append(cost)
        elif is_shared and has_room and (as_decimal := _decimal_cost(size)) < one_fitted:
            costs.append(as_decimal)
        elif size in fitted and parameters is None:
            costs.append(IMPLIED_COST)
        else:
            fitted.add(size)
    if parameters is not None:
        spare = max(parameters - len(fitted) - len(costs), 0)
        of_the_name = (sorted(of_the_name, reverse=True) + [implied] * spare)[:spare]
    return sum(costs + of_the_name) + for_steepness + fitted_cost(gain, rows, len(fitted))
