"""This module draws starts for a template's parameters, at the scales that the table suggests."""

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.expression.program import constants_in, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.spec.known_form import BoundForm

# A constant mostly has the units of a small power of a column, and at times of the target.
_COLUMN_POWERS = (0, 0, 0, 0, 1, 1, 1, -1, -1, -1, 2, -2, -3)
_TARGET_POWERS, _NUMBER_POWERS = (0, 0, 0, 0, 0, 1, -1), (0, 0, 1, -1)
_SPREADS = (0.3, 1.0, 1.0, 3.0)
# These shares of the starts are negative, are a column's value as a peak's centre is, and lie
# around the user's start.
_NEGATIVE, _POSITIONS, _NEAR_GIVEN = 0.3, 0.2, 0.6
# A good fit's neighbours have about this many parameters drawn afresh.
_REDRAWN = 1.5


def _around(values: Floats, rng: np.random.Generator, negative: float = _NEGATIVE) -> Floats:
    factors = np.exp(rng.normal(0, rng.choice(_SPREADS, (*values.shape[:-1], 1)), values.shape))
    return np.asarray(values * np.where(rng.random(values.shape) < negative, -factors, factors))


def by_scale(
    template: Template,
    X: Floats,
    y: Floats,
    pairs: NDArray[np.intp],
    rng: np.random.Generator,
    positions: float = _POSITIONS,
) -> Floats:
    """Draw a value for each of the `pairs` [2, ...] of rows, at the scale that they suggest."""
    first, second = pairs
    shape = pairs.shape[1:]
    used = [index for index in variables_in(template.program) if index < X.shape[1]]
    position = apart = np.ones(shape)
    if used:
        columns = rng.choice(used, shape)
        position, apart = X[first, columns], (X[first, columns] - X[second, columns]) / 2
    length = np.where(rng.random(shape) < 0.5, position, apart)
    length, height = (np.where(size != 0, np.abs(size), 1) for size in (length, y[first]))
    sizes = length ** rng.choice(_COLUMN_POWERS, shape)
    sizes *= height ** rng.choice(_TARGET_POWERS, shape)
    # A number such as Boltzmann's constant sets the units of a parameter beside it.
    if numbers := [*filter(None, map(abs, constants_in(template.program)))]:
        sizes *= rng.choice(numbers, shape) ** rng.choice(_NUMBER_POWERS, shape)
    return np.where(rng.random(shape) < positions, position, _around(sizes, rng))


@np.errstate(all="ignore")
def within(ranges: Floats | None, values: Floats, rng: np.random.Generator) -> Floats:
    values = np.nan_to_num(values).clip(-1e300, 1e300)
    if ranges is None:
        return values
    low, high = ranges.T
    between = low + (high - low) * rng.random(values.shape)
    folded = np.where(low > -np.inf, low + np.abs(values), high - np.abs(values))
    inside = np.where(np.isfinite(between), between, folded)
    return np.where((low <= values) & (values <= high), values, inside)


class Starts:
    def __init__(self, form: BoundForm, rows: Dataset, rng: np.random.Generator) -> None:
        self._form, self._rng, self._rows = form, rng, rows

    def drawn(self, count: int, parents: Floats) -> Floats:
        """Draw starts [count, parameters], about half of them near the `parents` if any exist."""
        rng, given = self._rng, self._form.starts
        shape = count, len(given)
        with np.errstate(all="ignore"):
            near = _around(np.broadcast_to(given, shape), rng, negative=0.05)
            is_near = (np.abs(given) > 0) & (rng.random((count, 1)) < _NEAR_GIVEN)
            pairs = rng.integers(len(self._rows), size=(2, *shape))
            scaled = by_scale(self._form.template, self._rows.X, self._rows.y, pairs, rng)
            values = np.where(is_near, near, scaled)
            if len(parents):
                nonlinear = max(self._form.template.are_linear.count(False), 2)
                is_kept = rng.random(shape) > _REDRAWN / nonlinear
                is_kept &= rng.random((count, 1)) < 0.5
                values = np.where(is_kept, parents[rng.integers(len(parents), size=count)], values)
            return within(self._form.ranges, values, rng)
