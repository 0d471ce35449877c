"""Values from which to fit a template's parameters, at the scales that the table suggests."""

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.spec.known_form import BoundForm

# A constant mostly has the units of a small power of a column, and at times of the target.
_COLUMN_POWERS, _TARGET_POWERS = (
    (0, 0, 0, 0, 1, 1, 1, -1, -1, -1, 2, -2, -3),
    (0, 0, 0, 0, 0, 1, -1),
)
_SPREADS = (0.3, 1.0, 1.0, 3.0)
# The shares that are negative, that are a column's value as a peak's centre is, and that lie
# around the user's start.
_NEGATIVE, _POSITIONS, _NEAR_GIVEN = 0.3, 0.2, 0.6
# A good fit's neighbours have about so many parameters drawn afresh.
_REDRAWN = 1.5


class Starts:
    def __init__(self, form: BoundForm, rows: Dataset, rng: np.random.Generator) -> None:
        self._form, self._rng, self._y = form, rng, rows.y
        used = [index for index in variables_in(form.template.program) if index < rows.X.shape[1]]
        self._X = rows.X[:, used] if used else np.ones((len(rows), 1))

    def _by_scale(self, shape: tuple[int, int]) -> Floats:
        rng, X = self._rng, self._X
        columns, (one, other) = (
            rng.integers(X.shape[1], size=shape),
            rng.integers(len(X), size=(2, *shape)),
        )
        position = X[one, columns]
        length = np.where(rng.random(shape) < 0.5, position, (position - X[other, columns]) / 2)
        length, height = (np.where(each != 0, np.abs(each), 1) for each in (length, self._y[one]))
        sizes = length ** rng.choice(_COLUMN_POWERS, shape) * height ** rng.choice(
            _TARGET_POWERS, shape
        )
        return np.where(rng.random(shape) < _POSITIONS, position, self._around(sizes))

    def _around(self, values: Floats, negative: float = _NEGATIVE) -> Floats:
        rng = self._rng
        factors = np.exp(rng.normal(0, rng.choice(_SPREADS, (len(values), 1)), values.shape))
        return np.asarray(values * np.where(rng.random(values.shape) < negative, -factors, factors))

    def within_ranges(self, values: Floats) -> Floats:
        values = np.nan_to_num(values).clip(-1e300, 1e300)
        if self._form.ranges is None:
            return values
        low, high = self._form.ranges.T
        between = low + (high - low) * self._rng.random(values.shape)
        folded = np.where(low > -np.inf, low + np.abs(values), high - np.abs(values))
        inside = np.where(np.isfinite(between), between, folded)
        return np.where((low <= values) & (values <= high), values, inside)

    def drawn(self, count: int, parents: Floats) -> Floats:
        """[count, parameters]. Half are neighbours of the `parents`, if there are any."""
        rng, given = self._rng, self._form.starts
        shape = count, len(given)
        with np.errstate(all="ignore"):
            near = self._around(np.broadcast_to(given, shape), negative=0.05)
            is_near = (np.abs(given) > 0) & (rng.random((count, 1)) < _NEAR_GIVEN)
            values = np.where(is_near, near, self._by_scale(shape))
            if len(parents):
                nonlinear = max(self._form.template.are_linear.count(False), 2)
                is_kept = (rng.random(shape) > _REDRAWN / nonlinear) & (
                    rng.random((count, 1)) < 0.5
                )
                values = np.where(is_kept, parents[rng.integers(len(parents), size=count)], values)
            return self.within_ranges(values)

    def oddness(self, values: Floats) -> Floats:
        """Of equal fits, the user expects that near the starts, or with small, positive values."""
        given = self._form.starts
        with np.errstate(all="ignore"):
            distances = np.abs(np.log(np.abs(values / given))).clip(max=50) + (values * given < 0)
        plain = (values < 0) + np.log1p(np.abs(values)) / 100
        return np.asarray(np.where(np.abs(given) > 0, distances, plain).sum(axis=1))
