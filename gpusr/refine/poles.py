"""Finds where a formula may be undefined within the ranges, and asks whether the rows show that.

A divisor that a negligible number keeps from zero counts too, since it only dodges the intervals.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.evaluation.intervals import bounds_of_all
from gpusr.expression.program import Node, Program, on_columns, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import subtree
from gpusr.spec.objective import Objective

_MOST_ROWS = 4096
# A divisor dodges if it can fall below this share of its least size on the rows. The limit is
# lower for a close fit, which can tell so small a number from zero.
_DODGE, _DODGE_PER_ERROR = 0.01, 1000
# A row is near a pole if its divisor is below this share of the median one. So many such rows
# must each be missed by so many deviations once the divisor is held at that size.
_NEAR, _LEAST_ROWS, _DEVIATIONS = 0.2, 3, 5
_GROWTH = 3


class Singularity(NamedTuple):
    argument: Program
    end: int
    """The place of the node that follows the argument."""
    is_pole: bool
    """Otherwise the formula is undefined where the argument is negative."""


def _candidates(program: Program) -> Iterator[Singularity]:
    for place, (name, _) in enumerate(program):
        if name in ("div", "inv", "log", "sqrt"):
            yield Singularity(subtree(program, place - 1), place, name != "sqrt")
        elif name == "pow":
            exponent = subtree(program, place - 1)
            power = exponent[0].operand if exponent[-1].name == "constant" else 0.5
            if power < 0 or power % 1:
                end = place - len(exponent)
                yield Singularity(subtree(program, end - 1), end, power < 0)


def near_zero(divisors: Floats) -> tuple[NDArray[np.bool_], float]:
    """The rows that count as near the pole, and the size of the divisor below which they do."""
    least = _NEAR * float(np.median(np.abs(divisors)))
    return np.abs(divisors) < least, least


def _held(divisors: Floats) -> Floats:
    """Kept from coming near zero."""
    near, least = near_zero(divisors)
    return np.where(near, np.copysign(least, divisors), divisors)


class PoleDetector:
    def __init__(self, objective: Objective, ranges: Floats) -> None:
        sample = slice(None, None, len(objective.data) // _MOST_ROWS + 1)
        self._X, self._y = objective.data.X[sample], objective.data.y[sample]
        self._roots = np.sqrt(objective.shares[sample] * len(objective.data))
        self._ranges, self._baseline = ranges, objective.baseline_loss

    def singularities(self, program: Program, loss: float) -> list[Singularity] | None:
        """None if it is defined throughout. The list is empty if no one argument is to blame."""
        candidates = [*_candidates(program)]
        arguments = [each.argument for each in candidates]
        whole, *bounds = bounds_of_all([program, *arguments], self._ranges)
        is_defined = np.isfinite(whole).all()
        found = []
        for candidate, (low, high) in zip(candidates, bounds, strict=True):
            is_clear = is_defined or low > 0 or (high < 0 if candidate.is_pole else low == 0)
            if not is_clear or (candidate.is_pole and self._dodges(candidate, low, high, loss)):
                found.append(candidate)
        return found if found or not is_defined else None

    def _dodges(self, divisor: Singularity, low: float, high: float, loss: float) -> bool:
        """A sum that is small only in a corner of the ranges has no part that changes sign."""
        least, most = sorted((abs(low), abs(high)))
        share = min(_DODGE, _DODGE_PER_ERROR * loss / self._baseline + 1e-9)
        argument = divisor.argument
        if not (least < share * most and least < share * np.abs(self._values(argument)).min()):
            return False
        parts = (self._values(subtree(argument, root)) for root in range(len(argument)))
        return any(values.min() < 0 < values.max() for values in parts)

    def _values(self, program: Program) -> Floats:
        return evaluate(program, self._X)

    def _with_divisors(
        self, program: Program, pole: Singularity, change: Callable[[Floats], Floats]
    ) -> Floats:
        """The outputs, with the pole's argument changed.

        Poles in one place may cancel, so all that have the same nearest row change together.
        """
        columns = variables_in(program)
        compact, X = on_columns(program, columns), self._X[:, columns]
        nearest, start = np.abs(self._values(pole.argument)).argmin(), len(program)
        for each in sorted(_candidates(program), key=lambda each: -each.end):
            # One that lies within a replaced argument is gone.
            if not each.is_pole or each.end > start:
                continue
            if np.abs(divisors := self._values(each.argument)).argmin() == nearest:
                start = each.end - len(each.argument)
                compact = (*compact[:start], Node("variable", X.shape[1]), *compact[each.end :])
                X = np.column_stack([X, change(divisors)])
        return evaluate(compact, X)

    def is_shown(self, program: Program, singularity: Singularity, loss: float) -> bool:
        """Whether several rows lie near it, and follow the formula all the way there."""
        near, _ = near_zero(self._values(singularity.argument))
        if not singularity.is_pole or near.sum() < _LEAST_ROWS:
            return False
        held = self._with_divisors(program, singularity, _held)
        with np.errstate(all="ignore"):
            losses = np.abs(self._y - held) - np.abs(self._y - self._values(program))
            return bool(((losses * self._roots)[near] > _DEVIATIONS * loss).sum() >= _LEAST_ROWS)

    def blows_up(self, program: Program, pole: Singularity) -> bool:
        """Whether its part of the formula grows on several rows. A zero beside it prevents that."""
        near, _ = near_zero(self._values(pole.argument))
        doubled = self._with_divisors(program, pole, lambda divisors: 2 * divisors)
        with np.errstate(all="ignore"):
            sizes = np.abs(self._values(program) - doubled)
            return bool((sizes[near] > _GROWTH * np.median(sizes)).sum() >= _LEAST_ROWS)
