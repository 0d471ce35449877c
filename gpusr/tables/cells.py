"""This module reads cells as numbers, gaps or words.

A column's cells are a Python sequence or, where a library has read them, an Arrow array.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.arrays import EXACT_INTEGERS
from gpusr.data.labels import label_of
from gpusr.expression.reference import Floats
from gpusr.tables.reading import Cell

GAPS = frozenset(
    ["", "NA", "NaN", "nan", "-nan", "?", "#N/A", "N/A", "n/a", "<NA>", "NULL", "null"]
)
"""The spellings of a missing value. Case and surrounding spaces do not matter."""
_MISSING = frozenset(gap.lower() for gap in GAPS)
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_SPACES = "[ '\u00a0\u2009\u202f\u2019]"
_DIGITS = rf"(?:\d+(?:{_SPACES}\d{{3}})*|\d{{1,3}}(?:[.,]\d{{3}})+)?(?:[.,]\d*)?(?:[eE][-+]?\d+)?"
# A Fortran number such as 1.0D+01 has a point or a signed exponent, unlike a label such as 3D2.
_FORTRAN = re.compile(r"([-+]?(?:\d+[.,]\d*|[.,]\d+|\d+(?=[dD][-+])))[dD]([-+]?\d+)")
# Cells such as 1,5 or (3) or $12 or "1 2" are meant as numbers, so are never left out as text.
_NUMBER_LIKE = re.compile(
    r"[-+]?\d[\d.,]*(?:[ \t;|]+[-+]?\d[\d.,]*)+|"
    rf"(?=.*\d)[-+−(<>≤≥=$€£¥ ]*{_DIGITS}[-)%$€£¥ \u00a0]*|(?i:[-+]?inf(inity)?)|{_FORTRAN.pattern}"
)
_GROUPED = {
    ".": re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:(?:,|{_SPACES})\d{{3}})+(?:\.\d*)?"),
    ",": re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:(?:\.|{_SPACES})\d{{3}})+(?:,\d*)?"),
}
_WITH_COMMA = re.compile(r"-?\d+,\d+")
SEVERAL = re.compile(r"\d[\s;|]+[-+]?\d")
"""A pattern that matches within a cell that holds several numbers."""
_LIMIT = re.compile(r"\s*(?:(<=?|≤)|>=?|≥)\s*(?=[-+−.,\d])")
# This many cells of a long block are sampled to tell whether it is all text.
_SAMPLED_CELLS = 100


def is_missing(cell: Cell) -> bool:
    """Return whether the cell is a gap, or the stars that instruments and Fortran write for one."""
    return (
        cell.strip().strip("*").lower() in _MISSING if isinstance(cell, str) else math.isnan(cell)
    )


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def looks_numeric(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(_NUMBER_LIKE.fullmatch(cell.strip()))


def is_word(cell: Cell) -> bool:
    return not looks_numeric(cell) and not is_missing(cell)


def truth_value(cell: Cell) -> float | None:
    return _TRUTH_VALUES.get(cell.strip().lower()) if isinstance(cell, str) else None


def is_mostly_numbers(numbers: int, words: int) -> bool:
    return numbers >= max(words, 1)


def holds_measurements(values: Floats) -> bool:
    return bool((np.isfinite(values) & (values != 0) & (values != 1)).any())


def as_sequence(cells: Any) -> Sequence[Cell]:
    if isinstance(cells, Sequence):
        return cells
    return ["" if cell is None else cell for cell in cells.to_pylist()]


def labels_in(cells: Any, decimal: str) -> list[str]:
    """Return the cells as labels, in which a gap is empty and a decimal comma becomes a point."""

    @lru_cache(maxsize=None, typed=True)
    def label(cell: Cell) -> str:
        text = "" if is_missing(cell) and "*" not in str(cell) else label_of(cell)
        has_comma = decimal == "," and _WITH_COMMA.fullmatch(text)
        return label_of(text.replace(",", ".")) if has_comma else text

    return [*map(label, as_sequence(cells))]


def is_limit(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_LIMIT.match(cell))


def without_limits(cells: Any) -> tuple[list[Cell], Floats]:
    """Return the cells without signs such as <, and flags: -1 for that sign, 1 for >, or 0."""
    plain, flags = [*as_sequence(cells)], np.zeros(len(cells))
    for place, cell in enumerate(plain):
        if isinstance(cell, str) and (sign := _LIMIT.match(cell)):
            plain[place], flags[place] = cell[sign.end() :], -1 if sign[1] else 1
    return plain, flags


def sampled(cells: Any) -> tuple[Sequence[Cell], int]:
    """Return evenly spaced cells of an Arrow array, or all of a sequence, and their spacing."""
    step = 1 if isinstance(cells, Sequence) else max(len(cells) // _SAMPLED_CELLS, 1)
    return as_sequence(cells[::step]), step


def large_integers(cells: Any, values: Floats) -> NDArray[Any] | None:
    """Return the cells that are not gaps as exact integers, if float64 may have rounded them."""
    if not max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= EXACT_INTEGERS:
        return None
    if not isinstance(cells, Sequence) and cells.type != "string":
        exact = cells.drop_null().to_numpy()
        return exact if exact.dtype.kind in "iu" else None
    with suppress(ValueError):
        # Parsing the text makes this fail for a workbook's float, which is not exact.
        return np.array([int(str(cell)) for cell in as_sequence(cells) if not is_missing(cell)])
    return None


@dataclass(frozen=True)
class Counts:
    """A `Counts` says how many of a column's cells are of each kind."""

    numeric: int = 0
    """The number of cells that are meant as numbers, even if they cannot be read."""
    words: int = 0
    truth_values: int = 0
    """The number of cells that are TRUE or FALSE, which have the values 1 and 0."""

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.numeric + other.numeric,
            self.words + other.words,
            self.truth_values + other.truth_values,
        )

    @property
    def is_numeric(self) -> bool:
        return is_mostly_numbers(self.numeric, self.words + self.truth_values)

    @property
    def is_usable(self) -> bool:
        return is_mostly_numbers(self.numeric + self.truth_values, self.words)

    @property
    def has_values(self) -> bool:
        return bool(self.numeric or self.truth_values)


@dataclass(frozen=True)
class Column:
    """A `Column` holds one block of a column, converted to numbers."""

    values: Floats
    """The value of each cell, or NaN where it holds no finite number."""
    counts: Counts
    fault: tuple[int, str] | None = None
    """The position and text of a cell that is neither a finite number nor a gap."""


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    is_certain: bool = False
    """Whether the decimal mark is known, so that the other mark can only separate thousands."""
    has_truth_values: bool = True
    """Whether TRUE may stand for 1. Among measurements, it is a stray word."""

    @property
    def other_mark(self) -> str:
        return "." if self.decimal == "," else ","

    def number(self, cell: Cell) -> float:
        """Return the cell's value, or NaN if it holds no number in this notation."""
        if not isinstance(cell, str):
            return cell
        text = cell.strip().replace("−", "-")
        separator = self.other_mark
        # 1,234.5 is unambiguous, while 1,234 and 1 234 are not.
        is_unambiguous = " " not in text and (self.decimal in text or separator not in text)
        if (is_unambiguous or self.is_certain) and _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[{separator}]|{_SPACES}", "", text)
        if fortran := _FORTRAN.fullmatch(text):
            text = "e".join(fortran.groups())
        if separator not in text and "_" not in text:
            with suppress(ValueError):
                return float(text.replace(",", "."))
        return math.nan

    def plain_values(self, cells: Any) -> Floats | None:
        """Return the values by a fast path if all cells are gaps or plain numbers, or else None."""
        if not isinstance(cells, Sequence):
            if cells.type == "string":
                return None
            return np.asarray(cells.to_numpy(zero_copy_only=False), np.float64)
        with suppress(ValueError, TypeError):
            # Python would read a label such as 2024_01 as a number.
            if self.other_mark not in (text := "".join(cells)) and "_" not in text:
                if "," in text or not GAPS.isdisjoint(cells):
                    cells = ["nan" if cell in GAPS else cell.replace(",", ".") for cell in cells]
                return np.fromiter(map(float, cells), np.float64, len(cells))
        return None

    def column(self, cells: Any) -> Column:
        values = self.plain_values(cells)
        if values is not None:
            numbers = int(np.count_nonzero(np.isfinite(values)))
            if numbers == len(values) or not np.isinf(values).any():
                return Column(values, Counts(numbers))
        sampled_cells, step = sampled(cells)
        places: dict[Cell, int] = {}
        indices = np.array([places.setdefault(cell, len(places)) for cell in sampled_cells])
        sample = self._read([*places], indices)
        if step == 1:
            return sample
        if sample.fault and not sample.counts.has_values:
            fault = sample.fault[0] * step, sample.fault[1]
            return Column(
                np.broadcast_to(np.nan, len(cells)), Counts(words=sample.counts.words * step), fault
            )
        whole = cells.combine_chunks() if hasattr(cells, "chunks") else cells
        encoded = whole.dictionary_encode("encode")
        return self._read(as_sequence(encoded.dictionary), encoded.indices.to_numpy())

    def _read(self, distinct: Sequence[Cell], indices: NDArray[Any]) -> Column:
        """Convert each distinct cell once.

        The column is `distinct[indices]`, and `distinct` is in order of first appearance.
        """
        values, counts = np.array([*map(self.number, distinct)]), np.bincount(indices)
        finite = np.isfinite(values)
        odd = [i for i in np.flatnonzero(~finite).tolist() if not is_missing(distinct[i])]
        truths = {i: value for i in odd if (value := truth_value(distinct[i])) is not None}
        if truths and (holds_measurements(values) or not self.has_truth_values):
            truths = {}
        odd = [index for index in odd if index not in truths]
        values[odd], values[[*truths]] = np.nan, [*truths.values()]
        words = int(counts[[index for index in odd if not looks_numeric(distinct[index])]].sum())
        numeric = int(counts[finite].sum() + counts[odd].sum()) - words
        fault = (int((indices == odd[0]).argmax()), str(distinct[odd[0]]).strip()) if odd else None
        return Column(values[indices], Counts(numeric, words, int(counts[[*truths]].sum())), fault)
