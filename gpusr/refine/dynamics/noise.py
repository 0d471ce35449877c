"""This module holds the noise of a series, and whitens the defects of a system under it.

A *defect* is a row's states, less those that the system reaches from the row before. Measurements
have errors, and between rows the states may be disturbed. Each of those has a part that is even and
parts that grow with the state. The defects then have a banded covariance, so a likelihood takes a
time in proportion to the rows, and has the true states integrated out.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.series import Series
from gpusr.expression.reference import Floats
from gpusr.refine.dynamics.slopes import MEDIAN_DEVIATION

EVEN, COUNTED, RELATIVE, DISTURBANCE, RELATIVE_DISTURBANCE = range(5)
# Each part's variance follows this power of the state.
_POWERS = np.array([0, 1, 2, 0, 2])[:, None, None]
# No measurement counts as more precise than this share of its state's spread.
_LEAST_ERROR = 1e-5
# A state that was not measured has this many times the usual variance, around its last estimate.
_UNKNOWN = 1e4
_JITTER = 1e-14
# An error is gross beyond so many standard deviations, if it is so many times its neighbours'.
_GROSS, _ISOLATED, _GROSS_COST = 5.0, 3.0, 5.0
# Gross errors inflate the fitted standard deviation. Down to this share of it, twice a robust
# estimate stands in.
_LEAST_SHARE = 0.3
_PROBES, _ITERATIONS, _ACCELERATION, _LONGEST_STEP = 8, 12, 1.6, 3.0


class NoiseKind(NamedTuple):
    parts: tuple[int, ...]
    is_shared: bool = False
    """Whether all states have the same errors of measurement."""


FULL = NoiseKind((EVEN, COUNTED, RELATIVE, DISTURBANCE, RELATIVE_DISTURBANCE))


class Noise:
    def __init__(
        self, series: Series, states: Floats, sizes: Floats, gross: Floats, looseness: float = 1
    ) -> None:
        """Take the variance of each part for each state, [parts, states], around these states.

        `gross` has the square of each gross error, and zero for the other measurements.
        """
        self.gross = gross
        self.series, self.states, self.sizes = series, states, sizes
        squares, is_measured = states * states, series.is_measured
        self.scales = np.sqrt(squares.mean(axis=0)) + (~states.any(axis=0))
        """The RMS size of each state."""
        spreads = np.maximum(states.std(axis=0), _LEAST_ERROR * self.scales)
        self.floors = np.square(_LEAST_ERROR * spreads)
        parts = sizes[:, None] * np.abs(states) ** _POWERS
        parts[EVEN] = np.maximum(parts[EVEN] + self.floors, series.rounding_errors**2)
        self.parts, self.errors = parts[:DISTURBANCE], parts[:DISTURBANCE].sum(axis=0)
        """The variance of a measurement of each state at each row, by part and in all."""
        self.disturbances = series.lengths[:, None] * parts[DISTURBANCE:, 1:].sum(axis=0)
        usual = (self.errors.mean(axis=0) + self.disturbances.mean(axis=0)) / self.scales**2
        unknown = looseness * _UNKNOWN * usual.max() * self.scales**2
        self.variances = np.where(is_measured, self.errors + gross, ~series.is_exact * unknown)
        self.offset = float(np.isnan(series.values).sum(axis=0) @ np.log(unknown)) / 2
        self.offset -= _GROSS_COST * np.count_nonzero(gross)
        """What unknown states add to the log determinant, less the cost of the gross errors."""


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return matrices @ vectors if matrices.shape[1] > 1 else matrices * vectors


class Whitening:
    """A `Whitening` factors the covariance of the defects, given each interval's Jacobian."""

    def __init__(self, noise: Noise, transitions: Floats) -> None:
        from scipy.linalg.lapack import dpbtrf

        self.noise, self.transitions = noise, transitions
        intervals, states, _ = transitions.shape
        self._is_linked = is_linked = noise.series.are_linked[:, None, None]
        carried, diagonal = transitions * noise.variances[:-1, None], np.arange(states)
        # Each column has its block on the diagonal, the block below that, and zeros.
        columns = np.zeros((intervals, 3 * states, states))
        columns[:, :states] = _times(carried, transitions.transpose(0, 2, 1))
        own = np.where(is_linked[:, 0], noise.variances[1:] + noise.disturbances, 1)
        columns[:, diagonal, diagonal] = (columns[:, diagonal, diagonal] + own) * (1 + _JITTER)
        columns[:-1, states : 2 * states] = -carried[1:] * is_linked[:-1]
        band = columns[:, diagonal[:, None] + np.arange(2 * states), diagonal[:, None]]
        self._factor, failure = dpbtrf(band.reshape(-1, 2 * states).T, lower=1)
        if failure or not np.isfinite(self._factor[0]).all():
            raise np.linalg.LinAlgError
        self.log_determinant = float(np.log(self._factor[0]).sum()) - noise.offset
        """Half of the log determinant of the covariance."""

    def whitened(self, defects: Floats) -> Floats:
        """Return defects [intervals, states, columns] as independent rows of unit variance."""
        from scipy.linalg.lapack import dtbtrs

        flat = defects.reshape(self._factor.shape[1], -1)
        return np.asarray(dtbtrs(self._factor, flat, "L")[0] if flat.size else flat)

    def multipliers(self, whitened: Floats) -> tuple[Floats, Floats]:
        """Return the measurements' errors and the disturbances, each over its variance."""
        from scipy.linalg.lapack import dtbtrs

        solved = dtbtrs(self._factor, whitened, "L", "T")[0]
        by_interval = solved.reshape(*self.transitions.shape[:2], -1) * self._is_linked
        by_row = np.zeros((len(by_interval) + 1, *by_interval.shape[1:]))
        by_row[1:] = by_interval
        by_row[:-1] -= _times(self.transitions.transpose(0, 2, 1), by_interval)
        return by_row, by_interval


def free_parts(series: Series, kind: NoiseKind) -> NDArray[np.bool_]:
    """Mark the variances [parts, states] that this kind of noise fits."""
    is_free = np.zeros((len(FULL.parts), series.values.shape[1]), np.bool_)
    is_free[[*kind.parts]] = True
    is_free[:DISTURBANCE] &= series.is_measured.any(axis=0)
    # A disturbance acts on the highest derivative, and must show in what was measured.
    count = len(series.names.states)
    is_free[DISTURBANCE:, :-count] = False
    is_free[DISTURBANCE:, -count:] &= series.is_observed
    return is_free


class NoiseFitter:
    """A `NoiseFitter` maximises the restricted likelihood of the variances, by a fixed point."""

    def __init__(self, series: Series) -> None:
        self._series = series
        self.least = np.zeros((len(FULL.parts), series.values.shape[1]))
        """The least variance of each part that is fitted."""

    @cached_property
    def probes(self) -> Floats:
        """Vectors whose outer products add up to about the identity, for estimating traces."""
        rows = (len(self._series) - 1) * self._series.values.shape[1]
        if rows <= _PROBES**2:
            return np.eye(rows)
        return np.random.default_rng(0).choice([-1, 1], (rows, _PROBES)) / np.sqrt(_PROBES)

    def first(self, states: Floats, kind: NoiseKind) -> Noise:
        """Return a noise that explains the changes from row to row, in equal parts."""
        series = self._series
        changes = np.square(np.diff(states, axis=0)[series.are_linked]).mean(axis=0) / 4
        shapes = (np.abs(states) ** _POWERS).mean(axis=1)
        sizes = changes / np.where(shapes, shapes, 1) + 1e-300
        sizes[DISTURBANCE:] /= series.lengths[series.are_linked].mean()
        return self.noise(states, self._tied(sizes, kind), kind, np.zeros(states.shape))

    def noise(self, states: Floats, sizes: Floats, kind: NoiseKind, gross: Floats) -> Noise:
        sizes = np.maximum(sizes, self.least) * free_parts(self._series, kind)
        return Noise(self._series, states, sizes, gross)

    def gross_errors(self, noise: Noise, states: Floats) -> Floats:
        """Return the squares of the isolated residuals that the noise cannot explain."""
        series, gross = self._series, np.zeros(states.shape)
        for state, is_measured in enumerate(series.is_measured.T):
            if len(rows := np.flatnonzero(is_measured)):
                residuals = series.values[rows, state] - states[rows, state]
                sizes = np.abs(residuals) / np.sqrt(noise.errors[rows, state])
                robust = float(np.median(sizes)) / MEDIAN_DEVIATION
                usual = max(robust, min(2 * robust, 1), _LEAST_SHARE)
                neighbours = np.maximum(np.r_[0, sizes[:-1]], np.r_[sizes[1:], 0])
                is_gross = sizes > np.maximum(_GROSS * usual, _ISOLATED * neighbours)
                gross[rows, state] = is_gross * residuals * residuals
        return gross

    def _tied(self, by_state: Floats, kind: NoiseKind) -> Floats:
        if kind.is_shared:
            is_measured = self._series.is_measured.any(axis=0)
            by_state[:DISTURBANCE] = by_state[:DISTURBANCE, is_measured].mean(axis=1, keepdims=True)
        return by_state

    @np.errstate(all="ignore")
    def fitted(self, noise: Noise, kind: NoiseKind, transitions: Floats, columns: Floats) -> Noise:
        """Improve the noise. `columns` has the defects, and their derivatives by the parameters."""
        series, states, is_free = self._series, noise.states, free_parts(self._series, kind)
        shapes = np.abs(states) ** _POWERS
        of_errors, of_disturbances = (
            shapes[:DISTURBANCE] * series.is_measured,
            shapes[DISTURBANCE:, 1:] * series.lengths[:, None],
        )
        best, least, speeds, last = noise, np.inf, np.ones(is_free.shape), np.zeros(is_free.shape)

        def by_part(by_row: Floats, by_interval: Floats) -> Floats:
            pairs = (of_errors, by_row), (of_disturbances, by_interval)
            sums = [(shape * np.square(part).sum(axis=2)).sum(axis=1) for shape, part in pairs]
            return self._tied(np.vstack(sums), kind)

        for _ in range(_ITERATIONS):
            whitening = Whitening(noise, transitions)
            whitened = whitening.whitened(columns)
            basis = np.linalg.qr(whitened[:, 1:])[0]
            vectors = np.column_stack([whitened[:, 0], self.probes])
            vectors -= basis @ (basis.T @ vectors)
            if (nll := vectors[:, 0] @ vectors[:, 0] / 2 + whitening.log_determinant) < least:
                best, least = noise, nll
            by_row, by_interval = whitening.multipliers(vectors)
            seen = by_part(by_row[:, :, :1], by_interval[:, :, :1])
            expected = by_part(by_row[:, :, 1:], by_interval[:, :, 1:])
            steps = np.nan_to_num(np.log(seen / expected))
            # A variance that is heading for zero would creep, so a steady direction gains speed.
            speeds, last = np.where(steps * last > 0, speeds * _ACCELERATION, 1), steps
            factors = np.exp((speeds * steps).clip(-_LONGEST_STEP, _LONGEST_STEP))
            noise = self.noise(states, noise.sizes * factors, kind, noise.gross)
        return best
