"""Fits a template's parameters to convergence, in float64 on the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.data.labels import Codes
from gpusr.data.statistics import root_mean_square
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.refine import thresholds
from gpusr.refine.constants.linearisation import Grouping, Linearisation, Mask
from gpusr.spec.objective import Objective

# With less, rounding would move parameters that the data cannot tell apart.
LEAST_DAMPING = 1e-8
_DAMPING_AFTER_MISS, _MOST_DAMPING, _RISE, _FALL = 1e-4, 1e4, 5.0, 0.2
# A fit has converged if the next step is within this share of a standard error.
_CONVERGED = 0.01
# A group whose rows are all outliers still gets constants, and so a chance to come back.
_OUTLIER_SHARE = 1e-300
_OWN_ITERATIONS, _GROUP_TOLERANCE = 4, 1e-6
_MOST_TURNS = 30
# What a call of the kernel or of NumPy costs, in nodes on a row, and the rows that a group costs.
_CALL_WORK, _LEAST_TILE = 40_000, 16


@dataclass(frozen=True)
class Effort:
    iterations: int
    tolerance: float
    """The step at which it ends, in standard errors."""
    must_stop: Callable[[], bool] = bool
    """It is asked once a rough fit's iterations are spent."""


ROUGHLY, FULLY = Effort(12, 0.1), Effort(1000, 1e-8)


@dataclass(frozen=True, eq=False)
class Solution:
    template: Template
    values: Floats
    """[groups, parameters]"""
    varies: Mask
    ranges: Floats | None = None
    """[parameters, 2]"""
    squares: float = math.inf
    """The weighted mean squared error, in units of the targets' RMS."""
    has_converged: bool = False

    @property
    def typical_values(self) -> Floats:
        """Those of the group whose values have the most central ranks."""
        ranks = np.argsort(np.argsort(self.values, axis=0, kind="stable"), axis=0)
        is_varied = np.ptp(self.values, axis=0) > 0
        distances = np.square(ranks - (len(ranks) - 1) / 2)[:, is_varied].sum(axis=1)
        return np.asarray(self.values[distances.argmin()])

    @property
    def varies_nonlinearly(self) -> Mask:
        """Marks the groups' own parameters whose fit depends on its start."""
        return self.varies & ~np.array(self.template.are_linear, np.bool_)


def free_to_move(solution: Solution, triangles: Floats) -> Linearisation:
    """Without the parameters that press against an end of their range."""
    if solution.ranges is not None:
        pulls = np.einsum("grp,gr->gp", triangles[:, :, :-1], triangles[:, :, -1])
        pulls = np.where(solution.varies, pulls, pulls.sum(axis=0))
        low, high = solution.ranges.T
        is_held = np.where(pulls < 0, solution.values <= low, solution.values >= high)
        triangles[:, :, :-1] *= ~is_held[:, None]
    return Linearisation(triangles, solution.varies)


def with_thresholds(
    solution: Solution, X: Floats, grouping: Grouping, costs: Callable[[Any, Floats], Floats]
) -> Solution:
    """With its thresholds placed. `costs` takes some rows, and the outputs on them."""
    template, values = solution.template, solution.values.copy()
    for parameter in thresholds.thresholds_in(template):
        parts: list[Any] = (
            [*enumerate(grouping.rows)] if solution.varies[parameter] else [(slice(None),) * 2]
        )
        for group, rows in parts:
            own, on_rows = values[grouping.codes[rows]], partial(costs, rows)
            found = thresholds.placed(
                template, X[rows], own, [parameter], on_rows, solution.ranges, False
            )
            values[group, parameter] = found[0, parameter]
    return solution if (values == solution.values).all() else replace(solution, values=values)


def in_turns(
    start: Solution, place: Callable[[Solution], Solution], fit: Callable[[Solution], Solution]
) -> Solution:
    """Fit it, and again each time that placing its thresholds moves them."""
    solution = fit(start)
    for _ in range(_MOST_TURNS * thresholds.has_step(start.template.program)):
        if (moved := place(solution)) is solution:
            break
        solution = fit(moved)
    return solution


class Solver:
    def __init__(self, objective: Objective, alphabet: Alphabet, threads: int = 1) -> None:
        """The templates' columns are those of the objective's rows."""
        self.objective, self.rows = objective, objective.all_rows
        self._alphabet, self._threads = alphabet, threads
        self.grouping = Grouping(self.rows.groups, len(self.rows))
        weights = self.rows.fitting_weights() * objective.noise.factors
        self._shares = np.maximum(weights / weights.sum(), _OUTLIER_SHARE)
        self.unit = root_mean_square(self.rows.y, self._shares) or 1.0
        self._roots = np.sqrt(self._shares)
        self.padded_sizes = np.maximum(self.grouping.sizes, _LEAST_TILE)
        """The rows that each group costs in the kernel."""
        self.work = 0
        """So far, in nodes on a row. It rations a search, which a clock could not repeat."""

    def outputs(self, solution: Solution) -> Floats:
        return solution.template.outputs(self.rows.X, self.grouping.of_rows(solution.values))

    def scored(self, solution: Solution, values: Floats) -> Solution:
        moved = replace(solution, values=values)
        with np.errstate(all="ignore"):
            residuals = (self.rows.y - self.outputs(moved)) * self._roots / self.unit
            squares = float(residuals @ residuals)
        return replace(moved, squares=squares if squares < math.inf else math.inf)

    def is_exact(self, solution: Solution) -> bool:
        return self.unit * math.sqrt(solution.squares) <= self.objective.exact_loss

    def triangles(self, solution: Solution) -> Floats:
        self.work += 2 * _CALL_WORK + len(self.rows) * len(solution.template.program)
        values = self.grouping.of_rows(solution.values)
        outputs, slopes = solution.template.jacobian(self.rows.X, values)
        with np.errstate(all="ignore"):
            table = np.column_stack([slopes, self.rows.y - outputs]) * self._roots[:, None]
            return self.grouping.triangles((table / self.unit).clip(-1e300, 1e300))

    @cached_property
    def _kernel(self) -> StartFitter:
        X, y = self.rows.X, self.rows.y
        tables = ((X[rows], y[rows], self._shares[rows]) for rows in self.grouping.rows)
        backend = CpuBackend(self._threads).narrowed(int(np.median(self.grouping.sizes)), X.dtype)
        return StartFitter(backend, tables, self._alphabet)

    @cached_property
    def _group_scales(self) -> Floats:
        shares, sizes = np.bincount(self.grouping.codes, self._shares), self.grouping.sizes
        return np.asarray(np.sqrt(shares * len(self.rows) / sizes))

    def by_group(
        self, solution: Solution, starts: Floats, groups: Codes, iterations: int
    ) -> tuple[Floats, Floats]:
        """Fit these groups' own parameters, from each of the starts [starts, groups, parameters].

        It returns each group's best values, and its RMS error in the unit of the loss.
        """
        found, errors = self._kernel.fit(
            solution.template,
            starts.reshape(len(starts) * len(groups), -1),
            np.tile(groups, len(starts)),
            solution.varies,
            solution.ranges,
            iterations,
            _GROUP_TOLERANCE,
        )
        rows = self.padded_sizes[groups].sum()
        self.work += _CALL_WORK + len(starts) * rows * len(solution.template.program) * iterations
        errors = errors.reshape(len(starts), -1) * self._group_scales[groups]
        # An equal fit from a later start may have swapped the parameters' roles.
        best = (errors <= (1 + 1e-3) * errors.min(axis=0)).argmax(axis=0), np.arange(len(groups))
        return found.reshape(starts.shape)[best], errors[best]

    def moved(self, solution: Solution, moves: Floats | float) -> Solution:
        with np.errstate(all="ignore"):
            values = solution.values + moves
        values = np.where(np.isfinite(values), values, solution.values)
        values = values if solution.ranges is None else values.clip(*solution.ranges.T)
        if solution.varies.any():
            # Groups differ in how far they can step, so each then finds its own way.
            groups = np.arange(len(values))
            stepped, errors = self.by_group(solution, values[None], groups, _OWN_ITERATIONS)
            has_failed = solution.varies & (errors == np.inf)[:, None]
            values = np.where(has_failed, solution.values, stepped)
        return self.scored(solution, values)

    def with_thresholds(self, solution: Solution) -> Solution:
        def costs(rows: Any, outputs: Floats) -> Floats:
            return np.asarray(
                np.square((self.rows.y[rows] - outputs) * self._roots[rows] / self.unit)
            )

        return with_thresholds(solution, self.rows.X, self.grouping, costs)

    def solve(self, start: Solution, effort: Effort) -> Solution:
        return in_turns(start, self.with_thresholds, lambda each: self._descended(each, effort))

    def _descended(self, start: Solution, effort: Effort) -> Solution:
        solution, damping = self.scored(start, start.values), LEAST_DAMPING
        rows, last_gain = len(self.objective.data), math.inf
        exact = (self.objective.exact_loss / self.unit) ** 2
        rounding = self.objective.rounding_loss / self.unit
        for iteration in range(effort.iterations):
            if solution.squares == math.inf or (
                iteration > ROUGHLY.iterations and effort.must_stop()
            ):
                break
            linear = free_to_move(solution, self.triangles(solution))
            step = linear.step(LEAST_DAMPING)
            gain, variance = solution.squares - step.squares, solution.squares / rows
            is_near = gain <= _CONVERGED**2 * variance + exact
            solution = replace(solution, has_converged=is_near)
            # Near the end the squares only round, but the steps still shrink.
            slack = is_near * rounding * math.sqrt(solution.squares)
            size = float(np.square(linear.triangles[:, :, :-1] @ step.moves[..., None]).sum())
            if size <= effort.tolerance**2 * variance or (size < slack and size > last_gain / 2):
                break
            last_gain = size
            while damping < _MOST_DAMPING:
                moves = (linear.step(damping) if damping > LEAST_DAMPING else step).moves
                if (trial := self.moved(solution, moves)).squares < solution.squares + slack:
                    break
                damping = max(damping * _RISE, _DAMPING_AFTER_MISS)
            else:
                # No step helps, as at the kink of abs or max.
                return replace(solution, has_converged=is_near or gain < variance)
            solution, damping = trial, max(damping * _FALL, LEAST_DAMPING)
        return solution
