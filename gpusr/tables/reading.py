"""What a user says about a file, and what a reader hands on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpusr.errors import as_flag

Cell = str | float
Row = tuple[int, list[Cell]]
"""A row's number from 1, as an editor or a spreadsheet shows it, and its cells."""

LISTED = 9
"""One more item than a `listing` shows, so that it can tell that there are more."""
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 1 << 13, 256


def block_rows(width: int) -> int:
    """Rows in a block: few, because each pass of the garbage collector visits a whole block."""
    return max(_BLOCK_CELLS // width, _LEAST_BLOCK_ROWS)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The user's settings for reading a table. None means that it is detected."""

    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    """0 for a table without names."""
    sheet: str | None = None
    units_from_header: bool | None = None
    keeps_empty_cells: bool = False
    """Whether a row of nothing but empty cells is a row of gaps."""
    spelling: Callable[[str], str] = as_flag
    """A setting's name, as the user would type it."""


@dataclass(frozen=True)
class Block:
    rows: Sequence[int]
    columns: Sequence[Any]
    """For each, a sequence of cells or an Arrow array."""


@dataclass(frozen=True)
class Layout:
    """What the rows of a text have held so far."""

    types: Sequence[str]
    """For each column, Arrow's name of its type."""
    decimal: str


@dataclass
class Grid:
    """A table's cells below its header."""

    names: list[str]
    """Empty for a column that the header leaves without one."""
    has_header: bool
    blocks: Iterator[Block]
    notices: list[str] = field(default_factory=list)
    """Complete once the blocks have been read."""
    gaps: Callable[[], list[int]] = list
    """The first rows of data that follow empty ones."""
    delimiter: str = ""
    unit_row: Sequence[str] = ()
    layout: Layout | None = None
    """Once it is set, a reader of text takes the next rows in bulk."""


def listing(items: Sequence[object], most: int = LISTED - 1) -> str:
    return ", ".join(map(repr, items[:most])) + (", ..." if len(items) > most else "")
