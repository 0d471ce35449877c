"""The size of a surrogate within each tolerance, beside published formulas and polynomials."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special

from gpusr import Population, SymbolicRegressor

_TOLERANCES = ("1%", "0.1%", "0.01%")
_ROWS, _FRESH_ROWS = 2000, 200_000


class Function(NamedTuple):
    values: Callable[..., Any]
    ranges: dict[str, tuple[float, float]]
    """A range of over two decades is sampled in its logarithm."""
    published: dict[str, str] = {}  # noqa: RUF012

    def grid(self, rows: int) -> pd.DataFrame:
        count = round(rows ** (1 / len(self.ranges)))
        axes = [
            (np.geomspace if 0 < 100 * low < high else np.linspace)(low, high, count)
            for low, high in self.ranges.values()
        ]
        return pd.DataFrame([*itertools.product(*axes)], columns=[*self.ranges])

    def on(self, X: pd.DataFrame) -> Any:
        return self.values(*X.to_numpy().T)


def _colebrook(reynolds: Any, roughness: Any) -> Any:
    root = np.full(len(reynolds), 8.0)
    for _ in range(60):
        root = -2 * np.log10(roughness / 3.7 + 2.51 * root / reynolds)
    return root**-2


def _cross_flow(units: Any, ratio: Any) -> Any:
    """Return the effectiveness of a heat exchanger with unmixed streams, by Mason's series."""
    terms = (special.gammainc(n, units) * special.gammainc(n, ratio * units) for n in range(1, 60))
    return sum(terms) / (ratio * units)


def _kepler(anomaly: Any, eccentricity: Any) -> Any:
    return optimize.newton(
        lambda e: e - eccentricity * np.sin(e) - anomaly, anomaly + 0.1, tol=1e-13
    )


_HELD_OUT = {
    "Colebrook": Function(
        _colebrook,
        {"Re": (4e3, 1e8), "k": (1e-6, 0.05)},
        {
            "Haaland": "0.308642/log10((k/3.7)**1.11 + 6.9/Re)**2",
            "Zigrang and Sylvester": "0.25/log10(k/3.7 - 5.02/Re*log10(k/3.7 - 5.02/Re"
            "*log10(k/3.7 + 13/Re)))**2",
        },
    ),
    "Lambert W": Function(
        lambda x: special.lambertw(x).real,
        {"x": (0.01, 1e4)},
        {"Winitzki": "log(1 + x)*(1 - log(1 + log(1 + x))/(2 + log(1 + x)))"},
    ),
    "Ellipse's perimeter": Function(
        lambda b: 4 * special.ellipe(1 - b * b),
        {"b": (0, 1)},
        {"Ramanujan": "pi*(3*(1 + b) - sqrt((3 + b)*(1 + 3*b)))"},
    ),
    "Cross-flow exchanger": Function(
        _cross_flow,
        {"N": (0.1, 5), "C": (0.1, 1)},
        {"Incropera": "1 - exp(N**0.22*(exp(-C*N**0.78) - 1)/C)"},
    ),
    "Ellipsoid's area": Function(
        lambda a, b, c: 4 * np.pi * special.elliprg((a * b) ** 2, (b * c) ** 2, (a * c) ** 2),
        dict.fromkeys("abc", (1, 4)),
        {"Thomsen": "6.3444*((a*b)**1.6075 + (b*c)**1.6075 + (a*c)**1.6075)**0.62208"},
    ),
}
_TUNING = {
    "Gamma": Function(special.gamma, {"x": (0.5, 10)}),
    "Bessel K0": Function(special.k0, {"x": (0.01, 10)}),
    "Normal quantile": Function(lambda p: -special.ndtri(p), {"p": (1e-8, 0.3)}),
    "Kepler": Function(_kepler, {"M": (0.1, 3), "e": (0, 0.7)}),
    "Student's t": Function(lambda n, p: -special.stdtrit(n, p), {"n": (3, 30), "p": (5e-4, 0.1)}),
    "Elliptic RF": Function(special.elliprf, dict.fromkeys("xyz", (1, 5))),
}


def _greatest(predictions: Any, truth: Any) -> float:
    return float(100 * np.abs(predictions / truth - 1).max())


def _polynomial(function: Function, size: int) -> float:
    """Return the error of the minimax polynomial that has so many nodes by Horner's rule.

    It has the terms of the lowest degree. For nothing, it gets the logarithms that the grid has,
    and that of the function if that helps.
    """
    X = function.grid(_ROWS)
    y, count = function.on(X), (size + 3) // 4
    ranks = (X.rank(method="dense") - 1).to_numpy()
    points = 2 * ranks / ranks.max(axis=0) - 1
    powers = sorted(itertools.product(range(count), repeat=X.shape[1]), key=sum)[:count]
    terms = np.column_stack([np.prod(points**each, axis=1) for each in powers])
    ones, errors = np.ones((len(y), 1)), []
    for design, target in ((terms / y[:, None], ones[:, 0]), (terms, np.log(y))):
        limits = np.block([[design, -ones], [-design, -ones]]), np.r_[target, -target]
        errors.append(optimize.linprog(np.eye(count + 1)[-1], *limits, bounds=(None, None)).fun)
    return float(100 * min(errors[0], np.expm1(errors[1])))


def _trial(function: Function, tolerance: str, seed: int, seconds: float | None) -> list[float]:
    X, fresh, started = function.grid(_ROWS), function.grid(_FRESH_ROWS), time.monotonic()
    estimator = SymbolicRegressor(
        tolerance=tolerance, max_time=seconds, n_jobs=1, random_state=seed
    )
    model, spent = estimator.fit(X, function.on(X)).model_, time.monotonic() - started
    on_grid = _greatest(model.predict(fresh), function.on(fresh))
    return [model.size, 100 * model.max_error, on_grid, spent]


def report(is_tuning: bool, seeds: int, first: int, seconds: float | None) -> None:
    print("Sizes (* if not met), the worst error in % on the rows and on a fresh grid, seconds")
    for name, function in (_TUNING if is_tuning else _HELD_OUT).items():
        print(name)
        fresh = function.grid(_FRESH_ROWS)
        for source, text in function.published.items():
            error = _greatest(eval(text, vars(np) | dict(fresh)), function.on(fresh))
            print(
                f"  {source}: {Population.parse([text], [*fresh]).lengths[0]} nodes, {error:.2g}%"
            )
        for tolerance in _TOLERANCES:
            trials = (
                delayed(_trial)(function, tolerance, first + i, seconds) for i in range(seeds)
            )
            sizes, on_rows, on_grid, spent = np.array(Parallel(-1)(trials)).T
            marks = np.where(on_rows <= float(tolerance[:-1]), " ", "*")
            listed = " ".join(f"{size:2.0f}{mark}" for size, mark in zip(sizes, marks, strict=True))
            errors = f"{on_rows.max():.3g} {on_grid.max():.3g}  {np.median(spent):.1f} s"
            polynomial = _polynomial(function, int(np.median(sizes)))
            print(f"  {tolerance:6} {listed}  {errors}  polynomial {polynomial:.2g}%", flush=True)
