"""This module finds where a formula may be undefined in the ranges, and whether the rows show it.

A divisor that a negligible number keeps from zero counts too, since it only dodges the intervals.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.evaluation.intervals import bounds_of_all
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node, Program, on_columns, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import subtree
from gpusr.spec.constraints.domain import bounds_in_groups
from gpusr.spec.likelihoods.base import Likelihood

_MOST_ROWS = 4096
# A divisor dodges if it can fall below this share of its least size on the rows. The limit is
# lower for a close fit, which can tell so small a number from zero.
_DODGE, _DODGE_PER_ERROR = 0.01, 1000
# A row is near a pole if its divisor is below this share of the median. The rows show the pole if
# this many of them are missed by this many standard deviations once the divisor is held there.
_NEAR, _LEAST_ROWS, _STANDARD_DEVIATIONS = 0.2, 3, 5
_GROWTH = 3


class Singularity(NamedTuple):
    argument: Program
    end: int
    """The place of the node that follows the argument."""
    is_pole: bool
    """Whether the formula is undefined where the argument is zero, rather than negative."""
    operator: str


def _candidates(program: Program) -> Iterator[Singularity]:
    for place, (name, _) in enumerate(program):
        if name in ("div", "inv", "log", "log10", "sqrt"):
            yield Singularity(subtree(program, place - 1), place, name != "sqrt", name)
        elif name == "pow":
            exponent = subtree(program, place - 1)
            power = exponent[0].operand if exponent[-1].name == "constant" else 0.5
            if power < 0 or power % 1:
                end = place - len(exponent)
                yield Singularity(subtree(program, end - 1), end, power < 0, name)


def near_zero(divisors: Floats) -> tuple[NDArray[np.bool_], float]:
    """Return a mask of the rows near the pole, and the size of divisor that counts as near."""
    least = _NEAR * float(np.median(np.abs(divisors)))
    return np.abs(divisors) < least, least


def _keep_from_zero(divisors: Floats) -> Floats:
    near, least = near_zero(divisors)
    return np.where(near, np.copysign(least, divisors), divisors)


def _with_divisors(
    program: Program, X: Floats, pole: Singularity, change: Callable[[Floats], Floats]
) -> Floats:
    """Return the outputs with the pole's argument changed.

    Poles in one place may cancel, so all that have the same nearest row change together.
    """
    columns = variables_in(program)
    compact, table = on_columns(program, columns), X[:, columns]
    nearest, start = np.abs(evaluate(pole.argument, X)).argmin(), len(program)
    for argument, end, is_pole, _ in sorted(_candidates(program), key=lambda other: -other.end):
        # A pole that lies within a replaced argument is gone.
        if not is_pole or end > start:
            continue
        values = evaluate(argument, X)
        if np.abs(values).argmin() == nearest:
            start = end - len(argument)
            compact = (*compact[:start], Node("variable", table.shape[1]), *compact[end:])
            table = np.column_stack([table, change(values)])
    return evaluate(compact, table)


class PoleDetector:
    """A `PoleDetector` examines formulas in the user's columns."""

    def __init__(self, likelihood: Likelihood, ranges: Floats, is_by_group: bool = False) -> None:
        """With `is_by_group`, require a group's formula to be defined only in its own ranges."""
        data, self._all_rows = likelihood.data, likelihood.all_rows
        sample = slice(None, None, len(data) // _MOST_ROWS + 1)
        self._X, self._y = data.X[sample], data.y[sample]
        self._groups = None if data.groups is None else data.groups[sample]
        self._roots = np.sqrt(likelihood.shares[sample] * len(data))
        self._ranges = ranges
        self._baseline = likelihood.baseline_loss
        self._is_by_group = is_by_group

    @cached_property
    def _group_ranges(self) -> Floats:
        rows = self._all_rows
        if not self._is_by_group or rows.groups is None:
            return self._ranges
        X, sizes = rows.X[np.argsort(rows.groups, kind="stable")], np.bincount(rows.groups)
        ends = (end.reduceat(X, np.cumsum(sizes) - sizes) for end in (np.minimum, np.maximum))
        return np.stack([*ends], axis=-1)

    def singularities(self, formula: Formula, loss: float) -> list[Singularity] | None:
        """Return None if the formula is defined throughout, or else any arguments to blame."""
        candidates = [*_candidates(formula.program)]
        parts = [formula.program, *(candidate.argument for candidate in candidates)]
        if formula.varies.any():
            whole, *bounds = (bounds_in_groups(part, formula, self._group_ranges) for part in parts)
        else:
            whole, *bounds = bounds_of_all(parts, self._ranges)[:, None]
        is_defined, X = np.isfinite(whole).all(), formula.table(self._X, self._groups)
        blamed = []
        for candidate, (low, high) in zip(candidates, map(np.transpose, bounds), strict=True):
            is_safe = (low > 0) | (high < 0 if candidate.is_pole else low == 0)
            is_clear = is_defined or is_safe.all()
            if not is_clear or (candidate.is_pole and self._dodges(candidate, X, low, high, loss)):
                blamed.append(candidate)
        return blamed if blamed or not is_defined else None

    def _dodges(self, pole: Singularity, X: Floats, low: Floats, high: Floats, loss: float) -> bool:
        """Return whether the divisor nearly vanishes within the ranges, but on no row."""
        least, most = np.sort(np.abs([low, high]), axis=0)
        share, divisor = min(_DODGE, _DODGE_PER_ERROR * loss / self._baseline + 1e-9), pole.argument
        smallest = least[least < share * most].min(initial=np.inf)
        if smallest == np.inf or not smallest < share * np.abs(evaluate(divisor, X)).min():
            return False
        # A sum that is small only in a corner of the ranges has no part that changes sign.
        parts = (evaluate(subtree(divisor, root), X) for root in range(len(divisor)))
        return any(values.min() < 0 < values.max() for values in parts)

    def is_shown(self, formula: Formula, singularity: Singularity, loss: float) -> bool:
        """Return whether several rows lie near the pole, and follow the formula all the way."""
        program, X = formula.program, formula.table(self._X, self._groups)
        near, _ = near_zero(evaluate(singularity.argument, X))
        if not singularity.is_pole or near.sum() < _LEAST_ROWS:
            return False
        held = _with_divisors(program, X, singularity, _keep_from_zero)
        with np.errstate(all="ignore"):
            losses = np.abs(self._y - held) - np.abs(self._y - evaluate(program, X))
            return bool(
                ((losses * self._roots)[near] > _STANDARD_DEVIATIONS * loss).sum() >= _LEAST_ROWS
            )

    def blows_up(self, formula: Formula, pole: Singularity) -> bool:
        """Return whether the pole's term grows on several rows, which a nearby zero prevents."""
        program, X = formula.program, formula.table(self._X, self._groups)
        near, _ = near_zero(evaluate(pole.argument, X))
        doubled = _with_divisors(program, X, pole, lambda divisors: 2 * divisors)
        with np.errstate(all="ignore"):
            sizes = np.abs(evaluate(program, X) - doubled)
            return bool((sizes[near] > _GROWTH * np.median(sizes)).sum() >= _LEAST_ROWS)
