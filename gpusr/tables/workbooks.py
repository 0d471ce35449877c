"""Spreadsheets and Parquet files, whose cells have types."""

from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

from gpusr.errors import InputError, unknown_name
from gpusr.tables.cells import looks_numeric
from gpusr.tables.header import clean_name, grid_of
from gpusr.tables.reading import Block, Cell, Grid, Reading, block_rows, listing


def _cell(value: Any) -> Cell:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)


def _has_numbers(sheet: Any) -> bool:
    rows = sheet.iter_rows() if sheet.start else ()
    return any(looks_numeric(_cell(value)) for row in rows for value in row)


def sheet_grid(file: IO[bytes], reading: Reading) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file)
        names, chosen = book.sheet_names, reading.sheet
        if chosen is None:
            filled = [name for name in names if _has_numbers(book.get_sheet_by_name(name))]
            if len(filled) > 1:
                flag = reading.spelling("sheet")
                raise InputError(f"it has the sheets {listing(filled)}: choose one with {flag}")
            chosen = (filled or names)[0]
        elif chosen not in names:
            if not (chosen.isdecimal() and 1 <= int(chosen) <= len(names)):
                raise unknown_name("sheet", chosen, names)
            chosen = names[int(chosen) - 1]
        cells = book.get_sheet_by_name(chosen).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"it is damaged, locked or not a workbook ({error})") from None
    return grid_of(enumerate(([*map(_cell, row)] for row in cells), 1), [], reading)


def parquet_grid(file: IO[bytes]) -> Grid:
    import pyarrow
    import pyarrow.parquet

    def damaged(error: Exception) -> InputError:
        return InputError(f"it is damaged, or not Parquet ({error})")

    def cells(column: Any) -> Any:
        if pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type):
            return column.to_numpy(zero_copy_only=False)
        return [*map(_cell, column.to_pylist())]

    def blocks() -> Iterator[Block]:
        first = 1
        try:
            for batch in table.iter_batches(block_rows(len(names))):
                yield Block(range(first, first + len(batch)), [*map(cells, batch.columns)])
                first += len(batch)
        except (pyarrow.ArrowException, OSError) as error:
            raise damaged(error) from None

    try:
        table = pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise damaged(error) from None
    # pandas stores an index without a name as such a column.
    names = ["" if n.startswith("__index_level_") else n for n in table.schema_arrow.names]
    if not names:
        raise InputError("it has no columns")
    return Grid([*map(clean_name, names)], True, blocks())
