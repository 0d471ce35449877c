"""Choose between a linear and a logarithmic axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.expression.reference import Floats

_LEAST_SPAN, _CROWDED_SHARE = 30, 0.05


def spans_decades(values: Floats) -> bool:
    """Return whether a linear axis would crowd a quarter of the values at zero."""
    least, lower_quartile, largest = np.quantile(np.abs(values), [0, 0.25, 1])
    has_one_sign = (values > 0).all() or (values < 0).all()
    is_crowded = lower_quartile - least < _CROWDED_SHARE * (largest - least)
    return bool(has_one_sign and largest > _LEAST_SPAN * least and is_crowded)


def set_scale(setter: Callable[..., None], data: Floats, *others: Floats) -> None:
    """Make an axis logarithmic if the data span decades, with a linear part for other signs."""
    if spans_decades(data):
        if all((values > 0).all() for values in (data, *others)):
            setter("log")
        else:
            setter("symlog", linthresh=np.abs(data).min())


def set_feature_scale(axes: Any, x: Floats) -> None:
    """Set the horizontal scale. A control at zero stands a little apart from a series of doses."""
    doses = np.unique(x[x > 0])
    if x.min() != 0 or not (len(doses) and spans_decades(doses)):
        set_scale(axes.set_xscale, x)
        return
    threshold = 10 ** np.floor(np.log10(doses[0]))
    axes.set_xscale("symlog", linthresh=threshold, linscale=0.6, subs=range(2, 10))
    axes.set_xlim(-threshold / 5, doses[-1] * (doses[-1] / threshold) ** 0.05)
