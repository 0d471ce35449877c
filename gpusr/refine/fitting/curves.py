"""This module fits the catalogue's curves to tables, from starts that suit each parameter."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.evaluation.curve_fitter import CurveFitter
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.reference import Floats
from gpusr.refine.priors.catalogue import named_curves

_STARTS = 8
_SIGNED_KINDS = ("linear", "position", "peak", "phase", "before", "beyond", "power")
_KINDS = (*_SIGNED_KINDS, "width", "rate", "scale", "frequency")


@cache
def _catalogue() -> tuple[CurveFitter, Any, Any]:
    """Return the fitter, and each parameter's kind and variable, [curves, parameters]."""
    curves = named_curves()
    kinds, along = np.zeros((2, len(curves), max(len(c.parameters) for c in curves)), np.intp)
    for row, curve in enumerate(curves):
        for parameter, (kind, variable) in curve.starts.items():
            kinds[row, parameter], along[row, parameter] = _KINDS.index(kind), variable
    lows = np.where(np.isin(kinds, [*map(_KINDS.index, _SIGNED_KINDS)]), -np.inf, 0)
    ranges = np.stack([lows, np.full(lows.shape, np.inf)], axis=-1)
    return CurveFitter([curve.template for curve in curves], ranges), kinds, along


@cache
def _shares() -> Floats:
    """Return each parameter's own order of even shares, as in a Latin hypercube."""
    grid = np.tile((np.arange(_STARTS) + 0.5) / _STARTS, (_catalogue()[1].shape[1], 1))
    return np.random.default_rng(0).permuted(grid, axis=1)


def _starts(x: Floats, y: Floats, cycles: tuple[float, float]) -> Floats:
    """Return the starts of each of the `_KINDS`, [kinds, parameters, starts]."""
    span, sizes = float(np.ptp(x)) or 1.0, np.abs(x[x != 0]) if x.any() else np.ones(1)
    shares = _shares()

    def between(low: float, high: float) -> Floats:
        return np.asarray(low * (high / low) ** shares)

    farthest = np.argsort(-np.abs(y - np.median(y)), kind="stable")
    scales = between(min(float(sizes.min()), span / 10), 3 * float(sizes.max()))
    starts = {
        "linear": np.ones(shares.shape),
        "position": x.min() + span * shares,
        "peak": x[farthest[(shares**4 * len(x)).astype(int)]],
        "phase": math.pi * shares,
        "before": x.min() - span * between(0.01, 2),
        "beyond": x.max() + span * between(0.01, 2),
        "width": span * between(0.02, 0.5),
        "rate": between(0.3, 50) / span,
        "scale": scales,
        "power": between(0.4, 4),
        "frequency": 2 * math.pi / span * between(*cycles),
    }
    return np.array([starts[kind] for kind in _KINDS])


def starts_for(X: Floats, y: Floats, cycles: tuple[float, float] = (0.5, 8)) -> Floats:
    """Return the starts for a table of two columns, on which a wave has so many `cycles`."""
    first = _starts(X[:, 0], y, cycles)
    return np.array([first, first if (X[:, 0] == X[:, 1]).all() else _starts(X[:, 1], y, cycles)])


def fit_curves(
    kernel: StartFitter, starts: Floats, curves: NDArray[np.intp], tables: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """Fit each of the `curves` to its table, and return the values and the RMS errors.

    `starts` holds the result of `starts_for` for each of the kernel's tables.
    """
    fitter, kinds, along = _catalogue()
    chosen = starts[tables[:, None], along[curves], kinds[curves], range(kinds.shape[1])]
    return fitter.fit(kernel, curves, tables, chosen.transpose(0, 2, 1))
