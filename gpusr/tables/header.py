"""This module finds the names above a table's data, and checks that the rows below fit them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, islice, takewhile
from typing import Any

from gpusr.data.times import is_time
from gpusr.errors import InputError
from gpusr.tables.cells import is_blank, is_mostly_numbers, is_word, looks_numeric, truth_value
from gpusr.tables.reading import Block, Cell, Grid, Reading, Row, block_rows, listing
from gpusr.tables.units import is_unit, without_unit

_HEAD_ROWS, _HEAD_CELLS, _LEAST_HEAD_ROWS = 200, 20_000, 3
# A first row of 0, 1, 2... with at least this many cells may be pandas' default names, not data.
_COUNTED_COLUMNS = 3
_TAG = re.compile(r"\W+|\w+:")
_ORNAMENT = re.compile(r"([-=*>])\1\1")


def clean_name(cell: Cell) -> str:
    text = cell if isinstance(cell, str) else f"{cell:.15g}"
    return unicodedata.normalize("NFC", " ".join(text.strip().splitlines()))


def _with_numbers(rows: list[Row]) -> list[Row]:
    """Return the rows, with times, TRUE and FALSE as numbers if the rows hold no other numbers."""
    if any(looks_numeric(cell) for _, cells in rows for cell in cells):
        return rows
    return [
        (n, [1.0 if is_time(cell) or truth_value(cell) is not None else cell for cell in cells])
        for n, cells in rows
    ]


def _has_units_in_names(row: Row) -> bool:
    return any(without_unit(name) != name for name in map(clean_name, row[1]))


class _Head:
    """A `_Head` finds the header among a table's first rows that are not empty."""

    def __init__(self, rows: list[Row], reading: Reading, delimiter: str) -> None:
        self._rows = rows = _with_numbers(rows)
        self._delimiter, self._reading = delimiter, reading
        self._flag = reading.spelling("header_row")
        self.notices: list[str] = []
        data = [cells for _, cells in rows if any(map(looks_numeric, cells))]
        if not data:
            raise InputError("it has no rows of numbers")
        # The later half of the rows with numbers lies below any title.
        data = data[len(data) // 2 :][-max(_HEAD_CELLS // len(data[-1]), _LEAST_HEAD_ROWS) :]
        widths = Counter(len(cells) for cells in reversed(data))
        self.width = widths.most_common(1)[0][0]
        columns = zip(*(cells for cells in data if len(cells) == self.width), strict=True)
        self._numeric = [
            index
            for index, cells in enumerate(columns)
            if is_mostly_numbers(sum(map(looks_numeric, cells)), sum(map(is_word, cells)))
        ]
        pairs = zip(rows, [*rows[1:], rows[-1]], strict=True)
        above = (row for row, _ in takewhile(lambda pair: not self._starts_data(*pair), pairs))
        self._word_rows = [
            row for row in above if any(map(is_word, row[1])) and not self._has_gap(row)
        ]

    def _starts_data(self, row: Row, following: Row) -> bool:
        """Return whether the data starts at this row.

        A setting such as `Range,0,10` looks like data, but a shorter line follows it.
        """
        is_setting = any(map(is_word, row[1])) and len(following[1]) < self.width
        return self._is_data(row) and self._is_full(row) and not is_setting

    def _has_gap(self, row: Row) -> bool:
        return self._is_data(row) and len(row[1]) >= self.width and not self._is_full(row)

    def names_in(self, cells: list[Cell]) -> list[str]:
        """Return the row's names, without a leading tag such as `Data:` or surplus cells."""
        names = [*map(clean_name, cells)]
        if len(names) == self.width + 1 and _TAG.fullmatch(names[0]):
            return names[1:]
        # An oscilloscope names settings beyond the columns, and gives them in the row of units.
        beyond = (cell for _, row in self._word_rows for cell in row[self.width :])
        has_settings = self._delimiter != " " and any(map(looks_numeric, beyond))
        while len(names) > self.width and (has_settings or not names[-1]):
            names.pop()
        return names

    def _cells(self, row: Row) -> list[Cell]:
        """Return the row's cells in the columns of numbers."""
        return [row[1][index] for index in self._numeric if index < len(row[1])]

    def _is_textual(self, row: Row) -> bool:
        return not any(map(looks_numeric, self._cells(row)))

    def _is_full(self, row: Row) -> bool:
        """Return whether the row fills every column of numbers.

        The first column may be empty, because pandas leaves it without a name.
        """
        cells = row[1]
        needed = [index for index in self._numeric if index or self.width == 1]
        return all(index < len(cells) and not is_blank(cells[index]) for index in needed)

    def _is_data(self, row: Row) -> bool:
        return not self._is_textual(row) and not any(map(is_word, self._cells(row)))

    def _holds_units(self, row: Row) -> bool:
        """Return whether the row looks like units, which may include 1, or like a short title."""
        cells = self._cells(row)
        if any(map(is_word, cells)):
            return all(clean_name(cell) == "1" for cell in cells if looks_numeric(cell))
        return self._is_textual(row) and len(row[1]) < self.width

    def _ambiguity(self, problem: str, *choices: int) -> InputError:
        flags = (f"{self._flag} {n}" + ("" if n else " for a table without names") for n in choices)
        return InputError(f"{problem}: give {', or '.join(flags)}")

    def header(self) -> int:
        """Return the number of the header's row, or 0 if there is no header."""
        rows, word_rows = self._rows, self._word_rows
        if not word_rows:
            first = [clean_name(cell) for cell in rows[0][1]]
            if len(first) >= _COUNTED_COLUMNS and first == list(map(str, range(len(first)))):
                raise self._ambiguity(f"row {rows[0][0]} may hold names or data", rows[0][0], 0)
            return 0
        named = [*filter(self.holds_names, word_rows)]
        return (
            self._unambiguous_header(named[-1]) if named else self._doubtful_header(word_rows[-1])
        )

    def _may_name(self, row: Row) -> bool:
        is_too_long = self._delimiter == " " and len(self.names_in(row[1])) > self.width
        return self._is_full(row) and not (is_too_long or self._is_preamble(row))

    def _is_preamble(self, row: Row) -> bool:
        """Return whether the row is a setting like `User: Ada` or a marker like `>>> Data`."""
        first, *others = self.names_in(row[1])
        is_setting = first.endswith(":") and bool(others) and not others[-1].endswith(":")
        return is_setting or bool(_ORNAMENT.match(first))

    def _doubtful_header(self, row: Row) -> int:
        """Return the number of the last row with words if it is the header, or else 0.

        This decides when no row names every column of numbers. An ambiguous row raises an error.
        """
        number, cells = row
        if self._may_name(row):
            self.notices.append(
                f"Took row {number} for the header, although it holds numbers. "
                f"If it is data, give {self._flag} 0"
            )
            return number
        if self._is_preamble(row):
            return 0
        if len(cells) == self.width:
            raise self._ambiguity(f"row {number} may or may not name the columns", number, 0)
        # Commas between whole numbers may be decimal ones, and a name may be missing or cut in two.
        below = "".join(str(cell) for n, later in self._rows if n > number for cell in later)
        may_be_marks = self._delimiter == "," and not re.search(r"[^-+\deE]", below)
        is_alone = len(self._word_rows) == 1 and len(cells) > 1
        if may_be_marks or is_alone or 1 < len(cells) == self.width - 1:
            marks = " and ".join(map(self._reading.spelling, ("delimiter", "decimal")))
            raise InputError(
                f"row {number} has {len(cells)} cell(s), and those below have {self.width}. If it "
                f"is the header, check {marks}, put a name with spaces in quotes, or add a name "
                f"for the labels of the rows. If it is a title, give {self._flag} 0"
            )
        return 0

    def _unambiguous_header(self, last: Row) -> int:
        """Return the header's number, given the `last` row of names. Refuse an ambiguous header."""
        word_rows = self._word_rows
        full = {row[0] for row in word_rows if self._may_name(row)}
        first = last[0]
        while first - 1 in full:
            first -= 1
        if self._reading.units_from_header:
            return last[0] - (
                first < last[0]
                and not _has_units_in_names(last)
                and last[0] + 1 not in dict(word_rows)
            )
        if first < last[0]:
            cells = self._cells(last)
            # Names differ from each other, so a row that repeats a word is not the header.
            repeats = len({*cells}) < len(cells)
            if repeats and all(is_unit(clean_name(cell)) for cell in cells):
                return last[0] - 1
            flag = self._reading.spelling("units_from_header")
            problem = f"rows {first} to {last[0]} hold only words (units are read with {flag})"
            choices = range(first, last[0] + (not repeats))
            raise self._ambiguity(f"{problem}, so say which has the names", *choices)
        for row in word_rows:
            if row[0] == last[0] + 1 and self._holds_units(row):
                problem = f"row {row[0]} has words below the names. If they are units"
                raise self._ambiguity(problem, last[0], 0)
        for row in self._rows:
            if row[0] < last[0] and self._is_data(row) and self.width == len(row[1]) > 2:
                raise self._ambiguity(f"row {row[0]} has numbers, above the names", last[0], 0)
        return last[0]

    def first_data(self, header: int) -> int:
        """Return the number of the first row of data, below any units or title."""
        if not header:
            return max((number for number, _ in self._word_rows), default=0) + 1
        below = (row for row in self._rows if row[0] > header)
        return max([header, *(number for number, _ in takewhile(self._holds_units, below))]) + 1

    def holds_names(self, row: Row) -> bool:
        """Return whether the row may be a header, and has no number in a column of numbers."""
        return self._may_name(row) and self._is_textual(row)


def _is_filled(row: Row) -> bool:
    cells = row[1]
    return bool(cells) and not (is_blank(cells[0]) and all(map(is_blank, cells)))


def _without_empty(rows: Iterator[Row | Block], gaps: list[int], reading: Reading) -> Iterator[Any]:
    """Skip empty rows, and add to `gaps` the first rows that follow skipped ones."""
    follows_gap = False
    for row in rows:
        if isinstance(row, tuple) and not (
            row[1] if reading.keeps_empty_cells else _is_filled(row)
        ):
            follows_gap = True
            continue
        if follows_gap and len(gaps) < _HEAD_ROWS:
            gaps.append(row.rows[0] if isinstance(row, Block) else row[0])
        follows_gap = False
        yield row


def _gather_blocks(rows: Iterator[Row], width: int, notes: list[int]) -> Iterator[Block]:
    """Gather rows into blocks, and add to `notes` the lines of text that are left out."""
    while chunk := list(islice(rows, block_rows(width))):
        kept = []
        for row in chunk:
            number, cells = row
            if len(cells) == width:
                kept.append(row)
            elif len(cells) > width and all(map(is_blank, cells[width:])):
                kept.append((number, cells[:width]))
            elif not any(map(looks_numeric, cells)):
                notes.append(number)
            else:
                raise InputError(
                    f"row {number} has {len(cells)} cell(s), but the table has {width} column(s). "
                    "A cell that holds the separator needs quotes, and a gap needs a cell"
                )
        if kept:
            numbers, by_row = zip(*kept, strict=True)
            yield Block(numbers, list(zip(*by_row, strict=True)))


def _blocks(rows: Iterator[Any], width: int, notices: list[str]) -> Iterator[Block]:
    notes: list[int] = []
    for kind, run in groupby(rows, type):
        yield from run if kind is Block else _gather_blocks(run, width, notes)  # noqa: B031
    if notes:
        notices.append(f"Skipped {len(notes):,} line(s) of text: row {listing(notes)}")


def grid_of(
    rows: Iterator[Row | Block], comments: list[Row], reading: Reading, delimiter: str = ""
) -> Grid:
    """Find the header, and make blocks of the rows. `comments` fills as the rows are read."""
    gaps: list[int] = []
    rest = _without_empty(rows, gaps, reading)
    leading = list(islice(rest, _HEAD_ROWS + (reading.header_row or 0)))
    first = list(filter(_is_filled, leading))
    head = _Head(first, reading, delimiter)
    notices = head.notices
    header = head.header() if reading.header_row is None else reading.header_row
    above = next((number for number, _ in first if number >= head.first_data(0)), 0)
    if reading.header_row is None and not header:
        for comment in [row for row in comments if row[0] < above and row[1]][-1:]:
            if len(head.names_in(comment[1])) == head.width and head.holds_names(comment):
                header = comment[0]
                notices.append(f"Took the names from the comment in row {header}")
    start = head.first_data(header)
    above = start - 1 if header else above
    below_header = [row for row in first if 0 < header < row[0] < start]
    unit_rows = below_header[:1] if reading.units_from_header else []
    if skipped := [
        row[0] for row in first if row[0] < start and row[0] != header and row not in unit_rows
    ]:
        notices.append(f"Skipped {len(skipped):,} row(s) above the data: row {listing(skipped)}")

    names = [f"x{index}" for index in range(head.width)]
    if header:
        cells = next((cells for number, cells in chain(first, comments) if number == header), None)
        if not cells:
            raise InputError(f"row {header} is empty, so it cannot be the header")
        names = head.names_in(cells)
    elif reading.header_row is None:
        notices.append(
            f"Row {above} holds numbers, so the columns are called x0 to {names[-1]}. "
            f"If it holds their names, give {reading.spelling('header_row')} {above}"
        )
    body = chain((row for row in leading if row[0] >= start), rest)

    def blocks() -> Iterator[Block]:
        yield from _blocks(body, len(names), notices)
        if late := [number for number, _ in comments if number > above]:
            notices.append(f"Skipped {len(late):,} comment(s) among the data: row {listing(late)}")

    units = [clean_name(cell) for _, cells in unit_rows for cell in cells]
    grid = Grid(names, bool(header), blocks(), notices, lambda: [n for n in gaps if n > above])
    return replace(grid, delimiter=delimiter, unit_row=units)
