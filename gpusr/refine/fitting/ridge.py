"""Ridge regression under the loss of counts or classes, with one score for each row or several.

The penalty is that with the greatest marginal likelihood, by Laplace's approximation and MacKay's
update. That likelihood also compares sets of columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusr.expression.reference import Floats


class Quadratic(NamedTuple):
    """A quadratic model of the loss near some scores. Its arrays are [rows, scores]."""

    nll: float
    """The negative log likelihood."""
    gradient: Floats
    curvature: Floats
    coupling: Floats | None
    """A row's Hessian has the curvatures on its diagonal, less the outer product of these."""


Derivatives = Callable[[Floats], Quadratic]

_PENALTIES = (1e-7, 1e4)
# An intercept is all but free. Its penalty only settles what several scores leave open.
_INTERCEPT_PENALTY = 1e-4
_ITERATIONS, _HALVINGS, _TOLERANCE = 60, 12, 0.01
# The steps after a small change of penalty, and the most rows times weights squared to validate.
_STEPS, _MOST_WORK = 3, 3e7
# When the time is up, a large fit ends after so many steps, and only a small table gets more fits.
_HURRIED_ITERATIONS, _QUICK_CELLS = 5, 50_000
# Each smaller set of columns keeps this share of the last.
_KEPT = 0.8
# The sets end once one is so much less likely than the best.
_HOPELESS = 20.0


class RidgeFit(NamedTuple):
    slopes: list[Floats]
    """For each score, on its columns as they were given."""
    intercepts: Floats
    nll: float
    cost: float
    """What the slopes add to the nll, in minus the log marginal likelihood."""
    shrinkage: float
    """How many slopes' worth the penalty has taken away."""
    significances: list[Floats]
    """Each slope over its standard error."""
    penalty: float


class _Point(NamedTuple):
    weights: Floats
    nll: float
    gradient: Floats
    curvature: Floats
    coupling: Floats | None


class _Problem:
    """The weights are each score's slopes on its standardised columns, and then its intercept."""

    def __init__(self, derivatives: Derivatives, designs: Sequence[Floats]) -> None:
        self._derivatives, self._designs, self._design = derivatives, designs, np.hstack(designs)
        self.ends = np.cumsum([each.shape[1] for each in designs])
        self._owners = np.searchsorted(self.ends, np.arange(self.ends[-1]), "right")
        self.is_slope = ~np.isin(np.arange(self.ends[-1]), self.ends - 1)
        self.work = len(self._design) * self.ends[-1] ** 2

    def _scores(self, weights: Floats) -> Floats:
        own = np.split(weights, self.ends[:-1])
        return np.column_stack([*map(np.matmul, self._designs, own)])

    def at(self, weights: Floats) -> _Point:
        return _Point(weights, *self._derivatives(self._scores(weights)))

    def stepped(self, point: _Point, penalty: float) -> tuple[_Point, float, Floats]:
        """After a step of Newton's: the point, the weights' cost, and their covariance."""
        design, owners, weights = self._design, self._owners, point.weights
        priors = np.where(self.is_slope, penalty, _INTERCEPT_PENALTY)
        curvature = np.diag(priors)
        for own, end, each in zip(self._designs, self.ends, point.curvature.T, strict=True):
            block = slice(end - own.shape[1], end)
            curvature[block, block] += own.T * each @ own
        if point.coupling is not None:
            coupled = design * point.coupling[:, owners]
            curvature -= coupled.T @ coupled
        covariance = np.linalg.inv(curvature)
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

    def settled(self, point: _Point, penalty: float) -> tuple[_Point, Floats]:
        for _ in range(_STEPS):
            point, _, covariance = self.stepped(point, penalty)
        return point, covariance

    def left_out_nll(self, point: _Point, covariance: Floats, copies: Floats) -> float:
        """With each observation left out in turn, by one step of Newton's (Rad and Maleki)."""
        starts = np.r_[0, self.ends[:-1]]
        parts = (
            d @ each
            for d, each in zip(self._designs, np.split(covariance, starts[1:]), strict=True)
        )
        variances = np.stack([np.add.reduceat(each * self._design, starts, 1) for each in parts], 1)
        variances /= copies[:, None, None]
        hessians = point.curvature[..., None] * (identity := np.eye(len(starts)))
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

    def _standardised(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        means = (columns[0] + self._shares @ (columns - columns[0])) * self._has_intercept
        largest = np.abs(centred := columns - means).max(axis=0, initial=1e-300)
        spreads = largest * np.sqrt(self._shares @ np.square(centred / largest))
        spreads[spreads == 0] = 1
        ones = np.full(len(columns), float(self._has_intercept))
        return np.column_stack([centred / spreads, ones]), means, spreads

    def _for_new_rows(self, problem: _Problem, point: _Point, penalty: float) -> _Point:
        """Halfway to any lower penalty that is better for rows left out, on a log scale.

        Where classes lie well apart, MacKay's penalty is too high. The other alone is erratic.
        """
        current, least, halvings = point, math.inf, 0
        for tried in range(_HALVINGS):
            current, covariance = problem.settled(current, penalty / 2**tried)
            if not (nll := problem.left_out_nll(current, covariance, self._copies)) < least:
                break
            least, halvings = nll, tried
        return problem.settled(point, penalty / 2 ** (halvings / 2))[0]

    def fit(
        self,
        columns: Sequence[Floats],
        intercepts: Floats,
        start: RidgeFit | None = None,
        *,
        is_validated: bool = False,
        is_late: Callable[[], bool] = bool,
    ) -> RidgeFit:
        """`columns` has [rows, columns] for each score. It starts from `intercepts` and `start`."""
        designs, means, spreads = zip(*map(self._standardised, columns), strict=True)
        problem = _Problem(self._derivatives, designs)
        is_slope, ends, penalty = problem.is_slope, problem.ends, start.penalty if start else 1.0
        weights = np.zeros(len(is_slope))
        weights[~is_slope] = intercepts * self._has_intercept
        if start:
            weights[is_slope] = np.concatenate(start.slopes) * np.concatenate(spreads)
        point, length, is_large = problem.at(weights), math.inf, problem.work > _MOST_WORK
        for iteration in range(_ITERATIONS):
            point, cost, covariance = problem.stepped(point, penalty)
            shrinkage = penalty * float(covariance.diagonal()[is_slope].sum())
            last, length = length, point.nll + cost
            if abs(length - last) < _TOLERANCE or (
                iteration >= _HURRIED_ITERATIONS and is_large and is_late()
            ):
                break
            size = float(np.square(point.weights[is_slope]).sum())
            penalty = float(np.clip((is_slope.sum() - shrinkage) / (size or 1), *_PENALTIES))
        if is_validated and not is_large:
            point = self._for_new_rows(problem, point, penalty)
        own, errors = np.split(point.weights, ends[:-1]), np.sqrt(np.abs(covariance.diagonal()))
        slopes = [each[:-1] / spread for each, spread in zip(own, spreads, strict=True)]
        offsets = np.array([w[-1] - s @ m for w, s, m in zip(own, slopes, means, strict=True)])
        significances = [each[:-1] for each in np.split(point.weights / errors, ends[:-1])]
        nll = point.nll
        return RidgeFit(slopes, offsets, nll, length - nll, shrinkage, significances, penalty)

    def path(
        self, X: Floats, intercepts: Floats, is_late: Callable[[], bool]
    ) -> Iterator[tuple[list[int], RidgeFit]]:
        """By backward elimination: all scores on all columns, and then on fewer and fewer."""
        kept, start, least = [*range(X.shape[1])], None, math.inf
        while kept:
            fit = self.fit(
                [X[:, kept]] * len(intercepts),
                intercepts,
                start,
                is_validated=not start,
                is_late=is_late,
            )
            yield kept, fit
            least = min(least, length := fit.nll + fit.cost)
            if length > least + _HOPELESS or (X.size > _QUICK_CELLS and is_late()):
                return
            order = np.argsort(-np.square(fit.significances).sum(axis=0), kind="stable")
            places = np.sort(order[: int(_KEPT * len(kept))])
            kept = [kept[place] for place in places]
            start = fit._replace(slopes=[each[places] for each in fit.slopes])
