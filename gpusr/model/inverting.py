"""This module finds the value of a feature at which a model gives a wanted prediction."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpusr.data.labels import Codes
from gpusr.data.times import read_times
from gpusr.errors import InputError, unknown_name
from gpusr.expression.derivatives import Dual, differentiated
from gpusr.expression.reference import Floats
from gpusr.model.bands import checked_estimates
from gpusr.model.profile import Profile
from gpusr.model.quantities import Opinion, Quantity, checked_at, quantity
from gpusr.model.record import Record

_POINTS, _LISTED = 1001, 4
# Beyond the training range, a solution is looked for at these multiples of its width.
_REACHES = np.geomspace(1e-3, 1e3, _POINTS)
# A change of sign is a pole or a jump if the formula there misses by this share of those beside it.
_JUMP = 1e-6


def _number(value: Any, what: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def column_to_solve_for(record: Record, variable: str | None, at: Mapping[str, Any]) -> int:
    features = record.encoding.features
    used = {features[i].name: i for i in record.used_columns if features[i].code is None}
    if not used:
        raise InputError(f"the formula {record.text()} has no feature to solve for")
    if variable is not None and variable not in used:
        raise unknown_name("feature of the formula", variable, used)
    if variable in at:
        raise InputError(f"{variable!r} is to be solved for, so at cannot give it")
    left = [name for name in used if name not in at] if variable is None else [variable]
    if len(left) != 1:
        raise InputError(
            f"of {', '.join(used)}, name one to solve for in variable, and give the others in at"
        )
    return used[left[0]]


def _row(record: Record, column: int, at: Mapping[str, Any]) -> tuple[Floats, Codes | None]:
    """Return the features that `at` gives, with NaN for the others, and its group."""
    encoding, given = record.encoding, {}
    for name, value in at.items():
        if name not in encoding.inputs:
            raise InputError(f"at: {unknown_name('column', name, encoding.inputs)}")
        is_label = name in encoding.labels
        if clock := encoding.clocks.get(name):
            value = clock.counts(read_times(np.array([value], object), name), name)[0]
        cells = encoding.codes(name, [value]) if is_label else np.array([_number(value, name)])
        if not (is_label and cells[0] < 0):
            given[encoding.inputs.index(name)] = cells
    needed = {*record.used_inputs} - {*given, encoding.features[column].column}
    if needed:
        names = ", ".join(repr(encoding.inputs[index]) for index in sorted(needed))
        raise InputError(f"the formula also depends on {names}: give a value in at")
    return encoding.encoded(given, 1, range(len(record.variables)))


class _Equation:
    """An `_Equation` sets a form's prediction equal to a target, along one column of a row."""

    def __init__(
        self, record: Record, target: float, column: int, row: tuple[Floats, Codes | None]
    ) -> None:
        assert record.estimates
        self._record, self._estimates, self._target = record, record.estimates, target
        self._column, (self._row, self._groups) = column, row
        self._group = 0 if self._groups is None else int(self._groups[0])

    @np.errstate(all="ignore")
    def _along(self, trials: Any) -> Dual:
        known = np.append(self._row[0], self._estimates.values[self._group])
        outputs, slopes = differentiated(
            self._record.template.program,
            lambda i: Dual(trials, {0: 1.0}) if i == self._column else Dual(known[i], {}),
        )
        return Dual(outputs - self._target + np.zeros(np.shape(trials)), slopes)

    def solutions(self, grid: Floats) -> list[float]:
        from scipy.optimize import brentq

        def miss(trial: float) -> float:
            return float(np.nan_to_num(self._along(np.float64(trial)).value))

        misses = self._along(grid).value
        signs = np.sign(np.where(np.isfinite(misses), misses, np.nan))
        found = grid[signs == 0].tolist()
        for place in np.flatnonzero(signs[:-1] * signs[1:] < 0):
            low, high = grid[place : place + 2]
            root = brentq(miss, low, high, xtol=1e-14 * (high - low), disp=False)
            if abs(miss(root)) <= _JUMP * np.abs(misses[place : place + 2]).max():
                found.append(float(root))
        return sorted(found)

    def solutions_below(self, start: float, width: float) -> list[float]:
        """Follow the curve down from `start` for as long as it is monotonic, and so has no pole."""
        grid = np.append(start, start - width * _REACHES)
        with np.errstate(invalid="ignore"):
            signs = np.sign(np.diff(self._along(grid).value))
        return self.solutions(grid[: 1 + int(np.cumprod(signs == signs[0]).sum())][::-1])

    def span(self, grid: Floats, name: str) -> str:
        """Return a sentence on the predictions that the form gives along the grid."""
        outputs = self._along(grid).value + self._target
        if self._record.classes or not len(outputs := outputs[np.isfinite(outputs)]):
            return ""
        ends = f"{name} = {grid[0]:g} and {grid[-1]:g}"
        return f". Between {ends}, it spans {outputs.min():.4g} to {outputs.max():.4g}"

    def slope(self, at: float) -> float:
        return float(self._along(np.float64(at)).derivatives.get(0, 0.0))

    def _miss(self, values: Floats, trial: float) -> tuple[float, Floats]:
        row, slopes = self._row.copy(), np.zeros(values.shape)
        row[0, self._column] = trial
        outputs, slopes[self._group] = self._record.template.jacobian(row, values[self._group])
        return float(outputs[0]) - self._target, slopes

    def opinion(
        self, probability: float, value: float, near: float, direction: float, is_observed: bool
    ) -> Opinion:
        """Return the form's opinion, whose profile starts `near` its `value`, which may be NaN."""
        estimates = self._estimates
        deviation = estimates.deviation_at(self._target, self._group) if is_observed else 0.0
        profile = Profile(self._record, self._miss, near, deviation)
        with np.errstate(all="ignore"):
            error = np.divide(math.hypot(profile.error(near), deviation), abs(self.slope(near)))
        freedom = estimates.scatter.degrees_of_freedom
        return Opinion(probability, value, float(np.nan_to_num(error)), profile, direction, freedom)


def _grids(low: float, high: float) -> tuple[Floats, Floats]:
    """Return points within a range, and on both sides of it, where positive ones stay so."""
    width = high - low or abs(high) or 1.0
    near_ends = (high - low) * np.geomspace(1e-12, 1e-3, _POINTS // 10)
    within = np.concatenate([np.linspace(low, high, _POINTS), low + near_ends])
    below = low - width * _REACHES if low < 0 else low * np.geomspace(1e-9, 1, _POINTS)
    return np.unique(within), np.unique([*below, *within, *(high + width * _REACHES)])


def inverted(
    record: Record,
    target: Any,
    variable: str | None,
    at: Mapping[str, Any] | None,
    within: Any,
    level: Any,
    of: Any,
    forms: Any,
) -> Quantity:
    """Solve within the training range, or else as near it as can be, unless `within` is given."""
    checked_estimates(record, level, of, forms)
    wanted = target = _number(target, "the prediction to invert")
    if record.classes:
        if not 0 < target < 1 or of != "curve":
            raise InputError("a classifier inverts a probability above 0 and below 1, on its curve")
        target = math.log(target / (1 - target))
    column = column_to_solve_for(record, variable, at := checked_at(at))
    name, row = record.variables[column], _row(record, column, at)
    ends = next((ends for feature, *ends in record.ranges if feature == name), [-1.0, 1.0])
    if within is not None:
        ends = [_number(end, "each end of within") for end in np.ravel(within).tolist()]
        if not (len(ends) == 2 and ends[0] < ends[1]):
            raise InputError(f"within must be a low and a high end, not {within!r}")
    inner, outer = _grids(*ends)
    equation = _Equation(record, target, column, row)
    if len(values := equation.solutions(inner)) > 1:
        listed = ", ".join(f"{value:.6g}" for value in values[:_LISTED])
        listed += ", ..." if values[_LISTED:] else ""
        raise InputError(f"the formula gives {wanted:g} at {name} = {listed}: choose with within")
    if within is None and not values:
        # A reading just below a blank has a negative solution.
        values = equation.solutions(outer) or equation.solutions_below(ends[0], ends[1] - ends[0])
    if not values:
        span = "" if within is None else f" for {name} from {ends[0]:g} to {ends[1]:g}"
        raise InputError(f"the formula never gives {wanted:g}{span}{equation.span(inner, name)}")
    value = min(values, key=lambda each: max(ends[0] - each, each - ends[1]))
    settings = math.copysign(1, equation.slope(value)), of == "observation"
    opinions = []
    for form in record.alternatives if forms == "all" else ():
        rival = _Equation(form, target, column, row)
        found = rival.solutions(outer) or rival.solutions_below(ends[0], ends[1] - ends[0])
        own = min(found, key=lambda each: abs(each - value), default=math.nan)
        near = value if math.isnan(own) else own
        opinions.append(rival.opinion(form.probability, own, near, *settings))
    return quantity(value, opinions or [equation.opinion(1, value, value, *settings)], float(level))
