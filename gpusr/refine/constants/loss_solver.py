"""Fits a template's parameters under a `RowLoss`, by damped steps of weighted least squares."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats
from gpusr.refine.constants.linearisation import Grouping
from gpusr.refine.constants.solver import (
    LEAST_DAMPING,
    Solution,
    free_to_move,
    in_turns,
    with_thresholds,
)
from gpusr.spec.row_losses import RowLoss

# The damping and the length of each step to try, until one lowers the loss.
_ATTEMPTS = ((LEAST_DAMPING, 1.0), (1e-3, 0.4), (0.03, 0.25), (0.3, 0.1), (3.0, 0.1))
_LONGEST = 16
_FIRST_SMOOTHING, _SHARPENING = 0.5, 0.15
# A fit is given up if this multiple of its last gain would not bring it to its cutoff.
_OPTIMISM = 4


@dataclass(frozen=True)
class LossEffort:
    trials: int
    """The most steps to try."""
    tolerance: float
    """A step that gains less in log likelihood ends the fit."""
    least_smoothing: float


BRIEFLY, QUICKLY = LossEffort(3, 0.1, _FIRST_SMOOTHING), LossEffort(30, 0.01, 0.1)
CLOSELY, THOROUGHLY = LossEffort(50, 1e-4, 1e-4), LossEffort(600, 1e-9, 1e-7)


class LossSolver:
    """A solution's `squares` holds its mean excess here."""

    def __init__(self, rows: Dataset, row_loss: RowLoss) -> None:
        self._X, self._loss, self._grouping = rows.X, row_loss, Grouping(rows.groups, len(rows))

    def outputs(self, solution: Solution) -> Floats:
        return solution.template.outputs(self._X, self._grouping.of_rows(solution.values))

    def scored(self, solution: Solution) -> Solution:
        return replace(solution, squares=self._loss.mean_excess(self.outputs(solution)))

    def _moved(self, solution: Solution, moves: Floats) -> Solution:
        values = np.where(np.isfinite(moves), solution.values + moves, solution.values)
        values = values if solution.ranges is None else values.clip(*solution.ranges.T)
        return self.scored(replace(solution, values=values))

    def _trials(self, solution: Solution, smoothing: float) -> Iterator[Solution]:
        loss, grouping = self._loss, self._grouping
        outputs, slopes = solution.template.jacobian(self._X, grouping.of_rows(solution.values))
        targets, weights = loss.working(outputs, smoothing)
        roots = np.sqrt(weights / weights.max() * loss.shares)
        table = (np.column_stack([slopes, targets - outputs]) * roots[:, None]).clip(-1e300, 1e300)
        linear = free_to_move(solution, grouping.triangles(table))
        for damping, length in _ATTEMPTS:
            moves = length * linear.step(damping).moves
            if length == 1 and not loss.is_smooth:
                changes = np.einsum("...p,...p", slopes, grouping.of_rows(moves))
                moves = moves * self._best_length(outputs, changes)
            yield self._moved(solution, moves)

    def _best_length(self, outputs: Floats, changes: Floats) -> float:
        """Secants overstate a loss's curvature, so a step may be too short."""
        length, least = 1.0, self._loss.mean_excess(outputs + changes)
        while (
            length < _LONGEST
            and (found := self._loss.mean_excess(outputs + 2 * length * changes)) < least
        ):
            length, least = 2 * length, found
        return length

    def solve(
        self,
        start: Solution,
        effort: LossEffort,
        nats: Callable[[float], float],
        cutoff: float = math.inf,
        must_stop: Callable[[], bool] = bool,
    ) -> Solution:
        """`nats` turns a mean excess into minus a log likelihood. `start` has been scored."""

        def costs(rows: Any, outputs: Floats) -> Floats:
            return np.asarray(self._loss.excess(outputs, rows) * self._loss.shares[rows])

        def place(solution: Solution) -> Solution:
            moved = with_thresholds(solution, self._X, self._grouping, costs)
            return moved if moved is solution else self.scored(moved)

        return in_turns(start, place, lambda s: self._descended(s, effort, nats, cutoff, must_stop))

    def _descended(
        self,
        start: Solution,
        effort: LossEffort,
        nats: Callable[[float], float],
        cutoff: float,
        must_stop: Callable[[], bool],
    ) -> Solution:
        solution, smoothing, left = start, _FIRST_SMOOTHING, effort.trials
        with np.errstate(all="ignore"):
            while left > 0 and solution.squares < math.inf:
                is_sharp = self._loss.is_smooth or smoothing <= effort.least_smoothing
                # Rounding off a kink may itself be why a step fails.
                most, before = left if is_sharp or solution is start else 1, solution.squares
                for trial in islice(self._trials(solution, smoothing), most):
                    left, solution = left - 1, trial if trial.squares < before else solution
                    if nats(trial.squares) < nats(before) + effort.tolerance:
                        break
                if solution.squares - _OPTIMISM * (before - solution.squares) > cutoff:
                    break
                if not nats(before) - nats(solution.squares) > effort.tolerance:
                    if is_sharp:
                        return replace(solution, has_converged=True)
                    smoothing *= _SHARPENING
                if effort.trials - left > QUICKLY.trials and must_stop():
                    break
        return solution
