"""Lay out tables and regressions for the fitting kernels: see cuda_kernels/core/least_squares.h.

A view is one regression on one table. Programs of many views are fitted in one launch. The views of
a sample's groups form a chain, and a program's loss is the sum over them.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Tiling, aligned_zeros
from gpusr.backends.signatures import (
    LEADING_COLUMNS,
    MAX_FITTED,
    MAX_TERMS,
    TRIANGLE_REALS,
    VIEW_FIELDS,
)
from gpusr.data.statistics import root_mean_square
from gpusr.evaluation.linear import Terms
from gpusr.evaluation.scratch import Scratch
from gpusr.evaluation.tiled_table import fill_tiles
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors

# A node's value, derivative and share of the algebra cost this many node evaluations of the scoring
# kernel.
FIT_COST = 12
_EXACT_ULPS = 4
_RANK_TOLERANCE = 1e-10


def _length(values: Floats) -> float:
    return root_mean_square(values, np.ones(len(values)))


def _orthonormal_basis(columns: Floats) -> Floats:
    """Return an orthonormal basis for the span of the columns."""
    if columns.shape[1] < 2:
        return columns / (_length(columns[:, 0]) or 1) if columns.size else columns
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > _RANK_TOLERANCE * sizes[0]]


class Regression:
    """A `Regression` is a target with weights. A loss is the weighted MSE divided by `unit`²."""

    def __init__(
        self, target: Floats, weights: Floats, free: Floats | None = None, part: float = 1.0
    ) -> None:
        """`free` holds columns that are part of every model, as an intercept is.

        The free columns alone have a loss of `part`, so that several groups' losses can add to 1.
        """
        roots = np.sqrt(weights / weights.sum())
        basis = _orthonormal_basis(
            np.empty((len(roots), 0)) if free is None else free * roots[:, None]
        )
        target = target * roots
        whole = _length(target) or 1.0
        target = target / whole
        for _ in range(2):
            target = target - basis @ (basis.T @ target)
        # Where the free columns explain all, the residual is rounding and must not be magnified.
        share = max(_length(target), 1e-9) / math.sqrt(part)
        self.unit = share * whole
        # Only a model with no coefficients needs the true scale of its outputs.
        with np.errstate(over="ignore"):
            roots = roots * (min(1 / self.unit, np.finfo(float).max) if free is None else 1.0)
        self.columns = np.column_stack([target / share, roots, basis])


class Sample(NamedTuple):
    features: NDArray[Any]
    regressions: Sequence[Regression]
    further_groups: Sequence["Sample"] = ()
    probes: int = 0
    """The number of pairs of probes at the end of the sample's rows."""


class Views:
    """`Views` holds samples on a back end.

    Views are numbered sample by sample, and those of further groups come last.
    """

    tiling: Tiling

    def __init__(
        self,
        backend: Backend,
        samples: Sequence[Sample],
        alphabet: Alphabet = BUILT_IN,
        scratch: Scratch | None = None,
        branch: int = 0,
        is_extended: bool = False,
    ) -> None:
        """Upload the samples. Launches take the part of `scratch` that belongs to this `branch`.

        If `is_extended`, the programs may be extended, and so no warps share a tile.
        """
        tables = [*samples, *(group for sample in samples for group in sample.further_groups)]
        dtype = samples[0].features.dtype
        rows = min(len(table.features) for table in tables)
        self._prepare(backend, dtype, rows, alphabet, scratch, branch)
        if is_extended and self.tiling.warps > 1:
            self.tiling = backend.fitting_tiling(1, dtype)
        self._places: list[dict[str, int]] = []
        self._table = backend.upload(self._lay_out(tables))
        self._heads = self._chain(samples)
        self._tiles, self._basis = (max(p[key] for p in self._places) for key in ("tiles", "basis"))

    def _prepare(
        self,
        backend: Backend,
        dtype: np.dtype[Any],
        least_rows: int,
        alphabet: Alphabet,
        scratch: Scratch | None = None,
        branch: int = 0,
    ) -> None:
        self.backend, self.branch = backend, branch
        self.tiling = backend.fitting_tiling(least_rows, dtype)
        self.least_loss = (_EXACT_ULPS * float(np.finfo(dtype).eps)) ** 2
        self.bodies = None if alphabet.bodies is None else backend.upload(alphabet.bodies)
        self.scratch = scratch or Scratch(backend, dtype)

    def _lay_out(self, samples: Sequence[Sample]) -> NDArray[Any]:
        tile_rows = self.tiling.tile_rows
        shapes = []
        start = first_row = 0
        for features, regressions, _, probes in samples:
            rows, targets = len(features), [features.shape[1]]
            for regression in regressions:
                targets.append(targets[-1] + regression.columns.shape[1])
            tiles, columns = -(-rows // tile_rows), targets[-1]
            table = {"start": start, "columns": columns, "tiles": tiles}
            table |= {"rows": rows, "first_row": first_row, "next": 0, "all_rows": rows}
            table["probes"] = probes
            for target, end in pairwise(targets):
                basis = end - target - LEADING_COLUMNS
                self._places.append(table | {"target": target, "basis": basis})
            shapes.append((start, tiles, columns))
            start, first_row = start + tiles * columns, first_row + rows
        whole = aligned_zeros(start * tile_rows, self.tiling.dtype).reshape(start, tile_rows)
        for sample, (start, tiles, columns) in zip(samples, shapes, strict=True):
            features, regressions, *_ = sample
            tiled = whole[start : start + tiles * columns].reshape(tiles, columns, tile_rows)
            # Padding repeats the first row, with no weight.
            order = np.arange(tiles * tile_rows)
            order[len(features) :] = 0
            first = 0
            with np.errstate(over="ignore"):
                for part in (features, *(regression.columns for regression in regressions)):
                    fill_tiles(tiled[:, first : first + part.shape[1]], part, order)
                    first += part.shape[1]
            tiled[-1, features.shape[1] :, len(features) - (tiles - 1) * tile_rows :] = 0
        return whole

    def _chain(self, samples: Sequence[Sample]) -> list[int]:
        """Link the views of each sample's groups, and return the head of each view's chain."""
        heads = [*range(sum(len(sample.regressions) for sample in samples))]
        first = 0
        for features, regressions, further, _ in samples:
            head_views = last = range(first, first + len(regressions))
            all_rows = len(features) + sum(len(group.features) for group in further)
            first = head_views.stop
            for _ in further:
                views = range(len(heads), len(heads) + len(head_views))
                for before, view in zip(last, views, strict=True):
                    self._places[before] |= {"next": view, "all_rows": all_rows}
                    self._places[view]["all_rows"] = all_rows
                heads, last = [*heads, *head_views], views
        return heads

    def records(self, terms: Sequence[Terms]) -> Array:
        """Return each view's `View` struct, given the `terms` of the head of each chain."""
        pairs = zip(self._places, self._heads, strict=True)
        views = [place | terms[head].arguments for place, head in pairs]
        fields = [[view[name] for name in VIEW_FIELDS] for view in views]
        return self.backend.upload(np.array(fields, np.int32))

    def cost(self, width: int) -> int:
        """Return the cost of fitting a program, in node evaluations."""
        return FIT_COST * width * self._tiles * self.tiling.tile_rows

    def _layout(self, width: int, has_terms: bool, constants: int) -> tuple[dict[str, int], int]:
        """Return the arguments that shape a worker's memory, and how many numbers it holds.

        `constants` is the most that any program has, or 0 if no constant is fitted.
        """
        leaves = (width + 1) // 2
        linear = min(leaves, MAX_TERMS) if has_terms else 0
        constants = min(leaves, MAX_FITTED, constants)
        # The residual takes a slot, and an extension two.
        # An odd number spreads a column's tiles over the cache.
        slots = (self._basis + linear + constants + 3) | 1
        tape_width = width if self.bodies is None else MAX_SIZE
        reals = TRIANGLE_REALS + (2 * tape_width + self._tiles * slots) * self.tiling.tile_rows
        return {"slots": slots, "tape_width": tape_width, "tiles": self._tiles}, reals

    def programs_at_once(self, width: int, has_terms: bool, constants: int = MAX_FITTED) -> int:
        layout, reals = self._layout(width, has_terms, constants)
        resident = self.backend.fitting_workers(self.tiling, layout["tape_width"])
        return min(resident, self.scratch.affordable(reals))

    def workspace(
        self, tasks: int, width: int, has_terms: bool, constants: int = MAX_FITTED
    ) -> dict[str, Any]:
        """Return the arguments that give a kernel the tables, and its workers their memory."""
        layout, reals = self._layout(width, has_terms, constants)
        workers = min(tasks, self.programs_at_once(width, has_terms, constants))
        memory = self.scratch.take(workers, reals, self.branch)
        return {"table": self._table, "bodies": self.bodies, "width": width, **layout, **memory}

    def fit(
        self,
        programs: Tensors,
        records: Array,
        has_terms: bool,
        constants: int = MAX_FITTED,
        **arguments: Any,
    ) -> None:
        """Launch `fit` with these of its `arguments`. The optional ones may be left out."""
        count, width = len(programs), programs.width
        optional = ("view_indices", "ties", "ranges", "cutoffs", "bounds", "coefficients")
        arguments = dict.fromkeys(optional) | arguments | vars(programs)
        arguments |= {"views": records, "least_loss": self.least_loss}

        def launch() -> None:
            fitted = constants if arguments["iterations"] > 0 else 0
            memory = self.workspace(count, width, has_terms, fitted)
            self.backend.launch("fit", count, self.tiling, self.cost(width), **arguments, **memory)

        self.scratch.retrying(launch)


class PlainViews(Views):
    """`PlainViews` lays out many tables without a loop, each as one view with no free columns."""

    def __init__(
        self,
        backend: Backend,
        X: Floats,
        y: Floats,
        weights: Floats,
        sizes: NDArray[np.intp],
        alphabet: Alphabet,
    ) -> None:
        """The rows of the tables follow each other, and `sizes` counts them."""
        self._prepare(backend, X.dtype, int(sizes.min()), alphabet)
        firsts, tile_rows = np.cumsum(sizes) - sizes, self.tiling.tile_rows
        roots = np.sqrt(weights / np.add.reduceat(weights, firsts).repeat(sizes))
        self.units = np.hypot.reduceat(np.abs(y) * roots, firsts)
        """The unit that each view's errors are divided by, as in a `Regression`."""
        self.units[self.units == 0] = 1
        with np.errstate(over="ignore"):
            weighted = np.column_stack([y * roots, roots]) / self.units.repeat(sizes)[:, None]
        tiles, columns = -(-sizes // tile_rows), X.shape[1] + LEADING_COLUMNS
        first_tiles = np.cumsum(tiles) - tiles
        whole = aligned_zeros(int(tiles.sum()) * columns * tile_rows, self.tiling.dtype)
        tiled = whole.reshape(-1, columns, tile_rows)
        # Padding repeats a table's first row, with no weight.
        tiled[:, : X.shape[1]] = X[firsts.repeat(tiles), :, None]
        places = np.arange(len(y)) + (first_tiles * tile_rows - firsts).repeat(sizes)
        tiled[places // tile_rows, :, places % tile_rows] = np.hstack([X, weighted])
        self._table = backend.upload(whole.reshape(-1, tile_rows))
        self._tiles, self._basis = int(tiles.max()), 0
        self._fields: dict[str, Any] = dict.fromkeys(VIEW_FIELDS, 0)
        self._fields |= {"start": first_tiles * columns, "columns": columns, "target": X.shape[1]}
        self._fields |= {"tiles": tiles, "rows": sizes, "all_rows": sizes, "first_row": firsts}

    def records_for(self, terms: Terms) -> Array:
        """Return the kernels' `View` for each table, for programs that are split in this way."""
        records = np.column_stack(np.broadcast_arrays(*(self._fields | terms.arguments).values()))
        return self.backend.upload(records.astype(np.int32))
