"""Measure the time that linear scaling takes, in units of the time that one node takes."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.api.population import Population
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.evaluation.recipe import scorer_for
from gpusr.evaluation.scorer import Results, Scorer
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.plan import Plan
from gpusr.experiments.records import Findings

# Keijzer's paper counts additions and multiplications.
_OPERATORS = ("add", "mul")
_SIZES = np.arange(7, 64, 8)
_VARIABLES = [f"x{column}" for column in range(4)]
# The adaptive sums are the same with and without scaling.
_CASES = {
    "unscaled error": ("keijzer", False),
    "Keijzer's recipe": ("keijzer", True),
    "gpusr's default": ("adaptive", True),
}


def _timer(scorer: Scorer, population: Population) -> Callable[[], float]:
    backend = scorer.backend
    offsets = scorer.table.offsets(range(len(_VARIABLES)))
    results = Results.empty(backend.xp, len(population))

    def nanoseconds_a_row() -> float:
        started = time.perf_counter()
        scorer.score(population._tensors, offsets, results)
        backend.download(results.valid[:1])
        return (time.perf_counter() - started) * 1e9 / (len(population) * scorer.rows)

    return nanoseconds_a_row


def scaling_cost(plan: Plan) -> Findings:
    wanted, seed = plan.study.analysis, plan.seeds[0]
    backend = choose_backend("auto", n_jobs=1)
    rng = np.random.default_rng(seed)
    data = Dataset.read(
        rng.uniform(-1, 1, (wanted.rows, len(_VARIABLES))), rng.normal(size=wanted.rows)
    )
    grammar: dict[str, Any] = {"operators": _OPERATORS, "seed": seed, "device": backend.name}
    populations = [
        Population.random(wanted.programs, _VARIABLES, min_size=size, max_size=size, **grammar)
        for size in _SIZES.tolist()
    ]
    features = data.X.astype(np.float32)
    scorers = [
        scorer_for(recipe, True)(backend, data, features, fit_intercept=True, scaled_loss=scaled)
        for recipe, scaled in _CASES.values()
    ]
    # A node must cost the same in every case.
    for scorer in scorers:
        scorer.always_lowers = True
    timers = [[_timer(scorer, population) for scorer in scorers] for population in populations]
    # The cases take turns, so that a drifting machine affects all alike. The first round warms up.
    rounds = [[[timer() for timer in row] for row in timers] for _ in range(wanted.repeats + 1)]
    times = np.median(rounds[1:], axis=0)
    slopes, intercepts = np.polyfit(_SIZES, times, 1)
    per_node = float(slopes.mean())
    table: list[dict[str, Any]] = [
        {
            "error_measure": label,
            "ns_per_node_and_row": float(slopes[case]),
            "fixed_cost_in_nodes": float(intercepts[case]) / per_node,
            "nodes_more_than_unscaled": float(np.mean(times[:, case] - times[:, 0])) / per_node,
        }
        for case, label in enumerate(_CASES)
    ]
    chart = Chart(
        title="The time to score a program",
        x=Axis(label="nodes"),
        y=Axis(label="nanoseconds a row"),
        series=[
            Series(label=label, colour=case, x=_SIZES, y=times[:, case])
            for case, label in enumerate(_CASES)
        ],
    )
    method = (
        f"{wanted.programs:,} random programs of each size, with add and mul, on "
        f"{wanted.rows:,} rows in float32, on {backend.name} ({backend.describe()}). Times are "
        f"medians of {wanted.repeats} turns. A line through them gives the cost of a node, and "
        "the fixed cost at size 0. Half of the nodes are leaves. The unscaled error and the recipe "
        "read stored outputs, as in the paper, while the default sums as it evaluates. "
        "All three run the same interpreter."
    )
    return Findings(method=method, rows=table, charts=[chart])
