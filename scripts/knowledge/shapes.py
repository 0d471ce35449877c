"""The error on fresh rows after a fit to a few noisy ones, with and without their known shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from fits import fitted
from joblib import Parallel, delayed

# Each law with the signs of its slopes, for 0.5 to 5. None is ever negative.
_TUNING = {
    "3*a/(a + 1.2)": {"a": 1},
    "2/(1 + exp(5 - 2*a))": {"a": 1},
    "a + 0.9*sin(a) + 2/b": {"a": 1, "b": -1},
    "max(a - 2, 0)*sqrt(b)": {"a": 1, "b": 1},
}
_REPORTED = {
    "4*exp(-a**2/3)": {"a": -1},
    "min(a, 2.5) + 0.2*a": {"a": 1},
    "a**4/(16 + a**4)*log(1 + b)": {"a": 1, "b": 1},
    "1/(1 + exp(3*(b - a)))": {"a": 1, "b": -1},
    "atan(a - 1)/c + 1/c + tanh(b - 3) + 2": {"a": 1, "b": 1, "c": -1},
    "2*a + sin(2*a)": {"a": 1},
}
# These turn, so that the best monotonic formula is not their own.
_TURNING = {
    "a + 1.2*sin(2*a)": {"a": 1},
    "a*exp(-a/3)*b": {"a": 1, "b": 1},
    "a*b + 2*sin(2*b)": {"a": 1, "b": 1},
    "(a + 1.5*cos(2*a))/b": {"a": 1, "b": -1},
    "a**2/(4 + (a - 3)**2) + b*c": {"a": 1, "b": 1, "c": 1},
    "(a - 2)**2*b + c": {"a": 1, "b": 1, "c": 1},
    "a*b/(1 + a**2/9 + b/4)": {"a": 1, "b": 1},
    "exp(-a/2)*(2 + cos(3*a))*b": {"a": -1, "b": 1},
    "sqrt((a - 2)**2 + (b - 1.5)**2)": {"a": 1, "b": 1},
}
_SPAN, _CASES = (0.5, 5), ((30, 0.2), (300, 0.05))


def _mean_error(
    laws: dict[str, Any],
    is_known: bool,
    case: tuple[int, float],
    seeds: Sequence[int],
    seconds: float,
) -> float:
    """The geometric mean."""
    runs = []
    for law, signs in laws.items():
        ranges = dict.fromkeys(signs, _SPAN)
        known = {"monotone": signs, "prediction_range": (0, None), "feature_ranges": ranges}
        options = {"max_time": seconds, **(known if is_known else {})}
        runs += [delayed(fitted)(law, _SPAN, *case, seed, **options) for seed in seeds]
    return float(np.exp(np.mean([np.log(each.rms + 1e-3) for each in Parallel(-1)(runs)])))


def report(is_tuning: bool, seeds: Sequence[int], seconds: float) -> None:
    laws = _TUNING if is_tuning else _REPORTED
    for case in _CASES:
        without, known = (_mean_error(laws, each, case, seeds, seconds) for each in (False, True))
        print(f"{case[0]} rows, {case[1]:.0%} noise: {without:.4f} without, {known:.4f} with")
    print(f"laws that turn: {_mean_error(_TURNING, True, _CASES[-1], seeds, seconds):.4f}")
