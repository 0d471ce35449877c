"""Fits the constants of many programs to one table: see cuda_kernels/core/fitting.h."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel, Tiling
from gpusr.backends.signatures import MAX_FITTED, MAX_TERMS, MODELS
from gpusr.evaluation.dataset import root_mean_square
from gpusr.evaluation.scratch import Scratch
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors

# A node's value, derivative and share of the algebra, in node evaluations of the scoring kernel.
FIT_COST = 12
_EXACT_ULPS = 4
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Terms:
    """How a program is split into terms with coefficients of their own."""

    model: str
    term_cost: int = 0
    """The nodes that each coefficient but the first counts for."""
    size_limit: int = MAX_SIZE
    """A program without room for its coefficients is one term."""

    @property
    def arguments(self) -> dict[str, int]:
        return vars(self) | {"model": MODELS.index(self.model)}


WHOLE = Terms("whole_program")


def length(values: Floats) -> float:
    return root_mean_square(values, np.ones(len(values)))


def orthonormal(columns: Floats) -> Floats:
    """A basis for the span of the columns."""
    if not columns.size:
        return columns
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > _RANK_TOLERANCE * sizes[0]]


def _tiling(backend: Backend, columns: int, dtype: np.dtype[Any]) -> Tiling:
    """The narrowest tiles, because a fit holds several in registers."""
    return backend.tiling(1, columns, dtype)


class Regression:
    """A loss is the weighted sum of squared residuals, over the square of `unit`."""

    def __init__(
        self,
        backend: Backend,
        features: NDArray[Any],
        target: Floats,
        weights: Floats,
        free: Floats | None = None,
        alphabet: Alphabet = BUILT_IN,
        scratch: Scratch | None = None,
    ) -> None:
        """`free` holds columns that are part of every model, as an intercept is."""
        self.backend, self.rows = backend, len(target)
        self.bodies = None if alphabet.bodies is None else backend.upload(alphabet.bodies)
        roots = np.sqrt(weights / weights.sum())
        basis = orthonormal(np.empty((self.rows, 0)) if free is None else free * roots[:, None])
        target = target * roots
        whole = length(target) or 1.0
        target = target / whole
        for _ in range(2):
            target = target - basis @ (basis.T @ target)
        # Where the free columns explain all, what is left is rounding and must not be magnified.
        share = max(length(target), 1e-9)
        self.unit = share * whole
        # Only a model with no coefficients needs the true scale of its outputs.
        self._output_scale = 1 / self.unit if free is None else 1.0
        self.least_loss = (_EXACT_ULPS * float(np.finfo(features.dtype).eps)) ** 2

        tiling = _tiling(backend, features.shape[1], features.dtype)
        padding = -self.rows % tiling.tile_rows
        leading = [target / share, roots * self._output_scale]
        order = np.pad(np.arange(self.rows), (0, padding), constant_values=roots.argmax())
        with np.errstate(over="ignore"):
            self.table = TiledTable(
                backend,
                tiling,
                features,
                order,
                [np.pad(column, (0, padding)) for column in leading],
                [np.pad(column, (0, padding)) for column in basis.T],
            )
        self._basis = basis.shape[1]
        self._scratch = scratch or Scratch(backend, tiling.dtype)
        self._most_workers = backend.fitting_workers(tiling)

    @staticmethod
    def kernels(backend: Backend, columns: int, dtype: np.dtype[Any]) -> list[Kernel]:
        return [("fit", _tiling(backend, columns, dtype))]

    def _layout(self, width: int, terms: Terms, iterations: int) -> tuple[dict[str, int], int]:
        """The arguments that shape a worker's memory, and how many numbers that holds."""
        leaves = (width + 1) // 2
        linear = min(leaves, MAX_TERMS) if terms != WHOLE else 0
        # An odd number of slots spreads a column's tiles over the cache.
        slots = (self._basis + linear + min(leaves, MAX_FITTED) * (iterations > 0) + 1) | 1
        tape_width = width if self.bodies is None else MAX_SIZE
        reals = (2 * tape_width + self.table.tiles * slots) * self.table.tiling.tile_rows
        return {"slots": slots, "tape_width": tape_width}, reals

    def programs_at_once(self, width: int, terms: Terms, iterations: int = 0) -> int:
        _, reals = self._layout(width, terms, iterations)
        return min(self._most_workers, self._scratch.affordable(reals))

    def fit(
        self,
        programs: Tensors,
        terms: Terms,
        losses: Array,
        fingerprints: Array,
        *,
        iterations: int = 0,
        tolerance: float = 0.0,
        bars: Array = None,
        frozen: Array = None,
        bounds: Array = None,
    ) -> None:
        """Improve the constants in place. All arrays are on the back end, and nothing waits.

        A fit ends once a step promises less than `tolerance` of the loss, or once the loss seems
        unable to fall below its program's bar. A program whose `bounds` are NaN is invalid.
        """
        tiling, width = self.table.tiling, programs.width
        layout, reals = self._layout(width, terms, iterations)

        def launch(workers: int, scratch: Array) -> None:
            self.backend.launch(
                "fit",
                len(programs),
                tiling,
                FIT_COST * width * self.table.tiles * tiling.tile_rows,
                **vars(programs),
                **self.table.arguments,
                **terms.arguments,
                **layout,
                width=width,
                bodies=self.bodies,
                frozen=frozen,
                bars=bars,
                bounds=bounds,
                basis=self._basis,
                iterations=iterations,
                tolerance=tolerance,
                least_loss=self.least_loss,
                scratch=scratch,
                workers=workers,
                losses=losses,
                fingerprints=fingerprints,
            )

        workers = min(len(programs), self.programs_at_once(width, terms, iterations))
        self._scratch.lend(workers, reals, launch)
