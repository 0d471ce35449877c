"""This module allows for errors in the features, by orthogonal distance regression.

Near a formula, that is weighted least squares on other rows, as in Britt and Luecke's method. Each
row moves to the likeliest point on the curve, and its target follows the tangent there. Its
variance is that of the target, and of each feature times the squared slope. The targets also get
Amemiya and Fuller's correction for the curvature, without which a curve's constants are biased.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.noise import floor_costs
from gpusr.spec.likelihoods.scatter import noise_sizes

STEP = 1e-3
"""The step of a finite difference, in standard errors of the features."""

_TURNS, _STEPS, _HALVINGS = 2, 3, 5
# The target's noise is sought within these octaves of the residuals' size.
_OCTAVES = (-12, 2)


def noisy_features(rows: Dataset, formula: Formula) -> list[int]:
    assert rows.feature_sigma is not None
    used = (index for index in variables_in(formula.program) if index < rows.X.shape[1])
    return [index for index in used if rows.feature_sigma[:, index].any()]


def directions(sigma: Floats, slopes: Floats, totals: Floats) -> list[tuple[int, Floats]]:
    """Return signs and vectors, whose outer products add up to the true values' covariance."""
    axes = [(1, sigma * axis) for axis in np.eye(sigma.shape[1])]
    return [*axes, (-1, sigma * (sigma * slopes / totals[:, None]))]


class _Projection:
    """A `_Projection` moves measured rows onto a formula's curve."""

    def __init__(self, measured: Dataset, formula: Formula, starts: Floats) -> None:
        assert measured.feature_sigma is not None
        self._rows, self._formula, self._table = measured, formula, starts
        self._columns = noisy_features(measured, formula)
        self._sigma, self._X = (
            measured.feature_sigma[:, self._columns],
            measured.X[:, self._columns],
        )
        self._spans = measured.spans()[self._columns].T
        self._move_to(starts[:, self._columns])

    def table(self, points: Floats) -> Floats:
        X = self._table.copy()
        X[:, self._columns] = points
        return X

    def _outputs(self, points: Floats) -> Floats:
        return self._formula.outputs(self.table(points), self._rows.groups)

    def _move_to(self, points: Floats) -> None:
        found = self._formula.slopes(self.table(points), self._rows.groups, self._columns)
        self.points, (self.outputs, self._slopes) = points, found
        self.residuals = self._rows.y - self.outputs - (self._slopes * (self._X - points)).sum(1)
        self.spreads = np.hypot.reduce(self._slopes * self._sigma, axis=1, initial=0)
        """The standard deviation that the features' errors give each output."""

    def _distances(self, points: Floats, own: Floats) -> Floats:
        shifts = (points - self._X) / np.where(self._sigma > 0, self._sigma, 1)
        misses = (self._rows.y - self._outputs(points)) / own
        return np.asarray(misses * misses + (shifts * shifts).sum(axis=1))

    def step(self, own: Floats, stays: Mask) -> None:
        """Take a Gauss-Newton step, for targets with these errors, in each row but those marked."""
        totals = np.hypot(own, self.spreads)
        along = directions(self._sigma, self._slopes, totals)[-1][1]
        goals = (self._X + along * (self.residuals / totals)[:, None]).clip(*self._spans)
        best, least = self.points, self._distances(self.points, own)
        for halvings in range(_HALVINGS):
            trial = self.points + (goals - self.points) / 2**halvings
            is_better = ((distances := self._distances(trial, own)) < least) & ~stays
            best, least = np.where(is_better[:, None], trial, best), np.fmin(distances, least)
        self._move_to(best)

    def correction(self, totals: Floats) -> Floats:
        """Return the bias that the curvature gives each residual, as far as a series can tell."""
        bends = sum(
            sign * (self._outputs(self.points + side * STEP * vectors) - self.outputs)
            for sign, vectors in directions(self._sigma, self._slopes, totals)
            for side in (-1, 1)
        )
        return np.asarray(np.nan_to_num(bends / STEP**2 / 2).clip(-totals, totals))


def _own_errors(fit: _Projection, likelihood: Likelihood, formula: Formula) -> Floats:
    """Return the likeliest even or relative noise of the targets, beside that of the features.

    The rows with fill values have no say, since the likelihood gives those a level of their own.
    """
    from scipy.optimize import minimize_scalar

    rows, kept, fitted_numbers = (
        likelihood.all_rows,
        ~likelihood.noise.outliers,
        formula.fitted_numbers,
    )
    complete = kept & ~rows.have_gaps(variables_in(formula.program))
    kept = complete if complete.sum() > fitted_numbers else kept
    shares = rows.weights[kept] / rows.weights[kept].sum()
    count = len(shares)
    residuals = fit.residuals[kept] * math.sqrt(count / max(count - fitted_numbers, 1))

    def cost(octaves: float, sizes: Floats) -> float:
        totals = np.hypot(2**octaves * sizes[kept], fit.spreads[kept])
        return count * float(shares @ (np.log(totals) + np.square(residuals / totals) / 2))

    trials: list[tuple[float, Any]] = []
    for floor, prior in floor_costs(likelihood.settings, fit.outputs).items():
        sizes = noise_sizes(fit.outputs, floor)
        least = likelihood.exact_loss / sizes.max()
        sizes = sizes * max(root_mean_square(residuals / sizes[kept], shares), least)
        best = minimize_scalar(cost, bounds=_OCTAVES, args=(sizes,))
        trials.append((best.fun + prior, 2**best.x * sizes))
    return np.asarray(min(trials, key=lambda trial: trial[0])[1])


@np.errstate(all="ignore")
def with_true_features(measured: Dataset, likelihood: Likelihood, formula: Formula) -> Dataset:
    """Return the rows on which least squares stands for orthogonal regression near this formula.

    The rows start where the `likelihood` has them. Its outliers stay, since they have no point.
    """
    fit, given = _Projection(measured, formula, likelihood.all_rows.X), measured.sigma
    for _ in range(_TURNS):
        own = _own_errors(fit, likelihood, formula) if given is None else given
        for _ in range(_STEPS):
            fit.step(own, likelihood.noise.outliers)
    totals = np.hypot(own, fit.spreads)
    y = fit.outputs + fit.residuals + fit.correction(totals)
    if not np.isfinite(y + totals).all():
        return likelihood.all_rows
    fitted = own if measured.sigma is None else None
    return replace(
        likelihood.all_rows, X=fit.table(fit.points), y=y, sigma=totals, fitted_sigma=fitted
    )
