"""The error on fresh rows after a fit to a few noisy ones, with and without their known shape."""

from collections.abc import Sequence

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
_SPAN, _CASES = (0.5, 5), ((30, 0.2), (300, 0.05))


def report(is_tuning: bool, seeds: Sequence[int], seconds: float) -> None:
    laws = _TUNING if is_tuning else _REPORTED
    for rows, noise in _CASES:
        errors = []
        for is_known in (False, True):
            runs = []
            for law, signs in laws.items():
                known = {"monotone": signs, "prediction_range": (0, None)}
                known["feature_ranges"] = dict.fromkeys(signs, _SPAN)
                options = {"max_time": seconds, **(known if is_known else {})}
                runs += [
                    delayed(fitted)(law, _SPAN, rows, noise, seed, **options) for seed in seeds
                ]
            errors.append(np.exp(np.mean([np.log(each.rms + 1e-3) for each in Parallel(-1)(runs)])))
        print(f"{rows} rows, {noise:.0%} noise: {errors[0]:.4f} without, {errors[1]:.4f} with")
