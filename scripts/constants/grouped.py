"""The search on rows in groups: simulated laws, real tables, and its time as the groups grow."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from gpusr import SymbolicRegressor

# a, b and c differ between the groups, each within a factor of 3. Every number is common to them.
_LAWS = (
    *("a*x/(b + x)", "a*exp(-0.73*x)", "a*(1 - exp(-b*x/3))", "a*x**(b/2)", "a*sin(1.7*x) + b"),
    *("a/(1 + 9.3*exp(-1.6*x))", "a*x*z + 0.61*x**2", "a*exp(-(x - b)**2/0.9)"),
    *("a*log(x + b)", "a*x*exp(-b*x/2)", "a*exp(-1.9/x) + b", "a*cos(b*x)"),
    *("a*x**2/(2.3 + x**2)", "a/(1 + (x - b)**2)", "a*sqrt(x*z) + b", "a*x/(b + x + 0.4*z)"),
    *("a*(exp(-0.3*x) - exp(-b*x))", "a*x**2 + b*x + c", "a*exp(-b*x/3) + c", "1.3*x*z**1.4 + a"),
)
_SHAPES = ((4, 25), (30, 10), (1000, 6))
"""Groups, and the rows of each."""
_NOISE = 0.01
_TABLES = {"Puromycin": ("state", "rate"), "Orange": ("Tree", "circumference")}
_TABLES |= {"DNase": ("Run", "density"), "Theoph": ("Subject", "conc")}
_TEXTBOOK = {
    "Puromycin": "v*conc/(k + conc)",
    "Orange": "a/(1 + exp((m - age)/s))",
    "DNase": "a + b/(1 + (m/conc)**s)",
    "Theoph": "a*(exp(-k*Time) - exp(-q*Time))",
}


def _runs(law: str, groups: int, rows: int, rng: np.random.Generator) -> tuple[Any, Any]:
    codes = np.repeat(np.arange(groups), rows)
    names = ["x", "z"] if "z" in law else ["x"]
    X = {name: rng.uniform(0.2, 5, len(codes)) for name in names}
    own = dict(zip("abc", rng.uniform(1, 3, (3, groups))[:, codes], strict=True))
    return pd.DataFrame(X | {"run": codes}), eval(law, vars(np) | X | own)


def _fitted(X: Any, y: Any, seed: int, groups: str = "run", **options: Any) -> tuple[Any, float]:
    estimator = SymbolicRegressor(groups=groups, n_jobs=1, random_state=seed, **options)
    started = time.monotonic()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return estimator.fit(X, y).model_, time.monotonic() - started


def _trial(law: str, shape: tuple[int, int], noise: float, seed: list[int]) -> tuple[Any, ...]:
    """Whether the form meets the exact data, and whether just the right constants differ."""
    rng = np.random.default_rng(seed)
    X, clean = _runs(law, *shape, rng)
    model, seconds = _fitted(X, clean + rng.normal(0, noise * clean.std(), len(clean)), seed[0])
    exact = model
    if noise and model.parameters:
        exact, _ = _fitted(X, clean, 0, template=model.parameters.formula, loss="squared")
    is_found = exact.r2 > 1 - 1e-16
    varying = model.parameters.to_frame().dropna().name.nunique()
    expected = sum(name in compile(law, "", "eval").co_names for name in "abc")
    return is_found, is_found and varying == expected, seconds, str(model)


def laws(seed: int) -> None:
    for shape in _SHAPES:
        for noise in (0, _NOISE):
            trials = (delayed(_trial)(law, shape, noise, [seed, i]) for i, law in enumerate(_LAWS))
            found, shared, seconds, formulas = zip(*Parallel(-1)(trials), strict=True)
            print(
                f"{shape[0]} groups of {shape[1]}, noise {noise}: form {sum(found)} and sharing "
                f"{sum(shared)} of {len(_LAWS)}, median {np.median(seconds):.1f} s, "
                f"longest {max(seconds):.1f} s",
                flush=True,
            )
            for law, formula, is_right in zip(_LAWS, formulas, shared, strict=True):
                print(f"    {law} gave {formula}\n" * (not is_right), end="")


def tables(folder: Path, seed: int) -> None:
    for name, (groups, target) in _TABLES.items():
        table = pd.read_csv(folder / f"{name}.csv")
        for options in ({}, {"template": _TEXTBOOK[name], "loss": "squared"}):
            model, seconds = _fitted(
                table.drop(columns=target), table[target], seed, groups, **options
            )
            print(
                f"{name:10}{seconds:4.1f} s  residual sum {model.mse * len(table):8.4g}  "
                f"{len(model.parameters):2} constants  {model}"
            )


def growth(seed: int) -> None:
    """With the same work in the search, and noise so that it all takes place."""
    for groups, rows in (
        (10, 10),
        (10, 10_000),
        (100, 1000),
        (1000, 100),
        (10_000, 10),
        (1000, 10),
    ):
        rng = np.random.default_rng(seed)
        X, y = _runs(_LAWS[0], groups, rows, rng)
        y += rng.normal(0, _NOISE * y.std(), len(y))
        model, seconds = _fitted(X, y, seed, generations=300)
        _, known = _fitted(X, y, seed, template=_LAWS[0])
        times = f"{seconds:4.1f} s, as a template {known:4.1f} s"
        print(f"{groups:6,} groups of {rows:6,}: {times}, {model}")
