"""This module reads delimited and space-aligned text, by rows or, where it is regular, in bulk."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import IO, Any

import numpy as np

from gpusr.errors import InputError
from gpusr.tables.cells import GAPS
from gpusr.tables.dialect import Dialect, dialect_of
from gpusr.tables.header import grid_of
from gpusr.tables.reading import Block, Grid, Layout, Reading, Row

# A table has too few letters to tell one code page from another, so only the commonest is a guess.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE_BYTES, _SAMPLE_LINES, _LONGEST_HEAD = 1 << 20, 300, 20_000
# PyArrow reads text in stretches of _STRETCH characters, or _STRETCH_PER_COLUMN for each column if
# that is more. A stretch that it cannot read is halved, down to _SHORT_STRETCH characters.
_STRETCH, _STRETCH_PER_COLUMN, _SHORT_STRETCH = 1 << 21, 2000, 1 << 14
_THREADS = 8


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    numbers = re.compile(rf"\n(?:.*{re.escape(delimiter)})?[-\d.,]+{re.escape(delimiter)}[-\d.,]+")
    return any(numbers.search(cell) for cell in cells)


def _is_quoted_plainly(data: bytes, columns: list[Any], delimiter: str) -> bool:
    """Return whether no cell spans lines and no quote follows a space, which only `csv` skips."""
    codes = np.frombuffer(data, np.uint8)
    lines = np.count_nonzero(codes[:-1] == ord("\n")) + 1
    last_cells = (str(part[-1]) for part in columns[-1].chunks if len(part))
    if lines != len(columns[0]) or "\n" in "".join(last_cells):
        return False
    return delimiter == " " or not ((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))).any()


def columns_of(text: str, dialect: Dialect, layout: Layout) -> list[Any] | None:
    """Return Arrow arrays if each line fits the layout and `csv` would split it alike, or None."""
    import pyarrow
    from pyarrow import compute, csv

    has_comments = "#" in text and any(map(dialect.comment.match, text.split("\n")))
    # PyArrow takes 0x1F for an integer.
    has_hexadecimal = "int64" in layout.types and any(x in text and f"0{x}" in text for x in "xX")
    if has_comments or has_hexadecimal or not dialect.delimiter.isascii():
        return None
    data = text.encode(errors="replace")
    if dialect.delimiter == " ":
        data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
    types = {str(index): kind for index, kind in enumerate(layout.types)}
    try:
        columns = csv.read_csv(
            pyarrow.py_buffer(data),
            csv.ReadOptions(column_names=[*types], block_size=len(data) // _THREADS + 1),
            csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types,
                null_values=[*GAPS],
                strings_can_be_null=True,
                decimal_point=layout.decimal,
                check_utf8=False,
            ),
        ).columns
    except pyarrow.ArrowInvalid:
        return None
    if '"' in text and not _is_quoted_plainly(data, columns, dialect.delimiter):
        return None
    has_empty_rows = all(column.null_count for column in columns) and (
        compute.any(reduce(compute.and_, map(compute.is_null, columns))).as_py()
    )
    return None if has_empty_rows else columns


class _Text:
    def __init__(self, file: IO[str], reading: Reading) -> None:
        self._file = file
        head = [file.readline().removeprefix("\ufeff")]
        head += islice(file, _SAMPLE_LINES + (reading.header_row or 0) - 1)
        # Only what follows a run of lines with a # shows whether they are comments.
        while head[-1].startswith("#") and len(head) < _LONGEST_HEAD:
            head += [*islice(file, _SAMPLE_LINES)] or [""]
        self.dialect = dialect_of(head, reading)
        self.comments: list[Row] = []
        self.grid: Grid | None = None
        # Text taken from the file waits in `_lines`, and after those on the stack `_halves`.
        self._lines = deque(filter(None, head))
        self._halves = list[str]()
        self._lines_read, self._row_start = 0, 1

    def _stretch(self, size: int) -> str:
        return self._halves.pop() if self._halves else self._file.read(size) + self._file.readline()

    def _single_lines(self) -> Iterator[str]:
        while lines := self._lines or deque(io.StringIO(self._stretch(0))):
            self._lines = lines
            line = self.dialect.prepared(lines.popleft())
            self._lines_read += 1
            # Within quotes, a line that starts with # is part of a cell.
            may_be_comment = "#" in line and self._lines_read == self._row_start
            if may_be_comment and self.dialect.comment.match(line):
                cells = self.dialect.cells(line.strip().lstrip("#").strip())
                self.comments.append((self._lines_read, [*cells]))
                line = "\n"
            yield line

    def _blocks(self, layout: Layout) -> Iterator[Block]:
        """Yield the stretches that PyArrow reads, up to a short one that must be read by lines."""
        while text := self._stretch(max(_STRETCH, _STRETCH_PER_COLUMN * len(layout.types))):
            if columns := columns_of(text, self.dialect, layout):
                first = self._lines_read + 1
                self._lines_read += len(columns[0])
                yield Block(range(first, self._lines_read + 1), columns)
            elif len(text) > _SHORT_STRETCH and (middle := text.find("\n", len(text) // 2, -1) + 1):
                self._halves += [text[middle:], text[:middle]]
            else:
                self._lines += io.StringIO(text)
                return

    def rows(self) -> Iterator[Row | Block]:
        delimiter = self.dialect.delimiter
        try:
            for cells in csv.reader(
                self._single_lines(), delimiter=delimiter, skipinitialspace=True
            ):
                # A quote that is never closed would swallow the rows below it.
                if self._lines_read > self._row_start and _holds_rows(cells, delimiter):
                    raise csv.Error("it holds other rows")
                yield self._row_start, [*cells]
                if self.grid and self.grid.layout and not self._lines:
                    yield from self._blocks(self.grid.layout)
                self._row_start = self._lines_read + 1
        except csv.Error as error:
            raise InputError(f"a quote in row {self._row_start} is not closed ({error})") from None


def text_grid(file: IO[bytes], reading: Reading) -> Grid:
    import chardet

    flag = reading.spelling("encoding")
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    if not sample.strip():
        raise InputError("it is empty")
    encoding = (
        reading.encoding
        or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise InputError(f"it does not look like text. If it is, give its {flag}")
    try:
        decoded = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise InputError(f"{flag} cannot be {encoding!r}: try utf-8, cp1252 or cp932") from None
    text = _Text(decoded, reading)
    text.grid = grid = grid_of(text.rows(), text.comments, reading, text.dialect.delimiter)
    if not reading.encoding and "1252" in encoding and not sample.isascii():
        grid.notices.insert(0, f"Read it as {encoding}. If the names look wrong, give {flag}")
    return grid
