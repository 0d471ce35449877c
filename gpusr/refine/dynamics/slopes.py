"""This module estimates the derivatives of a series, for the searches that propose forms.

Each estimate is a local polynomial, on the widest window that agrees with all narrower ones
(Goldenshluger and Nemirovski's intersection of confidence intervals). No constant rests on it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpusr.data.series import Series
from gpusr.expression.reference import Floats

# The narrowest window is interpolated, and the others have polynomials of this degree.
_NARROWEST, _DEGREE, _WIDEST, _WIDENING = 7, 4, 1024, 1.5
_CONFIDENCE, _NOISE_ROWS = 2.0, 31
MEDIAN_DEVIATION = 0.6745
_TRIED_ROWS, _MOST_ROWS, _LEAST_ROWS = 512, 256, 48
# A window gives about one independent slope for each of its polynomial's powers.
_ROWS_PER_WINDOW = _DEGREE
_LEAST_ERROR, _LEAST_AMOUNT = 1e-6, 1e-4
_WORKING_ROWS, _STRETCH_ROWS, _KEPT_OF_WINDOW = 2048, 256, 16


class Slopes(NamedTuple):
    X: Floats
    """The system's variables at some rows. A state that was not observed has a constant guess."""
    targets: Floats
    """Each state's highest derivative, [rows, states], with NaN where it is not known."""
    errors: Floats
    window: float
    """The usual number of rows in a window."""


def _local_noise(times: Floats, values: Floats) -> Floats:
    """Return each value's standard deviation, from the divided differences around it."""
    from scipy.ndimage import median_filter

    width = min(_NARROWEST, len(times))
    nodes = sliding_window_view(times, width)
    gaps = (nodes[:, :, None] - nodes[:, None]) / np.ptp(nodes, axis=1)[:, None, None]
    weights = 1 / (gaps + np.eye(width)).prod(axis=2)
    differences = (weights * sliding_window_view(values, width)).sum(axis=1)
    sizes = np.abs(differences) / np.linalg.norm(weights, axis=1) / MEDIAN_DEVIATION
    sizes = np.pad(sizes, [(width - 1) // 2, width // 2], "edge")
    # Rounded values often have no differences at all, and then the mean shows their noise.
    local = median_filter(sizes, _NOISE_ROWS, mode="reflect")
    return np.asarray(np.where(local > 1e-13 * np.abs(values), local, sizes.mean()))


def _derivatives(times: Floats, values: Floats, at: Floats, order: int) -> Floats:
    """Return the derivatives up to `order`, the last one's error, and the window, at some times."""
    count, noise, places = len(times), _local_noise(times, values), np.searchsorted(times, at)
    widths = _NARROWEST * _WIDENING ** np.arange(math.log(_WIDEST / _NARROWEST, _WIDENING))
    widths = np.unique(widths.astype(int).clip(max=count)).tolist()
    windows = [(widths[0], widths[0] - 1), *((w, _DEGREE) for w in widths if w > _DEGREE + 1)]
    results, factorials = np.empty((len(at), order + 3)), np.cumprod([1, *range(1, order + 1)])
    low, high, open_ = np.full(len(at), -np.inf), np.full(len(at), np.inf), np.arange(len(at))
    for width, degree in windows:
        rows = (places[open_] - width // 2).clip(0, count - width)[:, None] + np.arange(width)
        offsets = times[rows] - at[open_, None]
        reach = np.abs(offsets).max(axis=1, keepdims=True, initial=0)
        powers = np.polynomial.polynomial.polyvander(offsets / reach, degree)
        filters = np.linalg.pinv(powers)[:, : order + 1]
        filters *= (factorials / reach ** np.arange(order + 1))[:, :, None]
        estimates = (filters @ values[rows, None])[:, :, 0]
        errors = np.linalg.norm(filters[:, order] * noise[rows], axis=1)
        low[open_] = np.maximum(low[open_], estimates[:, order] - _CONFIDENCE * errors)
        high[open_] = np.minimum(high[open_], estimates[:, order] + _CONFIDENCE * errors)
        agrees = low[open_] <= high[open_]
        open_ = open_[agrees]
        results[open_] = np.column_stack([estimates, errors, np.full(len(errors), width)])[agrees]
    return results


def with_amounts(series: Series, states: Floats) -> Floats:
    """Return the states with each amount that is not above zero raised to just above it."""
    return np.where(
        series.are_amounts & (states <= 0), _LEAST_AMOUNT * np.abs(states).max(axis=0), states
    )


def first_guess(series: Series) -> Floats:
    """Return the states at each row without any model: the measurements, joined by lines."""
    count, guess = len(series.names.states), series.interpolated(series.values)
    states, is_known = guess[:, :count], ~np.isnan(guess[:, :count])
    for column, known in zip(states.T, is_known.T, strict=True):
        column[~known] = column[known].mean() if known.any() else np.nanmax(np.abs(series.values))
    for rows in series.run_rows if series.names.order > 1 else ():
        guess[rows, count:] = np.gradient(states[rows], series.times[rows], axis=0)
    return np.where(series.is_exact, series.values, with_amounts(series, guess))


def slopes_of(series: Series) -> Slopes:
    order, count = series.names.order, len(series.names.states)
    rows = np.unique(np.linspace(0, len(series) - 1, _TRIED_ROWS).round().astype(int))
    found = np.full((len(rows), count, order + 3), np.nan)
    for run in np.unique(series.runs[rows]):
        within, is_here = series.run_rows[run], series.runs[rows] == run
        for state, values in enumerate(series.values[within, :count].T):
            if (known := ~np.isnan(values)).sum() > order:
                times = series.times[within][known]
                at = series.times[rows].clip(times[0], times[-1])
                found[is_here, state] = _derivatives(times, values[known], at[is_here], order)
                found[is_here & (at != series.times[rows]), state, order] = np.nan
    smoothed = np.hstack([found[:, :, k] for k in range(order)])
    X = np.where(np.isnan(smoothed), first_guess(series)[rows], smoothed)
    targets, errors, widths = np.moveaxis(found[:, :, order:], 2, 0)
    sizes = np.sqrt(np.nansum(targets**2, axis=0) / len(rows))
    errors = np.hypot(errors, _LEAST_ERROR * np.where(sizes, sizes, 1))
    # Rows within one window say the same, so the rows that are kept follow the windows' widths.
    widths = np.nan_to_num(np.fmin.reduce(widths, axis=1), nan=_NARROWEST)
    shares = np.cumsum(1 / widths) * _ROWS_PER_WINDOW * len(series) / len(rows)
    wanted = int(np.clip(shares[-1], _LEAST_ROWS, _MOST_ROWS))
    kept = np.unique(np.searchsorted(shares, np.linspace(shares[0], shares[-1], wanted)))
    kept = kept if len(rows) > wanted else np.arange(len(rows))
    X = np.hstack([with_amounts(series, X), series.inputs[rows]])
    return Slopes(X[kept], targets[kept], errors[kept], float(np.median(widths)))


def _thinned(series: Series, stride: int) -> Series:
    """Keep each run's first row and some of each state's values, with the inputs' local means."""
    from scipy.ndimage import uniform_filter1d

    kept = (np.cumsum(series.is_measured, axis=0) % stride == 0) & series.is_measured
    is_kept, inputs = kept.any(axis=1), series.inputs.copy()
    is_kept[series.firsts] = True
    for rows in series.run_rows if (driven := len(series.names.inputs)) else ():
        inputs[rows, :driven] = uniform_filter1d(inputs[rows, :driven], stride | 1, 0)
    return replace(series, inputs=inputs)[is_kept]


def working_rows(series: Series, window: float) -> Series:
    """Return the rows on which systems are compared: a long series is thinned, and then cut."""
    if len(series) <= _WORKING_ROWS:
        return series
    stride = int(np.clip(window // _KEPT_OF_WINDOW, 1, -(-len(series) // _WORKING_ROWS)))
    series = _thinned(series, stride) if stride > 1 else series
    firsts = np.linspace(0, max(len(series) - _STRETCH_ROWS, 0), _WORKING_ROWS // _STRETCH_ROWS)
    rows = np.unique(
        (firsts.astype(int)[:, None] + np.arange(_STRETCH_ROWS)).clip(max=len(series) - 1)
    )
    pieces = np.cumsum(np.r_[False, (np.diff(rows) > 1) | (np.diff(series.runs[rows]) != 0)])
    is_long = np.bincount(pieces)[pieces] > series.names.order
    runs = np.unique(pieces[is_long], return_inverse=True)[1]
    return replace(series[rows[is_long]], runs=runs, run_labels=())
