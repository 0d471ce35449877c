"""This module gives intervals on a model's predictions, which allow for its alternatives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpusr.data.labels import Codes
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates
from gpusr.model.record import Record

Interval = Callable[[Floats, Codes | None], tuple[Floats, Floats]]
"""An `Interval` maps rows of features and their groups to lower and upper bounds."""

INTERVALS, FORMS = ("observation", "curve"), ("all", "given")
_ROWS_AT_ONCE, _HALVINGS = 4096, 22
# A mixture's bound is infinite beyond sinh of this number, in widths of the model's own interval.
_FARTHEST = 40.0


def checked_estimates(record: Record, level: Any, of: Any, forms: Any) -> Estimates:
    """Return the record's estimates, or refuse a request for an interval that it cannot give."""
    if of not in INTERVALS:
        raise unknown_name("kind of interval", of, INTERVALS)
    if forms not in FORMS:
        raise unknown_name("choice of forms", forms, FORMS)
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"level must be above 0 and below 1, such as 0.95, not {level!r}")
    if record.classes and record.classes.further:
        raise InputError("a model of several classes holds no errors")
    if record.tolerance:
        raise InputError("a surrogate takes its targets as exact, so it holds only its max_error")
    if record.mean_loss and not (record.estimates and record.estimates.has_errors):
        raise InputError(
            "a loss of your own says nothing of the noise, so this model holds no errors. For "
            "bounds on new observations, fit two quantiles"
        )
    if not record.estimates:
        raise InputError(
            "this model holds no errors, since score made it from plain numbers, or an older "
            "gpusr saved it: fit it again as a template, with names for its constants"
        )
    return record.estimates


def interval_of(record: Record, level: Any, of: Any, forms: Any = "all") -> Interval:
    if record.classes:
        raise InputError("a classifier has no intervals: it gives the probability of each class")
    checked_estimates(record, level, of, forms)
    settings = {"level": float(level), "of_curve": of == "curve"}
    if forms == "given" or record.alternatives in ((), (record,)):
        return partial(_given, record, **settings)
    return partial(_over_forms, record, **settings)


def _given(
    record: Record, X: Floats, groups: Codes | None, level: float, of_curve: bool
) -> tuple[Floats, Floats]:
    assert record.estimates
    has_gap = X[:, record.encoding.gaps_of(record.used_columns)].any(axis=1)
    details = record.errors_of_effects(X, groups), has_gap
    return record.estimates.interval(record.template, X, groups, level, of_curve, *details)


def _over_forms(
    record: Record, X: Floats, groups: Codes | None, level: float, of_curve: bool
) -> tuple[Floats, Floats]:
    """Return the quantiles of the alternatives' mixture, widened to hold the record's own curve.

    A record that was picked over the likeliest one also keeps the whole of its own interval.
    """
    bounds, forms = np.empty((2, len(X))), record.alternatives
    for first in range(0, len(X), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        part = X[rows], None if groups is None else groups[rows]
        centres = np.array([form.outputs(*part) for form in forms])
        lows, highs = np.stack([_given(form, *part, level, of_curve) for form in forms], axis=1)
        low, high = mixture_bounds([f.probability for f in forms], level, centres, lows, highs)
        own = (centres[0],) * 2 if record == forms[0] else _given(record, *part, level, of_curve)
        bounds[:, rows] = np.minimum(low, own[0]), np.maximum(high, own[1])
    return bounds[0], bounds[1]


def mixture_bounds(
    probabilities: Sequence[float], level: float, centres: Floats, lows: Floats, highs: Floats
) -> tuple[Floats, Floats]:
    upper = partial(_upper_bound, probabilities, level)
    return -upper(-centres, -highs, -lows), upper(centres, lows, highs)


@np.errstate(all="ignore")
def _upper_bound(
    probabilities: Sequence[float], level: float, centres: Floats, lows: Floats, highs: Floats
) -> Floats:
    """Return the upper end of a mixture's central interval, from its parts' [parts, rows].

    Each part is normal on either side of its centre, with its own interval at this level. A part
    drops out at the rows where it is undefined.
    """
    from scipy.special import ndtr, ndtri

    is_defined = np.isfinite(centres) & ~(np.isnan(lows) | np.isnan(highs))
    shares = np.array(probabilities)[:, None] * is_defined
    shares /= shares.sum(axis=0)
    likeliest = is_defined.argmax(axis=0), np.arange(centres.shape[1])
    origin, unit = highs[likeliest], np.nanmax(np.abs(highs - highs[likeliest]), axis=0)
    own_width = (highs - lows)[likeliest]
    unit = np.where(own_width > 0, own_width, unit)
    wanted = (1 + level) / 2
    below, above = (centres - lows) / ndtri(wanted), (highs - centres) / ndtri(wanted)
    # The bound lies among the parts' own. Bisection on this scale copes with a wild part.
    places = np.where(is_defined, np.nan_to_num(np.arcsinh((highs - origin) / unit)), 0)
    start, stop = places.min(axis=0).clip(-_FARTHEST), places.max(axis=0).clip(max=_FARTHEST)
    for _ in range(_HALVINGS):
        middle = (start + stop) / 2
        distances = origin + unit * np.sinh(middle) - centres
        scores = np.nan_to_num(distances / np.where(distances < 0, below, above))
        is_short = (shares * ndtr(scores)).sum(axis=0) < wanted
        start, stop = np.where(is_short, middle, start), np.where(is_short, stop, middle)
    bounds = np.where(stop < _FARTHEST, origin + unit * np.sinh(stop), np.inf)
    return np.where(np.isfinite(origin), bounds, origin)
