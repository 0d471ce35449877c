"""The part of the model file that holds the constants' names and errors, and the labels."""

import math
from typing import Any

import numpy as np

from gpusr.data.labels import Encoding
from gpusr.expression.program import Program
from gpusr.model.estimates import Estimates, Scatter


def _or_null(value: float) -> float | None:
    return value if value < math.inf else None


def to_fields(estimates: Estimates) -> dict[str, Any]:
    def stored(index: int) -> dict[str, Any]:
        own = slice(None if estimates.varies[index] else 1), index
        errors = {
            "errors": [*map(_or_null, estimates.errors[own].tolist())],
            "factors": estimates.factors[own].tolist(),
        }
        return {
            "name": estimates.names[index],
            "nodes": list(estimates.places[index]),
            "values": estimates.values[own].tolist(),
            **(errors if estimates.has_errors else {}),
        }

    scatter = {key: _or_null(value) for key, value in estimates.scatter._asdict().items()}
    scatter |= {"counts": True} if estimates.is_of_counts else {}
    return {
        "parameters": [stored(index) for index in range(len(estimates.names))],
        **({"scatter": scatter} if estimates.has_errors else {}),
    }


def encoding_in(document: dict[str, Any], inputs: tuple[str, ...]) -> Encoding | None:
    """It raises ValueError if the fields are damaged."""
    labels, groups = document.get("labels", {}), document.get("groups")
    if not (isinstance(labels, dict) and labels.keys() <= {*inputs} and groups in (None, *labels)):
        raise ValueError("the labels do not match the columns")
    for own in labels.values():
        is_text = isinstance(own, list) and all(isinstance(each, str) and each for each in own)
        if not (is_text and 0 < len({*own}) == len(own)):
            raise ValueError("a column's labels are not distinct texts")
    return Encoding(inputs, {k: tuple(v) for k, v in labels.items()}, groups) if labels else None


def estimates_in(
    document: dict[str, Any], program: Program, columns: int, groups: int
) -> Estimates | None:
    """It raises ValueError, TypeError or LookupError if the fields are damaged."""
    if (stored := document.get("parameters")) is None:
        return None
    count = len(stored)
    values, errors = np.empty((2, groups, count))
    factors, varies = np.empty((groups, count, count)), np.zeros(count, np.bool_)
    places = tuple(tuple(each["nodes"]) for each in stored)
    has_errors = "scatter" in document or "mean_loss" not in document
    for index, each in enumerate(stored):
        if not has_errors:
            each = each | {key: np.zeros(len(each["values"])) for key in ("errors", "factors")}
            each["factors"] = each["factors"][:, None]
        values[:, index], errors[:, index] = each["values"], np.array(each["errors"], float)
        factors[:, index], varies[index] = (
            each["factors"],
            program[places[index][0]].name != "constant",
        )
        own = ("variable", columns + index) if varies[index] else ("constant", values[0, index])
        is_whole = len(each["values"]) == len(each["factors"]) == (groups if varies[index] else 1)
        if not is_whole or {program[place] for place in places[index]} != {own}:
            raise ValueError(f"parameter {each['name']!r} differs from its nodes")
    listed = [place % len(program) for own in places for place in own]
    unbound = (p for p, n in enumerate(program) if n.name == "variable" and n.operand >= columns)
    is_bound = len({*listed}) == len(listed) and {*unbound} <= {*listed}
    if not (is_bound and np.isfinite(values).all() and np.isfinite(factors).all()):
        raise ValueError("the parameters do not match the formula")
    names = tuple(each["name"] for each in stored)
    if not has_errors:
        return Estimates.without_errors(places, names, values, varies)
    given = (document["scatter"][key] for key in Scatter._fields)
    scatter = Scatter(*(math.inf if each is None else float(each) for each in given))
    if not (scatter.deviation >= 0 and scatter.floor > 0 and scatter.degrees_of_freedom >= 1):
        raise ValueError("the scatter is not that of a fit")
    is_of_counts = document["scatter"].get("counts") is True
    known = names, places, varies, values, factors, np.isfinite(errors)
    return Estimates(*known, scatter, is_of_counts)
