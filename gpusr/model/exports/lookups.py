"""Find where an export reads each variable: in a column, or in a table of values by label."""

from typing import NamedTuple

from gpusr.data.labels import number_in
from gpusr.expression.program import Program, variables_in
from gpusr.model.record import Record


class Source(NamedTuple):
    column: int
    """The column's position among the model's inputs."""
    values: list[float] | None = None
    """The variable's value for each label, if the column holds labels."""


def sources(record: Record, program: Program) -> dict[int, Source]:
    """Return the source of each variable in the program."""
    encoding = record.encoding

    def source(index: int) -> Source:
        if (parameter := index - len(record.variables)) >= 0:
            assert record.estimates and encoding.groups is not None
            values = record.estimates.values[:, parameter].tolist()
            return Source(encoding.inputs.index(encoding.groups), values)
        _, column, code = encoding.features[index]
        if code is None:
            return Source(column)
        codes = range(len(encoding.labels[encoding.inputs[column]]))
        return Source(column, [float(label_code == code) for label_code in codes])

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
