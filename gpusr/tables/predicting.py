"""This module computes a model's predictions for a table, a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.model.bands import Interval
from gpusr.model.class_measures import log_probabilities
from gpusr.model.record import Record
from gpusr.tables.matching import check_units, columns_for
from gpusr.tables.reading import LISTED, Block, listing
from gpusr.tables.source import Source


@dataclass
class _Tally:
    count: int = 0
    first_rows: list[int] = field(default_factory=list)

    def add(self, block: Block, marks: NDArray[np.bool_]) -> None:
        places = np.flatnonzero(marks)
        self.count += len(places)
        self.first_rows += [block.rows[i] for i in places[: LISTED - len(self.first_rows)]]


class Predictor:
    def __init__(self, record: Record, source: Source, interval: Interval | None = None) -> None:
        self._record, self._source, self._interval = record, source, interval
        self._columns = columns_for(record, source)
        self._encoding = record.encoding
        check_units(record, source, self._columns)
        inputs, labelled = self._encoding.inputs, self._encoding.labels
        self._further = record.columns_for_intervals if interval else []
        wanted = {self._encoding.features[i].column for i in self._further} - {*self._columns}
        names = source.names if source.has_header or record.unnamed_width else []
        self._optional = {i: source.find(inputs[i]) for i in wanted if inputs[i] in names}
        """The columns that only alternatives use. An alternative that lacks one drops out."""
        check_units(record, source, self._optional)
        read = self._columns | self._optional
        source.keep_as_text([index for i, index in read.items() if inputs[i] in labelled])
        timed = (index for i, index in read.items() if inputs[i] in self._encoding.clocks)
        self._orders = {index: source.date_order(index) for index in timed}
        self._ranges = {name: (low, high) for name, low, high in record.ranges}
        self._rows = 0
        self._outside_by_name = Counter[str]()
        self._incomplete, self._outside, self._undefined = _Tally(), _Tally(), _Tally()

    def _numbers(self, block: Block, index: int, name: str) -> Floats:
        if clock := self._encoding.clocks.get(name):
            times = self._source.times([block], index, self._orders[index])
            return clock.counts(times, self._source.names[index])
        column = self._source.column(block, index)
        if column.fault:
            raise self._source.refusal(block.rows, index, column.fault)
        return column.values

    def predictions(self, block: Block) -> list[Floats]:
        """Return a block's predictions and any bounds, or else the probability of each class.

        A row that lacks a value gets NaN.
        """
        record, encoding = self._record, self._encoding
        columns: dict[int, NDArray[Any]] = {}
        outside, incomplete = np.zeros((2, len(block.rows)), np.bool_)
        for variable, index in self._columns.items():
            if (name := encoding.inputs[variable]) in encoding.labels:
                columns[variable] = encoding.codes(name, self._source.labels(block, index))
                incomplete |= encoding.filled(name, columns[variable]) < 0
                continue
            columns[variable] = values = self._numbers(block, index, name)
            low, high = self._ranges.get(name, (-np.inf, np.inf))
            beyond = (values < low) | (values > high)
            self._outside_by_name[name] += int(beyond.sum())
            outside |= beyond
            incomplete |= np.isnan(encoding.filled(name, values))
        for variable, index in self._optional.items():
            if (name := encoding.inputs[variable]) in encoding.labels:
                labels = self._source.labels(block, index)
                columns[variable] = encoding.codes(name, labels, is_needed=False)
            else:
                with suppress(InputError):
                    columns[variable] = self._numbers(block, index, name)
        wanted = [*record.used_columns, *self._further]
        rows = encoding.encoded(columns, len(block.rows), wanted)
        if record.classes:
            outputs = [*np.exp(log_probabilities(record.scores(*rows))).T]
        else:
            outputs = [
                record.outputs(*rows),
                *(self._interval(*rows) if self._interval else ()),
            ]
        self._rows += len(block.rows)
        self._incomplete.add(block, incomplete)
        self._outside.add(block, outside & ~incomplete)
        self._undefined.add(block, ~np.isfinite(outputs[0]) & ~incomplete)
        return [np.where(incomplete, np.nan, output) for output in outputs]

    def warnings(self) -> list[str]:
        """Return the warnings about the rows that have been predicted so far."""

        def ends(name: str) -> Iterator[str]:
            clock = self._encoding.clocks.get(name)
            return map(clock.text_of if clock else "{:g}".format, self._ranges[name])

        ranges = "; ".join(
            f"{name!r}, {' to '.join(ends(name))}"
            for name, count in self._outside_by_name.most_common(5)
            if count
        )
        problems = (
            (
                self._outside,
                f"lie outside the training ranges ({ranges}), where the formula may be far off",
            ),
            (self._incomplete, "lack a value, and get nan"),
            (self._undefined, "have no finite prediction"),
        )
        gaps = self._source.gaps()
        lost = [f"empty rows get no line, as above row {listing(gaps)}"] if gaps else []
        return lost + [
            f"{tally.count:,} of {self._rows:,} row(s) {problem}: row {listing(tally.first_rows)}"
            for tally, problem in problems
            if tally.count
        ]
