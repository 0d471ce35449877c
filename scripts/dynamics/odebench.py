"""Reconstruct the systems of ODEBench from one noisy trajectory, beside PySINDy.

An answer is integrated from the true start (reconstruction) and from a second one (generalisation),
and succeeds if its variance-weighted R² is above 0.9.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from sklearn.metrics import r2_score

from gpusr import SymbolicDynamics

ROWS, SUCCESS, MOST_SLOPES = 512, 0.9, 200_000
CONDITIONS = {"clean": (0.0, 0.0), "noisy": (0.05, 0.0), "sparse": (0.05, 0.5)}
"""The relative noise, and the share of rows that is dropped."""
THRESHOLDS, DEGREES = (0.001, 0.01, 0.05, 0.1, 0.3), (1, 2, 3)
Slopes = Callable[[np.ndarray], Any]


def function_of(expressions: list[Any], states: list[str]) -> Slopes:
    return sympy.lambdify([sympy.symbols(states)], expressions)


def trajectory(slopes: Slopes, start: list[float], times: np.ndarray, rtol: float) -> np.ndarray:
    """Return the solution, or NaN if it does not reach the end."""
    calls = iter(range(MOST_SLOPES))

    def counted(_: float, states: np.ndarray) -> Any:
        if next(calls, None) is None or not np.isfinite(states).all():
            raise ArithmeticError
        return slopes(states)

    with suppress(ArithmeticError), np.errstate(all="ignore"):
        found = solve_ivp(
            counted, times[[0, -1]], start, "LSODA", times, rtol=rtol, atol=rtol / 100
        )
        if found.success:
            return found.y.T
    return np.full((len(times), len(start)), np.nan)


def r2_of(truth: np.ndarray, found: np.ndarray) -> float:
    is_tame = (np.abs(found) < 1e100).all()
    return r2_score(truth, found, multioutput="variance_weighted") if is_tame else -np.inf


def by_gpusr(X: np.ndarray, t: np.ndarray, seconds: float, seed: int) -> tuple[Slopes, str]:
    settings = {"max_time": seconds, "n_jobs": 1, "backend": "cpu", "random_state": seed}
    model = SymbolicDynamics(**settings).fit(X, t).model_
    return function_of(model.sympy(), [*model.states]), "; ".join(str(model).split("\n"))


def by_pysindy(X: np.ndarray, t: np.ndarray, seed: int, is_weak: bool) -> tuple[Slopes, str]:
    """Try each degree and threshold, and keep the model whose simulation has the best BIC."""
    import pysindy as ps

    np.random.seed(seed)
    tried = []
    for degree, threshold in product(DEGREES, THRESHOLDS):
        powers = ps.PolynomialLibrary(degree).fit(X).powers_
        library, optimizer = ps.PolynomialLibrary(degree), ps.STLSQ(threshold)
        if is_weak:
            library = ps.WeakPDELibrary(library, spatiotemporal_grid=t, K=200)
            optimizer = ps.EnsembleOptimizer(optimizer, bagging=True, n_models=20)
        method = ps.SmoothedFiniteDifference(smoother_kws={"window_length": 15})
        with suppress(np.linalg.LinAlgError, ValueError):
            table = ps.SINDy(optimizer, library, method).fit(X, t=t).coefficients()

            def slopes(x: np.ndarray, table: Any = table, powers: Any = powers) -> Any:
                return table @ np.prod(x**powers, axis=1)

            error = np.mean(np.square(trajectory(slopes, X[0], t, 1e-5) - X))
            length = X.size * np.log(error) + np.count_nonzero(table) * np.log(X.size)
            tried.append((np.nan_to_num(length, nan=np.inf), slopes, f"{degree}, {threshold}"))
    return min(tried, key=lambda each: each[0])[1:]


def trial(system: dict[str, Any], condition: str, tool: str, seconds: float, seed: int) -> Any:
    warnings.simplefilter("ignore")
    states = [f"x_{index}" for index in range(system["dim"])]
    law, t = function_of(sympy.sympify(system["rhs"]), states), np.linspace(*system["t_span"], ROWS)
    truths = [trajectory(law, start, t, 1e-10) for start in system["initial_conditions"]]
    rng, (noise, dropped) = np.random.default_rng([seed, system["id"]]), CONDITIONS[condition]
    X = truths[0] * (1 + noise * rng.normal(size=truths[0].shape))
    kept = np.sort(rng.choice(ROWS, round(ROWS * (1 - dropped)), replace=False))
    started = time.monotonic()
    if tool == "gpusr":
        slopes, text = by_gpusr(X[kept], t[kept], seconds * system["dim"], seed)
    else:
        slopes, text = by_pysindy(X[kept], t[kept], seed, tool == "weak")
    spent = time.monotonic() - started
    found = (trajectory(slopes, start, t, 1e-8) for start in system["initial_conditions"])
    return [*map(r2_of, truths, found)], spent, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", type=Path, help="JSON with each system's rhs and two starts")
    parser.add_argument("--half", choices=["tuning", "held-out", "both"], default="both")
    parser.add_argument("--ids", nargs="*", type=int)
    parser.add_argument("--conditions", nargs="*", choices=CONDITIONS, default=[*CONDITIONS])
    parser.add_argument("--tools", nargs="*", default=["gpusr", "plain", "weak"])
    parser.add_argument("--seconds", type=float, default=5, help="for each state")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    every = json.loads(given.systems.read_bytes())
    halves = {"tuning": every[::2], "held-out": every[1::2]}
    systems = [s for s in halves.get(given.half, every) if s["id"] in (given.ids or [s["id"]])]
    jobs = [*product(given.conditions, given.tools, systems)]
    tallies: dict[tuple[str, str, str], list[Any]] = {}
    with ProcessPoolExecutor(given.jobs) as pool:
        futures = [pool.submit(trial, s, c, tool, given.seconds, given.seed) for c, tool, s in jobs]
        for (condition, tool, system), future in zip(jobs, futures, strict=True):
            scores, seconds, text = future.result()
            shown = " ".join(f"{max(score, -9):6.2f}" for score in scores)
            print(
                f"{condition} {tool} {system['id']:2} {shown} {seconds:4.1f} s {text}", flush=True
            )
            for half in ("all", *(name for name, part in halves.items() if system in part)):
                row = [*(score > SUCCESS for score in scores), seconds / system["dim"]]
                tallies.setdefault((half, condition, tool), []).append(row)
    for key, rows in sorted(tallies.items()):
        rebuilt, general, seconds = np.mean(rows, axis=0)
        print(
            *key, f"reconstructed {rebuilt:.0%}, generalised {general:.0%}, {seconds:.1f} s a state"
        )


if __name__ == "__main__":
    main()
