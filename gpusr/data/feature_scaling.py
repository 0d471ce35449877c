"""Choose shifts and scales that suit float32, to be applied in float64 before any cast."""

import math
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.rescaling import ScaledFeature
from gpusr.data.statistics import centre, root_mean_square
from gpusr.errors import InputError
from gpusr.expression.reference import Floats

# The mode `auto` does not rescale a feature whose typical size is within this many decades of 1.
_ORDINARY_DECADES = 4
# float32 holds this many decades above 1 with room to spare.
_FLOAT32_DECADES = 30
# A feature is far from zero if its size is this many times its range.
_FAR_OFFSET = 100
# The default search gets a shifted copy from this ratio on, where a curve is already hard to fit.
_COPIED_OFFSET = 8
# A feature's range should span at least this many float32 values.
_MIN_FEATURE_STEPS = 1000
_SAMPLE_ROWS = 4096


def is_too_coarse(low: float, high: float) -> bool:
    """Return whether float32 is too coarse for a feature with this range."""
    limits = np.finfo(np.float32)
    step = max(max(-low, high) * float(limits.eps), float(limits.tiny))
    return 0 < high - low < _MIN_FEATURE_STEPS * step


def is_far(low: float, high: float, offset: float = _FAR_OFFSET) -> bool:
    return 0 < offset * (high - low) < max(-low, high)


def _round_origin(low: float, high: float) -> float:
    """Return the number with the fewest digits within one range of the data, towards zero."""
    near, width = min(abs(low), abs(high)), high - low
    mantissa, exponent = f"{near:.16e}".split("e")
    origins = (float(f"{mantissa[:end]}e{exponent}") for end in range(2, len(mantissa) + 1))
    return math.copysign(next(origin for origin in origins if near - origin <= width), low)


def _decades(data: Dataset, features: list[ScaledFeature]) -> tuple[Floats, Floats]:
    """Return the base-10 logarithms of each feature's typical size and of its largest size."""
    largest = np.abs(scaled_values(data.spans().T, features)).max(axis=0)
    largest[largest == 0] = 1
    sizes = np.abs(scaled_values(data.X[:: -(-len(data) // _SAMPLE_ROWS)], features))
    sizes.sort(axis=0)
    # The median is taken over the sizes that are not zero.
    last, ends = len(sizes) - 1, len(sizes) + (sizes == 0).sum(axis=0)
    middle = np.minimum([ends // 2, (ends - 1) // 2], last)
    median = np.where(
        sizes[last] > 0, np.take_along_axis(sizes / 2, middle, 0).sum(axis=0), largest
    )
    # A tail of tiny values does not make a feature small, nor do outliers make it large.
    return np.log10(np.minimum(np.maximum(median, 1), largest)), np.log10(largest)


def _automatic_scaling(data: Dataset, far_offset: float, free_slope: bool) -> list[ScaledFeature]:
    features = []
    for column, (low, high) in enumerate(data.spans().tolist()):
        shifted = is_far(low, high, far_offset)
        # The unshifted feature stays if float32 resolves it: a shift hides products and powers.
        if not shifted or not is_too_coarse(low / max(-low, high), high / max(-low, high)):
            features.append(ScaledFeature(column))
        if shifted:
            features.append(ScaledFeature(column, _round_origin(low, high), far=True))

    # Features of like size share a scale, so that their sums and differences stay simple.
    typical, largest = _decades(data, features)
    powers, order = np.zeros(len(features)), np.argsort(typical)
    for group in np.split(order, np.flatnonzero(np.diff(typical[order]) > 1) + 1):
        if np.abs(typical[group]).min() > _ORDINARY_DECADES:
            powers[group] = max(math.floor(typical[group].min()), -307)
    powers = np.maximum(powers, np.ceil(largest) - _FLOAT32_DECADES)
    rescaled = [
        replace(u, scale=float(f"1e{int(p)}")) for u, p in zip(features, powers, strict=True)
    ]
    if free_slope:
        return rescaled
    # A law may be simple only in the original units, since no free slope restores a factor.
    usable = (powers != 0) & (np.abs(largest) < _FLOAT32_DECADES)
    return rescaled + [features[index] for index in np.flatnonzero(usable)]


def _requested_scaling(data: Dataset, mode: str) -> list[ScaledFeature]:
    shares = data.weights / data.weights.sum()
    features = []
    for column, (low, high) in enumerate(data.spans().tolist()):
        if not math.isfinite(high - low):
            raise InputError(f"the range of {data.variables[column]!r} overflows: rescale it")
        mean, deviations = centre(data.X[:, column], shares)
        shift = {"scale": 0.0, "standard": mean, "minmax": low}[mode]
        spread = high - low if mode == "minmax" else root_mean_square(deviations, shares)
        features.append(ScaledFeature(column, shift, spread or abs(mean) or 1.0, is_far(low, high)))
    return features


def choose_scaling(
    data: Dataset, mode: str, fit_intercept: bool, free_slope: bool, shifts_early: bool = False
) -> list[ScaledFeature]:
    """Return the search's variables. One column may give several."""
    if mode == "none":
        return [ScaledFeature(column) for column in range(data.X.shape[1])]
    if mode != "auto":
        return _requested_scaling(data, mode)
    far_offset = _COPIED_OFFSET if shifts_early else _FAR_OFFSET
    return _automatic_scaling(data, far_offset if fit_intercept else math.inf, free_slope)


def scaled_values(X: Floats, features: list[ScaledFeature]) -> Floats:
    if all(feature.is_plain for feature in features):
        return X
    converted = X[:, [feature.column for feature in features]]
    with np.errstate(over="ignore"):
        converted -= [feature.shift for feature in features]
        converted /= [feature.scale for feature in features]
    return converted
