"""Read and write model files. docs/reference.md describes the format."""

import copyreg
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gpusr.data.arrays import whole_number
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError, too_new
from gpusr.expression.definitions import definition
from gpusr.expression.operators import BY_NAME, MAX_SIZE
from gpusr.expression.program import Node, constant
from gpusr.expression.tensors import checked_names
from gpusr.expression.traversal import operator_named
from gpusr.io.files import write_atomically
from gpusr.model.class_measures import ClassMeasures
from gpusr.model.record import Classes, ModelUnits, Record
from gpusr.model.stored_encoding import encoding_as_fields, encoding_in
from gpusr.model.stored_estimates import (
    estimates_in,
    rows_as_fields,
    rows_in,
    to_fields,
)
from gpusr.spec.tolerance import Tolerance

if TYPE_CHECKING:
    from gpusr.model.document import Document

FORMAT, VERSION = "gpusr-model", 5
SYSTEM_FORMAT = "gpusr-system"
# Stored alternatives, and the members of a front, take these fields from the model that holds them.
_SHARED: tuple[str, ...] = ("format", "version", "variables", "named", "target", "unnamed_width")
_SHARED += ("labels", "groups", "effects", "clocks", "fills", "gaps", "classes", "tolerance")
_PLAIN_FIELDS = ("named", "rmse", "r2", "digits", "surcharge", "target", "unnamed_width")
_FORM_FIELDS = ("name", "probability")


def _own_fields(record: Record) -> dict[str, Any]:
    return {key: value for key, value in _fields(record).items() if key not in _SHARED}


def to_document(record: Record) -> dict[str, Any]:
    document = _fields(record)
    if record.alternatives:
        document["alternatives"] = [*map(_own_fields, record.alternatives)]
    if record.rows:
        document["rows"] = rows_as_fields(record.rows, record.variables)
    return document


def _fields(record: Record) -> dict[str, Any]:
    def node_fields(node: Node) -> dict[str, Any]:
        if node.name == "variable":
            return {"variable": record.symbols[int(node.operand)]}
        return {"constant": node.operand} if node.name == "constant" else {"operator": node.name}

    optional: dict[str, Any] = {
        "name": record.name,
        "fixed": dict(record.fixed),
        "target": record.target,
        "ranges": {name: [low, high] for name, low, high in record.ranges},
        "surcharge": record.surcharge,
        "unnamed_width": record.unnamed_width,
        **encoding_as_fields(record.encoding),
        "tolerance": record.tolerance and record.tolerance._asdict(),
        "mean_loss": record.mean_loss and dict([record.mean_loss]),
    }
    if units := record.units:
        constants = [[*pair] for pair in units.constants]
        optional["units"] = {
            "target": units.target,
            "features": dict(units.features),
            "constants": constants,
        }
    if classes := record.classes:
        optional["classes"] = [*classes.labels]
        optional["measures"] = classes.measures._asdict()
        optional["further_nodes"] = [[*map(node_fields, program)] for program in classes.further]
    return {
        "format": FORMAT,
        "version": VERSION,
        "formula": record.text(),
        "variables": list(record.encoding.inputs),
        "named": record.named,
        "rmse": record.rmse,
        # JSON has no infinity, and the R² of a fit that is far off may overflow.
        "r2": max(record.r2, -sys.float_info.max),
        "digits": record.digits,
        "probability": record.probability,
        **({} if record.weighted_error is None else {"loss": record.weighted_error}),
        **{key: value for key, value in optional.items() if value},
        "nodes": [node_fields(node) for node in record.program],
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


def _classes(document: "Document", variables: tuple[str, ...]) -> Classes | None:
    if (labels := document.classes) is None and not document.measures:
        return None
    further = tuple(_program(nodes, variables) for nodes in document.further_nodes)
    count = len({*(labels or ())})
    if not (labels and document.measures and 1 < count == len(labels)):
        raise ValueError("the classes or their measures are missing")
    if len(further) != (count - 1 if count > 2 else 0):
        raise ValueError("the classes do not match the formulas")
    return Classes(tuple(labels), further, ClassMeasures(**dict(document.measures)))


def _record(document: "Document") -> Record:
    """Build a record, or raise ValueError or LookupError if the fields disagree."""
    inputs = checked_names(document.variables)
    units = document.units
    encoding = encoding_in(document, inputs)
    variables = tuple(feature.name for feature in encoding.features) if encoding else inputs
    names = (parameter.name for parameter in document.parameters or ())
    program = _program(document.nodes, checked_names([*variables, *names]))
    if not document.ranges.keys() <= {*variables}:
        raise ValueError("the ranges do not match the variables")
    return Record(
        program,
        variables,
        **document.model_dump(include={*_PLAIN_FIELDS, *_FORM_FIELDS}),
        ranges=tuple((name, *ends) for name, ends in document.ranges.items()),
        weighted_error=document.loss,
        mean_loss=next(iter(document.mean_loss.items()), None),
        classes=_classes(document, variables),
        units=ModelUnits(units.target, (*units.features.items(),), (*units.constants,))
        if units
        else None,
        estimates=estimates_in(document, program, len(variables)),
        labelled=encoding,
        fixed=(*document.fixed.items(),),
        rows=rows_in(document, variables),
        tolerance=Tolerance(**dict(document.tolerance)) if document.tolerance else None,
    )


def _member(fields: Any, holder: dict[str, Any]) -> Record:
    """Read an alternative or a member of the front."""
    if not isinstance(fields, dict) or fields.keys() & {"alternatives", "front"}:
        raise InputError("it is damaged: a model within it is malformed")
    return from_document(fields | {key: holder[key] for key in _SHARED if key in holder})


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turn the errors from a document's fields into one that says it is damaged."""
    from pydantic import ValidationError

    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"it is damaged at {place}: {first['msg']}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"it is damaged: {error}") from None


def from_document(content: Any) -> Record:
    from gpusr.model.document import Document

    match content:
        case {"format": "gpusr-model", "version": int(version)} if version > VERSION:
            raise too_new(version, VERSION)
        case {"format": "gpusr-system"}:
            raise InputError("it holds several formulas, and this takes a model of one")
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError("it is not a gpusr model")
    with refusing_damage():
        record = _record(document := Document.model_validate(content))
    if document.formula not in (None, record.text()):
        raise InputError("its formula differs from its nodes, so one of them was edited")
    alternatives = [_member(fields, content) for fields in document.alternatives]
    if not all(form.probability for form in alternatives):
        raise InputError("it is damaged: an alternative has no probability")
    return record.among(alternatives, record.rows)


# Pickles hold the versioned document too, so that they outlive changes to the class.
copyreg.pickle(Record, lambda record: (from_document, (to_document(record),)))


def as_json(record: Record, front: Sequence[Record] = ()) -> str:
    document = to_document(record)
    if front:
        document["front"] = [*map(_own_fields, front)]
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def write_record(
    record: Record, path: str | os.PathLike[str], front: Sequence[Record] = ()
) -> None:
    write_atomically(path, as_json(record, front))


@contextmanager
def stored_document(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a file's JSON, and name the file in any error that reading its fields gives."""
    try:
        yield json.loads(Path(path).read_bytes())
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot load {path}: it is damaged, or not JSON ({error})") from None


def records_in(document: Any) -> tuple[Record, list[Record]]:
    """Return the model, and the front that it was chosen from, which may be the model alone."""
    record = from_document(document)
    members = (_member(fields, document) for fields in document.get("front", []))
    return record, [m.among(record.alternatives, record.rows) for m in members] or [record]


def read_records(path: str | os.PathLike[str]) -> tuple[Record, list[Record]]:
    with stored_document(path) as document:
        return records_in(document)


def best_within(front: Sequence[Record], size: int) -> Record:
    """Return the member with the least loss among those of at most `size` nodes."""
    size = whole_number(size, "the size", 1, 2**31)
    within = [record for record in front if record.size <= size]
    if not within:
        sizes = ", ".join(str(record.size) for record in front)
        raise InputError(f"no model has a size up to {size}: there is only {sizes}")
    return min(within, key=lambda record: record.loss)


def read_record(path: str | os.PathLike[str], size: int | None = None) -> Record:
    """Return the chosen model, or the best member of its front up to a size."""
    record, front = read_records(path)
    return record if size is None else best_within(front, size)
