"""The last step of every kind of fit: each model's proofs, and the units of its constants."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.dimensions import unit_text
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.model.record import ModelUnits, Record
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.pipeline import Results, front_through
from gpusr.spec.constraints import Constraints
from gpusr.spec.units import Units


def _group_programs(record: Record) -> list[Program]:
    estimates = record.estimates
    if estimates and estimates.varies.any():
        return [*map(record.template.filled, estimates.values)]
    return [record.program]


def with_proofs(results: Results, constraints: Constraints, ranges: Floats) -> Results:
    """Without the members whose last fit has cost them their shape, in any group."""

    def breach(record: Record) -> str | None:
        found = (shape_breach(each, constraints, ranges) for each in _group_programs(record))
        return next(filter(None, found), None)

    if not (front := [record for record in results.front if not breach(record)]):
        raise InputError(
            f"no fit was found that can be proved to keep to {breach(results.chosen)}. Check "
            "that the rows keep to it, in every group, and that any template can"
        )
    if results.chosen in front:
        return replace(results, front=front)
    smaller = [each for each in front if each.complexity < results.chosen.complexity]
    return Results(front, smaller[-1] if smaller else front[0], results.objective)


def _with_units(record: Record, units: Units) -> Record:
    """It gets a factor of 1 wherever a unit needs one, as in sin(1.0*t)."""
    estimates, columns, shared = record.estimates, len(record.variables), {}
    if estimates:
        own = np.flatnonzero(~estimates.varies).tolist()
        shared = {columns + each: float(estimates.values[0, each]) for each in own}
    analyses = [units.analysis(p, shared) for p in (record.template.program, *record.programs[1:])]
    texts, first = [], 0
    for program, found in analyses:
        texts += [(first + p, text) for p, unit in found.items() if (text := units.text_of(unit))]
        first += len(program)
    program, *further = (each.program for each in analyses)
    if estimates:
        template = Template(program, columns)
        program = template.filled(estimates.values[0], estimates.varies.tolist())
        estimates = replace(estimates, places=template.places)
    features = zip(record.variables, units.features, strict=True)
    named = tuple((name, unit_text(unit)) for name, unit in features if unit)
    return replace(
        record,
        program=cast(UserProgram, program),
        classes=record.classes and record.classes._replace(further=cast(Any, tuple(further))),
        estimates=estimates,
        units=ModelUnits(unit_text(units.target), named, tuple(texts)),
    )


def with_units(results: Results, units: Units) -> Results:
    records = [_with_units(each, units) for each in results.front]
    chosen = records[results.front.index(results.chosen)]
    return replace(results, front=front_through(records, chosen), chosen=chosen)
