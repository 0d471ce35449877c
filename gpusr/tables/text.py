"""Delimited and space-aligned text, as rows of cells and, where it is regular, whole blocks."""

import csv
import io
import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import IO, Any

from gpusr.errors import InputError
from gpusr.tables.bulk import columns_of
from gpusr.tables.dialect import dialect_of
from gpusr.tables.header import grid_of
from gpusr.tables.reading import Block, Grid, Layout, Reading, Row

# A table has too few letters to tell one code page from another, so only the commonest is a guess.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 20, 300
# In characters. A stretch that cannot be read in bulk is halved, down to the shortest.
_SHORTEST_STRETCH, _STREAMED_STRETCH, _LONGEST_STRETCH = 1 << 14, 1 << 15, 1 << 21
_STRETCH_PER_COLUMN = 2000
_MOST_THREADS = 8


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    numbers = re.compile(rf"\n(?:.*{re.escape(delimiter)})?[-\d.,]+{re.escape(delimiter)}[-\d.,]+")
    return any(numbers.search(cell) for cell in cells)


class _Text:
    def __init__(self, file: IO[bytes], encoding: str, reading: Reading) -> None:
        self._encoding, self._flag = encoding, reading.spelling("encoding")
        try:
            self._file = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise InputError(
                f"{self._flag} cannot be {encoding!r}: try utf-8, cp1252 or cp932"
            ) from None
        with self._decoding():
            head = [self._file.readline().removeprefix("\ufeff")]
            head += islice(self._file, _SAMPLE_LINES + (reading.header_row or 0) - 1)
        self.dialect = dialect_of(head, reading)
        self.comments: list[Row] = []
        self._layout: Layout | None = None
        self._longest = _STREAMED_STRETCH if reading.is_streamed else _LONGEST_STRETCH
        # What has been taken from the file: lines, then stretches of lines, the next one last.
        self._lines, self._stretches = deque(head), list[str]()
        self._lines_read, self._row_start = 0, 1

    def expect(self, layout: Layout) -> None:
        self._layout = layout

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"it is not {self._encoding} text: give its {self._flag}, such as cp1251"
            ) from None

    def _stretch(self, size: int) -> str:
        if self._stretches:
            return self._stretches.pop()
        with self._decoding():
            return self._file.read(size) + self._file.readline()

    def _single_lines(self) -> Iterator[str]:
        while True:
            if not self._lines:
                self._lines += io.StringIO(self._stretch(_SHORTEST_STRETCH))
            if not self._lines:
                return
            line = self._lines.popleft()
            self._lines_read += 1
            if self.dialect.delimiter == " ":
                line = line.strip().replace("\t", " ") + "\n"
            # Within quotes, a line that starts with # is part of a cell.
            may_be_comment = "#" in line and self._lines_read == self._row_start
            if may_be_comment and self.dialect.comment.match(line):
                cells = self.dialect.cells(line.strip().lstrip("#").strip())
                self.comments.append((self._lines_read, [*cells]))
                line = "\n"
            yield line

    def _blocks(self, layout: Layout) -> Iterator[Block]:
        """Read stretches in bulk on threads, up to one that must be read line by line."""
        ahead: deque[tuple[str, Future[Any]]] = deque()
        size = max(self._longest, _STRETCH_PER_COLUMN * len(layout.types))
        threads = min(os.cpu_count() or 1, _MOST_THREADS)
        successes = 0 if self._stretches else 1
        with ThreadPoolExecutor(threads) as pool:
            while True:
                # In an irregular text, what is parsed ahead would be wasted.
                while len(ahead) <= min(successes, threads) and (text := self._stretch(size)):
                    ahead.append((text, pool.submit(columns_of, text, self.dialect, layout)))
                if not ahead:
                    return
                text, parsing = ahead.popleft()
                if columns := parsing.result():
                    first = self._lines_read + 1
                    self._lines_read += len(columns[0])
                    successes += len(text) >= size
                    yield Block(range(first, self._lines_read + 1), columns)
                    continue
                self._stretches += [later for later, _ in reversed(ahead)]
                ahead.clear()
                successes = 0
                middle = text.find("\n", len(text) // 2, -1) + 1
                if len(text) <= _SHORTEST_STRETCH or not middle:
                    self._lines += io.StringIO(text)
                    return
                self._stretches += [text[middle:], text[:middle]]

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
                if self._layout and not self._lines:
                    yield from self._blocks(self._layout)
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
    text = _Text(file, encoding, reading)
    grid = grid_of(text.rows(), text.comments, reading)
    if not reading.encoding and "1252" in encoding and not sample.isascii():
        grid.notices.insert(0, f"Read it as {encoding}. If the names look wrong, give {flag}")
    return replace(grid, delimiter=text.dialect.delimiter, expect=text.expect)
