"""Read and write the parts of a model file that errors and intervals rest on."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusr.expression.program import Program
from gpusr.model.estimates import Estimates
from gpusr.model.rows import ProfileRows
from gpusr.spec.likelihoods.base import Scatter

if TYPE_CHECKING:
    from gpusr.model.document import Document


def _or_null(value: float) -> float | None:
    return value if value < math.inf else None


def to_fields(estimates: Estimates) -> dict[str, Any]:
    def parameter_fields(index: int) -> dict[str, Any]:
        cells = slice(None if estimates.varies[index] else 1), index
        errors = {
            "errors": [*map(_or_null, estimates.errors[cells].tolist())],
            "factors": estimates.factors[cells].tolist(),
        }
        return {
            "name": estimates.names[index],
            "nodes": list(estimates.places[index]),
            "values": estimates.values[cells].tolist(),
            **(errors if estimates.has_errors else {}),
        }

    scatter = {key: _or_null(value) for key, value in estimates.scatter._asdict().items()}
    scatter |= {"counts": True} if estimates.is_of_counts else {}
    scatter |= {} if estimates.levels is None else {"levels": estimates.levels.tolist()}
    scatter |= {} if estimates.gap_level == 1 else {"gap_level": estimates.gap_level}
    return {
        "parameters": [parameter_fields(index) for index in range(len(estimates.names))],
        **({"scatter": scatter} if estimates.has_errors else {}),
    }


def rows_as_fields(rows: ProfileRows, variables: tuple[str, ...]) -> dict[str, Any]:
    arrays = {"weights": rows.weights, "groups": rows.groups, "targets": rows.targets}
    return {
        "features": {variables[column]: values.tolist() for column, values in rows.columns.items()},
        **{key: values.tolist() for key, values in arrays.items() if values is not None},
        "bounds": {
            name: [end if math.isfinite(end) else None for end in ends]
            for name, ends in rows.bounds.items()
        },
    }


def rows_in(document: "Document", variables: tuple[str, ...]) -> ProfileRows | None:
    """Return any rows, or raise ValueError or LookupError if the fields are damaged."""
    if not (rows := document.rows):
        return None
    columns = {variables.index(name): np.array(values) for name, values in rows.features.items()}
    lists = [*rows.features.values(), *filter(None, [rows.groups, rows.targets]), rows.weights]
    groups = len(document.labels[document.groups]) if document.groups else 0
    if len({*map(len, lists)}) > 1 or max(rows.groups or [-1]) >= groups:
        raise ValueError("the rows do not match each other or the groups")
    bounds = {
        name: (-math.inf if low is None else low, math.inf if high is None else high)
        for name, (low, high) in rows.bounds.items()
    }
    codes, targets = (
        np.array(values) if values else None for values in (rows.groups, rows.targets)
    )
    return ProfileRows(columns, codes, np.array(rows.weights), targets, bounds)


def estimates_in(document: "Document", program: Program, columns: int) -> Estimates | None:
    """Return any estimates, or raise ValueError or LookupError if the fields are damaged."""
    if (stored := document.parameters) is None:
        return None
    groups = 1 if document.groups is None else len(document.labels[document.groups])
    names = tuple(p.name for p in stored)
    places = tuple(tuple(p.nodes) for p in stored)
    varies = np.array([program[nodes[0]].name != "constant" for nodes in places], np.bool_)
    values, errors = np.empty((2, groups, len(stored)))
    factors = np.empty((groups, len(stored), len(stored)))
    scatter = document.scatter
    for index, parameter in enumerate(stored):
        values[:, index] = parameter.values
        count = groups if varies[index] else 1
        node = ("variable", columns + index) if varies[index] else ("constant", values[0, index])
        if scatter:
            errors[:, index] = np.array(parameter.errors, float)
            factors[:, index] = parameter.factors
        is_whole = len(parameter.values) == count and (
            not scatter or len(parameter.factors) == count
        )
        if not is_whole or {program[place] for place in places[index]} != {node}:
            raise ValueError(f"parameter {parameter.name!r} differs from its nodes")
    listed = [place for nodes in places for place in nodes]
    unbound = {p for p, n in enumerate(program) if n.name == "variable" and n.operand >= columns}
    if len({*listed}) < len(listed) or unbound - {*listed} or (unbound and not document.groups):
        raise ValueError("the parameters do not match the formula")
    if not scatter:
        if not (document.mean_loss or document.tolerance):
            raise ValueError("the scatter is missing")
        return Estimates.without_errors(places, names, values, varies)
    given = (getattr(scatter, key) for key in Scatter._fields)
    known = names, places, varies, values, factors, np.isfinite(errors)
    if scatter.levels is not None and len(scatter.levels) != groups:
        raise ValueError("the levels of the noise do not match the groups")
    levels = None if scatter.levels is None else np.array(scatter.levels)
    noise = Scatter(*(math.inf if x is None else x for x in given))
    return Estimates(*known, noise, scatter.counts, levels, scatter.gap_level)
