"""This module chooses a file's reader, by the file's name and its first bytes."""

import re
from typing import IO

from gpusr.errors import InputError
from gpusr.tables.columnar import arff_grid, json_lines_grid, numpy_grid, parquet_grid
from gpusr.tables.reading import Grid, Reading
from gpusr.tables.text import text_grid
from gpusr.tables.workbooks import sheet_grid

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_START_BYTES = 1 << 16
_OBJECT_ON_EACH_LINE = rb'(?:\xef\xbb\xbf)?\{\s*".*\}\s*\n\{\s*"'
_ARFF = rb"(?i)(?:\s*%.*\n)*+\s*@relation\s"
_AS_CSV = "save its table as CSV"
_NOT_READ = {
    rb"PK\x03\x04.{26}[^\0]*?\.npy": "a NumPy .npz archive: save one array of it with numpy.save",
    rb"PK\x03\x04": "a zip archive: unpack it or, if it is a workbook, end its name in .xlsx",
    rb"\xd0\xcf\x11\xe0": "an old Office file: if it is a workbook, end its name in .xls",
    rb"\x1f\x8b": "compressed: unpack it or, if it is a file, end its name in .gz",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed: unpack it, or use gzip",
    rb"PAR1\x15": "Parquet: end its name in .parquet",
    rb"ARROW1\0": "a Feather file: save it as Parquet",
    rb"\x89HDF|CDF[\x01\x02]": f"an HDF5 or NetCDF file: {_AS_CSV}",
    rb"MATLAB \d\.\d MAT": f"a MATLAB file: {_AS_CSV}",
    rb"SQLite format 3\0": f"an SQLite database: {_AS_CSV}",
    rb"\x80[\x02-\x05]": f"a pickle: {_AS_CSV}",
    # A text table may have a line of JSON as its title.
    rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*[\[{]|\[[-\d][^\n]*\]\s*\n\[|\{\s*\n\s*"|\{\s*"[^\n]*\s*\Z)': (
        f"JSON: {_AS_CSV}, or as JSON Lines with an object for each row"
    ),
}


def grid_in(file: IO[bytes], ending: str, reading: Reading) -> Grid:
    if ending in WORKBOOKS:
        return sheet_grid(file, reading)
    if reading.sheet is not None:
        raise InputError(f"it is no workbook, so leave out {reading.spelling('sheet')}")
    if ending in PARQUET:
        return parquet_grid(file)
    start = file.read(_START_BYTES)
    file.seek(0)
    if start.startswith(b"\x93NUMPY"):
        return numpy_grid(file)
    if ending in _JSON_LINES or re.match(_OBJECT_ON_EACH_LINE, start):
        return json_lines_grid(file)
    if ending == ".arff" or re.match(_ARFF, start):
        return arff_grid(file, reading)
    for signature, problem in _NOT_READ.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"it is {problem}")
    return text_grid(file, reading)
