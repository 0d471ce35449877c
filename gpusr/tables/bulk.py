"""Lets PyArrow read a stretch of text in which every line is a row like those before."""

from functools import reduce
from typing import Any

import numpy as np

from gpusr.tables.cells import GAPS
from gpusr.tables.dialect import Dialect
from gpusr.tables.reading import Layout


def _is_quoted_plainly(data: bytes, columns: list[Any], delimiter: str) -> bool:
    """Whether PyArrow has read the quotes as Python's csv would.

    That fails if a cell holds a line's end, or a quote follows a space.
    """
    codes = np.frombuffer(data, np.uint8)
    lines = np.count_nonzero(codes[:-1] == ord("\n")) + 1
    if lines != len(columns[0]) or "\n" in str(columns[-1][-1].as_py()):
        return False
    return delimiter == " " or not ((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))).any()


def columns_of(text: str, dialect: Dialect, layout: Layout) -> list[Any] | None:
    """Arrow arrays with a cell for each line, or None if the text needs a closer look."""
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
        table = csv.read_csv(
            pyarrow.py_buffer(data),
            csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types,
                null_values=list(GAPS),
                strings_can_be_null=True,
                decimal_point=layout.decimal,
                check_utf8=False,
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    columns = table.columns
    if '"' in text and not _is_quoted_plainly(data, columns, dialect.delimiter):
        return None
    if all(column.null_count for column in columns):
        is_empty = reduce(compute.and_, map(compute.is_null, columns))
        if compute.any(is_empty).as_py():
            return None
    return list(columns)
