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
from gpusr.model.least_squares import least_squares
from gpusr.model.record import Record

Miss = Callable[[Floats, float], tuple[float, Floats]]
"""A `Miss` takes parameters [groups, parameters] and a trial value of the quantity.

It returns a number that is zero where they agree, and its derivatives by the parameters.
"""

# With more fitted numbers, or with relative errors below this, the linear error serves.
_MOST_NUMBERS, _SMALL_ERROR = 200, 1e-4
# As shares of its linear error: the slack of a miss in each round, at the end, and a tolerable one.
_PENALTY_SHARE, _LAST_SHARE, _TOLERANCE = 0.1, 5e-3, 2e-4
_ROUNDS, _RIDGE = 8, 1e-10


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
            return math.copysign(self._profiled(trial, miss), miss)
        return self._linear(trial, miss)

    def _linear(self, trial: float, miss: float) -> float:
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

    def _penalised(
        self, start: Floats, trial: float, offset: float, slack: float
    ) -> tuple[Floats, bool]:
        """Fit the numbers to the rows, and to a miss of minus `offset` within the `slack`."""

        def linearised(numbers: Floats) -> tuple[Floats, Floats]:
            outputs, table = self._weighted(numbers)
            miss, slopes = self._miss(numbers[self._places], trial)
            residuals = np.append(
                (self._targets[0] - outputs) / self._unit, -(miss + offset) / slack
            )
            return residuals, np.vstack([table / self._unit, self._flat(slopes) / slack])

        are_linear = np.array(self._record.template.are_linear)
        return least_squares(
            linearised, start, are_linear[self._firsts % len(are_linear)], self._bounds
        )

    def _profiled(self, trial: float, first_miss: float) -> float:
        """Return the root of the rise in χ² at the trial, by the method of multipliers."""
        known = (t for t in self._solved if (t - self._estimate) * (trial - t) >= 0)
        numbers = self._solved[min(known, key=lambda t: abs(t - trial))]
        offset, usual = 0.0, self.error(self._estimate)
        for _ in range(1 if self._deviation else _ROUNDS):
            slopes = self._flat(self._miss(numbers[self._places], trial)[1])
            error = self._unit * float(lengths(slopes @ self._inverse))
            # At the edge of a function's domain, its slope may be zero or infinite.
            error = min(error if error > 0 else usual, abs(first_miss) + usual)
            slack = self._deviation or _PENALTY_SHARE * error
            numbers, has_converged = self._penalised(numbers, trial, offset, slack)
            offset += (miss := self._miss(numbers[self._places], trial)[0])
            if abs(miss) <= _TOLERANCE * error:
                break
        targets, least = self._targets
        rise = np.square((self._weighted(numbers)[0] - targets) / self._unit).sum() - least
        # A miss that the rounds leave means that no parameters give the trial.
        root = math.hypot(math.sqrt(max(rise, 0)), miss / (self._deviation or _LAST_SHARE * error))
        if not has_converged and abs(miss) < _PENALTY_SHARE * abs(first_miss):
            # The fit has stalled on its way to the best parameters that give the trial.
            return min(abs(self._linear(trial, first_miss)), root)
        self._solved[trial] = numbers
        return root
