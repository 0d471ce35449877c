"""Delimited and space-aligned text, as rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from gpusr.errors import InputError
from gpusr.tables.header import grid_of
from gpusr.tables.reading import Grid, Reading, Row

# A table has too few letters to tell one code page from another, so only the commonest is a guess.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE_BYTES, _SAMPLE_LINES, _SAMPLE_CHARACTERS = 1 << 20, 300, 4000
_DELIMITERS = ",;\t| "
_DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
# A row may start with a label such as #12, or with a spreadsheet's error.
_COMMENT = re.compile(r"\s*#(?!\d|N/A|[A-Z/0]+[!?])")
_PADDED = re.compile(r"\S {2,}\S")


def _delimiter(lines: list[str], reading: Reading) -> str:
    """The sniffer sees the last lines, which lie below any title, without their padding."""
    import clevercsv

    if given := reading.delimiter:
        if len(given := _DELIMITER_NAMES.get(given, given)) != 1 or given in '"\r\n':
            raise InputError(f"{reading.spelling('delimiter')} must be one character, tab or space")
        return given
    sample: list[str] = []
    for line in reversed(lines):
        if line.strip() and not _COMMENT.match(line) and sum(map(len, sample)) < _SAMPLE_CHARACTERS:
            sample.append(" ".join(line.split()) if _PADDED.search(line) else line.strip(" \n"))
    text = "\n".join(line[:_SAMPLE_CHARACTERS] for line in reversed(sample)).replace("\0", "")
    # Between unquoted numbers, a comma cannot be both marks.
    ruled_out = "," if reading.decimal == "," and '"' not in text else ""
    dialect = clevercsv.Sniffer().sniff(text, delimiters=list(_DELIMITERS.strip(ruled_out)))
    if dialect is None:
        raise InputError(f"its columns cannot be told apart: give {reading.spelling('delimiter')}")
    # A single column has no delimiter.
    return str(dialect.delimiter or "\t")


def _rows(lines: Iterator[str], delimiter: str, comments: list[Row]) -> Iterator[Row]:
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    row_start = 1

    def without_comments() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            # Within quotes, a line that starts with # is part of a cell.
            if "#" in line and number == row_start and _COMMENT.match(line):
                text = line.strip().lstrip("#").strip()
                comments.append((number, [*next(csv.reader([text], **dialect), [])]))
                line = "\n"
            yield line

    reader: Any = csv.reader(without_comments(), **dialect)
    try:
        for cells in reader:
            # A quote that is never closed would swallow the rows below it.
            if reader.line_num > row_start and _holds_rows(cells, delimiter):
                raise csv.Error("it holds other rows")
            yield row_start, cells
            row_start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"a quote in row {row_start} is not closed ({error})") from None


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    numbers = re.compile(rf"\n(?:.*{re.escape(delimiter)})?[-\d.,]+{re.escape(delimiter)}[-\d.,]+")
    return any(numbers.search(cell) for cell in cells)


def _decoded(text: IO[str], encoding: str, flag: str) -> Iterator[str]:
    try:
        yield text.readline().removeprefix("\ufeff")
        yield from text
    except UnicodeError:
        raise InputError(f"it is not {encoding} text: give its {flag}, such as cp1251") from None


def text_grid(file: IO[bytes], reading: Reading) -> tuple[Grid, str]:
    """And the delimiter."""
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
        raise InputError(
            f"it does not look like text. If it is, give its {flag}. "
            "A workbook's name must end in .xlsx, and a Parquet file's in .parquet"
        )
    try:
        lines = _decoded(io.TextIOWrapper(file, encoding), encoding, flag)
    except LookupError:
        raise InputError(f"{flag} cannot be {encoding!r}: try utf-8, cp1252 or cp932") from None
    head = list(islice(lines, _SAMPLE_LINES + (reading.header_row or 0)))
    delimiter, comments = _delimiter(head, reading), list[Row]()
    grid = grid_of(_rows(chain(head, lines), delimiter, comments), comments, reading)
    if not reading.encoding and "1252" in encoding and not sample.isascii():
        grid.notices.insert(0, f"Read it as {encoding}. If the names look wrong, give {flag}")
    return grid, delimiter
