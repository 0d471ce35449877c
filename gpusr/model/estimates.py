"""This module holds the values and the covariance of fitted constants, and computes intervals."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats
from gpusr.expression.template import Places, Template
from gpusr.spec.likelihoods.base import Scatter

_ROWS_AT_ONCE = 16_384


def t_quantile(level: float, degrees: float) -> float:
    """Return the half width of the central interval of Student's t that has this probability."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, (1 - level) / 2))


def parameter_names(count: int, taken: Collection[str]) -> tuple[str, ...]:
    """Return b1, b2 and so on, with another prefix if a column has one of those names."""
    for prefix in ("b", "c", "k", "p", "theta"):
        if {*(names := tuple(f"{prefix}{i + 1}" for i in range(count)))}.isdisjoint(taken):
            return names
    return tuple(name + "_" * max(map(len, taken)) for name in names)


def lengths(vectors: Floats) -> Floats:
    """Return the Euclidean norms along the last axis, with no square that could overflow."""
    return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0))


def _count_interval(
    means: Floats, errors: Floats, quantile: float, deviation: float
) -> tuple[Floats, Floats]:
    """Return bounds on the mean of a count if `deviation` is zero, or else on a new count.

    The bounds on the mean are symmetric in its logarithm, and those on a count in its square root.
    """
    if not deviation:
        factors = np.exp(quantile * np.where(errors > 0, errors / means, 0))
        return means / factors, means * factors
    # Anscombe's offset, in units of the dispersion, corrects the square root for small counts.
    dispersion = deviation * deviation
    roots = np.sqrt(means + dispersion / 8)
    offset = 3 / 8 * dispersion
    reach = quantile * np.hypot(errors / roots, deviation) / 2
    return np.maximum(np.maximum(roots - reach, 0) ** 2 - offset, 0), (roots + reach) ** 2 - offset


@dataclass(frozen=True, eq=False)
class Estimates:
    """`Estimates` holds a formula's fitted constants, their covariance and the noise.

    A table without groups counts as one group.
    """

    names: tuple[str, ...]
    places: Places
    varies: NDArray[np.bool_]
    """Whether each parameter has a value for each group, [parameters]."""
    values: Floats
    """The fitted values, [groups, parameters]."""
    factors: Floats
    """The factor F of each group's covariance F Fᵀ, [groups, parameters, parameters].

    Each column is an independent source of error. The first columns, one for each shared parameter,
    are common to all groups. An interval from the covariance itself would lose twice as many
    digits.
    """
    are_determined: NDArray[np.bool_]
    """Whether the data determine each value, [groups, parameters]."""
    scatter: Scatter
    is_of_counts: bool = False
    """Whether an observation's standard deviation is the scatter's times the root of its mean."""
    levels: Floats | None = None
    """Each group's standard deviation over the scatter's, if the groups differ."""
    gap_level: float = 1.0
    """The same for the rows in which the formula reads a fill value."""

    @classmethod
    def without_errors(
        cls, places: Places, names: tuple[str, ...], values: Floats, varies: NDArray[np.bool_]
    ) -> "Estimates":
        factors = np.full((*values.shape, len(names)), np.nan)
        unknown = Scatter(math.nan, math.inf, math.nan)
        return cls(names, places, varies, values, factors, np.ones(values.shape, np.bool_), unknown)

    @property
    def has_errors(self) -> bool:
        return not math.isnan(self.scatter.deviation)

    @cached_property
    def errors(self) -> Floats:
        return np.where(self.are_determined, lengths(self.factors), np.inf)

    @property
    def count(self) -> int:
        """The number of values that were fitted."""
        return int(np.where(self.varies, len(self.values), 1).sum())

    def of_rows(self, groups: Codes | None) -> Floats:
        return np.asarray(self.values[0 if groups is None else groups])

    def deviation_at(self, means: Any, groups: Any = 0) -> Any:
        """Return the standard deviation of observations that have these means."""
        deviation, floor, _ = self.scatter
        if self.is_of_counts:
            return deviation * np.sqrt(np.maximum(means, 0))
        level = 1 if self.levels is None else self.levels[groups]
        return deviation * level * (np.hypot(means, floor) if floor < math.inf else 1)

    def interval(
        self,
        template: Template,
        X: Floats,
        groups: Codes | None,
        level: float,
        of_curve: bool,
        further: Floats | float = 0.0,
        has_gap: Any = False,
    ) -> tuple[Floats, Floats]:
        """Return lower and upper bounds on the curve, or on a new observation, at each row.

        The delta method takes the curve to be linear in the constants, within their errors. The
        curve also has the `further` standard errors, and `has_gap` marks the rows with fill values.
        """
        deviation, floor, degrees = self.scatter
        centres, errors = np.empty((2, len(X)))
        with np.errstate(all="ignore"):
            for first in range(0, len(X), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                group: Any = 0 if groups is None else groups[rows]
                centres[rows], slopes = template.jacobian(X[rows], self.values[group])
                errors[rows] = lengths((slopes[:, None] @ self.factors[group])[:, 0])
            errors, quantile = np.hypot(errors, further), t_quantile(level, degrees)
            if self.is_of_counts:
                return _count_interval(centres, errors, quantile, 0 if of_curve else deviation)
            noise = deviation * (1 if self.levels is None else self.levels[groups])
            noise = noise * np.where(has_gap, self.gap_level, 1)
            if of_curve or floor == math.inf:
                reach = quantile * np.hypot(
                    errors, 0 if of_curve and deviation < math.inf else noise
                )
                return centres - reach, centres + reach
            reach = quantile * np.hypot(errors / np.hypot(centres, floor), noise)
            centres = np.arcsinh(centres / floor)
            return floor * np.sinh(centres - reach), floor * np.sinh(centres + reach)
