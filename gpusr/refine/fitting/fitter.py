"""This module fits formulas at two speeds: many on the kernel, and a few with the solver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.data.variables import VariableMap
from gpusr.evaluation.fitter import Fitter
from gpusr.expression.formula import Formula
from gpusr.refine.fitting.groups import each_group, separately, with_fresh_starts
from gpusr.refine.fitting.sharing import (
    Fit,
    corrected_loss,
    price_groups,
    with_best_sharing,
    with_sharing,
)
from gpusr.refine.fitting.solver import BRIEFLY, CLOSELY, ROUGHLY, Effort, Solver
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec

_ITERATIONS, _THRESHOLD_ROUNDS = 12, 3
# A fit on the kernel ends once a step promises less than this gain in log likelihood.
_NEGLIGIBLE_GAIN = 1e-3
# This many formulas of a batch get steps on the true loss. To rank them, a node costs this much.
_MINIMISED, _NODE_PRICE = 2, 3.0
# A fit with groups that comes within this share of a constant's loss may be exact.
_NEAR_EXACT = 1e-3
# The steps of a close fit take at most this many rows in all.
_CLOSE_ROWS = 500_000
# A fixed template gets this many iterations from the user's start, so parameters keep their roles.
_TEMPLATE_ITERATIONS = 300


class FormulaFitter:
    """A `FormulaFitter` fits formulas over the shifted space. An undefined formula has no `Fit`."""

    def __init__(self, likelihood: Likelihood, spec: SearchSpec, variables: VariableMap) -> None:
        self.likelihood, self._spec = likelihood, spec
        self._iterations = _ITERATIONS if spec.tuning.uses("constants") else 0
        X = variables.shifted_values(likelihood.all_rows.X)
        may_snap = spec.form.snap and not spec.form.is_fixed
        varies = spec.form.template.varies if spec.form.template else None
        alphabet, threads = spec.syntax.alphabet, spec.tuning.threads
        self.solver = Solver(likelihood, X, alphabet, threads, may_snap, varies)
        self.has_groups = len(self.solver.grouping) > 1

    @cached_property
    def _kernel(self) -> Fitter:
        likelihood, spec = self.likelihood, self._spec
        table = self.solver.X[likelihood.kept], likelihood.data.y, likelihood.weights
        return Fitter(CpuBackend(spec.tuning.threads), *table, alphabet=spec.syntax.alphabet)

    def scored(self, formula: Formula) -> Fit | None:
        """Return the formula's fit with the values that it has."""
        return _if_defined(price_groups(self.solver, self.solver.scored(formula)))

    def solved(
        self,
        formula: Formula,
        effort: Effort,
        must_stop: Callable[[], bool] = bool,
        cutoff: float = math.inf,
    ) -> Fit | None:
        """Fit the formula with the solver, and keep its sharing."""
        solution = self.solver.solve(formula, effort, must_stop, cutoff)
        return _if_defined(price_groups(self.solver, solution))

    def fit(
        self,
        formulas: Sequence[Formula],
        cutoffs: Sequence[float] | None = None,
        must_stop: Callable[[], bool] = bool,
    ) -> list[Fit | None]:
        """Fit the formulas, each only so far as its loss may reach its cutoff.

        With groups each fit is slow, so all but the first are skipped once `must_stop` is True.
        """
        limits = np.full(len(formulas), math.inf) if cutoffs is None else np.array(cutoffs)
        if self.has_groups:
            pairs = enumerate(zip(formulas, limits.tolist(), strict=True))
            return [
                None if place and must_stop() else self._in_groups(*pair) for place, pair in pairs
            ]
        if self.likelihood.is_least_squares:
            return self._fit_on_kernel(formulas, limits)
        starts = self._fit_on_kernel(formulas, np.full(len(formulas), math.inf))
        fits = [*map(self._better_fit, formulas, (fit and fit.formula for fit in starts))]
        # Steps on the true loss are slow, so in a search only the most promising get them.
        is_fixed, nats = self._spec.form.is_fixed, self.likelihood.negative_log_likelihood
        prices = [
            nats(fit.loss) + _NODE_PRICE * len(fit.formula) if fit else math.inf for fit in fits
        ]
        count = len(fits) if is_fixed else _MINIMISED
        for place in np.argsort(prices, kind="stable")[:count].tolist():
            if (fit := fits[place]) and self._iterations:
                effort = ROUGHLY if is_fixed else BRIEFLY
                fits[place] = self.solved(fit.formula, effort, cutoff=limits[place])
        return fits

    def fit_each(self, formulas: Sequence[Formula]) -> list[Fit | None]:
        """Fit the formulas as `fit` would fit each alone, but keep their sharing."""
        if self.has_groups:
            return [self.solved(formula, ROUGHLY) for formula in formulas]
        if self.likelihood.is_least_squares:
            return self.fit(formulas)
        return [self.fit([formula])[0] for formula in formulas]

    def fit_closely(self, formula: Formula) -> Fit | None:
        """Fit a likely answer to the end. Under plain least squares, the kernel does that."""
        if self.likelihood.is_least_squares and not (self.has_groups or self._spec.form.template):
            return self.fit([formula])[0]
        limit = _TEMPLATE_ITERATIONS if self._spec.form.is_fixed else CLOSELY.iterations
        most = max(_CLOSE_ROWS // len(self.solver.X), BRIEFLY.iterations)
        return self.solved(formula, replace(CLOSELY, iterations=min(most, limit)))

    def _better_fit(self, formula: Formula, refit: Formula | None) -> Fit | None:
        fits = filter(None, map(self.scored, dict.fromkeys([formula, refit or formula])))
        return min(fits, key=lambda fit: fit.loss, default=None)

    def _fit_on_kernel(self, formulas: Sequence[Formula], cutoffs: np.ndarray) -> list[Fit | None]:
        def fitted(batch: Sequence[Formula], limits: np.ndarray) -> list[Fit | None]:
            tolerance = 2 * _NEGLIGIBLE_GAIN / len(self.likelihood.data)
            results = self._kernel.fit_formulas(batch, self._iterations, tolerance, limits)
            return [_if_defined(Fit(*result)) for result in results]

        def with_thresholds(fit: Fit) -> Fit:
            for _ in range(_THRESHOLD_ROUNDS):
                if (moved := self.solver.with_thresholds(fit.formula)) is fit.formula:
                    break
                fit = fitted([moved], np.full(1, math.inf))[0] or fit
            return fit

        fits = fitted(formulas, cutoffs) if formulas else []
        has_steps = "step" in self._spec.syntax.operators or self._spec.form.template
        return [fit and with_thresholds(fit) for fit in fits] if has_steps else fits

    def _in_groups(self, formula: Formula, cutoff: float) -> Fit | None:
        """Fit the groups apart, which is quick and bounds the loss, and then choose the sharing."""
        solver, usual = self.solver, formula.typical_values
        if not formula.template.parameters:
            return self.scored(formula)
        separate = separately(solver, formula, 2 * cutoff)
        if self._spec.form.is_fixed or cutoff < math.inf:
            to_match = math.inf if self._spec.form.is_fixed else cutoff
            separate = with_fresh_starts(solver, separate, usual, to_match)
        apart = solver.scored(solver.with_thresholds(separate))
        if not self.likelihood.is_least_squares:
            start = replace(formula.for_groups(len(separate.values)), varies=separate.varies)
            best = min(apart, solver.scored(start), key=lambda solution: solution.excess)
            apart = solver.solve(best.formula, BRIEFLY)
        # Groups that are too small to be fitted apart cannot speak against a formula.
        least_loss = corrected_loss(solver, apart.formula, apart.excess)
        if apart.excess == math.inf or cutoff < least_loss < math.inf:
            return None
        fit = _if_defined(with_sharing(solver, formula, apart))
        if fit and fit.loss < _NEAR_EXACT * self.likelihood.baseline_loss:
            return self.solved(fit.formula, CLOSELY)
        return fit

    def on_all_groups(self, formula: Formula, is_late: Callable[[], bool]) -> Formula:
        """Take a formula from a sample of the groups to all. The sharing may change with them."""
        solver = self.solver
        if not self.has_groups or len(formula.values) == len(solver.grouping):
            return formula
        usual, formula = formula.typical_values, formula.for_groups(len(solver.grouping))
        if formula.varies.any():
            formula = each_group(solver, formula, must_stop=is_late)
            formula = with_fresh_starts(solver, formula, usual, must_stop=is_late)
        if is_late() or not (fit := self.solved(formula, ROUGHLY, is_late)):
            return formula
        return with_best_sharing(solver, fit, {}, is_late).formula


def _if_defined(fit: Fit) -> Fit | None:
    return fit if fit.loss < math.inf else None
