"""This module checks what a user says of limits in the target, and of errors in the features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset, row_values
from gpusr.errors import InputError, unknown_name


def with_limits(data: Dataset, censored: Any) -> Dataset:
    if censored is None:
        return data
    if np.asarray(censored).dtype.kind == "b" and np.any(censored):
        raise InputError(
            "censored must say on which side: -1 where y is an upper limit, as in <0.05, "
            "and 1 where it is a lower one, not True"
        )
    flags = row_values(censored, "censored", len(data))
    for row in np.flatnonzero(~np.isin(flags, (-1, 0, 1)))[:1]:
        raise InputError(
            f"censored at row {row} is {flags[row]:g}, but must be -1 where y is an upper limit, "
            "1 where it is a lower one, or 0"
        )
    if flags[data.weights > 0].all():
        raise InputError("every target is only a limit: a formula needs some values too")
    return replace(data, censored=flags) if flags[data.weights > 0].any() else data


def with_feature_errors(data: Dataset, feature_sigma: Any) -> Dataset:
    if feature_sigma is None:
        return data
    if not (isinstance(feature_sigma, Mapping) or hasattr(feature_sigma, "columns")):
        raise InputError(
            "feature_sigma must map names to standard errors, "
            f"as in {{{data.variables[0]!r}: 0.5}}, not {feature_sigma!r:.40}"
        )
    errors, encoding = np.zeros(data.X.shape), data.encoding
    numeric = [f.name for f in encoding.features if f.code is None] if encoding else data.variables
    for name, given in feature_sigma.items():
        if name not in numeric:
            raise InputError(f"feature_sigma: {unknown_name('numeric feature', name, numeric)}")
        what = f"feature_sigma of {name!r}"
        given = [given] * len(data) if np.isscalar(given) else given
        # A fill value is no measurement, and needs no error.
        has_gap = data.have_gaps([data.variables.index(name)])
        if has_gap.any() and np.shape(given) == has_gap.shape:
            given = np.where(has_gap, 0, given)
        column = row_values(given, what, len(data))
        for row in np.flatnonzero(column < 0)[:1]:
            raise InputError(f"{what} at row {row} is negative: {column[row]:g}")
        errors[:, data.variables.index(name)] = column
    return replace(data, feature_sigma=errors) if errors[data.weights > 0].any() else data
