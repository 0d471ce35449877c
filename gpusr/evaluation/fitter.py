"""Fits the constants of many programs to one table: see cuda_kernels/core/fitting.h."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel, Tiling
from gpusr.backends.signatures import MAX_FITTED, MAX_TERMS
from gpusr.data.statistics import root_mean_square
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.linear import WHOLE, Terms
from gpusr.evaluation.scratch import Scratch
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors
from gpusr.expression.traversal import subtree

# A node's value, derivative and share of the algebra, in node evaluations of the scoring kernel.
FIT_COST = 12
_EXACT_ULPS = 4
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class FitResult:
    program: Program
    """With its fitted constants."""
    error: float
    """The weighted RMS error, which is infinite if the program is undefined."""
    coefficients: list[tuple[Program, float]]
    """The terms from left to right, each with its coefficient. Redundant ones are left out."""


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


class Fitter:
    """Fits programs to one table. A loss is the weighted mean squared error over `unit`²."""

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
        self.backend, self.rows, self._alphabet = backend, len(target), alphabet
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
        constants = min(leaves, MAX_FITTED) if iterations else 0
        # An odd number of slots spreads a column's tiles over the cache.
        slots = (self._basis + linear + constants + 1) | 1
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
        cutoffs: Array = None,
        frozen: Array = None,
        bounds: Array = None,
        coefficients: Array = None,
    ) -> None:
        """Improve the constants in place. All arrays are on the back end, and nothing waits.

        A fit ends once a step promises less than `tolerance` of the loss, or once the loss seems
        unable to fall below its program's cutoff. A program whose `bounds` are NaN is
        invalid. `coefficients` [programs, width] gets each term's, over `unit`, at its root node.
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
                cutoffs=cutoffs,
                bounds=bounds,
                basis=self._basis,
                iterations=iterations,
                tolerance=tolerance,
                least_loss=self.least_loss,
                scratch=scratch,
                workers=workers,
                losses=losses,
                fingerprints=fingerprints,
                coefficients=coefficients,
            )

        workers = min(len(programs), self.programs_at_once(width, terms, iterations))
        self._scratch.lend(workers, reals, launch)

    def results(
        self,
        programs: Sequence[Program],
        terms: Terms = WHOLE,
        *,
        iterations: int = 0,
        tolerance: float = 0.0,
        cutoffs: Sequence[float] | None = None,
        is_frozen: Callable[[float], bool] = lambda _: False,
        ranges: Floats | None = None,
    ) -> list[FitResult]:
        """Like `fit`, for programs on the host, and with `cutoffs` as RMS errors.

        A fitted program that may be undefined within the variables' `ranges` is invalid.
        """
        backend, count = self.backend, len(programs)
        tensors = self._alphabet.pack(programs).map(backend.upload)
        frozen = np.zeros((count, tensors.width), np.bool_)
        for row, program in zip(frozen, programs, strict=True):
            row[: len(program)] = [name == "constant" and is_frozen(c) for name, c in program]
        with np.errstate(over="ignore"):
            limits = backend.upload(np.square(np.divide(cutoffs, self.unit))) if cutoffs else None
        losses = backend.xp.empty(count, np.float64)
        coefficients = backend.xp.zeros(frozen.shape, np.float64)
        self.fit(
            tensors,
            terms,
            losses,
            backend.xp.empty(count, np.uint64),
            iterations=iterations,
            tolerance=tolerance,
            cutoffs=limits,
            frozen=backend.upload(frozen),
            coefficients=None if terms == WHOLE else coefficients,
        )
        losses = backend.download(losses)
        if ranges is not None:
            bounds = enclose(backend, tensors, backend.upload(ranges), self.bodies)
            losses[np.isnan(backend.download(bounds)[:, 0])] = np.inf
        fitted = self._alphabet.programs(tensors.map(backend.download))
        rows = zip(fitted, losses.tolist(), backend.download(coefficients).tolist(), strict=True)
        return [
            FitResult(
                program,
                self.unit * math.sqrt(loss),
                [(subtree(program, node), self.unit * c) for node, c in enumerate(by_node) if c],
            )
            for program, loss, by_node in rows
        ]
