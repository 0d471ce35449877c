"""How often a law with a threshold is found, given the operator step."""

from collections.abc import Sequence

import numpy as np
from fits import fitted
from joblib import Parallel, delayed

_TUNING = ("1.5 + 2.5*step(a - 0.7)", "b*(1 + step(a - 1.3)*b)", "b + (b + 1)*step(a*b - 2)")
_REPORTED = (
    "2*a + (3 - a**2 - 2*a)*step(a - 1)",
    "4.2 - 3.1*step(a + 0.35)",
    "sin(2*a) + (a/2 - sin(2*a))*step(a - 1.6)",
    "2*step(a) - 3*step(a - 1.8) + b",
    "c + (c**2 - c)*step(a - b)",
)
_ROWS, _NOISES = 400, (0, 0.02, 0.1)
# Fresh rows between the two beside a threshold may fall on either side, so a few do not count.
_ROWS_THAT_COUNT = 0.98


def report(is_tuning: bool, seeds: Sequence[int], seconds: float) -> None:
    options = {"operators": ["default", "step"], "max_time": seconds}
    for law in _TUNING if is_tuning else _REPORTED:
        counts = []
        for noise in _NOISES:
            runs = (delayed(fitted)(law, (-1, 3), _ROWS, noise, seed, **options) for seed in seeds)
            limit = max(noise / 2, 1e-9)
            counts.append(
                sum(
                    each.formula.count("step") == law.count("step")
                    and np.quantile(np.abs(each.errors), _ROWS_THAT_COUNT) < limit
                    for each in Parallel(-1)(runs)
                )
            )
        cells = (f"{n} with {noise:.0%} noise" for n, noise in zip(counts, _NOISES, strict=True))
        print(f"{law}: of {len(seeds)}, {', '.join(cells)}", flush=True)
