"""Find starting values for waves, peaks and poles in the residuals. Their basins are narrow.

Each start comes with its gain, which is the weighted squared error that it would remove.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpusr.expression.algebra import Sum, apply, number, power, times, total
from gpusr.expression.fitted import Fitted
from gpusr.expression.reference import Floats

_LEAST_VALUES = 12
# The shortest cycle spans so many cells, and the periodogram is oversampled by this factor.
_CELLS_PER_CYCLE, _OVERSAMPLING = 8, 4
# Rows resolve no wave shorter than twice this quantile of their gaps.
_SHORT_GAP = 0.1
# A peak is so many cells wide. Each grid is coarser by this factor, down to so many cells.
_WIDTH, _WIDTH_STEP, _FEWEST_CELLS = 1.5, 1.5, 5
_LEAST_ROWS, _LEAST_RISE = 3, 0.25
_BELL = np.exp(-np.square(np.arange(-4, 5) / _WIDTH))


class Wave(NamedTuple):
    gain: float
    height: float
    frequency: float
    phase: float

    def forms(self, x: Sum) -> list[Sum]:
        angle = total((times(x, Fitted(self.frequency)), number(Fitted(self.phase))))
        return [times(apply("sin", angle), self.height)]


class Peak(NamedTuple):
    gain: float
    height: float
    centre: float
    width: float

    def forms(self, x: Sum) -> list[Sum]:
        """Return a Gaussian and a Lorentzian."""
        square = power(times(total((x, number(Fitted(-self.centre)))), Fitted(1 / self.width)), 2)
        shapes = apply("exp", times(square, -1)), power(total((square, number(1))), -1)
        return [times(shape, self.height) for shape in shapes]


class Pole(NamedTuple):
    gain: float
    residue: float
    place: float

    def forms(self, x: Sum) -> list[Sum]:
        return [times(power(total((x, number(Fitted(-self.place)))), -1), self.residue)]


class Axis:
    """An `Axis` is one column, along which residuals with a weighted mean of zero are searched."""

    def __init__(self, x: Floats, shares: Floats) -> None:
        self._x, self._shares = x, shares
        values = np.unique(x)
        self._low, self._range = float(values[0]), float(values[-1] - values[0])
        self._values = len(values) if len(values) >= _LEAST_VALUES else 0
        if self._values:
            self._positions = (x - self._low) / self._range
            gap = np.sort(np.diff(values))[int(_SHORT_GAP * len(values))]
            self._cycles = min(self._range / gap / 2, len(values))

    def _bin_sums(self, cells: int, weights: Floats) -> Floats:
        places = np.rint(self._positions * cells).astype(np.intp)
        return np.asarray(np.bincount(places, weights), np.float64)

    def waves(self, residuals: Floats, count: int) -> list[Wave]:
        """Return the periodogram's highest peaks. Rows go on a fine grid, so may be uneven."""
        if not self._values:
            return []
        cells = 2 ** math.ceil(math.log2(_CELLS_PER_CYCLE * self._cycles))
        spectrum = np.fft.rfft(
            self._bin_sums(cells, self._shares * residuals), _OVERSAMPLING * cells
        )
        sizes = np.abs(spectrum[: int(_OVERSAMPLING * self._cycles)])
        tops = 1 + np.flatnonzero((sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:]))
        highest = tops[np.argsort(-sizes[tops])[:count]] / _OVERSAMPLING
        frequencies = (2 * math.pi * cycles / self._range for cycles in highest.tolist())
        return [self._wave(residuals, frequency) for frequency in frequencies]

    def _wave(self, residuals: Floats, frequency: float) -> Wave:
        design = np.array([np.sin(frequency * self._x), np.cos(frequency * self._x)])
        design -= (design @ self._shares)[:, None]
        weighted = design * self._shares
        moments = weighted @ residuals
        parts = np.linalg.lstsq(weighted @ design.T, moments, rcond=1e-9)[0]
        return Wave(parts @ moments, math.hypot(*parts), frequency, math.atan2(*parts[::-1]))

    def peaks(self, residuals: Floats) -> list[Peak]:
        """Return the best match of a bell among all places and widths, if the rows support one."""
        peaks, cells = [], self._values
        while cells >= _FEWEST_CELLS:
            shares = self._bin_sums(cells, self._shares)
            weighted = self._bin_sums(cells, self._shares * residuals)
            mean, square, moment = (
                np.convolve(*pair)[len(_BELL) // 2 :][: cells + 1]
                for pair in ((shares, _BELL), (shares, _BELL**2), (weighted, _BELL))
            )
            # The floor keeps the height small where only a bell's tail meets rows.
            heights = moment / np.maximum(square - mean * mean, np.maximum(mean / 10, 1e-300))
            top, step = int((heights * moment).argmax()), self._range / cells
            height = float(heights[top])
            peaks.append(Peak(height * moment[top], height, self._low + top * step, _WIDTH * step))
            cells = int(cells / _WIDTH_STEP)
        supported = (p for p in sorted(peaks, reverse=True) if self._is_supported(p, residuals))
        return [*islice(supported, 1)]

    def poles(self, residuals: Floats) -> list[Pole]:
        """Return the hyperbola through the two neighbours whose residuals change sign the most."""
        order = np.argsort(self._x)
        x, centred = self._x[order], residuals[order] - np.median(residuals)
        first = int(np.argmin(centred[:-1] * centred[1:] * (x[:-1] < x[1:])))
        (left, right), (before, after) = x[first : first + 2], centred[first : first + 2]
        if not (self._values and before * after < 0 and left < right):
            return []
        place = float((after * right - before * left) / (after - before))
        residue = float(before * (left - place))
        left_over = residuals - residue / (self._x - place)
        gain = self._shares @ (residuals**2 - (left_over - self._shares @ left_over) ** 2)
        return [Pole(float(gain), residue, place)]

    def _is_supported(self, peak: Peak, residuals: Floats) -> bool:
        """Return whether most rows near the peak rise with it, as they do not for an outlier."""
        near = residuals[np.abs(self._x - peak.centre) < peak.width]
        return len(near) >= _LEAST_ROWS and bool(np.median(near / peak.height) > _LEAST_RISE)
