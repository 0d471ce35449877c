"""This module defines the user's settings for reading a file, and the types that readers return."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpusr.errors import as_flag

Cell = str | float
Row = tuple[int, list[Cell]]
"""A row's number from 1, as an editor or a spreadsheet shows it, and its cells."""

LISTED = 9
"""The number of items to keep for a `listing`: one more than it shows, so that it can add "..."."""
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 1 << 13, 256


def block_rows(width: int) -> int:
    """Return the rows per block, which are few because garbage collection visits a whole block."""
    return max(_BLOCK_CELLS // width, _LEAST_BLOCK_ROWS)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A `Reading` holds the user's settings for reading a table. None means to detect one."""

    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    """The number of the header's row, or 0 for a table without names."""
    sheet: str | None = None
    units_from_header: bool | None = None
    keeps_empty_cells: bool = False
    """Whether a row of nothing but empty cells is a row of gaps."""
    spelling: Callable[[str], str] = as_flag
    """A function that returns a setting's name as the user would type it."""


@dataclass(frozen=True)
class Block:
    rows: Sequence[int]
    columns: Sequence[Any]
    """The cells of each column, as a sequence or an Arrow array."""

    def with_only(self, index: int, cells: Any) -> "Block":
        """Return a block of the same rows, whose only cells are these, in that column."""
        return Block(self.rows, [*[()] * index, cells])


@dataclass(frozen=True)
class Layout:
    """A `Layout` holds the column types and the decimal mark that a text table has shown so far."""

    types: Sequence[str]
    """Arrow's name for the type of each column."""
    decimal: str


@dataclass
class Grid:
    """A `Grid` holds a table's names and the cells below its header."""

    names: list[str]
    """The name of each column, which is empty where the header gives none."""
    has_header: bool
    blocks: Iterator[Block]
    notices: list[str] = field(default_factory=list)
    """The notices for the user, which are complete once the blocks have been read."""
    gaps: Callable[[], list[int]] = list
    """A function that lists the first few rows of data that follow empty rows."""
    delimiter: str = ""
    unit_row: Sequence[str] = ()
    layout: Layout | None = None
    """The layout of a text table. Once it is set, the reader takes the next rows in bulk."""


def listing(items: Sequence[object], most: int = LISTED - 1) -> str:
    return ", ".join(map(repr, items[:most])) + (", ..." if len(items) > most else "")
