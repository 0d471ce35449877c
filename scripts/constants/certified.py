"""NIST's nonlinear regression problems, beside SciPy's `curve_fit` with its defaults.

The folder has a CSV file for each, and `problems.json` with the formulas and certified values.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

from gpusr import SymbolicRegressor

Answer = tuple[Any, Any, float]
"""Values, errors, and the residual sum of squares."""

# Its residuals are those of rounding, so that its errors and their sum hold few digits.
_ROUNDED = "Lanczos1"


def _gpusr(problem: dict[str, Any], table: pd.DataFrame, start: Any, seed: int) -> Answer:
    names = problem["parameters"]
    starts = start and dict(zip(names, start, strict=True))
    options = {"parameters": starts, "loss": "squared", "random_state": seed, "n_jobs": 1}
    estimator = SymbolicRegressor(template=problem["formula"], **options)
    model = estimator.fit(table[problem["variables"]], table.y).model_
    found = [model.parameters[name] for name in names]
    return [each.value for each in found], [each.error for each in found], model.mse * len(table)


def _scipy(problem: dict[str, Any], table: pd.DataFrame, start: Any, seed: int) -> Answer:
    """Without a start, it takes 1 for each parameter."""
    names = problem["parameters"]
    known = vars(np) | {name: table[name].to_numpy() for name in problem["variables"]}
    law = eval(f"lambda _, {', '.join(names)}: {problem['formula']}", known)
    try:
        values, covariance = curve_fit(law, None, table.y, start)
    except RuntimeError:
        return np.nan, np.nan, np.nan
    return values, np.sqrt(covariance.diagonal()), np.square(law(None, *values) - table.y).sum()


def _digits(found: Any, certified: Any) -> float:
    error = np.nan_to_num(np.abs(np.divide(found, certified) - 1), nan=1).max()
    return float(-np.log10(np.clip(error, 1e-11, 1)))


def report(folder: Path, seed: int) -> None:
    tools: dict[str, Callable[..., Answer]] = {"gpusr": _gpusr, "curve_fit": _scipy}
    rows = []
    for problem in json.loads((folder / "problems.json").read_text()):
        table, is_rounded = pd.read_csv(folder / problem["file"]), problem["name"] == _ROUNDED
        for start in ("start1", "start2", "none"):
            for tool, fit in tools.items():
                started = time.monotonic()
                values, errors, squares = fit(problem, table, problem.get(start), seed)
                rows.append(
                    {
                        "start": start,
                        "tool": tool,
                        "seconds": time.monotonic() - started,
                        "values": _digits(values, problem["certified"]),
                        "errors": np.nan
                        if is_rounded
                        else _digits(errors, problem["certified_sd"]),
                        "reached": _digits(squares, problem["rss"]) >= (2 if is_rounded else 6),
                    }
                )
    for (start, tool), own in pd.DataFrame(rows).groupby(["start", "tool"]):
        # Without starts, parameters may swap their roles.
        digits = (
            f", values to 6 digits {(own['values'] >= 6).sum()} (least {own['values'].min():.1f})"
            f", errors to 4 digits {(own.errors >= 4).sum()} (least {own.errors.min():.1f})"
        ) * (start != "none")
        seconds = f"median {own.seconds.median():.3f} s, longest {own.seconds.max():.2f} s"
        print(
            f"{start:7}{tool:10} certified sum {own.reached.sum()} of {len(own)}{digits}, {seconds}"
        )
