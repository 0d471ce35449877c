"""Test whether a regression gives the same line after its feature is shifted or rescaled."""

import numpy as np

from gpusr.api.evaluator import Evaluator
from gpusr.api.population import Population
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.plan import Plan
from gpusr.experiments.records import Findings

_MAX_DOTS = 1000


def affine_transforms(plan: Plan) -> Findings:
    shift, scale = plan.study.analysis.shift, plan.study.analysis.scale
    transforms = {
        "original": (0, 1),
        "rescaled": (0, scale),
        "shifted and rescaled": (shift, scale),
    }
    table, charts = [], []
    for name, problem in plan.problems.items():
        rows = problem.train(plan.seeds[0])
        x = rows.X.to_numpy()
        feature = Population.parse(["x"], ["x"])
        ends = np.array([x.min(), x.max()])
        for fit_intercept in (True, False):
            series = [Series(colour=7, style="dots", x=x[:_MAX_DOTS, 0], y=rows.y[:_MAX_DOTS])]
            for colour, (label, (origin, unit)) in enumerate(transforms.items()):
                scores = Evaluator(
                    (x - origin) / unit, rows.y, fit_intercept=fit_intercept, dtype="float64"
                ).score(feature)
                slope = float(scores.slope[0]) / unit
                intercept = float(scores.intercept[0]) - origin * slope
                table.append(
                    {
                        "problem": name,
                        "fit_intercept": str(fit_intercept).lower(),
                        "feature": label,
                        "slope": slope,
                        "intercept": intercept,
                        "mse": float(scores.scaled_mse[0]),
                    }
                )
                line = {"x": ends, "y": slope * ends + intercept}
                series.append(
                    Series(label=label, colour=colour, style="dashed" if colour else "line", **line)
                )
            title = f"{name}: {'with' if fit_intercept else 'without'} an intercept"
            axes = {"x": Axis(label=problem.variables[0]), "y": Axis(label="target")}
            charts.append(Chart(title=title, series=series, **axes))
    method = (
        f"Least squares on x, on x/{scale:g} and on (x − {shift:g})/{scale:g}. "
        "Each line is given in the original units."
    )
    return Findings(method=method, rows=table, charts=charts)
