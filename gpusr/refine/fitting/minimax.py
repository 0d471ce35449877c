"""This module fits constants for the least greatest error, by Pólya's ever higher powers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.solver import Effort, Solver
from gpusr.spec.likelihoods.gaussian import Gaussian

# The last power leaves the greatest error within about 0.1% of the least.
_POWERS = 2 ** np.arange(2, 12)
_ITERATIONS, _LEAST_FALL = 12, 0.01
# A long table is fitted on so many rows, to which each exchange adds so many of the worst.
_SAMPLE_ROWS, _WORST_ROWS, _EXCHANGES = 2048, 256, 8


class _Powers(Gaussian):
    """The excess is the mean of a power of the errors, in units of sigma and of a `scale`."""

    is_least_squares, power, scale = False, 2, 1.0

    def errors(self, predictors: Floats, rows: Any = slice(None)) -> Floats:
        assert self.data.sigma is not None
        return np.asarray(np.abs(self.data.y[rows] - predictors) / self.data.sigma[rows])

    def row_excess(self, predictors: Floats, rows: Any = slice(None)) -> Floats:
        return (self.errors(predictors, rows) / self.scale) ** self.power / len(self.data)

    def linearised(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Return the residuals and the factors of Newton's step."""
        assert self.data.sigma is not None
        power, sizes = self.power, self.errors(predictors) / self.scale
        curvatures = power * (power - 1) / 2 * sizes ** (power - 2) / len(self.data)
        factors = np.sqrt(curvatures) / self.scale / self.data.sigma
        return (self.data.y - predictors) / (power - 1), factors

    def excess_of(self, loss: float) -> float:
        return 0.0 if loss < math.inf else loss


def _on_rows(
    formula: Formula, rows: Dataset, cutoff: float, must_stop: Callable[[], bool]
) -> Formula:
    likelihood = _Powers(rows)
    solver = Solver(likelihood)
    effort = Effort(_ITERATIONS, math.sqrt(_LEAST_FALL * len(rows)), 0.0)
    best, least = formula, math.inf
    for power in [*_POWERS.tolist(), None]:
        greatest = float(likelihood.errors(solver.outputs(formula)).max())
        best, least = (formula, greatest) if greatest < least else (best, least)
        if not (power and 0 < greatest < math.inf) or must_stop():
            break
        likelihood.power, likelihood.scale = power, greatest
        formula, excess, _ = solver.solve(formula, effort)
        # No constants have a greatest error below the least mean of a power.
        if greatest * excess ** (1 / power) > cutoff:
            return formula
    return best


@np.errstate(all="ignore")
def minimax(
    formula: Formula, rows: Dataset, cutoff: float = math.inf, must_stop: Callable[[], bool] = bool
) -> Formula:
    """Minimise the greatest error in units of sigma, unless that cannot get below the `cutoff`."""
    if len(rows) <= 2 * _SAMPLE_ROWS or rows.groups is not None:
        return _on_rows(formula, rows, cutoff, must_stop)
    whole, rng = _Powers(rows), np.random.default_rng(0)
    taken = rng.choice(len(rows), _SAMPLE_ROWS, False)
    errors = whole.errors(formula.outputs(rows.X))
    best, least = formula, errors.max()
    for _ in range(_EXCHANGES):
        taken = np.union1d(taken, np.argpartition(-errors, _WORST_ROWS)[:_WORST_ROWS])
        formula = _on_rows(formula, rows[taken], cutoff, must_stop)
        errors = whole.errors(formula.outputs(rows.X))
        best, least = (formula, errors.max()) if errors.max() < least else (best, least)
        if not errors[taken].max() < min(cutoff, errors.max() / 1.001) or must_stop():
            break
    return best
