"""This module does ridge regression for counts or classes, with one score per row or several.

The penalty maximises the marginal likelihood, by Laplace's approximation and MacKay's update. The
marginal likelihood also compares sets of columns.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpusr.expression.reference import Floats


class Quadratic(NamedTuple):
    """A `Quadratic` models the loss near some scores. Its arrays are [rows, scores]."""

    nll: float
    """The negative log likelihood."""
    gradient: Floats
    curvature: Floats
    coupling: Floats | None
    """The vector whose outer product a row's Hessian subtracts from its diagonal of curvatures."""


Derivatives = Callable[[Floats], Quadratic]

_PENALTIES = (1e-7, 1e4)
# An intercept is almost free. Its penalty only fixes the offset that several scores leave open.
_INTERCEPT_PENALTY = 1e-4
_ITERATIONS, _HALVINGS, _TOLERANCE = 60, 12, 0.01
# A small change of penalty takes this many steps. A fit is large above this rows * weights**2.
_STEPS, _MOST_WORK = 3, 3e7
# Once time is up, a large fit ends after this many steps, and only a small table gets more fits.
_HURRIED_ITERATIONS, _QUICK_CELLS = 5, 50_000
# Each smaller set of columns keeps this share of the last.
_KEPT = 0.8
# The elimination ends once a set's log marginal likelihood is this far below the best.
_HOPELESS = 20.0
# Pruning may add this share to the loss of new rows, and keeps this part of the penalty.
_PRUNING_LOSS, _PRUNING_PENALTY = 0.012, 0.05


class RidgeFit(NamedTuple):
    slopes: list[Floats]
    """The slopes of each score, on its columns as they were given."""
    intercepts: Floats
    nll: float
    cost: float
    """The negative log marginal likelihood, less the `nll`."""
    shrinkage: float
    """The number of slopes' worth of freedom that the penalty has taken away."""
    significances: list[Floats]
    """The ratio of each slope to its standard error."""
    penalty: float


class _Point(NamedTuple):
    weights: Floats
    nll: float
    gradient: Floats
    curvature: Floats
    coupling: Floats | None


class _Problem:
    """A `_Problem` has as weights each score's standardised slopes, and then its intercept."""

    def __init__(self, derivatives: Derivatives, designs: Sequence[Floats]) -> None:
        self._derivatives, self._designs, self._design = derivatives, designs, np.hstack(designs)
        self.ends = np.cumsum([design.shape[1] for design in designs])
        self._owners = np.searchsorted(self.ends, np.arange(self.ends[-1]), "right")
        self.is_slope = ~np.isin(np.arange(self.ends[-1]), self.ends - 1)
        self.work = len(self._design) * self.ends[-1] ** 2

    def _scores(self, weights: Floats) -> Floats:
        blocks = np.split(weights, self.ends[:-1])
        return np.column_stack([*map(np.matmul, self._designs, blocks)])

    def at(self, weights: Floats) -> _Point:
        return _Point(weights, *self._derivatives(self._scores(weights)))

    def curvature(self, point: _Point, priors: Floats) -> Floats:
        curvature = np.diag(priors)
        for columns, end, diagonal in zip(self._designs, self.ends, point.curvature.T, strict=True):
            block = slice(end - columns.shape[1], end)
            curvature[block, block] += columns.T * diagonal @ columns
        if point.coupling is not None:
            coupled = self._design * point.coupling[:, self._owners]
            curvature -= coupled.T @ coupled
        return curvature

    def divergence(self, point: _Point, weights: Floats) -> float:
        """Return the Kullback-Leibler divergence of the weights' predictions from the point's."""
        linear = float((point.gradient * self._scores(weights - point.weights)).sum())
        return self.at(weights).nll - point.nll - linear

    def newton_step(self, point: _Point, penalty: float) -> tuple[_Point, float, Floats]:
        """Take a Newton step, and return the new point, the weights' cost and their covariance."""
        weights, priors = point.weights, np.where(self.is_slope, penalty, _INTERCEPT_PENALTY)
        curvature = self.curvature(point, priors)
        covariance = np.asarray(np.linalg.inv(curvature), np.float64)
        gradient = np.concatenate([*map(np.matmul, point.gradient.T, self._designs)])
        step = covariance @ (gradient + priors * weights)
        before = point.nll + priors @ weights**2 / 2
        for halvings in range(_HALVINGS):
            trial = self.at(weights - step / 2**halvings)
            if trial.nll + priors @ trial.weights**2 / 2 <= before:
                point = trial
                break
        volume = np.linalg.slogdet(curvature)[1] - np.log(priors).sum()
        return point, float(priors @ point.weights**2 + volume) / 2, covariance

    def settle(self, point: _Point, penalty: float) -> tuple[_Point, Floats]:
        for _ in range(_STEPS):
            point, _, covariance = self.newton_step(point, penalty)
        return point, covariance

    def left_out_nll(self, point: _Point, covariance: Floats, copies: Floats) -> float:
        """Return the leave-one-out nll, approximated by one Newton step (Rad and Maleki)."""
        starts = np.r_[0, self.ends[:-1]]
        parts = map(np.matmul, self._designs, np.split(covariance, starts[1:]))
        variances = np.stack([np.add.reduceat(part * self._design, starts, 1) for part in parts], 1)
        variances /= copies[:, None, None]
        identity = np.eye(len(starts))
        hessians = point.curvature[..., None] * identity
        if point.coupling is not None:
            hessians -= point.coupling[..., None] * point.coupling[:, None]
        pulls = np.linalg.solve(identity - hessians @ variances, point.gradient[..., None])
        return self._derivatives(self._scores(point.weights) + (variances @ pulls)[..., 0])[0]


class Ridge:
    def __init__(
        self, derivatives: Derivatives, shares: Floats, observations: float, has_intercept: bool
    ) -> None:
        self._derivatives, self._shares, self._has_intercept = derivatives, shares, has_intercept
        self._copies = np.maximum(observations * shares, 1)

    def _standardise(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        means = (columns[0] + self._shares @ (columns - columns[0])) * self._has_intercept
        centred = columns - means
        largest = np.abs(centred).max(axis=0, initial=1e-300)
        spreads = largest * np.sqrt(self._shares @ np.square(centred / largest))
        spreads[spreads == 0] = 1
        ones = np.full(len(columns), float(self._has_intercept))
        return np.column_stack([centred / spreads, ones]), means, spreads

    def _cross_validate(self, problem: _Problem, point: _Point, penalty: float) -> _Point:
        """Refit halfway, on a log scale, to any lower penalty that predicts left-out rows better.

        MacKay's penalty is too high for classes far apart, and leave-one-out alone is erratic.
        """
        current, least, halvings = point, math.inf, 0
        for tried in range(_HALVINGS):
            current, covariance = problem.settle(current, penalty / 2**tried)
            nll = problem.left_out_nll(current, covariance, self._copies)
            if not nll < least:
                break
            least, halvings = nll, tried
        return problem.settle(point, penalty / 2 ** (halvings / 2))[0]

    def fit(
        self,
        columns: Sequence[Floats],
        intercepts: Floats,
        start: RidgeFit | None = None,
        *,
        is_validated: bool = False,
        is_late: Callable[[], bool] = bool,
    ) -> RidgeFit:
        """Fit each score on its `columns` [rows, columns], from the `intercepts` and `start`."""
        designs, means, spreads = zip(*map(self._standardise, columns), strict=True)
        problem = _Problem(self._derivatives, designs)
        is_slope, ends, penalty = problem.is_slope, problem.ends, start.penalty if start else 1.0
        weights = np.zeros(len(is_slope))
        weights[~is_slope] = intercepts * self._has_intercept
        if start:
            weights[is_slope] = np.concatenate(start.slopes) * np.concatenate(spreads)
        point, length, is_large = problem.at(weights), math.inf, problem.work > _MOST_WORK
        for iteration in range(_ITERATIONS):
            point, cost, covariance = problem.newton_step(point, penalty)
            shrinkage = penalty * float(covariance.diagonal()[is_slope].sum())
            last, length = length, point.nll + cost
            may_hurry = iteration >= _HURRIED_ITERATIONS and is_large
            if abs(length - last) < _TOLERANCE or (may_hurry and is_late()):
                break
            size = float(np.square(point.weights[is_slope]).sum())
            penalty = float(np.clip((is_slope.sum() - shrinkage) / (size or 1), *_PENALTIES))
        if is_validated and not is_large:
            point = self._cross_validate(problem, point, penalty)
        blocks, errors = np.split(point.weights, ends[:-1]), np.sqrt(np.abs(covariance.diagonal()))
        slopes = [block[:-1] / spread for block, spread in zip(blocks, spreads, strict=True)]
        offsets = np.array([w[-1] - s @ m for w, s, m in zip(blocks, slopes, means, strict=True)])
        significances = [block[:-1] for block in np.split(point.weights / errors, ends[:-1])]
        nll = point.nll
        return RidgeFit(slopes, offsets, nll, length - nll, shrinkage, significances, penalty)

    def pruned(self, X: Floats, fit: RidgeFit, is_late: Callable[[], bool]) -> RidgeFit:
        """Set slopes to zero while the others can stand in for them, with the same predictions.

        This is a projection of the fit, by Hassibi and Stork's optimal brain surgeon.
        """
        design, means, spreads = self._standardise(X)
        problem, slopes = (
            _Problem(self._derivatives, [design] * len(fit.slopes)),
            np.array(fit.slopes),
        )
        if problem.work > _MOST_WORK and is_late():
            return fit
        point = problem.at(
            np.column_stack([slopes * spreads, fit.intercepts + slopes @ means]).ravel()
        )
        priors = np.where(problem.is_slope, _PRUNING_PENALTY * fit.penalty, _INTERCEPT_PENALTY)
        covariance, path = np.linalg.inv(problem.curvature(point, priors)), [point.weights]
        is_left = problem.is_slope.copy()
        while is_left.sum() > 1:
            left = np.flatnonzero(is_left)
            least = left[(path[-1][left] ** 2 / covariance.diagonal()[left]).argmin()]
            is_left[least], shares = False, covariance[least] / covariance[least, least]
            path.append((path[-1] - path[-1][least] * shares) * (is_left | ~problem.is_slope))
            covariance -= np.outer(shares, covariance[least])
        # New rows lose about one more nat than the training rows, for each free slope.
        limit = _PRUNING_LOSS * (point.nll + problem.is_slope.sum() - fit.shrinkage)
        last = bisect_right(path, limit, lo=1, key=partial(problem.divergence, point)) - 1
        table = path[last].reshape(len(slopes), -1)
        slopes = table[:, :-1] / spreads
        return fit._replace(slopes=[*slopes], intercepts=table[:, -1] - slopes @ means)

    def path(
        self, X: Floats, intercepts: Floats, is_late: Callable[[], bool]
    ) -> Iterator[tuple[list[int], RidgeFit]]:
        """Yield the kept columns and their fit, from all columns down, by backward elimination."""
        kept, start, least = [*range(X.shape[1])], None, math.inf
        while kept:
            columns = [X[:, kept]] * len(intercepts)
            fit = self.fit(columns, intercepts, start, is_validated=not start, is_late=is_late)
            yield kept, fit
            length = fit.nll + fit.cost
            least = min(least, length)
            if length > least + _HOPELESS or (X.size > _QUICK_CELLS and is_late()):
                return
            order = np.argsort(-np.square(fit.significances).sum(axis=0), kind="stable")
            places = np.sort(order[: int(_KEPT * len(kept))])
            kept = [kept[place] for place in places]
            start = fit._replace(slopes=[slopes[places] for slopes in fit.slopes])
