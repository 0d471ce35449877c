"""This module collects a column from its blocks, and checks for rows of totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.tables.cells import Counts, as_sequence, large_integers, sampled, without_limits
from gpusr.tables.reading import Block
from gpusr.tables.source import Source

_SUMMARY_LABEL = re.compile(
    r"\s*(?:(?:grand |sub-?)?totals?|sum|average|avg|mean|median):?\s*", re.I
)
_SUMMARY_ROWS = 10


@dataclass
class Gathered:
    parts: list[Floats] = field(default_factory=list)
    integers: list[NDArray[Any]] = field(default_factory=list)
    """The exact values of the parts that float64 may have rounded."""
    counts: Counts = field(default_factory=Counts)
    refusal: InputError | None = None
    labels: Counter[str] = field(default_factory=Counter)
    codes: dict[str, float] | None = None
    """The number that stands for each label in the parts, or None for a column of numbers."""
    limits: list[Floats] | None = None
    """The flags of each part, as `without_limits` gives them, if the column may hold limits."""
    blocks: list[Block] | None = None
    """The column's own cells, if they are times, whose order only the whole column shows."""

    def take(self, source: Source, block: Block, index: int) -> None:
        column, cells = source.column(block, index), block.columns[index]
        if self.blocks is not None:
            self.blocks.append(block.with_only(index, cells))
        if self.limits is not None:
            cells, flags = without_limits(cells) if column.fault else (cells, np.zeros(()))
            column = source.column(block.with_only(index, cells), index) if flags.any() else column
            self.limits.append(np.broadcast_to(flags, len(cells)))
        if (codes := self.codes) is None:
            self.parts.append(column.values)
        else:
            labels = source.labels(block, index)
            numbers = (codes.setdefault(label, len(codes)) if label else np.nan for label in labels)
            self.parts.append(np.fromiter(numbers, np.float64))
        self.counts += column.counts
        if column.fault and not self.refusal:
            self.refusal = source.refusal(block.rows, index, column.fault)
        if column.counts.words:
            self.labels.update(filter(_SUMMARY_LABEL.fullmatch, map(str, sampled(cells)[0])))
        elif (integers := large_integers(cells, column.values)) is not None:
            self.integers.append(integers)


def refuse_totals(last: Sequence[Block], gathered: dict[int, Gathered]) -> None:
    """Refuse a table with a row of totals: one near the end with a unique label like "sum"."""
    rows = [row for block in last for row in block.rows[-_SUMMARY_ROWS:]][-_SUMMARY_ROWS:]
    for index, parts in enumerate(zip(*(block.columns for block in last), strict=True)):
        if index in gathered and not gathered[index].counts.words:
            continue
        cells = [cell for part in parts for cell in as_sequence(part[-_SUMMARY_ROWS:])]
        for row, label in zip(rows, cells[-len(rows) :], strict=True):
            if isinstance(label, str) and _SUMMARY_LABEL.fullmatch(label):
                near_end = sum(as_sequence(part).count(label) for part in parts)
                if max(near_end, gathered[index].labels[label] if index in gathered else 0) == 1:
                    raise InputError(
                        f"row {row} is labelled {label.strip()!r}: delete it and any like it if "
                        "they sum up the others, or change the label if it is data"
                    )
