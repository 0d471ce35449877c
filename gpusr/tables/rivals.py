"""This module reads one table for several formulas and saved models.

All of them get the same rows, but each has its own encoding. So one column can be a model's groups,
another's categories, and a formula's numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from gpusr.data.classes import read_classes, stored_labels
from gpusr.data.dataset import Dataset
from gpusr.data.encoding import Encoding
from gpusr.data.labelled_tables import Columns, learnt_encoding, read_labelled
from gpusr.data.labels import Label, label_of, number_in
from gpusr.data.uncertain_cells import with_limits
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.model.record import Record
from gpusr.refine.user_formulas import Rival, fitted_values
from gpusr.spec.known_form import KnownForm
from gpusr.tables.choosing import table_of
from gpusr.tables.matching import check_units, columns_for, rebound
from gpusr.tables.source import Source
from gpusr.tables.table import Selection, Table

_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Entry:
    """An `Entry` is a formula, a template or a saved model, matched with a table's header."""

    text: str
    record: Record | None
    """The formula over the inputs that it came with, or None for a template."""
    names: dict[str, str]
    """The table's name for each input that the formula needs."""
    labels: dict[str, tuple[str, ...]]
    """The labels of the table's columns that hold any. They are empty if the table decides."""
    groups: str | None = None

    def regrouped(self, groups: str | None) -> "Entry":
        """Return the entry for a fit to the table's own groups, in this column or else its own."""
        if not (groups := groups or self.groups):
            return self
        names = {old: new for old, new in self.names.items() if new != self.groups}
        if groups in names.values():
            raise InputError(f"{self.text} uses {groups!r}, which is the column of groups")
        labels = {name: known for name, known in self.labels.items() if name != self.groups}
        return replace(self, names=names, labels=labels | {groups: ()}, groups=groups)


def symbols_for(text: str, source: Source) -> dict[str, str]:
    """Return the column behind each name that the text may use, such as `site=north`."""
    columns = {name: name for name in source.names if name}
    named = variables_named_in(text)
    return {n: c for c in columns for n in named if n.startswith(f"{c}=")} | columns


def typed_entry(text: str, source: Source, operators: Sequence[str], refit: bool) -> Entry:
    """Return the entry of a formula. For a refit, one that names parameters is a template."""
    symbols, form = symbols_for(text, source), KnownForm(text)
    used = {name: symbols[name] for name in form.columns_among([*symbols])}
    names = {name: source.names[source.find(column)] for name, column in used.items()}
    labels: dict[str, Any] = {column: () for name, column in used.items() if name != column}
    for column in labels.keys() & used.keys():
        raise InputError(f"{text} uses {column!r} both as numbers and as labels")
    if refit and form.parameter_names([*symbols]):
        return Entry(text, None, names, labels)
    try:
        program = cast(UserProgram, parse(text, [*symbols], operators=operators))
    except InputError as error:
        if "variable" not in str(error):
            raise
        raise InputError(f"{error} (for a constant, write a number, or give --refit)") from None
    return Entry(text, Record(program, (*symbols,), True, math.nan, math.nan), names, labels)


def saved_entry(path: str, saved: Record, source: Source, target: str) -> Entry:
    columns, encoding = columns_for(saved, source), saved.encoding
    check_units(saved, source, columns, source.names[source.choose(target, "target column")])
    names = {encoding.inputs[index]: source.names[column] for index, column in columns.items()}
    labels = {names[name]: known for name, known in encoding.labels.items() if name in names}
    # The other fields describe the search that found the model.
    kept = ("digits", "classes", "units", "estimates", "labelled", "name", "fixed")
    formula = saved.program, saved.variables, True, saved.rmse, saved.r2
    record = Record(*formula, **{key: getattr(saved, key) for key in kept})
    return Entry(path, record, names, labels, encoding.groups and names[encoding.groups])


def _as_numbers(column: Any) -> Any:
    """Return a column as numbers, even if another formula has had it read as labels."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    column = column.cat.remove_unused_categories()
    numbers = {k: _TRUTH_VALUES.get(k.lower(), number_in(k)) for k in column.cat.categories}
    for label in (label for label, number in numbers.items() if number is None):
        raise InputError(f"column {column.name!r} holds labels such as {label!r}, not numbers")
    return column.map(numbers).astype(np.float64)


class RivalTable:
    """A `RivalTable` holds the rows that have weight, and are complete for all of the entries."""

    def __init__(self, source: Source, selection: Selection, entries: Sequence[Entry]) -> None:
        """Read the entries' columns. Any column of labels in `selection` holds the groups."""
        self._groups = next(iter(selection.labels), None)
        used = {name for entry in entries for name in entry.names.values()}
        labels = [*selection.labels, *(name for entry in entries for name in entry.labels)]
        features = sorted(used, key=source.names.index)
        groups = [*selection.labels, *(entry.groups for entry in entries if entry.groups)]
        keeps_gaps = all(entry.record and entry.record.encoding.fills for entry in entries)
        selection = replace(selection, features=features, labels=labels, groups=groups)
        table = table_of(source, replace(selection, keeps_gaps=keeps_gaps))
        if table.weights is not None and table.weights.any():
            table = table[table.weights > 0]
        self.table: Table = table
        saved = [(entry.record.encoding.clocks, entry.names) for entry in entries if entry.record]
        self._clocks = {
            names[n]: c for clocks, names in saved[::-1] for n, c in clocks.items() if n in names
        }
        """The clocks of the first saved model that has them, which typed formulas share."""

    @property
    def observations(self) -> float:
        weights = self.table.weights
        return len(self.table.y) if weights is None else float(weights.sum())

    def common_rows(self) -> Dataset:
        """Return the rows with all columns, and with each label as a number."""
        table = self.table
        X = np.nan_to_num(table.numbers())
        rows = with_limits(
            Dataset.read(X, table.targets(), table.weights, table.sigma), table.censored
        )
        if self._groups:
            codes = np.unique(table.X[self._groups].cat.codes, return_inverse=True)[1]
            rows = replace(rows, groups=codes)
        return replace(rows, classes=(*table.y.cat.categories,)) if table.has_classes else rows

    def rows_for(self, entry: Entry) -> Dataset:
        """Return the rows in the entry's own encoding."""
        try:
            return self._encoded(entry)
        except InputError as error:
            raise InputError(f"{entry.text}: {error}") from None

    def rival(self, entry: Entry) -> Rival:
        """Return the entry's formula, over its own columns of the table."""
        assert entry.record
        rows = self.rows_for(entry)
        encoding = rows.encoding or Encoding(rows.variables, {})
        # A typed formula has the names of the table's features already.
        is_typed = math.isnan(entry.record.rmse)
        names = {name: name for name in entry.names} if is_typed else entry.names
        record = rebound(entry.record, encoding, names)
        return Rival(record, rows, constants=fitted_values(record))

    def _classes(self, entry: Entry) -> tuple[Label, ...]:
        if entry.record and entry.record.classes:
            return entry.record.classes.labels
        if len(classes := stored_labels(read_classes(self.table.y)[0])) != 2:
            raise InputError(
                f"a formula gives the log odds of two classes, but the target has {len(classes)}"
            )
        return classes

    def _encoded(self, entry: Entry) -> Dataset:
        table, labels = self.table, entry.labels
        if not (features := {*entry.names.values()} - {entry.groups}):
            # A dataset needs a feature, even for a formula that is a constant.
            others = [name for name in table.X if name != entry.groups]
            numeric = [name for name in others if name not in table.label_names.values()]
            features = {*(numeric or others[:1])}
            labels = labels | dict.fromkeys(() if numeric else features, ())
        inputs = tuple(name for name in table.X if name in features or name == entry.groups)
        X = pd.DataFrame(
            {n: table.X[n] if n in labels else _as_numbers(table.X[n]) for n in inputs}
        )
        cells = {name: X[name].to_numpy() for name in inputs if not labels.get(name)}
        learnt = learnt_encoding(cells, Columns(entry.groups, [*labels]))
        known = {name: each or learnt.labels[name] for name, each in labels.items()}
        clocks = {name: self._clocks.get(name, own) for name, own in learnt.clocks.items()}
        encoding = replace(learnt, inputs=inputs, labels=known, clocks=clocks)
        if entry.record:
            encoding = encoding.converting_like(entry.record.encoding, entry.names)
        y, classes = table.y, self._classes(entry) if table.has_classes else None
        if classes:
            y = Encoding((y.name,), {y.name: (*map(label_of, classes),)}).codes(y.name, y)
        rows = read_labelled(X, y, table.weights, table.sigma, encoding)
        return replace(with_limits(rows, table.censored), classes=classes)
