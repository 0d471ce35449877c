"""Fit the constants of many programs to one table: see cuda_kernels/core/fitting.h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel
from gpusr.backends.signatures import FROZEN
from gpusr.evaluation.linear import SCALED, WHOLE, Terms
from gpusr.evaluation.views import Regression, Sample, Views
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.formula import Formula
from gpusr.expression.operators import OPCODES
from gpusr.expression.program import Program, constants_in
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors
from gpusr.expression.traversal import subtree


@dataclass(frozen=True)
class FitResult:
    program: Program
    """The program with its fitted constants."""
    error: float
    """The weighted RMS error, which is infinite if the program is undefined."""
    coefficients: list[tuple[Program, float]]
    """The terms from left to right, each with its coefficient. Redundant ones are left out."""


class Fitter:
    """A `Fitter` fits programs to one table. A loss is the weighted MSE divided by `unit`²."""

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
        *,
        iterations: int = 0,
        tolerance: float = 0.0,
        cutoffs: Array = None,
        ties: Array = None,
        bounds: Array = None,
        coefficients: Array = None,
    ) -> None:
        """Improve the constants in place. All arrays are on the back end, and nothing waits.

        A fit ends once a step promises less than `tolerance` of the loss, or once the loss seems
        unable to fall below its program's cutoff. A program whose `bounds` are NaN is invalid.
        `coefficients` [programs, width] gets each term's coefficient, divided by `unit`, at the
        term's root node.
        """
        self._views.fit(
            programs,
            self._records(terms),
            terms != WHOLE,
            ties=ties,
            cutoffs=cutoffs,
            bounds=bounds,
            iterations=iterations,
            tolerance=tolerance,
            losses=losses,
            coefficients=coefficients,
        )

    def with_fitted_constants(self, start: Tensors, iterations: int) -> Tensors:
        """Return a copy of the back end's programs, fitted under linear scaling.

        Any step in the exponent of a negative base fails, and holds the other constants back. So a
        program whose exponent stays whole is fitted again, with that exponent fixed.
        """
        xp, opcodes = self.backend.xp, start.opcodes
        fitted = replace(start, operands=xp.copy(start.operands))
        losses = xp.empty(len(start), np.float64)
        self.fit(fitted, SCALED, losses, iterations=iterations)
        is_exponent = (opcodes[:, :-1] == OPCODES["constant"]) & (opcodes[:, 1:] == OPCODES["pow"])
        if len(rows := xp.flatnonzero(is_exponent.any(axis=1))):
            is_whole = is_exponent[rows] & (fitted.operands[rows][:, :-1] % 1 == 0)
            stuck = xp.flatnonzero(is_whole.any(axis=1))
            again = fitted[rows[stuck]]
            ties = xp.empty(again.opcodes.shape, np.uint8)
            ties[:] = self.backend.upload(np.arange(start.width, dtype=np.uint8))
            ties[:, :-1] = xp.where(is_whole[stuck], np.uint8(FROZEN), ties[:, :-1])
            self.fit(again, SCALED, losses, iterations=iterations, ties=ties)
            fitted.operands[rows[stuck]] = again.operands
        return fitted

    def results(
        self,
        programs: Sequence[Program],
        terms: Terms = WHOLE,
        *,
        iterations: int = 0,
        tolerance: float = 0.0,
    ) -> list[FitResult]:
        """Fit every constant of programs that are on the host."""
        backend, count = self.backend, len(programs)
        tensors = self._alphabet.pack(programs).map(backend.upload)
        losses = backend.xp.empty(count, np.float64)
        coefficients = backend.xp.zeros((count, tensors.width), np.float64)
        self.fit(
            tensors,
            terms,
            losses,
            iterations=iterations,
            tolerance=tolerance,
            coefficients=None if terms == WHOLE else coefficients,
        )
        fitted = self._alphabet.programs(tensors.map(backend.download))
        numbers = (backend.download(array).tolist() for array in (losses, coefficients))
        return [
            FitResult(
                program,
                self.unit * math.sqrt(loss),
                [(subtree(program, node), self.unit * c) for node, c in enumerate(by_node) if c],
            )
            for program, loss, by_node in zip(fitted, *numbers, strict=True)
        ]

    def fit_formulas(
        self, formulas: Sequence[Formula], iterations: int, tolerance: float, cutoffs: Floats
    ) -> list[tuple[Formula, float]]:
        """Fit the parameters of formulas, and return each with its weighted RMS error.

        The `cutoffs` are weighted RMS errors too.
        """
        backend, count = self.backend, len(formulas)
        tensors = self._alphabet.pack([formula.typical for formula in formulas])
        ties = np.full((count, tensors.width), FROZEN, np.uint8)
        has_ranges = any(formula.ranges is not None for formula in formulas)
        ranges = np.tile([-np.inf, np.inf], (*ties.shape, 1)) if has_ranges else None
        for row, formula in enumerate(formulas):
            for parameter, places in enumerate(formula.template.places):
                for place in places:
                    ties[row, place] = places[0]
                if ranges is not None and formula.ranges is not None:
                    ranges[row, places[0]] = formula.ranges[parameter]
        tensors = tensors.map(backend.upload)
        losses = backend.xp.empty(count, np.float64)
        with np.errstate(over="ignore"):
            limits = np.square(cutoffs / self.unit)
        self._views.fit(
            tensors,
            self._records(WHOLE),
            False,
            max(len(constants_in(formula.typical)) for formula in formulas),
            ties=backend.upload(ties),
            ranges=None if ranges is None else backend.upload(ranges.reshape(-1, 2)),
            cutoffs=backend.upload(limits),
            iterations=iterations,
            tolerance=tolerance,
            losses=losses,
        )
        operands = backend.download(tensors.operands)
        errors = np.sqrt(backend.download(losses))
        return [
            (f.with_values(row[None, [places[0] for places in f.template.places]]), self.unit * e)
            for f, row, e in zip(formulas, operands, errors.tolist(), strict=True)
        ]
