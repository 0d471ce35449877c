"""This module opens a table of any format, finds its columns, and reads them a block at a time."""

import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, dropwhile, islice
from operator import not_
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpusr.data.times import DateOrder, Times, is_time, order_of, read_times
from gpusr.errors import InputError, unknown_name
from gpusr.tables.cells import (
    SEVERAL,
    Column,
    as_sequence,
    holds_measurements,
    is_limit,
    is_missing,
    labels_in,
    large_integers,
    looks_numeric,
    sampled,
)
from gpusr.tables.formats import grid_in
from gpusr.tables.header import clean_name
from gpusr.tables.marks import Marks
from gpusr.tables.reading import Block, Grid, Layout, Reading, listing
from gpusr.tables.units import names_and_units, without_unit

# pandas gives such a name to a column that has none, such as that of its own row numbers.
UNNAMED = re.compile(r"Unnamed: \d+(?:\.\d+)*")
_BEYOND_LIMIT = re.compile(r"[<>].*|n\.?d\.?|b[dlq]{2}|blo[dq]|u?lo[dq]", re.I)
_ONLY_MARKS = re.compile(r"[-+−]?\d*[.,][\d.,]*(?:[eEdD][-+]?\d+)?")


class Source:
    def __init__(self, grid: Grid, reading: Reading) -> None:
        self.names = grid.names
        self.has_header = grid.has_header
        self.notices = grid.notices
        self.units: dict[int, str] = {}
        """The unit of each column, by index, if the user has asked for units."""
        if reading.units_from_header:
            self.names, self.units = names_and_units(grid.names, grid.unit_row)
        self.spelling, self._date_order = reading.spelling, reading.date_order
        self.gaps = grid.gaps
        self._marks = Marks(reading, grid.delimiter, self.names)
        self._text_columns, self._measured_columns = set[int](), set[int]()
        self._grid = grid
        blocks = self._learn_from_blocks(grid)
        first = next(blocks, None)
        if first is None:
            raise InputError("it has no rows of data")
        self._first = first
        self.blocks = chain([first], blocks)

    def _learn_from_blocks(self, grid: Grid) -> Iterator[Block]:
        """Yield the grid's blocks, and learn the decimal marks and the layout from each."""
        for block in grid.blocks:
            if self._marks.open_columns:
                self.notices += self._marks.learn_from(block)
            if grid.delimiter and isinstance(block.columns[0], Sequence):
                types = [self._type_of(index, cells) for index, cells in enumerate(block.columns)]
                grid.layout = Layout(types, self._marks.usual.decimal)
            yield block

    def keep_as_text(self, indices: Collection[int]) -> None:
        """Read these columns as labels, so 007 and 7 differ. Call this before the second block."""
        self._text_columns.update(indices)
        if layout := self._grid.layout:
            types = ["string" if i in indices else t for i, t in enumerate(layout.types)]
            self._grid.layout = Layout(types, layout.decimal)

    def _type_of(self, index: int, cells: Sequence[Any]) -> str:
        values = self._marks.of_column(index).plain_values(cells)
        is_exception = self._marks.of_column(index) != self._marks.usual
        if values is None or is_exception or index in self._text_columns:
            self._text_columns.add(index)
            return "string"
        exact = large_integers(cells, values)
        if exact is not None:
            return "int64" if exact.dtype.kind == "i" else "string"
        # A reader of integers stops at the first mark, which `Marks` has yet to see.
        return "int64" if index in self._marks.open_columns else "float64"

    def column(self, block: Block, index: int) -> Column:
        notation = self._marks.of_column(index)
        is_measured = index in self._measured_columns
        column = replace(notation, has_truth_values=not is_measured).column(block.columns[index])
        if not is_measured and column.counts.numeric and holds_measurements(column.values):
            self._measured_columns.add(index)
        return column

    def labels(self, block: Block, index: int) -> list[str]:
        return labels_in(block.columns[index], self._marks.of_column(index).decimal)

    def holds_times(self, index: int) -> bool:
        """Return whether most of the column's values in the first block are dates or times."""
        cells = [cell for cell in sampled(self._first.columns[index])[0] if not is_missing(cell)]
        return 2 * sum(map(is_time, cells)) > len(cells)

    def times(self, blocks: Sequence[Block], index: int, order: DateOrder | None = None) -> Times:
        """Return a column's times in these blocks, which must show the order if it is not given."""
        cells = (cell for block in blocks for cell in as_sequence(block.columns[index]))
        texts = np.array(["" if is_missing(cell) else str(cell) for cell in cells], object)

        def place_of(place: int) -> str:
            rows = chain.from_iterable(block.rows for block in blocks)
            return f"row {next(islice(rows, place, None))}"

        order = order or self._date_order
        return read_times(texts, self.names[index], order, place_of, self._order_advice)

    @property
    def _order_advice(self) -> str:
        return f"set {self.spelling('date_order')} to dmy or mdy, or "

    def date_order(self, index: int) -> DateOrder | None:
        """Return the order of a column's dates. Only if that is in doubt are all blocks read."""

        def order_in(blocks: Iterable[Block]) -> DateOrder | None:
            texts = (str(c).strip() for block in blocks for c in as_sequence(block.columns[index]))
            return order_of(texts, self.names[index], self._order_advice)

        try:
            return self._date_order or order_in([self._first])
        except InputError:
            self.blocks = chain(blocks := [*self.blocks])
            return order_in(blocks)

    def usable_columns(self) -> tuple[list[int], list[int]]:
        """Return the default feature columns and all usable ones, judged by the first block."""
        counts = {
            i: self.column(self._first, i).counts for i, name in enumerate(self.names) if name
        }
        numeric = [index for index in counts if counts[index].is_numeric]
        usable = [index for index in counts if counts[index].is_usable]
        return [index for index in numeric if not UNNAMED.fullmatch(self.names[index])], usable

    def _table_name(self, given: str) -> str:
        """Return a typed name as the table has it. The user may have typed it with its unit."""
        name = clean_name(given)
        return without_unit(name) if self.units and name not in self.names else name

    def find(self, name: str, kind: str = "column") -> int:
        name = self._table_name(name)
        if not name or name not in self.names:
            raise unknown_name(kind, name, filter(None, self.names))
        if self.names.count(name) > 1:
            raise InputError(f"the name {name!r} is used {self.names.count(name)} times")
        return self.names.index(name)

    def choose(self, given: str, kind: str = "column") -> int:
        """Find a column by name, or else by position: from 1, or from -1 for the last."""
        given = self._table_name(given)
        alike = [name for name in self.names if name.casefold() == given.casefold()]
        if len(alike) == 1 and given and given not in alike:
            self.notices.append(f"Took {given!r} for the column {alike[0]!r}")
            given = alike[0]
        if given in self.names or not given.removeprefix("-").isdecimal():
            return self.find(given, kind)
        # A delimiter at the end of each line leaves a last column without a name.
        width = len([*dropwhile(not_, reversed(self.names))])
        position = int(given)
        if not 1 <= abs(position) <= width:
            raise InputError(
                f"there is no {kind} {given}: positions run from 1 to {width}, or back from -1, "
                f"and the names are {listing(self.names)}"
            )
        return position - 1 if position > 0 else width + position

    def choose_all(self, given: Iterable[str]) -> list[int]:
        """Find the columns. Each item is one column, or several with commas between them."""
        parts = (
            [item] if self._table_name(item) in self.names else item.split(",") for item in given
        )
        return list(dict.fromkeys(map(self.choose, chain.from_iterable(parts))))

    def choose_targets(self, given: Iterable[str], kind: str = "target column") -> list[int]:
        """Find the columns as `choose_all` does. A name that is misspelt is reported whole."""
        indices = []
        for item in given:
            parts = [part.strip() for part in item.split(",")]
            are_columns = all(p in self.names or p.removeprefix("-").isdecimal() for p in parts)
            is_list = self._table_name(item) not in self.names and (
                are_columns or parts[0] in self.names
            )
            indices += [self.choose(part, kind) for part in (parts if is_list else [item])]
        return [*dict.fromkeys(indices)]

    def refusal(self, rows: Sequence[int], index: int, fault: tuple[int, str]) -> InputError:
        position, text = fault
        hint = "Correct it, or empty the cell to leave the row out"
        if looks_numeric(text) and _ONLY_MARKS.fullmatch(text):
            flag = self.spelling("decimal")
            hint = f"If the table has thousands separators or decimal commas, give {flag}"
        elif looks_numeric(text) and SEVERAL.search(text):
            delimiter, decimal = self.spelling("delimiter"), self.spelling("decimal")
            hint = f"If it is several, give {delimiter}, and if spaces group its digits, {decimal}"
        elif is_limit(text):
            hint = "Only the target may hold limits"
        elif _BEYOND_LIMIT.fullmatch(text):
            hint = "For a target beyond a limit, write the limit, as in <0.05"
        elif looks_numeric(text):
            hint = "Save the column as plain numbers"
        shown = text if len(text) <= 40 else text[:37] + "..."
        return InputError(
            f"row {rows[position]}, column {self.names[index]!r} is {shown!r}, "
            f"not a finite number. {hint}"
        )


def _open_seekable(path: Path, stack: ExitStack) -> IO[bytes]:
    file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if str(path) == "-" or not file.seekable():
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        return copy
    if path.suffix.lower() == ".gz":
        file = gzip.GzipFile(fileobj=file)
    return file


@contextmanager
def opened(path: Path, reading: Reading) -> Iterator[Source]:
    """Open a table, or stdin for "-". An error inside the block gets the file's name."""
    title = "stdin" if str(path) == "-" else path
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        with ExitStack() as stack:
            yield Source(grid_in(_open_seekable(path, stack), ending, reading), reading)
    except (InputError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{title}: {error}") from None
    except UnicodeError:
        flag = reading.spelling("encoding")
        raise InputError(
            f"{title}: its text cannot be decoded: give its {flag}, such as cp1251"
        ) from None
    except MemoryError:
        raise InputError(
            f"{title}: out of memory while reading it. Use fewer of its rows or columns"
        ) from None
