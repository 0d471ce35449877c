"""Fits the constants of many programs to one table: see cuda_kernels/core/fitting.h."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel
from gpusr.backends.signatures import FROZEN, MAX_FITTED
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.linear import WHOLE, Terms
from gpusr.evaluation.views import Regression, Sample, Views
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.program import Program, constants_in
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors
from gpusr.expression.traversal import subtree


@dataclass(frozen=True)
class FitResult:
    program: Program
    """With its fitted constants."""
    error: float
    """The weighted RMS error, which is infinite if the program is undefined."""
    coefficients: list[tuple[Program, float]]
    """The terms from left to right, each with its coefficient. Redundant ones are left out."""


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
    ) -> None:
        """`free` holds columns that are part of every model, as an intercept is."""
        self.backend, self.rows, self._alphabet = backend, len(target), alphabet
        regression = Regression(target, weights, free)
        self._views = views = Views(backend, [Sample(features, [regression])], alphabet)
        self.unit, self.bodies = regression.unit, views.bodies
        self._records = cache(lambda terms: views.records([terms]))

    @staticmethod
    def kernels(backend: Backend, dtype: np.dtype[Any], rows: int = 1) -> list[Kernel]:
        return [("fit", backend.fitting_tiling(rows, dtype))]

    def programs_at_once(self, width: int, terms: Terms) -> int:
        return self._views.programs_at_once(width, terms != WHOLE, constants=0)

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
        ties: Array = None,
        bounds: Array = None,
        coefficients: Array = None,
        most_constants: int = MAX_FITTED,
    ) -> None:
        """Improve the constants in place. All arrays are on the back end, and nothing waits.

        A fit ends once a step promises less than `tolerance` of the loss, or once the loss seems
        unable to fall below its program's cutoff. A program whose `bounds` are NaN is
        invalid. `coefficients` [programs, width] gets each term's, over `unit`, at its root node.
        """
        self._views.fit(
            programs,
            self._records(terms),
            terms != WHOLE,
            most_constants,
            ties=ties,
            cutoffs=cutoffs,
            bounds=bounds,
            iterations=iterations,
            tolerance=tolerance,
            losses=losses,
            fingerprints=fingerprints,
            coefficients=coefficients,
        )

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
            ties=backend.upload(np.where(frozen, FROZEN, range(tensors.width)).astype(np.uint8)),
            coefficients=None if terms == WHOLE else coefficients,
            most_constants=max(len(constants_in(each)) for each in programs),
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
