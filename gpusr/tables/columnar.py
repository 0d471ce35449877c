"""Parquet, JSON Lines and NumPy files, whose columns have types."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from gpusr.errors import InputError
from gpusr.tables.header import clean_name
from gpusr.tables.reading import Block, Grid, block_rows
from gpusr.tables.workbooks import typed_cell


@contextmanager
def _refusing(problem: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, EOFError) as error:
        raise InputError(f"{problem} ({error})") from None


def _grid(names: list[str], batches: Iterable[Any], problem: str) -> Grid:
    import pyarrow

    def cells(column: Any) -> Any:
        if pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type):
            return column
        return [*map(typed_cell, column.to_pylist())]

    def blocks() -> Iterator[Block]:
        first = 1
        with _refusing(problem):
            for batch in filter(len, batches):
                yield Block(range(first, first + len(batch)), [*map(cells, batch.columns)])
                first += len(batch)

    if not names:
        raise InputError("it has no columns")
    return Grid([*map(clean_name, names)], True, blocks())


def parquet_grid(file: IO[bytes]) -> Grid:
    import pyarrow.parquet

    with _refusing(problem := "it is damaged, or not Parquet"):
        table = pyarrow.parquet.ParquetFile(file)
    # pandas stores an index without a name as such a column.
    names = ["" if n.startswith("__index_level_") else n for n in table.schema_arrow.names]
    return _grid(names, table.iter_batches(block_rows(len(names) or 1)), problem)


def json_lines_grid(file: IO[bytes]) -> Grid:
    import pyarrow.json

    problem = "it must have a JSON object on each line, with one type of value for each key"
    with _refusing(problem):
        # Python's json module writes a gap as NaN, which is no JSON.
        table = pyarrow.json.read_json(io.BytesIO(re.sub(rb":\s*NaN\b", b":null", file.read())))
    return _grid(table.column_names, table.to_batches(), problem)


def numpy_grid(file: IO[bytes]) -> Grid:
    import pyarrow

    with _refusing(problem := "it is damaged, or not a NumPy array of real numbers"):
        array = np.load(file, allow_pickle=False)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise InputError(f"its array has the shape {array.shape}: save it as rows by columns")
    fields = array.dtype.names
    columns = [array[name] for name in fields] if fields else [*np.atleast_2d(array.T)]
    names = [*fields] if fields else [f"x{index}" for index in range(len(columns))]
    with _refusing(problem):
        table = pyarrow.table(columns, names)
    grid = _grid(names, table.to_batches(), problem)
    grid.has_header = bool(fields)
    if not fields:
        grid.notices.append(f"It has no names, so the columns are called x0 to {names[-1]}")
    return grid
