"""This module defines `Fitted`, the mark on a number that a fit may change."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

# The groups' values count as one if they agree to this relative difference.
_SAME = 1e-9


def _mark_result(function: Callable[..., Any], value: float, *numbers: float) -> float:
    """Return a function's `value` as `Fitted`, with its value in each group if the inputs vary.

    The value stays a plain number if the groups' differences cancel out.
    """
    tables = [n.by_group if is_per_group(n) else float(n) for n in numbers]  # type: ignore[attr-defined]
    if not any(map(is_per_group, numbers)):
        return Fitted(value)
    with np.errstate(all="ignore"):
        by_group = function(*tables)
        return value if np.ptp(by_group) <= _SAME * abs(value) else Fitted(value, by_group)


def _arithmetic(function: Callable[..., Any]) -> tuple[Any, Any]:
    """Return an operator's method and its reflection."""

    def apply(left: float, right: float) -> float:
        value = function(float(left), float(right))
        is_absorbed = (
            left == 1
            if function is operator.pow
            else function in (operator.mul, operator.truediv) and 0 in (left, right)
        )
        return value if is_absorbed else _mark_result(function, value, left, right)

    return apply, lambda right, left: apply(left, right)


class Fitted(float):
    """A `Fitted` is a parameter's value within a program or a normal form.

    A `Fitted` equals no plain number, so the algebra keeps a fitted coefficient of 1 or exponent of
    2. Arithmetic passes the mark on, along with the value of each group.
    """

    __slots__ = ("by_group",)
    by_group: Any
    """The value in each group, or None if all groups share the number."""

    def __new__(cls, value: float, by_group: Any = None) -> "Fitted":
        number = super().__new__(cls, value)
        number.by_group = by_group
        return number

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Fitted) and float(self) == float(other)
        return is_alike and np.array_equal(self.by_group, other.by_group)  # type: ignore[attr-defined]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return True

    def __neg__(self) -> float:
        return _mark_result(operator.neg, -float(self), self)

    def __abs__(self) -> float:
        """Change the sign in all groups alike, so that the sign can stand beside the number."""
        return -self if self < 0 else self

    __hash__ = float.__hash__
    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)


def is_per_group(number: float) -> bool:
    return isinstance(number, Fitted) and number.by_group is not None


def exp_of(number: float) -> float:
    value = math.exp(number)
    return _mark_result(np.exp, value, number) if isinstance(number, Fitted) else value


def log_of(number: float) -> float:
    value = math.log(number)
    return _mark_result(np.log, value, number) if isinstance(number, Fitted) else value
