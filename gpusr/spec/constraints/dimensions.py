"""This constraint demands that a formula's constants are pure numbers, given the columns' units."""

import math
from dataclasses import dataclass

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.spec.constraints.base import Constraint
from gpusr.spec.units.table import Units


@dataclass(frozen=True)
class PureConstants(Constraint):
    units: Units | None
    depends_on_values = False

    @property
    def is_set(self) -> bool:
        return bool(self.units and self.units.has_pure_constants)

    def violation(self, formula: Formula, ranges: Floats) -> str | None:
        assert self.units
        has_units = self.units.dimensional_constants(formula.typical, self.units.dimensions[:-1])
        return "dimensionless_constants" if has_units else None


def unit_violation(template: Template, units: Units) -> str | None:
    """Say why a formula is not sound as the user typed it, or return None if it is sound."""
    values = [math.e] * template.parameters
    program, needed = units.analysis(template.program, dict(enumerate(values, template.columns)))
    if len(program) > len(template.program):
        return (
            "units: it adds unlike quantities, gives a unit to a function such as exp, or "
            "does not have the target's unit. Units such as km and m need their factor written out"
        )
    is_zero = [node == ("constant", 0) for node in program]
    dimensional = (u for at, u in needed.items() if units.dimensions_of(u) and not is_zero[at])
    if units.has_pure_constants and (unit := next(dimensional, None)):
        return f"dimensionless_constants: it needs a constant in {units.text_of(unit)}"
    return None
