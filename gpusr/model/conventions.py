"""This module says what a formula alone does not: how it reads its columns, and where it holds."""

from gpusr.data.encoding import GAP
from gpusr.expression.printing import quote_name
from gpusr.model.record import Record


def column_lines(record: Record) -> list[str]:
    """Return a line for each time that the formula counts, and one on the gaps that it fills."""
    encoding = record.encoding
    features = (encoding.features[index] for index in record.used_columns)
    used = dict.fromkeys(encoding.inputs[f.column] for f in features if f.code != GAP)
    lines = [f"{quote_name(n)} is in {encoding.clocks[n]}" for n in used if n in encoding.clocks]

    def fill(name: str) -> str:
        if name in encoding.labels:
            return repr(encoding.labels[name][int(encoding.fills[name])])
        return _value_text(record, name, encoding.fills[name])

    fills = [f"{fill(name)} in {quote_name(name)}" for name in used if name in encoding.fills]
    return [*lines, f"a gap counts as {', '.join(fills)}"] if fills else lines


def _value_text(record: Record, name: str, value: float) -> str:
    clock = record.encoding.clocks.get(name)
    return clock.text_of(value) if clock else f"{value:.12g}"


def range_lines(record: Record) -> list[str]:
    """Return a surrogate's greatest error, and a line for each range within which that holds."""
    if not record.tolerance:
        return []
    encoding, error = record.encoding, record.tolerance.text(record.loss)
    numeric = {feature.name for feature in encoding.features if feature.code is None}
    ranges = [
        f"for {quote_name(name)} from {_value_text(record, name, low)} to "
        f"{_value_text(record, name, high)}"
        for name, low, high in record.ranges
        if name in numeric
    ]
    return [f"the greatest error on the fitted rows is {error}", *ranges]


def export_lines(record: Record) -> list[str]:
    """Return the lines for an export's comments, with only printable characters in each."""
    lines = (*range_lines(record), *column_lines(record))
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]
