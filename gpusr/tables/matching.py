"""This module matches the variables of a saved model with the columns of a table."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from gpusr.data.encoding import Encoding
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError, unknown_name
from gpusr.expression.program import renumbered
from gpusr.model.record import Record
from gpusr.spec.units.table import are_equal
from gpusr.tables.header import clean_name
from gpusr.tables.reading import listing
from gpusr.tables.source import Source
from gpusr.tables.units import without_unit


def columns_for(record: Record, source: Source) -> dict[int, int]:
    """Return the table's column for each input of the model that a prediction needs."""
    variables, used = record.encoding.inputs, record.used_inputs
    if source.has_header:
        has_names = record.named and not record.unnamed_width
        by_name = has_names or {clean_name(variables[i]) for i in used} <= set(source.names)
    else:
        # The names x0, x1 and so on stand for places, and hold only in a table of the same layout.
        by_name = record.unnamed_width == len(source.names)
    if by_name or not used:
        return {i: source.find(variables[i], "column for the model") for i in used}
    numeric, usable = source.usable_columns()
    numeric = usable if len(usable) == len(variables) else numeric
    if record.labelled and len(source.names) == len(variables):
        numeric = [*range(len(variables))]
    if len(numeric) != len(variables):
        width = record.unnamed_width
        layout = f", or the training file's {width}" if width else ""
        raise InputError(
            f"its columns cannot be matched by name, and it has {len(numeric)} with numbers. "
            f"It needs a header, or just the model's {len(variables)} in order{layout}: "
            f"{listing(variables)}"
        )
    source.notices.append(f"Took the columns of numbers, in order, for {listing(variables)}")
    return {i: numeric[i] for i in used}


def wants_units(record: Record) -> bool:
    """Return whether to read a table's units: the model has units, and not within its names."""
    return bool(record.units) and all(without_unit(n) == n for n in record.encoding.inputs)


def check_units(
    record: Record, source: Source, columns: dict[int, int], target: str | None = None
) -> None:
    """Refuse a column whose unit is not the model's, since it would give wrong results."""
    if not record.units:
        return
    units, names = dict(record.units.features), record.encoding.inputs
    expected = {
        index: units.get(names[i], "1")
        for i, index in columns.items()
        if names[i] not in (*record.encoding.labels, *record.encoding.clocks)
    }
    if target:
        expected[source.find(target)] = record.units.target
    for index, unit in expected.items():
        if (given := source.units.get(index)) and not are_equal(given, unit, is_stored=True):
            raise InputError(
                f"column {source.names[index]!r} is in {given}, but the model takes it in {unit}"
            )


def rebound(record: Record, encoding: Encoding, names: Mapping[str, str]) -> Record:
    """Return the record over another encoding. `names` has the new name of each used input."""
    old, variables = record.encoding, tuple(feature.name for feature in encoding.features)
    renamed: dict[str, str] = {}
    for name, column, _ in (old.features[index] for index in record.used_columns):
        renamed[name] = names[old.inputs[column]] + name.removeprefix(old.inputs[column])
        if renamed[name] not in variables:
            raise unknown_name("variable", renamed[name], variables)
    places = {i: variables.index(renamed[record.variables[i]]) for i in record.used_columns}
    parameters = range(len(record.variables), len(record.symbols))
    places |= {index: place for place, index in enumerate(parameters, len(variables))}
    program, *further = (cast(UserProgram, renumbered(p, places)) for p in record.programs)
    units = record.units and record.units._replace(
        features=tuple((renamed[n], unit) for n, unit in record.units.features if n in renamed)
    )
    return replace(
        record,
        program=program,
        variables=variables,
        ranges=tuple((renamed[n], low, high) for n, low, high in record.ranges if n in renamed),
        classes=record.classes and record.classes._replace(further=tuple(further)),
        units=units,
        labelled=None if encoding.is_plain else encoding,
    )


def in_place_of(stored: Record, new: Record, source: Source, path: Path) -> Record:
    """Return the new model over the stored model's variables, which the file's front shares."""
    old = stored.encoding
    names = {name: name for name in old.inputs}
    with suppress(InputError):
        names |= {source.names[c]: old.inputs[i] for i, c in columns_for(stored, source).items()}
    groups = names.get(new.encoding.groups or ""), new.encoding.group_labels
    old_classes, new_classes = (r.classes and r.classes.labels for r in (stored, new))
    is_alike = (
        (stored.target in (None, new.target) or not source.has_header)
        and names.keys() >= {new.encoding.inputs[index] for index in new.used_inputs}
        and groups in ((None, ()), (old.groups, old.group_labels))
        and old_classes == new_classes
        and new.encoding.reads_like(old, names)
    )
    if is_alike:
        shared = {key: getattr(stored, key) for key in ("named", "target", "unnamed_width")}
        with suppress(InputError):
            return replace(rebound(new, old, names), **shared)
    raise InputError(
        f"--output {path} holds a front for another target, or other columns, groups or classes, "
        "which would be lost: name another file"
    )
