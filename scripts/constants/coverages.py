"""How often 95% errors and intervals hold the truth, over simulated data sets."""

from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import t

from gpusr import SymbolicRegressor


class Law(NamedTuple):
    template: str
    truth: dict[str, float]
    ends: tuple[float, float]
    rows: int
    noises: tuple[float, float]
    """The even one, and the relative one."""


_LAWS = (
    Law("a*(1 - exp(-k*x0))", {"a": 213.0, "k": 0.55}, (0.2, 8), 30, (4, 0.04)),
    Law("a*exp(-k*x0)", {"a": 7.3, "k": 0.83}, (0, 4), 60, (0.05, 0.1)),
    Law("a*x0**n", {"a": 2.7, "n": 1.62}, (1, 20), 15, (1.5, 0.05)),
    Law("a*x0 + b", {"a": 1.83, "b": 3.4}, (1, 10), 100, (0.5, 0.05)),
)


def _covered(law: Law, is_relative: bool, part: str, seed: list[int]) -> list[float]:
    """The curve and a new observation at each end, and then each constant."""
    rng, x = np.random.default_rng(seed), np.linspace(*law.ends, law.rows)
    clean = eval(law.template, vars(np) | law.truth | {"x0": x})
    y, again = clean + rng.normal(0, law.noises[is_relative], (2, len(x))) * clean**is_relative
    options = {"template": law.template}
    options |= {"loss": "relative" if is_relative else "squared"} if part == "known-loss" else {}
    model = SymbolicRegressor(n_jobs=1, random_state=0, **options).fit(x[:, None], y).model_
    found = []
    for of, truth in (("curve", clean), ("observation", again)):
        low, high = model.interval(x[:, None], of=of)
        found += [*((low <= truth) & (truth <= high))[[0, -1]]]
    reach = t.ppf(0.975, law.rows - len(law.truth))
    for name, value in law.truth.items():
        found.append(
            abs(model.parameters[name].value - value) <= reach * model.parameters[name].error
        )
    return found


def report(count: int, seed: int, part: str) -> None:
    print("In %: the curve at each end, a new observation at each end, and each constant")
    for index, law in enumerate(_LAWS):
        for is_relative in (False, True):
            trial = delayed(partial(_covered, law, is_relative, part))
            found = Parallel(-1)(trial([seed, index, each]) for each in range(count))
            shares = " ".join(f"{100 * each:5.1f}" for each in np.mean(found, axis=0))
            kind = "relative" if is_relative else "even"
            print(f"{law.template:20}{law.rows:4} rows  {kind:9}{shares}", flush=True)
