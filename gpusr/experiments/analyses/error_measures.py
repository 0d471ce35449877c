"""Compare scaled and unscaled error without evolution, as in Keijzer's figures and Theorem 6."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusr.api.evaluator import Evaluator
from gpusr.api.population import Population
from gpusr.api.scores import Scores
from gpusr.errors import InputError
from gpusr.experiments.charts import Axis, Chart, Series, stairs
from gpusr.experiments.plan import Plan
from gpusr.experiments.problems import Problem, Rows
from gpusr.experiments.records import Findings
from gpusr.experiments.schema import RandomPrograms

# The error levels of the table and of the chart are multiples of the target's variance.
_TABLE_LEVELS = (1e-6, 0.01, 0.1, 0.5, 0.9, 0.99, 1, 2, 10, 100)
_CHART_LEVELS = np.unique(np.r_[np.arange(1, 301) / 100, 1e-6, 1 - 1e-6])
_MAX_DRAWS = 200
_MAX_CHART_POINTS = 500
_RECIPE = "Errors are in float64, by Keijzer's recipe with its guard."


def _evaluator(rows: Rows) -> Evaluator:
    return Evaluator(rows.X, rows.y, dtype="float64", recipe="keijzer")


def _successes(errors: Any, levels: Any, rows: Rows) -> Any:
    """Return the share of errors within each level. A margin lets a constant meet the variance."""
    limits = np.multiply(levels, rows.y.var()) * (1 + 1e-12)
    return np.searchsorted(np.sort(errors), limits, side="right") / len(errors)


def _success_chart(name: str, scores: Scores, rows: Rows, log: bool) -> Chart:
    measures = {"scaled error": scores.scaled_mse, "unscaled error": scores.mse}
    return Chart(
        title=f"{name}: success of one random draw",
        x=Axis(label="error level ε, over the target's variance"),
        y=Axis(label="share with an error of at most ε", log=log),
        series=[
            Series(
                label=label,
                colour=colour,
                style="dashed" if colour else "line",
                **stairs(_CHART_LEVELS, _successes(errors, _CHART_LEVELS, rows)),
            )
            for colour, (label, errors) in enumerate(measures.items())
        ],
    )


def _fit_charts(
    name: str, rows: Rows, formulas: list[str], outputs: Any, scores: Scores
) -> Iterator[Chart]:
    x = rows.X.iloc[:, 0].to_numpy()
    shown = np.argsort(x)[:: -(-len(x) // _MAX_CHART_POINTS)]
    with np.errstate(all="ignore"):
        scaled = scores.slope[:, None] * outputs + scores.intercept[:, None]
    for title, curves in [("as written", outputs), ("after linear scaling", scaled)]:
        series = [Series(label="target", colour=6, style="dashed", x=x[shown], y=rows.y[shown])]
        for colour, (formula, curve) in enumerate(zip(formulas, curves, strict=True)):
            series.append(Series(label=formula, colour=colour, x=x[shown], y=curve[shown]))
        axes = {"x": Axis(label=rows.X.columns[0]), "y": Axis(label="output")}
        yield Chart(title=f"{name}: {title}", series=series, **axes)


def listed_formulas(plan: Plan) -> Findings:
    formulas, table = plan.study.analysis.formulas, []
    charts: list[Chart] = []
    for name, problem in plan.problems.items():
        rows = problem.train(plan.seeds[0])
        evaluator = _evaluator(rows)
        population = Population.parse(formulas, problem.variables)
        scores = evaluator.score(population)
        for index, formula in enumerate(formulas):
            statistics = ("mse", "scaled_mse", "slope", "intercept")
            figures = {key: float(getattr(scores, key)[index]) for key in statistics}
            variance = float(rows.y.var())
            table.append(
                {"problem": name, "formula": formula, **figures, "target_variance": variance}
            )
        if len(problem.variables) == 1:
            charts += _fit_charts(name, rows, formulas, evaluator.predict(population), scores)
        charts.append(_success_chart(name, scores, rows, log=False))
    return Findings(
        method=f"Each formula is scored on the training rows. {_RECIPE}", rows=table, charts=charts
    )


def distinct_programs(
    wanted: RandomPrograms, problem: Problem, evaluator: Evaluator, seed: int
) -> Population:
    """Return random programs that are finite on the rows. No two have the same nodes."""
    kept: dict[str, None] = {}
    seeds = np.random.default_rng(seed).integers(2**63, size=_MAX_DRAWS).tolist()
    for draw in seeds:
        drawn = Population.random(
            max(wanted.programs - len(kept), 1000),
            problem.variables,
            operators=wanted.operators,
            max_size=wanted.max_size,
            seed=draw,
        )
        kept |= dict.fromkeys(drawn[evaluator.score(drawn).valid])
        if len(kept) >= wanted.programs:
            return Population.parse(list(kept)[: wanted.programs], problem.variables)
    raise InputError(f"only {len(kept):,} distinct, finite programs turned up for {problem.name!r}")


def random_programs(plan: Plan) -> Findings:
    wanted = plan.study.analysis
    table, charts = [], []
    for name, problem in plan.problems.items():
        rows = problem.train(plan.seeds[0])
        evaluator = _evaluator(rows)
        scores = evaluator.score(distinct_programs(wanted, problem, evaluator, plan.seeds[0]))
        table += [
            {
                "problem": name,
                "error_over_variance": level,
                "success_scaled": float(_successes(scores.scaled_mse, level, rows)),
                "success_unscaled": float(_successes(scores.mse, level, rows)),
            }
            for level in _TABLE_LEVELS
        ]
        charts.append(_success_chart(name, scores, rows, log=True))
    method = (
        f"{wanted.programs:,} distinct random programs of up to {wanted.max_size} nodes, with "
        f"{' '.join(wanted.operators)}, each finite on the training rows. {_RECIPE}"
    )
    return Findings(method=method, rows=table, charts=charts)
