"""This constraint demands that a formula is defined throughout the features' ranges."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpusr.data.dataset import Dataset, widened
from gpusr.evaluation.intervals import bounds_by_group
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, on_columns, variables_in
from gpusr.expression.reference import Floats
from gpusr.spec.constraints.base import Constraint

# Under each mode, the islands multiply the loss of a program that may be undefined by this.
_HANDICAPS = {True: math.inf, False: 1.0, "auto": 4.0}


def bounds_in_groups(part: Program, formula: Formula, ranges: Floats) -> Floats:
    """Return the bounds [groups, 2] on a part of the formula's `program`.

    `ranges` is [columns, 2], or [groups, columns, 2] where each group has its own.
    """
    columns, used = formula.template.columns, variables_in(part)
    values = formula.values if formula.varies.any() else formula.values[:1]
    table = np.empty((len(values), len(used), 2))
    for place, index in enumerate(used):
        table[:, place] = ranges[..., index, :] if index < columns else values[:, [index - columns]]
    return bounds_by_group(on_columns(part, used), table)


@dataclass(frozen=True)
class Domain(Constraint):
    mode: bool | Literal["auto"] = True
    """The strictness. Under "auto", a formula that may be undefined is allowed, at a cost."""
    feature_ranges: tuple[tuple[str, tuple[float, float]], ...] = ()

    @property
    def is_set(self) -> bool:
        return self.mode is True

    @property
    def handicap(self) -> float:
        return _HANDICAPS[self.mode]

    def ranges_of(self, data: Dataset) -> Floats:
        return widened(data.spans(), data.variables, dict(self.feature_ranges))

    def required(self, ranges: Floats) -> Floats | None:
        """Return the ranges if a program must be defined throughout them, and otherwise None."""
        return ranges if self.is_set else None

    def violation(self, formula: Formula, ranges: Floats) -> str | None:
        is_defined = np.isfinite(bounds_in_groups(formula.program, formula, ranges)).all()
        return None if is_defined else "interval_arithmetic"
