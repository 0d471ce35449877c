"""Measure the rounding error of the scaled error in float32, as the outputs' offset grows."""

from typing import Any

import numpy as np

from gpusr.api.evaluator import Evaluator
from gpusr.api.population import Population
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.plan import Plan
from gpusr.experiments.records import Findings

# Each fit's noise has this standard deviation, and the signal's is 1.
_FITS = {"loose": 0.5, "close": 1e-3}
_METHODS = {"naive": "naive sums", "keijzer": "Keijzer's recipe", "adaptive": "gpusr's default"}
_CHART_LIMITS = 1e-9, 1e9


def _naive_error(outputs: Any, target: Any) -> float:
    """Return the scaled error by the textbook formula, with running sums in float32."""
    y, t = outputs.astype(np.float32), target.astype(np.float32)
    with np.errstate(all="ignore"):
        my, mt, myy, mtt, myt = (np.cumsum(v)[-1] / len(y) for v in (y, t, y * y, t * t, y * t))
        return float(mtt - mt * mt - (myt - my * mt) ** 2 / (myy - my * my))


def _exact_error(outputs: Any, target: Any) -> float:
    y, t = outputs - outputs.mean(), target - target.mean()
    return float(np.mean((t - y * (y @ t) / (y @ y)) ** 2) if y.any() else t.var())


def _relative_errors(offset: float, noise: float, rows: int, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    # Every method and the reference see the same float32 outputs, so only the sums differ.
    outputs = (offset + rng.normal(size=rows)).astype(np.float32).astype(float)
    target = outputs - offset + rng.normal(0, noise, rows)
    program = Population.parse(["y"], ["y"])
    exact = _exact_error(outputs, target)
    errors = [
        _naive_error(outputs, target)
        if method == "naive"
        else Evaluator(outputs[:, None], target, recipe=method).score(program).scaled_mse[0]
        for method in _METHODS
    ]
    return [abs(value / exact - 1) if np.isfinite(value) else np.inf for value in errors]


def rounding_error(plan: Plan) -> Findings:
    offsets, rows = sorted(plan.study.analysis.offsets), plan.study.analysis.rows
    table, charts = [], []
    for fit, noise in _FITS.items():
        errors = [[_relative_errors(o, noise, rows, seed) for seed in plan.seeds] for o in offsets]
        medians = np.median(errors, axis=1)
        for offset, row in zip(offsets, medians.tolist(), strict=True):
            table.append({"fit": fit, "offset": offset, **dict(zip(_METHODS, row, strict=True))})
        curves = np.clip(medians, *_CHART_LIMITS).T
        charts.append(
            Chart(
                title=f"A {fit} fit: 1 − r² near {noise**2 / (1 + noise**2):.1g}",
                x=Axis(label="offset of the outputs, in standard deviations", log=True),
                y=Axis(label="relative error of the scaled error", log=True),
                series=[
                    Series(label=label, colour=colour, x=offsets, y=curves[colour])
                    for colour, label in enumerate(_METHODS.values())
                ],
            )
        )
    method = (
        f"The outputs are an offset plus a standard normal signal, on {rows:,} rows, and the "
        "target is the signal plus noise. Each figure is the relative error of scaled_mse in "
        f"float32, against float64 on the same outputs, as a median over "
        f"{len(plan.seeds)} seed(s)."
    )
    return Findings(method=method, rows=table, charts=charts)
