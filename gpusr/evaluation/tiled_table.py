"""Lay a table out as the kernels read it: [tiles, target + weight + features, rows of a tile]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import EDIT_COST, Backend, Tiling, aligned_zeros
from gpusr.backends.signatures import EXTRA_STEPS, LEADING_COLUMNS
from gpusr.data.arrays import taken_rows
from gpusr.expression.operators import OPCODES
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors

_BLOCK_CELLS = 1 << 16
_TABULATED = [OPCODES[name] for name in ("sqrt", "exp", "log", "sin", "cos")]
# Tabulating the functions pays with at least this many programs for each column.
_PROGRAMS_PER_COLUMN = 32
# With more columns, the tabulated copies would not stay in a cache.
_TABULATED_COLUMNS = 64
# The table and its copies may take this much memory in all.
_TABULATED_BYTES = 256 << 20
# Tasks are numbered with 32 bits, with room for a grid's stride on top.
_MAX_TASKS = 1 << 30


def stack_slots(width: int) -> int:
    """Return the stack slots that a program of this many nodes may need; see core/lower.h."""
    return max(((width + 1) // 3).bit_length() - 1, 0)


def fill_tiles(tiles: NDArray[Any], features: NDArray[Any], order: NDArray[np.intp]) -> None:
    """Copy the rows in this order to [tiles, features, rows of a tile], a block at a time."""
    by_tile = order.reshape(len(tiles), -1)
    step = max(1, _BLOCK_CELLS // max(tiles[0].size, 1))
    for first in range(0, len(tiles), step):
        block = slice(first, first + step)
        tiles[block] = taken_rows(features, by_tile[block]).transpose(0, 2, 1)


class TiledTable:
    """A `TiledTable` is a table on a back end.

    `order` lists the input row at each position, padding included.
    """

    def __init__(
        self,
        backend: Backend,
        tiling: Tiling,
        features: NDArray[Any],
        order: NDArray[np.intp],
        leading: Sequence[Floats] = (),
    ) -> None:
        self.backend, self.tiling = backend, tiling
        self.tiles = len(order) // tiling.tile_rows
        self.segments = -(-self.tiles // tiling.segment_tiles)
        self.segment_rows = min(self.tiles, tiling.segment_tiles) * tiling.tile_rows
        self._columns = LEADING_COLUMNS + features.shape[1]

        table = aligned_zeros(len(order) * self._columns, tiling.dtype)
        table = table.reshape(self.tiles, self._columns, tiling.tile_rows)
        for column, values in enumerate(leading):
            table[:, column] = values.reshape(self.tiles, tiling.tile_rows)
        fill_tiles(table[:, LEADING_COLUMNS:], features, order)
        self.function_shifts: Array = None
        """The offset in bytes from a column to each opcode's function of it, once tabulated."""
        self.arguments: dict[str, Any] = {
            "table": backend.upload(table),
            "table_columns": self._columns,
            "tiles": self.tiles,
        }

    def tabulate_for(self, programs: Tensors) -> None:
        """Compute the common functions of each column once, if many programs would each do so.

        Each function gets a copy of the table, after the table itself.
        """
        table, copies = self.arguments["table"], 1 + len(_TABULATED)
        is_due = self.function_shifts is None and self.backend.name == "cpu"
        is_due &= self._columns <= min(len(programs) / _PROGRAMS_PER_COLUMN, _TABULATED_COLUMNS)
        if not (is_due and copies * table.nbytes <= _TABULATED_BYTES):
            return
        if not np.isin(programs.opcodes[:_PROGRAMS_PER_COLUMN], _TABULATED).any():
            return
        whole = aligned_zeros(copies * table.size, table.dtype).reshape(copies, *table.shape)
        whole[0] = table
        shifts = np.zeros(len(OPCODES), np.int32)
        for copy, opcode in enumerate(_TABULATED, 1):
            shifts[opcode] = copy * table.nbytes
            tiles = self.tiles * self._columns
            arguments = {"opcode": opcode, "table": table, "results": whole[copy]}
            self.backend.launch("tabulate", tiles, self.tiling, self.tiling.tile_rows, **arguments)
        # Another thread may be scoring, and must not see the shifts before the table.
        self.arguments = self.arguments | {"table": whole[0]}
        self.function_shifts = shifts

    def offsets(self, columns: Sequence[int]) -> Array:
        """Return where each variable's column starts within a tile, in bytes."""
        column_bytes = self.tiling.tile_rows * self.tiling.dtype.itemsize
        starts = [(LEADING_COLUMNS + column) * column_bytes for column in columns]
        return self.backend.upload(np.array(starts, np.int32))

    def chunk_size(self, width: int, reals_per_program: int) -> int:
        """Return how many programs fit in the back end's working memory, with their code."""
        program_bytes = (2 * (width + EXTRA_STEPS) + reals_per_program) * self.tiling.dtype.itemsize
        return min(self.backend.scratch_bytes // program_bytes, _MAX_TASKS // self.segments)

    def lower(self, programs: Tensors, offsets: Array, bounds: Array = None) -> dict[str, Any]:
        """Compile the programs, and return the arguments that run them on this table.

        Programs whose `bounds` are NaN compile to NaN.
        """
        count, width = len(programs), programs.width
        code = self.backend.xp.empty((count, width + EXTRA_STEPS, 2), self.tiling.dtype)
        self.backend.launch(
            "lower",
            count,
            self.tiling,
            EDIT_COST * width,
            **vars(programs),
            width=width,
            offsets=offsets,
            function_shifts=self.function_shifts,
            bounds=bounds,
            code=code,
        )
        return {
            "code": code,
            "width": width,
            "programs": count,
            **self.arguments,
            "segment_tiles": self.tiling.segment_tiles,
            "segments": self.segments,
            "stack_slots": stack_slots(width),
        }

    def predict(self, code: dict[str, Any], rows: int) -> Array:
        """Return the outputs of lowered programs on the first `rows` rows, in tiled order."""
        outputs = self.backend.xp.empty((code["programs"], rows), self.tiling.dtype)
        self.backend.launch(
            "predict",
            code["programs"] * self.segments,
            self.tiling,
            code["width"] * self.segment_rows,
            **code,
            rows=rows,
            outputs=outputs,
        )
        return outputs
