"""This module matches the variables of a saved model with the columns of a table."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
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
        if names[i] not in record.encoding.labels
    }
    if target:
        expected[source.find(target)] = record.units.target
    for index, unit in expected.items():
        if (given := source.units.get(index)) and not are_equal(given, unit, is_stored=True):
            raise InputError(
                f"column {source.names[index]!r} is in {given}, but the model takes it in {unit}"
            )


def in_place_of(stored: Record, new: Record, source: Source, path: Path) -> Record:
    """Return the new model over the stored model's variables, which the file's front shares."""
    places = {name: place for place, name in enumerate(stored.variables)}
    with suppress(InputError):
        places |= {source.names[column]: v for v, column in columns_for(stored, source).items()}
    used = {column: new.variables[column] for column in new.used_columns}
    is_same_target = stored.target in (None, new.target) or not source.has_header
    if not (is_same_target and places.keys() >= set(used.values())):
        raise InputError(
            f"--output {path} holds a front for another target or other columns, which would be "
            "lost: name another file"
        )
    return replace(
        new,
        program=cast(
            UserProgram, renumbered(new.program, {i: places[name] for i, name in used.items()})
        ),
        ranges=tuple((stored.variables[places[name]], low, high) for name, low, high in new.ranges),
        variables=stored.variables,
        named=stored.named,
        target=stored.target,
        unnamed_width=stored.unnamed_width,
    )
