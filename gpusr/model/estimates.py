"""What a fit knows of a formula's constants: their values, their covariance, and the noise."""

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
    """The half width that holds this share of Student's t."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, (1 - level) / 2))


def parameter_names(count: int, taken: Collection[str]) -> tuple[str, ...]:
    """b1, b2 and so on, with another letter if a column has one of those names."""
    for prefix in ("b", "c", "k", "p", "theta"):
        if {*(names := tuple(f"{prefix}{i + 1}" for i in range(count)))}.isdisjoint(taken):
            return names
    return tuple(name + "_" * max(map(len, taken)) for name in names)


def lengths(vectors: Floats) -> Floats:
    """Along the last axis, with no square that could overflow."""
    return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0))


def _count_interval(
    means: Floats, errors: Floats, quantile: float, deviation: float
) -> tuple[Floats, Floats]:
    """For the curve it is even in the logarithm. A count's scatter is even in its square root."""
    if not deviation:
        factors = np.exp(quantile * np.where(errors > 0, errors / means, 0))
        return means / factors, means * factors
    # Anscombe's offset, in units of the dispersion, suits the root to small counts.
    dispersion = deviation * deviation
    roots, offset = np.sqrt(means + dispersion / 8), 3 / 8 * dispersion
    reach = quantile * np.hypot(errors / roots, deviation) / 2
    return np.maximum(np.maximum(roots - reach, 0) ** 2 - offset, 0), (roots + reach) ** 2 - offset


@dataclass(frozen=True, eq=False)
class Estimates:
    """A table without groups is one group."""

    names: tuple[str, ...]
    places: Places
    varies: NDArray[np.bool_]
    """[parameters]. It marks those that have a value for each group."""
    values: Floats
    """[groups, parameters]"""
    factors: Floats
    """[groups, parameters, parameters], so that a group's covariance is F Fᵀ.

    A column is an independent error. The first, one for each shared parameter, are common to all
    groups. The covariance itself would lose twice the digits in an interval.
    """
    are_determined: NDArray[np.bool_]
    """[groups, parameters]"""
    scatter: Scatter
    is_of_counts: bool = False
    """An observation's deviation is then that of the scatter times the root of its mean."""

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
        """How many numbers were fitted."""
        return int(np.where(self.varies, len(self.values), 1).sum())

    def of_rows(self, groups: Codes | None) -> Floats:
        return np.asarray(self.values[0 if groups is None else groups])

    def interval(
        self, template: Template, X: Floats, groups: Codes | None, level: float, of_curve: bool
    ) -> tuple[Floats, Floats]:
        """By the delta method: the curve is linear in the constants, within their errors."""
        deviation, floor, degrees = self.scatter
        centres, errors = np.empty((2, len(X)))
        with np.errstate(all="ignore"):
            for first in range(0, len(X), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                own: Any = 0 if groups is None else groups[rows]
                centres[rows], slopes = template.jacobian(X[rows], self.values[own])
                errors[rows] = lengths((slopes[:, None] @ self.factors[own])[:, 0])
            quantile = t_quantile(level, degrees)
            if self.is_of_counts:
                return _count_interval(centres, errors, quantile, 0 if of_curve else deviation)
            if of_curve or floor == math.inf:
                own_error = 0 if of_curve and deviation < math.inf else deviation
                reach = quantile * np.hypot(errors, own_error)
                return centres - reach, centres + reach
            reach = quantile * np.hypot(errors / np.hypot(centres, floor), deviation)
            centres = np.arcsinh(centres / floor)
            return floor * np.sinh(centres - reach), floor * np.sinh(centres + reach)
