"""pyoperon on a study's problems, with the settings that suit it best."""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler

from gpusr.experiments.plan import Plan
from gpusr.experiments.problems import Problem, Table

_SYMBOLS = "add,sub,mul,div,square,sqrt,exp,log,sin,cos,constant,variable"


def _fit(problem: Problem, seed: int, seconds: int, iterations: int) -> dict[str, Any]:
    from pyoperon.sklearn import SymbolicRegressor

    train, test = problem.train(seed), problem.test(seed)
    X, y, test_X, test_y = train.X.to_numpy(), train.y, test.X.to_numpy(), test.y
    noise = problem.definition["noise"] * np.sqrt(np.mean(y**2))
    if isinstance(problem, Table):
        scaler = StandardScaler().fit(X)
        X, test_X = scaler.transform(X), scaler.transform(test_X)
        y, test_y = (y - y.mean()) / y.std(), (test_y - y.mean()) / y.std()
        forest = RandomForestRegressor(oob_score=True, random_state=seed).fit(X, y)
        noise = np.sqrt(1 - forest.oob_score_)
    choice = {"uncertainty": [float(noise)]} if noise else {"epsilon": 1e-12}
    estimator = SymbolicRegressor(
        # Several of the laws have fractional exponents.
        allowed_symbols=_SYMBOLS + ",pow" * problem.name.startswith("laws-"),
        optimizer_iterations=iterations,
        objectives=["r2", "length"],
        max_length=50,
        generations=10**6,
        max_evaluations=10**12,
        max_time=seconds,
        n_threads=1,
        random_state=seed,
        model_selection_criterion="minimum_description_length" if noise else "mean_squared_error",
        **choice,
    )
    started = time.monotonic()
    estimator.fit(np.array(X, order="F"), y)
    elapsed = time.monotonic() - started
    predictions = estimator.predict(np.array(test_X, order="F"))
    names = [f"x{column}" for column in range(X.shape[1])]
    return {
        "problem": problem.name,
        "seed": seed,
        # Digits count from the decimal point, and SI constants are tiny.
        "formula": estimator.get_model_string(estimator.model_, 45, names).replace("^", "**"),
        "test_r2": r2_score(test_y, predictions) if np.isfinite(predictions).all() else -np.inf,
        "seconds": elapsed,
    }


def run_peer(plan: Plan, iterations: int, path: Path) -> list[dict[str, Any]]:
    """Add the missing runs to a file of JSON lines, and return all of them."""
    path.touch()
    answers = [json.loads(line) for line in path.read_text().splitlines()]
    done = {(answer["problem"], answer["seed"]) for answer in answers}
    with ProcessPoolExecutor(cpu_count(), get_context("spawn")) as pool:
        runs = [
            pool.submit(_fit, problem, seed, round(plan.study.search.max_time), iterations)
            for name, problem in plan.problems.items()
            for seed in plan.seeds
            if (name, seed) not in done
        ]
        for run in runs:
            answers.append(run.result())
            with path.open("a") as file:
                print(json.dumps(answers[-1]), file=file)
    return answers
