"""Find how an export reads each variable: as a number, a time, a gap, or a value by label."""

from datetime import UTC
from typing import NamedTuple

import numpy as np

from gpusr.data.encoding import GAP
from gpusr.data.labels import number_in
from gpusr.data.times import SECONDS, Clock
from gpusr.expression.program import Program, variables_in
from gpusr.model.record import Record

_GAP = np.array([np.nan])


class Source(NamedTuple):
    column: int
    """The column's position among the model's inputs."""
    values: list[float] | None = None
    """The variable's value for each label, if the column holds labels."""
    clock: Clock | None = None
    gap: float | None = None
    """The variable's value where the cell is empty, if it may be."""
    marks_gaps: bool = False
    """Whether the variable is zero wherever the cell is not empty."""

    @property
    def is_plain(self) -> bool:
        return self == Source(self.column)

    def counted(self, seconds: str) -> str:
        """Return the code for a number, given that for the cell, in which a date is Unix time."""
        if not self.clock:
            return seconds
        start, unit = self.clock.start, SECONDS[self.clock.unit]
        origin = start and start.replace(tzinfo=UTC).timestamp()
        return f"({seconds} - {origin!r}) / {unit}" if origin else f"{seconds} / {unit}"


def sources(record: Record, program: Program) -> dict[int, Source]:
    """Return the source of each variable in the program."""
    encoding = record.encoding

    def source(index: int) -> Source:
        if (parameter := index - len(record.variables)) >= 0:
            assert record.estimates and encoding.groups is not None
            values = record.estimates.values[:, parameter].tolist()
            return Source(encoding.inputs.index(encoding.groups), values)
        name = encoding.inputs[(feature := encoding.features[index]).column]
        if feature.code == GAP:
            return Source(feature.column, gap=1.0, marks_gaps=True)
        # The last cell is a gap.
        cells = (
            np.r_[np.arange(len(encoding.labels[name])), -1] if name in encoding.labels else _GAP
        )
        *values, gap = encoding.values_of(feature, cells).astype(float).tolist()
        gap = gap if name in encoding.fills else None
        return Source(feature.column, values or None, encoding.clocks.get(name), gap)

    return {index: source(index) for index in variables_in(program)}


def labels_in(record: Record, column: int) -> tuple[str, ...]:
    return record.encoding.labels[record.encoding.inputs[column]]


def label_numbers(record: Record, column: int) -> list[float] | None:
    """Return the column's labels as numbers in order, or None if they are text."""
    labels = labels_in(record, column)
    numbers = {number for number in map(number_in, labels) if number is not None}
    return sorted(numbers) if len(numbers) == len(labels) else None


def label_keys(record: Record, column: int) -> list[float]:
    """Return the number that stands for each label: its value, or for text its position."""
    return label_numbers(record, column) or [*map(float, range(len(labels_in(record, column))))]
