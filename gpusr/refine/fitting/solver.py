"""This module fits one formula's parameters under any likelihood, by damped Gauss-Newton steps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.data.labels import Codes
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.linearisation import Grouping, Linearisation
from gpusr.refine.fitting.thresholds import placed, thresholds_in
from gpusr.spec.likelihoods.base import Likelihood

LEAST_DAMPING = 1e-8
"""With less damping, rounding would move parameters that the data cannot tell apart."""

_DAMPING_AFTER_MISS, _MOST_DAMPING, _RISE, _FALL = 1e-4, 1e4, 5.0, 0.2
# A fit has converged if the next step is within this share of a standard error.
_CONVERGED = 0.01
# A fit is given up if this multiple of its last gain would not bring it to its cutoff.
_OPTIMISM = 4
# A kink in the loss is first rounded off over this share of the usual error, and then ever less.
_FIRST_SMOOTHING, _SHARPENING = 0.5, 0.15
_LONGEST_STEP, _SHORTENING, _LEAST_FALL = 16, 0.4, 2e-9
# A fit asks whether it must stop once it has had this many iterations, or this many rows in all.
_UNHURRIED_ITERATIONS, _UNHURRIED_ROWS = 12, 100_000
_OWN_ITERATIONS, _GROUP_TOLERANCE, _MOST_TURNS = 4, 1e-6, 30


@dataclass(frozen=True)
class Effort:
    iterations: int
    tolerance: float
    """The step at which a fit ends, in standard errors."""
    least_smoothing: float
    attempts: int = 20
    """The most steps that one iteration tries."""


BRIEFLY, ROUGHLY = Effort(2, 0.45, _FIRST_SMOOTHING, 2), Effort(12, 0.1, 0.1)
CLOSELY, FULLY = Effort(50, 1e-3, 1e-4), Effort(1000, 1e-8, 1e-7)


class Solution(NamedTuple):
    formula: Formula
    excess: float
    """The sum that the solver minimises, which is infinite if the formula is undefined."""
    has_converged: bool = False


def _free_to_move(formula: Formula, triangles: Floats) -> Linearisation:
    """Leave out the parameters that press against an end of their range."""
    if formula.ranges is not None:
        pulls = np.einsum("grp,gr->gp", triangles[:, :, :-1], triangles[:, :, -1])
        pulls = np.where(formula.varies, pulls, pulls.sum(axis=0))
        low, high = formula.ranges.T
        is_held = np.where(pulls < 0, formula.values <= low, formula.values >= high)
        triangles[:, :, :-1] *= ~is_held[:, None]
    return Linearisation(triangles, formula.varies)


class Solver:
    def __init__(
        self,
        likelihood: Likelihood,
        X: Floats | None = None,
        alphabet: Alphabet | None = None,
        threads: int = 1,
        may_snap: bool = False,
        varies: Mapping[str, bool] | None = None,
    ) -> None:
        """Take the formulas' variables from X, if they are not the likelihood's own columns.

        With `may_snap`, a threshold is the shortest decimal between two rows.
        """
        rows, self.likelihood = likelihood.all_rows, likelihood
        self.X, self.grouping = rows.X if X is None else X, Grouping(rows.groups, len(rows))
        self._alphabet, self._threads, self._may_snap = alphabet, threads, may_snap
        self.varies = varies or {}
        """Whether a named parameter differs between groups, if the user has decided that."""

    def outputs(self, formula: Formula) -> Floats:
        return formula.outputs(self.X, self.grouping.codes)

    def scored(self, formula: Formula) -> Solution:
        formula = formula.for_groups(len(self.grouping))
        with np.errstate(all="ignore"):
            excess = float(self.likelihood.row_excess(self.outputs(formula)).sum())
        return Solution(formula, max(excess, 0.0) if excess < math.inf else math.inf)

    @np.errstate(all="ignore")
    def triangles(self, formula: Formula, smoothing: float = _FIRST_SMOOTHING) -> Floats:
        """Return each group's R of the weighted derivatives and, as a last column, residuals."""
        residuals, factors = self.likelihood.linearised(self.outputs(formula), smoothing)

        def table_on(rows: Any) -> Floats:
            values = formula.of_rows(self.grouping.codes[rows])
            slopes = formula.template.jacobian(self.X[rows], values)[1]
            table = np.column_stack([slopes, residuals[rows]]) * factors[rows, None]
            return np.asarray(table.clip(-1e300, 1e300))

        return self.grouping.triangles(table_on, len(formula.varies) + 1)

    @cached_property
    def _shares(self) -> Floats:
        shares = np.full(len(self.X), 1e-300)
        shares[self.likelihood.kept] = np.maximum(self.likelihood.shares, 1e-300)
        return shares

    @cached_property
    def working_targets(self) -> Floats:
        targets = self.likelihood.noise.targets
        return self.likelihood.all_rows.y if targets is None else targets

    @cached_property
    def _kernel(self) -> StartFitter:
        order, sizes = self.grouping.order, self.grouping.sizes
        backend = CpuBackend(self._threads).narrowed(int(np.median(sizes)), self.X.dtype)
        rows = self.X[order], self.working_targets[order], self._shares[order]
        return StartFitter(backend, rows, sizes, self._alphabet or Alphabet())

    @cached_property
    def _group_scales(self) -> Floats:
        shares = np.bincount(self.grouping.codes, self._shares)
        return np.asarray(np.sqrt(shares * len(self.X) / self.grouping.sizes))

    def by_group(
        self, formula: Formula, starts: Floats, groups: Codes, iterations: int
    ) -> tuple[Floats, Floats]:
        """Fit these groups' own parameters on the kernel, from starts [starts, groups, parameters].

        Return each group's best values, and its RMS error in the unit of the loss.
        """
        values, errors = self._kernel.fit(
            formula.template,
            starts.reshape(len(starts) * len(groups), -1),
            np.tile(groups, len(starts)),
            formula.varies,
            formula.ranges,
            iterations,
            _GROUP_TOLERANCE,
        )
        errors = errors.reshape(len(starts), -1) * self._group_scales[groups]
        # An equal fit from a later start may have swapped the parameters' roles.
        best = (errors <= (1 + 1e-3) * errors.min(axis=0)).argmax(axis=0), np.arange(len(groups))
        return values.reshape(starts.shape)[best], errors[best]

    def moved(self, formula: Formula, moves: Floats | float) -> Solution:
        with np.errstate(all="ignore"):
            values = formula.values + moves
        values = np.where(np.isfinite(values), values, formula.values)
        values = values if formula.ranges is None else values.clip(*formula.ranges.T)
        if formula.varies.any() and self.likelihood.is_least_squares:
            # Groups differ in how far they can step, so each group then takes a few steps alone.
            groups = np.arange(len(values))
            stepped, errors = self.by_group(formula, values[None], groups, _OWN_ITERATIONS)
            values = np.where(formula.varies & (errors == np.inf)[:, None], formula.values, stepped)
        return self.scored(formula.with_values(values))

    def with_thresholds(self, formula: Formula) -> Formula:
        """Place each threshold in its best gap. If none moves, the same formula comes back."""
        if not (thresholds := thresholds_in(formula.template)):
            return formula
        template, grouping, values = formula.template, self.grouping, formula.values.copy()
        for parameter in thresholds:
            parts: Any = [(slice(None), slice(None))]
            if formula.varies[parameter]:
                parts = enumerate(grouping.rows)
            for group, rows in parts:
                costs = partial(self.likelihood.row_excess, rows=rows)
                by_row, bounds = values[grouping.codes[rows]], formula.ranges
                values[group, parameter] = placed(
                    template, self.X[rows], by_row, parameter, costs, bounds, self._may_snap
                )
        return formula if (values == formula.values).all() else formula.with_values(values)

    def solve(
        self,
        start: Formula,
        effort: Effort,
        must_stop: Callable[[], bool] = bool,
        cutoff: float = math.inf,
    ) -> Solution:
        """Fit the formula, and again each time that placing its thresholds moves them.

        A fit ends early if its loss cannot reach the `cutoff`.
        """
        arguments = effort, must_stop, self.likelihood.excess_of(cutoff)
        with np.errstate(all="ignore"):
            solution = self._descend(self.scored(start), *arguments)
            for _ in range(min(effort.iterations, _MOST_TURNS)):
                if (moved := self.with_thresholds(solution.formula)) is solution.formula:
                    break
                solution = self._descend(self.scored(moved), *arguments)
        return solution

    def _descend(
        self, solution: Solution, effort: Effort, must_stop: Callable[[], bool], cutoff: float
    ) -> Solution:
        if not solution.formula.template.parameters:
            return solution._replace(has_converged=True)
        likelihood, damping, smoothing = self.likelihood, LEAST_DAMPING, _FIRST_SMOOTHING
        exact = likelihood.excess_of(likelihood.exact_loss)
        rounding = likelihood.excess_of(likelihood.rounding_loss)
        unhurried, last_gain = min(_UNHURRIED_ITERATIONS, _UNHURRIED_ROWS / len(self.X)), math.inf
        groups = len(self.grouping) if solution.formula.varies.any() else 1
        for iteration in range(effort.iterations):
            formula, excess, _ = solution
            if excess == math.inf:
                break
            linear = _free_to_move(formula, self.triangles(formula, smoothing))
            moves, variance = linear.step(LEAST_DAMPING).moves, excess / len(likelihood.data)
            gain = float(np.square(linear.triangles[:, :, :-1] @ moves[..., None]).sum())
            is_near = gain <= _CONVERGED**2 * variance * groups + exact
            # Near the end, changes in the excess are lost in rounding, but the steps still shrink.
            slack = math.sqrt(rounding * excess) if is_near and likelihood.is_least_squares else 0.0
            is_done = gain <= effort.tolerance**2 * variance or last_gain / 2 < gain < slack
            solution, last_gain = solution._replace(has_converged=is_near or is_done), gain
            if iteration > unhurried and must_stop():
                break
            if not is_done:
                trial, damping = self._step(solution, linear, moves, damping, effort, slack)
                fall = excess - trial.excess
                if trial.excess - _OPTIMISM * fall > cutoff:
                    return trial
                # At a kink, such as that of abs or max, no step may help.
                least_fall = max(effort.tolerance**2, _LEAST_FALL) * variance
                is_done = trial is solution or not (likelihood.is_smooth or fall > least_fall)
                solution = trial._replace(has_converged=is_near or (is_done and gain < variance))
            if is_done and (likelihood.is_smooth or smoothing <= effort.least_smoothing):
                return solution if likelihood.is_smooth else solution._replace(has_converged=True)
            if is_done:
                damping, smoothing, last_gain = LEAST_DAMPING, smoothing * _SHARPENING, math.inf
        return solution

    def _step(
        self,
        start: Solution,
        linear: Linearisation,
        undamped: Floats,
        damping: float,
        effort: Effort,
        slack: float,
    ) -> tuple[Solution, float]:
        """Return the first step that lowers the excess, or else the start, and the next damping."""
        formula, likelihood, length = start.formula, self.likelihood, 1.0
        for _ in range(effort.attempts):
            moves = length * (linear.step(damping).moves if damping > LEAST_DAMPING else undamped)
            if (trial := self.moved(formula, moves)).excess < start.excess + slack:
                # Secants overstate the curvature of a loss with a kink, so a step may be too short.
                while not likelihood.is_smooth and 1 <= length < _LONGEST_STEP:
                    longer = self.moved(formula, 2 * length * moves)
                    if not longer.excess < trial.excess:
                        break
                    trial, length = longer, 2 * length
                return trial, max(damping * _FALL, LEAST_DAMPING)
            # Working targets stand for the true loss only close by.
            if not likelihood.is_least_squares:
                length *= _SHORTENING
            damping = max(damping * _RISE, _DAMPING_AFTER_MISS)
            if damping >= _MOST_DAMPING:
                break
        return start, damping
