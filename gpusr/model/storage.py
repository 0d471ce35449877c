"""The model file. docs/reference.md describes the format."""

import copyreg
import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

from gpusr.data.arrays import whole_number
from gpusr.data.labels import Label
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError, too_new
from gpusr.expression.definitions import definition
from gpusr.expression.operators import BY_NAME, MAX_SIZE
from gpusr.expression.program import Node, constant, definitions_in
from gpusr.expression.tensors import checked_names
from gpusr.expression.traversal import operator_named
from gpusr.io.files import write_atomically
from gpusr.model.class_measures import ClassMeasures
from gpusr.model.record import ALL_DIGITS, Classes, ModelUnits, Record
from gpusr.model.stored_estimates import encoding_in, estimates_in, to_fields

FORMAT, VERSION = "gpusr-model", 4
# The members of a stored front take these from the model that holds them.
_SHARED: tuple[str, ...] = ("format", "version", "variables", "named", "target", "unnamed_width")
_SHARED += ("labels", "groups", "classes")
_DAMAGED = "it is damaged: a field is missing or has the wrong type"


def _first_version(record: Record) -> int:
    """The first that can hold it, so that older releases read it too."""
    nodes = (operator_named(name).body for name in definitions_in(record.nodes))
    if Node("step") in sum(nodes, record.nodes):
        return 4
    return 3 if record.classes else 2 if record.labelled else 1


def to_document(record: Record) -> dict[str, Any]:
    def stored(node: Node) -> dict[str, Any]:
        if node.name == "variable":
            return {"variable": record.symbols[int(node.operand)]}
        return {"constant": node.operand} if node.name == "constant" else {"operator": node.name}

    optional: dict[str, Any] = {
        "target": record.target,
        "ranges": {name: [low, high] for name, low, high in record.ranges},
        "surcharge": record.surcharge,
        "unnamed_width": record.unnamed_width,
        "labels": {name: list(labels) for name, labels in record.encoding.labels.items()},
        "groups": record.encoding.groups,
        "mean_loss": record.mean_loss and dict([record.mean_loss]),
    }
    if units := record.units:
        constants = [[*each] for each in units.constants]
        optional["units"] = {
            "target": units.target,
            "features": dict(units.features),
            "constants": constants,
        }
    if classes := record.classes:
        optional["classes"], optional["measures"] = [*classes.labels], classes.measures._asdict()
        optional["further_nodes"] = [[*map(stored, each)] for each in classes.further]
    return {
        "format": FORMAT,
        "version": _first_version(record),
        "formula": record.text(),
        "variables": list(record.encoding.inputs),
        "named": record.named,
        "rmse": record.rmse,
        "r2": record.r2,
        "digits": record.digits,
        **({} if record.weighted_error is None else {"loss": record.weighted_error}),
        **{key: value for key, value in optional.items() if value},
        "nodes": [stored(node) for node in record.program],
        **(to_fields(record.estimates) if record.estimates else {}),
    }


def _program(nodes: list[Any], variables: tuple[str, ...]) -> UserProgram:
    def read(stored: Any) -> Node:
        match stored:
            case {"constant": float() | int() as value} if math.isfinite(value):
                return constant(value)
            case {"variable": name} if name in variables:
                return Node("variable", variables.index(name))
            case {"operator": str(name)} if name in BY_NAME:
                return Node(name)
            case {"operator": str(text)} if "=" in text:
                return Node(definition(text).name)
        raise InputError(f"it has an unknown node, {stored!r:.80}")

    def growth(name: str) -> int:
        return 1 if name in ("constant", "variable") else 1 - operator_named(name).arity

    program = tuple(map(read, nodes))
    depths = list(accumulate(growth(name) for name, _ in program))
    if depths[-1:] != [1] or min(depths) < 1 or len(program) > MAX_SIZE:
        raise InputError(f"its nodes do not form one tree of up to {MAX_SIZE}")
    return cast(UserProgram, program)


def _optional_fields(document: dict[str, Any], variables: tuple[str, ...]) -> dict[str, Any]:
    def checked_range(name: str, ends: Any) -> tuple[str, float, float]:
        match ends:
            case [float() | int() as low, float() | int() as high] if name in variables:
                return name, float(low), float(high)
        raise InputError(_DAMAGED)

    absent = dict.fromkeys(("target", "unnamed_width", "loss"))
    match absent | {"ranges": {}, "surcharge": 0, "mean_loss": {}} | document:
        case {
            "target": str() | None as target,
            "ranges": dict(ranges),
            "surcharge": int(surcharge),
            "unnamed_width": int() | None as width,
            "loss": float() | int() | None as loss,
            "mean_loss": dict(means),
        } if all(isinstance(each, float | int) for each in means.values()):
            spans = tuple(checked_range(*each) for each in ranges.items())
            return {
                "target": target,
                "ranges": spans,
                "surcharge": surcharge,
                "unnamed_width": width,
                "weighted_error": loss,
                "mean_loss": next(iter(means.items()), None),
            }
    raise InputError(_DAMAGED)


def _classes(document: dict[str, Any], variables: tuple[str, ...]) -> Classes:
    labels = tuple(document["classes"])
    further = tuple(_program(each, variables) for each in document.get("further_nodes", ()))
    is_whole = len({*labels}) == len(labels) > 1 and all(isinstance(x, Label) for x in labels)
    if not is_whole or len(further) != (len(labels) - 1) * (len(labels) > 2):
        raise ValueError("the classes do not match the formulas")
    measures = ClassMeasures(*(float(document["measures"][key]) for key in ClassMeasures._fields))
    return Classes(labels, further, measures)


def _units(stored: dict[str, Any]) -> ModelUnits:
    features = tuple((str(name), str(unit)) for name, unit in dict(stored["features"]).items())
    constants = tuple((int(place), str(unit)) for place, unit in stored["constants"])
    return ModelUnits(str(stored["target"]), features, constants)


def _formula(document: dict[str, Any], inputs: tuple[str, ...], nodes: list[Any]) -> Record:
    """The record's formula, with what its variables and constants stand for."""
    try:
        encoding = encoding_in(document, inputs)
        variables = tuple(each.name for each in encoding.features) if encoding else inputs
        names = (each["name"] for each in document.get("parameters") or ())
        program = _program(nodes, checked_names([*variables, *names]))
        classes = (
            _classes(document, variables)
            if "classes" in document or document["version"] == 3
            else None
        )
        units = _units(document["units"]) if "units" in document else None
        groups = len(encoding.group_labels) if encoding else 0
        estimates = estimates_in(document, program, len(variables), groups or 1)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"it is damaged: {error}") from None
    if estimates and estimates.varies.any() and not groups:
        raise InputError(_DAMAGED)
    record = Record(program, variables, False, 0, 0, estimates=estimates, labelled=encoding)
    record = replace(record, classes=classes, units=units)
    if document.get("formula", record.text()) != record.text():
        raise InputError("its formula differs from its nodes, so one of them was edited")
    return record


def from_document(document: Any) -> Record:
    match document:
        case {"format": "gpusr-model", "version": int(version)} if version > VERSION:
            raise too_new(version, VERSION)
        case {
            "format": "gpusr-model",
            "version": 1 | 2 | 3 | 4,
            "variables": list(names),
            "named": bool(named),
            "rmse": float() | int() as rmse,
            "r2": float() | int() as r2,
            "digits": int(digits),
            "nodes": list(nodes),
        } if 1 <= digits <= ALL_DIGITS:
            record = _formula(document, checked_names(names), nodes)
            rest = _optional_fields(document, record.variables)
            return replace(
                record, named=named, rmse=float(rmse), r2=float(r2), digits=digits, **rest
            )
        case {"format": "gpusr-model"}:
            raise InputError(_DAMAGED)
    raise InputError("it is not a gpusr model")


# Pickles hold the versioned document too, so that they outlive changes to the class.
copyreg.pickle(Record, lambda record: (from_document, (to_document(record),)))


def as_json(record: Record, front: Sequence[Record] = ()) -> str:
    document = to_document(record)
    if front:
        members = [*map(to_document, front)]
        document["version"] = max(each["version"] for each in (document, *members))
        document["front"] = [{k: v for k, v in m.items() if k not in _SHARED} for m in members]
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def write_record(
    record: Record, path: str | os.PathLike[str], front: Sequence[Record] = ()
) -> None:
    write_atomically(path, as_json(record, front))


def read_records(path: str | os.PathLike[str]) -> tuple[Record, list[Record]]:
    """The model, and the front that it was chosen from, which may be the model alone."""
    try:
        document = json.loads(Path(path).read_bytes())
        record, members = from_document(document), document.get("front", [])
        if not isinstance(members, list) or not all(isinstance(each, dict) for each in members):
            raise InputError(_DAMAGED)
        shared = {key: document[key] for key in _SHARED if key in document}
        return record, [from_document(member | shared) for member in members] or [record]
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot load {path}: it is damaged, or not JSON ({error})") from None


def best_within(front: Sequence[Record], size: int) -> Record:
    """The member with the least loss among those of up to so many nodes."""
    size = whole_number(size, "the size", 1, 2**31)
    within = [record for record in front if record.size <= size]
    if not within:
        sizes = ", ".join(str(record.size) for record in front)
        raise InputError(f"no model has a size up to {size}: there is only {sizes}")
    return min(within, key=lambda record: record.loss)


def read_record(path: str | os.PathLike[str], size: int | None = None) -> Record:
    """The chosen model, or the best of its front up to a size."""
    record, front = read_records(path)
    return record if size is None else best_within(front, size)
