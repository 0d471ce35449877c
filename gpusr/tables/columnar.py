"""This module reads Parquet, JSON Lines, ARFF and NumPy files, whose columns have types."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from gpusr.errors import InputError
from gpusr.tables.cells import as_sequence
from gpusr.tables.header import clean_name
from gpusr.tables.reading import Block, Grid, Reading, block_rows
from gpusr.tables.workbooks import typed_cell

_TEXT_OR_NOT_FINITE = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity')


@contextmanager
def _as_input_error(problem: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{problem} ({error})") from None


def _grid(names: list[str], batches: Iterable[Any], problem: str) -> Grid:
    import pyarrow

    def cells(column: Any) -> Any:
        if pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type):
            return column
        with suppress(OverflowError):
            return [*map(typed_cell, column.to_pylist())]
        # Python's dates end with the year 9999.
        texts = as_sequence(column.cast("string"))
        return [text and f"{text} ({column.type})" for text in texts]

    def blocks() -> Iterator[Block]:
        first = 1
        with _as_input_error(problem):
            for batch in filter(len, batches):
                yield Block(range(first, first + len(batch)), [*map(cells, batch.columns)])
                first += len(batch)

    if not names:
        raise InputError("it has no columns")
    return Grid([*map(clean_name, names)], True, blocks())


def _named_ranges(table: Any) -> dict[str, range]:
    """Return the named range indices, which pandas stores only in the metadata.

    A range of the wrong length is left out, because the rows were filtered after it was stored.
    """
    ranges = {}
    for index in (table.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
        match index:
            case {"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}:
                is_whole = len(values := range(start, stop, step)) == table.metadata.num_rows
                if is_whole and name not in table.schema_arrow.names:
                    ranges[name] = values
    return ranges


def parquet_grid(file: IO[bytes]) -> Grid:
    import pyarrow.parquet

    with _as_input_error(problem := "it is damaged, or not Parquet"):
        table = pyarrow.parquet.ParquetFile(file)
        ranges = _named_ranges(table)
    # pandas stores an index without a name as such a column.
    names = ["" if n.startswith("__index_level_") else n for n in table.schema_arrow.names]

    def batches() -> Iterator[Any]:
        first = 0
        for batch in table.iter_batches(block_rows(len(names) or 1)):
            indices = (
                pyarrow.array(values[first : first + len(batch)]) for values in ranges.values()
            )
            yield pyarrow.record_batch([*indices, *batch.columns], [*ranges, *names])
            first += len(batch)

    return _grid([*ranges, *names], batches(), problem)


def json_lines_grid(file: IO[bytes]) -> Grid:
    import pyarrow.json

    problem = (
        "it must have a JSON object of up to 1 MB on each line, with one type of value for each key"
    )
    with _as_input_error(problem):
        data = file.read()
        if b"NaN" in data or b"Infinity" in data:
            # Python's json module writes these words where other programs write null.
            data = _TEXT_OR_NOT_FINITE.sub(lambda part: part[1] or b"null", data)
        table = pyarrow.json.read_json(io.BytesIO(data))
    return _grid(table.column_names, table.to_batches(), problem)


def arff_grid(file: IO[bytes], reading: Reading) -> Grid:
    import pyarrow
    from scipy.io import arff

    problem = "it is ARFF that SciPy cannot read: save its table as CSV"
    try:
        rows, _ = arff.loadarff(io.TextIOWrapper(file, reading.encoding or "utf-8-sig"))
    except (arff.ArffError, NotImplementedError, ValueError, LookupError, StopIteration) as error:
        raise InputError(f"{problem} ({error})") from None
    names = [*rows.dtype.names]
    columns = (rows[n] if rows[n].dtype.kind == "f" else rows[n].astype(str) for n in names)
    return _grid(names, pyarrow.table([*columns], names).to_batches(), problem)


def numpy_grid(file: IO[bytes]) -> Grid:
    import pyarrow

    with _as_input_error(problem := "it is damaged, or not a NumPy array of real numbers"):
        array = np.load(file, allow_pickle=False)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise InputError(f"its array has the shape {array.shape}: save it as rows by columns")
    fields = array.dtype.names
    columns = [array[name] for name in fields] if fields else [*np.atleast_2d(array.T)]
    names = [*fields] if fields else [f"x{index}" for index in range(len(columns))]
    with _as_input_error(problem):
        table = pyarrow.table(columns, names)
    grid = _grid(names, table.to_batches(), problem)
    grid.has_header = bool(fields)
    if not fields:
        grid.notices.append(f"It has no names, so the columns are called x0 to {names[-1]}")
    return grid
