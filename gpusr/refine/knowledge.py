"""Holds formulas to what the user knows: their units, their monotony and their bounds."""

import math
from contextlib import suppress

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.evaluation.intervals import are_proved, is_defined
from gpusr.expression.algebra import (
    Atom,
    Sum,
    Term,
    apply,
    base_of,
    monomial,
    normal_form,
    number,
    power,
    product,
    times,
    total,
    variable,
)
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.dimensions import Unit
from gpusr.expression.operators import BY_NAME
from gpusr.expression.program import Node, Program, definitions_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.refine.neighbours import with_atoms
from gpusr.spec.constraints import Constraints
from gpusr.spec.shape import Claim
from gpusr.spec.units import Units


def _divided_out(form: Sum) -> Sum:
    """With 1 - k/(k + u) for u/(k + u), at any depth. Intervals are exact where u occurs once."""

    def of_term(term: Term) -> Sum:
        for divisor, exponent in term.factors:
            whole = base_of(divisor)
            for part in whole.terms if exponent == -1 and divisor.name == "group" else ():
                if {*part.factors} <= {*term.factors}:
                    rest = {*term.factors} - {*part.factors, (divisor, exponent)}
                    others = total((Sum((part,)), times(whole, -1)))
                    share = total((number(1), product(others, power(whole, -1))))
                    return product(monomial(term.coefficient / part.coefficient, rest), share)
        return Sum((term,))

    def of_sum(form: Sum) -> Sum:
        return total((number(form.constant), *map(of_term, form.terms)))

    def of_atom(atom: Atom, base: Sum) -> Sum:
        if atom.name in ("variable", "group"):
            return of_sum(base)
        return apply(atom.name, *map(_divided_out, atom.arguments))

    return of_sum(with_atoms(form, of_atom))


def _holds_divided_out(program: Program, claim: Claim, ranges: Floats) -> bool:
    """For a slope alone, since the other form rounds differently at a bound."""
    uses = program.count(Node("variable", claim.column)) if claim.column is not None else 0
    if uses < 2 or not any(node.name in ("div", "inv") for node in program):
        return False
    with suppress(ArithmeticError):
        form = normal_form(program, [variable(*each) for each in enumerate(ranges[:, 0] >= 0)])
        if (divided := _divided_out(form)) != form and is_defined(program, ranges):
            builder = ProgramBuilder([*BY_NAME, *definitions_in(program)])
            return are_proved(builder.build(divided, 0, False)[0], ranges, [claim])[0]
    return False


def shape_breach(program: Program, constraints: Constraints, ranges: Floats) -> str | None:
    """The first claim on a model's formula that cannot be proved, in words."""
    shape = constraints.shape
    proofs = are_proved(program, ranges, shape.claims) if shape else []
    unproved = (claim for claim, holds in zip(shape.claims, proofs, strict=True) if not holds)
    breaches = (claim for claim in unproved if not _holds_divided_out(program, claim, ranges))
    return next(map(shape.text, breaches), None)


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
            "does not have the target's unit. Units such as km and m need their factor written out"
        )
    is_zero = [node == ("constant", 0) for node in program]
    dimensional = (u for place, u in found.items() if units.dimensions_of(u) and not is_zero[place])
    if units.has_pure_constants and (unit := next(dimensional, None)):
        return f"dimensionless_constants: it needs a constant in {units.text_of(unit)}"
    return None
