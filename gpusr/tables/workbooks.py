"""This module reads spreadsheets, whose cells have types."""

from decimal import Decimal
from typing import IO, Any

from gpusr.errors import InputError, unknown_name
from gpusr.tables.cells import looks_numeric
from gpusr.tables.header import grid_of
from gpusr.tables.reading import Cell, Grid, Reading, listing


def typed_cell(value: Any) -> Cell:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)


def _has_numbers(sheet: Any) -> bool:
    rows = sheet.iter_rows() if sheet.start else ()
    return any(looks_numeric(typed_cell(value)) for row in rows for value in row)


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
    return grid_of(enumerate(([*map(typed_cell, row)] for row in cells), 1), [], reading)
