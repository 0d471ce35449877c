"""This module reads a table of measured series, or the times and inputs of a simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpusr.data.series import Series, read_series
from gpusr.errors import InputError
from gpusr.tables.choosing import table_of
from gpusr.tables.reading import Reading, listing
from gpusr.tables.source import Source, opened
from gpusr.tables.table import Selection, Table


@dataclass(frozen=True)
class SeriesColumns:
    """`SeriesColumns` says what each column is for, by name or by position."""

    time: str
    states: Sequence[str] = ()
    """By default, every other column of numbers is a state."""
    runs: str | None = None
    inputs: Sequence[str] = ()
    exclude: Sequence[str] = ()


def _table(source: Source, given: SeriesColumns) -> tuple[Table, str, list[str]]:
    """Return the table with the states as targets, and the names of the time and the inputs."""
    names, time = source.names, source.choose(given.time, "column of times")
    inputs = source.choose_all(given.inputs)
    others = [
        time,
        *(index for index in inputs if index != time),
        *(source.choose(c, "column of runs") for c in filter(None, [given.runs])),
    ]
    excluded = {*others, *source.choose_all(given.exclude)}
    states = source.choose_all(given.states)
    states = states or [index for index in source.usable_columns()[0] if index not in excluded]
    for index in (i for i in (*others, *states) if [*others, *states].count(i) > 1):
        raise InputError(f"{names[index]!r} can be only one of the time, runs, inputs and states")
    if not states:
        raise InputError("it has no column of numbers besides the time")
    runs = [*filter(None, [given.runs])]
    features = [names[index] for index in (time, *inputs)]
    selection = Selection([names[i] for i in states], features, labels=runs, groups=runs)
    table = table_of(source, replace(selection, keeps_gaps=True, needs_target=False))
    return table, features[0], features[1:]


def read_table_of_series(
    path: Path, given: SeriesColumns, order: int, reading: Reading
) -> tuple[Series, Table]:
    with opened(path, reading) as source:
        table, time, inputs = _table(source, given)
        if table.censored is not None:
            raise InputError("a state cannot have limits, such as <0.05: empty those cells")
        if len(untimed := table.row_numbers[is_untimed := table.X[time].isna().to_numpy()]):
            rows = listing(untimed.tolist())
            table.notices.append(f"Left out {len(untimed):,} row(s) without a time: row {rows}")
            table = table[~is_untimed]
        runs = table.X[table.label_names[given.runs]] if given.runs else None
        driving = table.X[inputs] if inputs else None
        return read_series(table.y, table.X[time], runs, driving, order, table.row_numbers), table


def read_columns(path: Path, names: Sequence[str], reading: Reading) -> Any:
    """Return these columns of numbers or times as a DataFrame."""
    with opened(path, reading) as source:
        indices, blocks, columns = [*map(source.find, names)], [*source.blocks], {}
        for name, index in zip(names, indices, strict=True):
            if source.holds_times(index):
                columns[name] = source.times(blocks, index)
                continue
            parts = [source.column(block, index) for block in blocks]
            for block, part in zip(blocks, parts, strict=True):
                if part.fault:
                    raise source.refusal(block.rows, index, part.fault)
            columns[name] = np.concatenate([part.values for part in parts])
        return pd.DataFrame(columns)
