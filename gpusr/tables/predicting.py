"""A model's predictions for a table, a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.program import renumbered
from gpusr.expression.reference import Floats, evaluate
from gpusr.model.storage import Record
from gpusr.tables.header import clean_name
from gpusr.tables.reading import LISTED, Block, listing
from gpusr.tables.source import Source


def columns_for(record: Record, source: Source) -> dict[int, int]:
    """The table's column for each variable in the formula."""
    variables, used = record.variables, record.used_columns
    if source.has_header:
        has_names = record.named and not record.unnamed_width
        by_name = has_names or {clean_name(variables[each]) for each in used} <= set(source.names)
    else:
        # The names x0, x1 and so on stand for places, and hold only in a table of the same layout.
        by_name = record.unnamed_width == len(source.names)
    if by_name or not used:
        return {each: source.find(variables[each], "column for the model") for each in used}
    numeric, usable = source.usable_columns()
    numeric = usable if len(usable) == len(variables) else numeric
    if len(numeric) != len(variables):
        layout = f", or the training file's {record.unnamed_width}" * bool(record.unnamed_width)
        raise InputError(
            f"its columns cannot be matched by name, and it has {len(numeric)} with numbers. "
            f"It needs a header, or just the model's {len(variables)} in order{layout}: "
            f"{listing(variables)}"
        )
    source.notices.append(f"Took the columns of numbers, in order, for {listing(variables)}")
    return {each: numeric[each] for each in used}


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
        """NaN for a row that lacks a value which the formula needs."""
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
        """About the rows so far."""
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
        lost = [f"empty rows get no line, as above row {listing(gaps)}"] * bool(gaps)
        return lost + [
            f"{tally.count:,} of {self._rows:,} row(s) {problem}: row {listing(tally.first_rows)}"
            for tally, problem in problems
            if tally.count
        ]
