"""This module holds the user's own loss, which is a formula of the target and the prediction.

Nothing is known of it but its values, so a numerical probe finds each row's minimum, and how
steeply the loss rises from there. The working target is that minimum, and the working weight the
slope of the secant to it, as in iteratively reweighted least squares.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.data.statistics import median_spread
from gpusr.errors import InputError
from gpusr.expression.derivatives import Dual, differentiated
from gpusr.expression.reference import Floats, evaluate
from gpusr.spec.likelihoods.base import Loss, Noise
from gpusr.spec.likelihoods.quasi import QuasiLikelihood

VARIABLES = ("target", "prediction")
# The probe tries these distances, as multiples of a usual size.
_DISTANCES = 4.0 ** np.arange(-15, 16)
_STEPS = np.r_[-_DISTANCES[::-1], 0, _DISTANCES]
_PROBED_ROWS, _QUANTILES = 512, np.linspace(0, 1, 33)
_GOLDEN, _SECTIONS = (math.sqrt(5) - 1) / 2, 72
_ROUNDING = 2.0**-49
# A dip between two points that is so many times as deep as they suggest is a pole.
_BOTTOMLESS = 1e3
# If the loss has no finite minimum, a row's working target leaves this share of the possible fall.
_NEARLY = 0.01
# A bisection of so many steps finds the width of each minimum, in these octaves of the spread.
_OCTAVES, _BISECTIONS = (-60.0, 4.0), 10
# The usual excess is this multiple of the median, but at least this share of the mean.
_MEAN_OVER_MEDIAN, _LEAST_SHARE = 2.5, 0.02
# The loss's power lies in this range. It is skewed if one side is so many times as steep.
_POWERS, _SKEW = (1.0, 8.0), 1.4


def _golden_section(function: Callable[[Any], Any], low: Any, high: Any) -> Any:
    for _ in range(_SECTIONS):
        left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
        at_left, at_right = function(left), function(right)
        # Where neither is defined, the minimum lies to the right, as that of a logarithm does.
        goes_left = (at_left <= at_right) & (at_left < np.inf)
        low, high = np.where(goes_left, low, left), np.where(goes_left, right, high)
    return np.where(function(low) <= function(high), low, high)


def _no_minimum(target: float, prediction: float) -> InputError:
    return InputError(
        f"the loss has no minimum for the target {target:g}: it keeps falling as the prediction "
        f"goes to {prediction:.3g}"
    )


class CustomLoss(QuasiLikelihood):
    name, is_smooth = "loss", False

    def _read_targets(self) -> None:
        self._spread = median_spread(self.y) if np.ptp(self.y) else abs(float(self.y[0])) or 1.0
        self._sample = slice(None, None, len(self.y) // _PROBED_ROWS + 1)
        self.ideal = self._minima()
        self._least = self._values(self.y, self.ideal)
        self.rounding = _ROUNDING * float(self.row_shares @ np.abs(self._least))
        self.ideal = self._short_of_asymptotes()
        self.best_constant = self._constant_minimum()
        self._baseline = self.mean_excess(self.best_constant)
        self._baseline = self._baseline or self.mean_excess(self.ideal + self._spread)
        self._widths = self._half_widths()
        self.power = self._power()
        sides = [np.median(self.excess(self.ideal + sign * self._widths / 64)) for sign in (-1, 1)]
        self.is_skewed = bool(max(sides) > _SKEW * min(sides))

    @classmethod
    def reported_losses(cls, settings: Loss, targets: Floats, predictions: Floats) -> Floats:
        return evaluate(settings.program, np.column_stack([targets, predictions]))

    def _dual(self, targets: Any, predictions: Any, is_differentiated: bool) -> Dual:
        dual = Dual(predictions, {0: 1.0} if is_differentiated else {})
        return differentiated(self.settings.program, (Dual(targets, {}), dual).__getitem__)

    def _values(self, targets: Any, predictions: Any) -> Floats:
        """Return the loss of each prediction, or infinity where it is undefined."""
        values = self._dual(targets, np.asarray(predictions), False).value + 0 * targets
        return np.where(np.isnan(values), np.inf, values)

    def _grid(self, y: Floats) -> Floats:
        """Return sorted predictions to try, as [rows, points], around each target and zero."""
        around = (y[:, None] + self._spread * _STEPS, np.outer(np.abs(y) + self._spread, _STEPS))
        return np.sort(np.hstack([*around, np.outer(y, [0.5, 2, -1])]), axis=1)

    def _minima(self) -> Floats:
        y, at_targets = self.y[self._sample], self._values(self.y, self.y)
        least = self._values(y[:, None], self._grid(y)).min(axis=1)
        slack = _ROUNDING * np.abs(least)
        is_minimal = np.isfinite(least).all() and (at_targets[self._sample] <= least + slack).all()
        if is_minimal and np.isfinite(at_targets).all():
            return self.y
        distinct, places = np.unique(self.y, return_inverse=True)
        parts = np.array_split(distinct, len(distinct) // (8 * _PROBED_ROWS) + 1)
        return np.concatenate([*map(self._search_minima, parts)])[places]

    def _search_minima(self, y: Floats) -> Floats:
        grid, rows = self._grid(y), np.arange(len(y))
        values = self._values(y[:, None], grid)
        least = values.min(axis=1, keepdims=True)
        for target in y[least[:, 0] == np.inf][:1]:
            raise InputError(f"the loss is not finite for the target {target:g}, at any prediction")
        # Where the minimum is flat, its point nearest to the target counts.
        is_least = values <= least + _ROUNDING * np.abs(least)
        best = np.where(is_least, np.abs(grid - y[:, None]), np.inf).argmin(axis=1)
        has_none = ~np.isfinite(least[:, 0]) | (best == 0) | (best == grid.shape[1] - 1)
        for row in np.flatnonzero(has_none)[:1]:
            raise _no_minimum(y[row], grid[row, values[row].argmin()])
        # The grid may hold a point twice.
        here = grid[rows, best][:, None]
        low = np.where(grid < here, grid, -np.inf).max(axis=1)
        high = np.where(grid > here, grid, np.inf).min(axis=1)
        minima = _golden_section(lambda at: self._values(y, at), low, high)
        sides = np.minimum(self._values(y, low), self._values(y, high)) - least[:, 0]
        depths = least[:, 0] - self._values(y, minima)
        for row in np.flatnonzero(depths > _BOTTOMLESS * (np.abs(least[:, 0]) + sides))[:1]:
            raise _no_minimum(y[row], minima[row])
        is_better = self._values(y, minima) < least[:, 0] - _ROUNDING * np.abs(least[:, 0])
        return np.where(is_better, minima, here[:, 0])

    def _short_of_asymptotes(self) -> Floats:
        """Move each ideal in to where little loss is left, if the loss only tends to its least."""
        y, far = self.y, self.ideal
        if far is y:
            return far
        start, beyond = self.excess(y), self.excess(2 * far - y)
        halfway = self.excess((y + far) / 2)
        is_asymptote = (start < np.inf) & (np.maximum(halfway, beyond) < _NEARLY * start)
        near = y
        for _ in range(4 * _BISECTIONS if is_asymptote.any() else 0):
            middle = (near + far) / 2
            is_left = self.excess(middle) > _NEARLY * start
            near, far = np.where(is_left, middle, near), np.where(is_left, far, middle)
        return np.where(is_asymptote, far, self.ideal)

    def _constant_minimum(self) -> float:
        """Return the best constant. The loss must rise on both sides, to hold a fit in place."""
        y, middle = self.y[self._sample], np.quantile(self.ideal, _QUANTILES)
        points = np.unique(np.r_[middle, self._grid(middle[[0, -1]]).ravel()])
        means = self.row_shares[self._sample] @ self._values(y[:, None], points)
        usual = float(self.row_shares @ self.ideal)
        for target in self.y[~np.isfinite(self._values(self.y, usual))][:1]:
            raise InputError(
                f"the loss is not finite for the target {target:g} and the prediction {usual:g}, "
                "which a constant model would give: it overflows there, or leaves its domain"
            )
        level = means.min() + _ROUNDING * abs(means.min())
        for end, way in ((0, "falls"), (-1, "grows")):
            if means[end] <= level:
                raise InputError(
                    f"the loss has no minimum: it never rises again as the prediction {way}"
                )
        best = int(means.argmin())
        low, high = points[np.clip([best - 2, best + 2], 0, len(points) - 1)]
        minimum = float(_golden_section(self.mean_excess, low, high))
        return min(minimum, float(points[best]), usual, key=self.mean_excess)

    def _rise(self, distances: Floats) -> Floats:
        """Return the excess at these distances from the minima, on the steeper defined side."""
        sides = np.array([self.excess(self.ideal + sign * distances) for sign in (-1, 1)])
        return np.asarray(np.where(sides < np.inf, sides, 0).max(axis=0))

    def _half_widths(self) -> Floats:
        """Return how far from its minimum each row gets the mean excess of the best constant."""
        low, high = (np.full(len(self.y), octave) for octave in _OCTAVES)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_below = self._rise(self._spread * 2**middle) < self._baseline
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return self._spread * 2**high

    def _power(self) -> float:
        far, near = (float(np.median(self._rise(self._widths / part))) for part in (1, 2))
        rises = 0 < near < far < math.inf
        return min(max(math.log2(far / near), _POWERS[0]), _POWERS[1]) if rises else _POWERS[0]

    def _usual_errors(self, predictors: Floats) -> Floats:
        with np.errstate(all="ignore"):
            excess = self.excess(predictors[self._sample], self._sample).clip(0, 1e300)
        # Gross errors would swell the mean, and rows that are met exactly empty the median.
        mean = float(excess.mean())
        median = float(np.partition(excess, len(excess) // 2)[len(excess) // 2])
        usual = min(max(_MEAN_OVER_MEDIAN * median, _LEAST_SHARE * mean), mean)
        share = min(usual / (self._baseline or 1), 1)
        return np.asarray(self._widths * max(share ** (1 / self.power), _ROUNDING))

    def excess(self, predictors: Any, rows: Any = slice(None)) -> Floats:
        return self._values(self.y[rows], predictors) - self._least[rows]

    def _secants(self, errors: Floats) -> Floats:
        with np.errstate(all="ignore"):
            slopes = self._dual(self.y, self.ideal + errors, True).derivatives[0] / errors
        return np.where(np.isfinite(slopes), np.maximum(slopes, 0), 0)

    def _floor_weights(self, weights: Floats) -> Floats:
        """Give a row where the loss is flat a trace of the weight that its width suggests."""
        traces = 1e-9 * (self._baseline or 1) / self._widths / self._widths
        return np.clip(np.maximum(weights, traces), 1e-300, 1e300)

    def working(self, predictors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        errors = predictors - self.ideal
        sizes = np.maximum(np.abs(errors), smoothing * self._usual_errors(predictors))
        return self.ideal, self._floor_weights(self._secants(np.copysign(sizes, errors)))

    def _first_noise(self) -> Noise:
        weights = self._floor_weights(self._secants(self._widths) + self._secants(-self._widths))
        return self._noise_at(np.full(len(self.y), self.best_constant), (self.ideal, weights))

    def dispersion_at(self, predictors: Floats) -> float:
        """Return the slopes' variance over the mean curvature, as in the sandwich covariance."""
        # A loss that is steeper than a square changes its slope within a shorter distance.
        steps = self._usual_errors(predictors) * min(2 / self.power, 1) ** 2
        with np.errstate(all="ignore"):
            below, here, above = (self.excess(predictors + side * steps) for side in (-1, 0, 1))
            shares = self.row_shares * np.isfinite(below + above)
            slopes, bends = np.nan_to_num([(above - below) / 2, above - 2 * here + below], posinf=0)
            ratio = float((shares * slopes) @ (slopes / (shares @ bends)))
        return ratio if 0 < ratio < math.inf else self.power * self.mean_excess(predictors)
