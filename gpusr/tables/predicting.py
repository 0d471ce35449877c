"""A model's predictions for a table, a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.program import renumbered
from gpusr.expression.reference import Floats, evaluate
from gpusr.model.storage import Record
from gpusr.tables.matching import columns_for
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
    def __init__(self, record: Record, source: Source) -> None:
        self._source, self._columns = source, columns_for(record, source)
        self._program = renumbered(record.program, {v: i for i, v in enumerate(self._columns)})
        self._names = [record.variables[variable] for variable in self._columns]
        self._ranges = {name: (low, high) for name, low, high in record.ranges}
        self._rows, self._outside_by_name = 0, Counter[str]()
        self._incomplete, self._outside, self._undefined = _Tally(), _Tally(), _Tally()

    def blocks(self) -> Iterator[Floats]:
        """The predictions for each block. A row that lacks a needed value gets NaN."""
        for block in self._source.blocks:
            X = np.empty((len(block.rows), len(self._columns)), order="F")
            outside = np.full(len(X), False)
            for place, index in enumerate(self._columns.values()):
                column, name = self._source.column(block, index), self._names[place]
                if column.fault:
                    raise self._source.refusal(block.rows, index, column.fault)
                X[:, place] = column.values
                low, high = self._ranges.get(name, (-np.inf, np.inf))
                beyond = (column.values < low) | (column.values > high)
                self._outside_by_name[name] += int(beyond.sum())
                outside |= beyond
            incomplete = np.asarray(np.isnan(X).any(axis=1))
            values = np.where(incomplete, np.nan, evaluate(self._program, X))
            self._rows += len(X)
            self._incomplete.add(block, incomplete)
            self._outside.add(block, outside & ~incomplete)
            self._undefined.add(block, ~np.isfinite(values) & ~incomplete)
            yield values

    def warnings(self) -> list[str]:
        """Warnings about the rows that have been predicted so far."""
        ranges = "; ".join(
            "{!r}, {:g} to {:g}".format(name, *self._ranges[name])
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
