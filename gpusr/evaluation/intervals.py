"""Interval arithmetic: the ranges of the features, and the bounds on programs within them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpusr.arrays import to_host
from gpusr.backends.base import Backend
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors
from gpusr.grammar import EDIT_COST


def widened(spans: Floats, variables: Sequence[str], feature_ranges: Any) -> Floats:
    """The data's spans [variables, 2], extended to cover the ranges that a user gave."""
    if not isinstance(feature_ranges, Mapping | None):
        raise InputError(f"feature_ranges must map names to (low, high), not {feature_ranges!r}")
    ranges = spans.copy()
    for name, given in (feature_ranges or {}).items():
        if name not in variables:
            raise InputError(f"feature_ranges: {unknown_name('feature', name, variables)}")
        ends = to_host(given, "feature_ranges")
        numeric = ends.shape == (2,) and ends.dtype.kind in "iuf"
        if not (numeric and np.isfinite(ends).all() and ends[0] <= ends[1]):
            raise InputError(
                f"feature_ranges: {name!r} needs two finite numbers, low then high, not {given!r}"
            )
        row = variables.index(name)
        ranges[row] = min(ranges[row, 0], ends[0]), max(ranges[row, 1], ends[1])
    return ranges


def enclose(backend: Backend, programs: Tensors, ranges: Array, bodies: Array = None) -> Array:
    """Bounds [programs, 2] on the outputs, or NaN. All arrays are on the back end."""
    bounds = backend.xp.empty((len(programs), 2), np.float64)
    backend.launch(
        "enclose",
        len(programs),
        None,
        EDIT_COST * programs.width,
        **vars(programs),
        width=programs.width,
        bodies=bodies,
        ranges=ranges,
        bounds=bounds,
    )
    return bounds
