"""Ridge regression under the loss of counts or classes, with one score for each row or several.

The penalty is that with the greatest marginal likelihood, by Laplace's approximation and MacKay's
update. That likelihood also compares sets of columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusr.expression.reference import Floats

Derivatives = Callable[[Floats], tuple[float, Floats, Floats]]
"""From scores [rows, scores] to minus the log likelihood, its gradient, and its Hessian by row."""

_PENALTIES = (1e-7, 1e4)
# An intercept is all but free. Its penalty only settles what several scores leave open.
_INTERCEPT_PENALTY = 1e-4
_ITERATIONS, _HALVINGS, _TOLERANCE = 60, 12, 0.01
# Each smaller set of columns keeps this share of the last.
_KEPT = 0.8
# The sets end once one is so much less likely than the best.
_HOPELESS = 20.0


class RidgeFit(NamedTuple):
    slopes: list[Floats]
    """For each score, on its columns as they were given."""
    intercepts: Floats
    misfit: float
    cost: float
    """What the slopes add to the misfit, in minus the log marginal likelihood."""
    shrinkage: float
    """How many slopes' worth the penalty has taken away."""
    significances: list[Floats]
    """Each slope over its standard error."""
    penalty: float


class Ridge:
    def __init__(self, derivatives: Derivatives, shares: Floats, has_intercept: bool) -> None:
        """The columns are standardised with the rows' `shares`."""
        self._derivatives, self._shares, self._has_intercept = derivatives, shares, has_intercept

    def _standardised(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        means = (columns[0] + self._shares @ (columns - columns[0])) * self._has_intercept
        largest = np.abs(centred := columns - means).max(axis=0, initial=1e-300)
        spreads = largest * np.sqrt(self._shares @ np.square(centred / largest))
        spreads[spreads == 0] = 1
        ones = np.full(len(columns), float(self._has_intercept))
        return np.column_stack([centred / spreads, ones]), means, spreads

    def fit(
        self, columns: Sequence[Floats], intercepts: Floats, start: RidgeFit | None = None
    ) -> RidgeFit:
        """`columns` has [rows, columns] for each score. It starts from `intercepts` and `start`."""
        designs, means, spreads = zip(*map(self._standardised, columns), strict=True)
        ends = np.cumsum([each.shape[1] for each in designs])
        design, owners = np.hstack(designs), np.searchsorted(ends, np.arange(ends[-1]), "right")
        is_slope, weights = ~np.isin(np.arange(ends[-1]), ends - 1), np.zeros(ends[-1])
        weights[ends - 1] = intercepts * self._has_intercept
        penalty = start.penalty if start else 1.0
        if start:
            weights[is_slope] = np.concatenate(start.slopes) * np.concatenate(spreads)
        members = owners[:, None] == np.arange(len(ends))

        def at(weights: Floats) -> tuple[float, Floats, Floats]:
            return self._derivatives(design @ (weights[:, None] * members))

        (misfit, gradient, hessian), last = at(weights), math.inf
        for _ in range(_ITERATIONS):
            priors = np.where(is_slope, penalty, _INTERCEPT_PENALTY)
            blocks = (own.T @ (design * hessian[:, k, owners]) for k, own in enumerate(designs))
            covariance = np.linalg.inv(curvature := np.vstack([*blocks]) + np.diag(priors))
            step = covariance @ ((design * gradient[:, owners]).sum(axis=0) + priors * weights)
            before = misfit + priors @ weights**2 / 2
            for _ in range(_HALVINGS):
                if (trial := at(weights - step))[0] + priors @ (weights - step) ** 2 / 2 <= before:
                    weights, (misfit, gradient, hessian) = weights - step, trial
                    break
                step /= 2
            volume = np.linalg.slogdet(curvature)[1] - np.log(priors).sum()
            cost = float(priors @ weights**2 + volume) / 2
            shrinkage = penalty * float(covariance.diagonal()[is_slope].sum())
            if abs(misfit + cost - last) < _TOLERANCE:
                break
            last, size = misfit + cost, float(np.square(weights[is_slope]).sum())
            penalty = float(np.clip((is_slope.sum() - shrinkage) / (size or 1), *_PENALTIES))
        errors = np.sqrt(np.abs(covariance.diagonal()))
        own = np.split(weights, ends[:-1])
        slopes = [each[:-1] / spread for each, spread in zip(own, spreads, strict=True)]
        offsets = [each[-1] - s @ m for each, s, m in zip(own, slopes, means, strict=True)]
        significances = [each[:-1] for each in np.split(weights / errors, ends[:-1])]
        return RidgeFit(slopes, np.array(offsets), misfit, cost, shrinkage, significances, penalty)

    def path(self, X: Floats, intercepts: Floats) -> Iterator[tuple[list[int], RidgeFit]]:
        """By backward elimination: all scores on all columns, and then on fewer and fewer."""
        kept, start, least = [*range(X.shape[1])], None, math.inf
        while kept:
            fit = self.fit([X[:, kept]] * len(intercepts), intercepts, start)
            yield kept, fit
            least = min(least, length := fit.misfit + fit.cost)
            if length > least + _HOPELESS:
                return
            order = np.argsort(-np.square(fit.significances).sum(axis=0), kind="stable")
            places = np.sort(order[: int(_KEPT * len(kept))])
            kept = [kept[place] for place in places]
            start = fit._replace(slopes=[each[places] for each in fit.slopes])
