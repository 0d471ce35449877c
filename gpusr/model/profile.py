"""This module judges trial values of a quantity that depends on a model's parameters.

The profile likelihood gives the shape of the quantity's distribution, and the model's covariance
gives its scale, since that allows for all that is known of the noise. Under plain least squares,
this is the textbook's profile t.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.model.estimates import lengths
from gpusr.model.record import Record

Miss = Callable[[Floats, float], tuple[float, Floats]]
"""A `Miss` takes parameters [groups, parameters] and a trial value of the quantity.

It returns a number that is zero where they agree, and its derivatives by the parameters.
"""

# With more fitted numbers, or with relative errors below this, the linear error serves.
_MOST_NUMBERS, _SMALL_ERROR = 200, 1e-4
# As shares of its linear error: the slack of a miss in each round, at the end, and a tolerable one.
_PENALTY_SHARE, _LAST_SHARE, _TOLERANCE = 0.1, 5e-3, 2e-4
_ROUNDS, _MOST_STEPS, _RIDGE = 8, 60, 1e-10


class Profile:
    def __init__(self, record: Record, miss: Miss, estimate: float, deviation: float = 0.0) -> None:
        """Allow for an observation with this standard `deviation` within the miss."""
        assert record.estimates
        self._record, self._estimates, self._miss = record, record.estimates, miss
        self._estimate, self._deviation = estimate, deviation
        values, varies = record.estimates.values, record.estimates.varies
        cells = np.arange(values.size).reshape(values.shape)
        _, self._firsts, places = np.unique(
            np.where(varies, cells, cells[0]), return_index=True, return_inverse=True
        )
        self._places = places.reshape(values.shape)
        """The index of each group's parameter among the distinct fitted numbers."""
        self._solved = {estimate: values.ravel()[self._firsts]}

    def error(self, trial: float) -> float:
        """Return the standard error of the miss, by the delta method."""
        estimates = self._estimates
        slopes = self._miss(estimates.values, trial)[1]
        if estimates.scatter.deviation == math.inf:
            return math.inf
        sources = np.einsum("gp,gps->gs", slopes, estimates.factors)
        common, separate = np.hsplit(sources, [int((~estimates.varies).sum())])
        return float(lengths(np.concatenate([common.sum(axis=0), separate.ravel()])))

    @np.errstate(all="ignore")
    def statistic(self, trial: float) -> float:
        """Return Student's t for the trial, with the sign of its miss, or NaN if undefined."""
        miss = self._miss(self._estimates.values, trial)[0]
        if not (miss and math.isfinite(miss)):
            return miss
        if self._unit:
            return math.copysign(self._profiled(trial), miss)
        return float(np.divide(miss, math.hypot(self.error(trial), self._deviation)))

    def _flat(self, slopes: Floats) -> Floats:
        return np.asarray(
            np.bincount(self._places.ravel(), slopes.ravel(), len(self._firsts)), float
        )

    @cached_property
    def _X(self) -> Floats:
        assert self._record.rows
        return self._record.rows.features(len(self._record.variables))

    def _weighted(self, numbers: Floats) -> tuple[Floats, Floats]:
        """Return the weighted outputs on the kept rows, and their derivatives by the numbers."""
        rows = self._record.rows
        assert rows
        places = self._places[np.zeros(len(self._X), int) if rows.groups is None else rows.groups]
        outputs, slopes = self._record.template.jacobian(self._X, numbers[places])
        table, roots = np.zeros((len(outputs), len(numbers))), np.sqrt(rows.weights)
        np.put_along_axis(table, places, slopes, axis=1)
        return outputs * roots, table * roots[:, None]

    @cached_property
    def _scales(self) -> Floats:
        """The change in each number that moves the weighted outputs by 1."""
        sizes = lengths(self._weighted(self._solved[self._estimate])[1].T)
        return np.asarray(1 / np.where(sizes > 0, sizes, 1))

    @cached_property
    def _inverse(self) -> Floats:
        table = self._weighted(self._solved[self._estimate])[1] * self._scales
        return np.linalg.pinv(table, _RIDGE) * self._scales[:, None]

    @cached_property
    def _unit(self) -> float:
        """The noise at which the rows give the model's own error, or 0 if there is no profile."""
        estimates, error = self._estimates, self.error(self._estimate)
        is_wide = (estimates.errors > _SMALL_ERROR * np.abs(estimates.values)).any()
        if not (self._record.rows and is_wide and estimates.count <= _MOST_NUMBERS):
            return 0.0
        slopes = self._flat(self._miss(estimates.values, self._estimate)[1])
        unit = float(error / lengths(slopes @ self._inverse))
        return unit if unit < math.inf and estimates.are_determined.all() else 0.0

    @cached_property
    def _targets(self) -> tuple[Floats, float]:
        """The weighted targets whose best fit is the model, and that fit's sum of squares."""
        rows = self._record.rows
        assert rows
        outputs, table = self._weighted(self._solved[self._estimate])
        residuals = 0 * outputs
        if rows.targets is not None:
            residuals = rows.targets * np.sqrt(rows.weights) - outputs
            residuals -= table @ (self._inverse @ residuals)
        return outputs + residuals, float(np.square(residuals / self._unit).sum())

    @cached_property
    def _bounds(self) -> Floats:
        rows = self._record.rows
        assert rows
        ranges = [rows.bounds.get(name, (-math.inf, math.inf)) for name in self._estimates.names]
        return np.array(ranges)[self._firsts % len(ranges)].T

    def _penalised(self, start: Floats, trial: float, offset: float, slack: float) -> Floats:
        """Fit the numbers to the rows, and to a miss of minus `offset` within the `slack`."""
        from scipy.optimize import least_squares

        scales, unit = self._scales * self._unit, self._unit

        def residuals(moves: Floats) -> Floats:
            numbers = start + scales * moves
            miss = self._miss(numbers[self._places], trial)[0] + offset
            return np.append((self._weighted(numbers)[0] - self._targets[0]) / unit, miss / slack)

        def slopes(moves: Floats) -> Floats:
            numbers = start + scales * moves
            of_miss = self._flat(self._miss(numbers[self._places], trial)[1]) / slack
            return np.nan_to_num(np.vstack([self._weighted(numbers)[1] / unit, of_miss]) * scales)

        low, high = (self._bounds - start) / scales
        zero, bounds = np.zeros(len(start)), (low.clip(max=0), high.clip(0))
        if not np.isfinite(residuals(zero)).all():
            return start
        fit = least_squares(residuals, zero, slopes, bounds, "dogbox", 1e-7, max_nfev=_MOST_STEPS)
        return np.asarray(start + scales * fit.x)

    def _profiled(self, trial: float) -> float:
        """Return the root of the rise in χ² at the trial, by the method of multipliers."""
        known = (t for t in self._solved if (t - self._estimate) * (trial - t) >= 0)
        numbers = self._solved[min(known, key=lambda t: abs(t - trial))]
        offset = 0.0
        for _ in range(1 if self._deviation else _ROUNDS):
            slopes = self._flat(self._miss(numbers[self._places], trial)[1])
            error = self._unit * float(lengths(slopes @ self._inverse))
            slack = self._deviation or _PENALTY_SHARE * error
            numbers = self._penalised(numbers, trial, offset, slack)
            offset += (miss := self._miss(numbers[self._places], trial)[0])
            if abs(miss) <= _TOLERANCE * error:
                break
        self._solved[trial] = numbers
        targets, least = self._targets
        rise = np.square((self._weighted(numbers)[0] - targets) / self._unit).sum() - least
        # A miss that the rounds leave means that no parameters give the trial.
        left = np.divide(miss, self._deviation or _LAST_SHARE * error)
        return math.hypot(math.sqrt(max(rise, 0)), left)
