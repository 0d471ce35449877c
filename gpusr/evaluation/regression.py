"""Fits the constants of many programs to one table: see cuda_kernels/core/fitting.h."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.backends.signatures import MAX_FITTED, MAX_TERMS, MODELS
from gpusr.evaluation.dataset import root_mean_square
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors

# A node's value, derivative and share of the algebra, in node evaluations of the scoring kernel.
FIT_COST = 12
_SCRATCH_BYTES = 256 << 20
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

        # The narrowest tiles, because a fit holds several in registers.
        tiling = backend.tiling(1, features.shape[1], features.dtype)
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
        self._scratch: Array = None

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
        backend, tiling, width = self.backend, self.table.tiling, programs.width
        leaves = (width + 1) // 2
        linear = min(leaves, MAX_TERMS) if terms != WHOLE else 0
        # An odd number of slots spreads a column's tiles over the cache.
        slots = (self._basis + linear + min(leaves, MAX_FITTED) * (iterations > 0) + 1) | 1
        tape_width = width if self.bodies is None else MAX_SIZE
        reals = (2 * tape_width + self.table.tiles * slots) * tiling.tile_rows
        memory = max(_SCRATCH_BYTES, backend.scratch_bytes)
        affordable = max(memory // (reals * tiling.dtype.itemsize), 1)
        workers = min(backend.workers, len(programs), affordable)
        if self._scratch is None or len(self._scratch) < workers * reals:
            self._scratch = backend.scratch(workers * reals, tiling.dtype)
        backend.launch(
            "fit",
            len(programs),
            tiling,
            FIT_COST * width * self.table.tiles * tiling.tile_rows,
            **vars(programs),
            **self.table.arguments,
            **terms.arguments,
            width=width,
            bodies=self.bodies,
            tape_width=tape_width,
            frozen=frozen,
            bars=bars,
            bounds=bounds,
            basis=self._basis,
            iterations=iterations,
            tolerance=tolerance,
            least_loss=self.least_loss,
            scratch=self._scratch,
            slots=slots,
            workers=workers,
            losses=losses,
            fingerprints=fingerprints,
        )
