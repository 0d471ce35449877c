"""Holds formulas to what the user knows: their units, their monotony and their bounds."""

import math

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.evaluation.intervals import are_proved
from gpusr.expression.dimensions import Unit
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.spec.constraints import Constraints
from gpusr.spec.units import Units


def shape_breach(program: Program, constraints: Constraints, ranges: Floats) -> str | None:
    """The first claim on a model's formula that cannot be proved, in words."""
    shape = constraints.shape
    proofs = are_proved(program, ranges, shape.claims) if shape else []
    unproved = (claim for claim, holds in zip(shape.claims, proofs, strict=True) if not holds)
    return next(map(shape.text, unproved), None)


def dimensional_constants(
    program: ShiftedProgram, units: Units, variables: VariableMap, result: Unit | None = None
) -> list[float]:
    columns = [units.dimensions[column] for column in variables.shifted_columns]
    return units.dimensional_constants(program, columns, result)


def is_pure(program: ShiftedProgram, constraints: Constraints, variables: VariableMap) -> bool:
    """Whether its constants are pure numbers, if they must be."""
    units = constraints.units
    return not (units and units.has_pure_constants) or not dimensional_constants(
        program, units, variables
    )


def unit_breach(template: Template, units: Units) -> str | None:
    """Why the user's own formula is not sound, if it is not."""
    values = [math.e] * template.parameters
    program, found = units.analysis(template.program, dict(enumerate(values, template.columns)))
    if len(program) > len(template.program):
        return (
            "units: it adds unlike quantities, gives a unit to a function such as exp, or "
            "does not have the target's unit"
        )
    is_zero = [node == ("constant", 0) for node in program]
    dimensional = (u for place, u in found.items() if units.dimensions_of(u) and not is_zero[place])
    if units.has_pure_constants and (unit := next(dimensional, None)):
        return f"dimensionless_constants: it needs a constant in {units.text_of(unit)}"
    return None
