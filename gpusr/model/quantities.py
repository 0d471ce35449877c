"""This module defines `Quantity`, and finds its error and interval over several forms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpusr.errors import InputError
from gpusr.model.parameters import with_error
from gpusr.model.profile import Profile

# A bound is infinite if it lies more than so many doublings of the error away.
_DOUBLINGS, _TOLERANCE = 14, 1e-5
_MOST_DIGITS = 12


@dataclass(frozen=True)
class Quantity:
    """A `Quantity` is a number that follows from a model, with its standard error and interval."""

    value: float
    error: float
    low: float
    high: float

    def _range(self) -> str:
        """Return the interval as text, with two digits of its shorter side."""
        step = min(self.high - self.value, self.value - self.low) or self.error
        digits = math.ceil(math.log10(max(abs(self.value) / step, 1))) + 2 if step else _MOST_DIGITS
        digits = min(max(digits, 3), _MOST_DIGITS)
        return " to ".join(f"{float(f'{end:.{digits}g}'):.12g}" for end in (self.low, self.high))

    def __str__(self) -> str:
        return f"{with_error(self.value, self.error)}, from {self._range()}"


class Opinion(NamedTuple):
    """An `Opinion` is what one form says of a quantity."""

    probability: float
    value: float
    """The form's estimate, or NaN if it has none."""
    error: float
    profile: Profile
    direction: float
    """The sign of the profile's statistic for trials above the estimate."""
    degrees_of_freedom: float


def checked_at(at: Any) -> Mapping[str, Any]:
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must map the names of columns to values, not {at!r}")
    return at or {}


def _root_mean_square_error(value: float, opinions: Sequence[Opinion]) -> float:
    known = [opinion for opinion in opinions if math.isfinite(opinion.value)]
    total = sum(opinion.probability for opinion in known)
    errors = (math.hypot(o.error, o.value - value) * math.sqrt(o.probability) for o in known)
    return math.hypot(*errors) / math.sqrt(total) if total else math.inf


def quantity(value: float, opinions: Sequence[Opinion], level: float) -> Quantity:
    """Return the value with the central interval of the opinions' mixture, which holds it."""
    from scipy.optimize import brentq
    from scipy.special import stdtr

    error = _root_mean_square_error(value, opinions)
    if error in (0, math.inf):
        return Quantity(value, error, value - error, value + error)
    # One form that is wild says little of the scale at which the bounds lie.
    unit = min(error, max(opinions[0].error, abs(opinions[0].value - value)) or error)

    def bound(side: int) -> float:
        @cache
        def excess(distance: float) -> float:
            """Return by how much the probability beyond this many units exceeds the tail's."""
            trial = value + side * distance * unit
            beyond = total = 0.0
            for each in opinions:
                if not math.isnan(t := side * each.direction * each.profile.statistic(trial)):
                    beyond += each.probability * stdtr(each.degrees_of_freedom, -t)
                    total += each.probability
            return (beyond / total if total else 0) - (1 - level) / 2

        near = 0.0
        for far in np.exp2(np.arange(_DOUBLINGS)).tolist():
            if excess(far) <= 0:
                distance = brentq(excess, near, far, xtol=_TOLERANCE) if excess(near) > 0 else near
                return value + side * unit * float(distance)
            near = far
        return side * math.inf

    return Quantity(value, error, bound(-1), bound(1))
