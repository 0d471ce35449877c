"""Each tool's fit of one problem. As a script, it answers pickled tasks on stdin.

It imports nothing else of the benchmark, so that another release's interpreter can run it.
"""

import pickle
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Task = dict[str, Any]
Answer = tuple[str, Any, float]
"""The formula over x0, x1, ..., the predictions for the test rows, and the seconds."""

_SYMBOLS = "add,sub,mul,div,square,sqrt,exp,log,sin,cos,constant,variable"
# pyoperon gets these only on the suites that need them.
_FURTHER_SYMBOLS = {"laws": ",pow", "unseen": ",pow,tanh"}


def _timed_fit(estimator: Any, X: Any, y: Any) -> float:
    started = time.monotonic()
    estimator.fit(X, y)
    return time.monotonic() - started


def _gpusr(task: Task, **known: Any) -> Answer:
    from gpusr import SymbolicRegressor

    options = {"n_jobs": 1, "backend": "cpu"} | task["options"] | known
    estimator = SymbolicRegressor(**options, random_state=task["seed"])
    seconds = _timed_fit(estimator, task["X"], task["y"])
    return estimator.model_.formula, estimator.predict(task["test_X"]), seconds


def _with_units(is_dimensionless: bool, task: Task) -> Answer:
    target, *features = task["units"]
    units = {f"x{column}": unit for column, unit in enumerate(features)}
    return _gpusr(task, units=units, target_unit=target, dimensionless_constants=is_dimensionless)


def _pyoperon(iterations: int, task: Task) -> Answer:
    from pyoperon.sklearn import SymbolicRegressor

    X, y, test_X, noise, seed = (task[key] for key in ("X", "y", "test_X", "noise", "seed"))
    mean, deviation = 0, 1
    if task["is_table"]:
        scaler, mean, deviation = StandardScaler().fit(X), y.mean(), y.std()
        X, test_X, y = scaler.transform(X), scaler.transform(test_X), (y - mean) / deviation
        forest = RandomForestRegressor(oob_score=True, random_state=seed).fit(X, y)
        noise = np.sqrt(1 - forest.oob_score_)
    choice = {"uncertainty": [float(noise)]} if noise else {"epsilon": 1e-12}
    estimator = SymbolicRegressor(
        allowed_symbols=_SYMBOLS + _FURTHER_SYMBOLS.get(task["problem"].partition("-")[0], ""),
        optimizer_iterations=iterations,
        objectives=["r2", "length"],
        max_length=50,
        generations=10**6,
        max_evaluations=10**12,
        max_time=round(task["options"]["max_time"]),
        n_threads=1,
        random_state=seed,
        model_selection_criterion="minimum_description_length" if noise else "mean_squared_error",
        **choice,
    )
    seconds = _timed_fit(estimator, np.array(X, order="F"), y)
    predictions = estimator.predict(np.array(test_X, order="F")).astype(float)
    names = [f"x{column}" for column in range(X.shape[1])]
    # Digits count from the decimal point, and SI constants are tiny.
    formula = estimator.get_model_string(estimator.model_, 45, names).replace("^", "**")
    return formula, mean + deviation * predictions, seconds


def _baseline(estimator: Any, task: Task) -> Answer:
    seconds = _timed_fit(estimator, task["X"], task["y"])
    return "nan", estimator.predict(task["test_X"]), seconds


BASELINES = {
    "ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))),
    "boosting": GradientBoostingRegressor(random_state=0),
}
TOOLS: dict[str, Callable[[Task], Answer]] = {
    "gpusr": _gpusr,
    "gpusr-units": partial(_with_units, False),
    "gpusr-dimensionless": partial(_with_units, True),
    "release": _gpusr,
    "pyoperon-1": partial(_pyoperon, 1),
    "pyoperon-5": partial(_pyoperon, 5),
    **{name: partial(_baseline, estimator) for name, estimator in BASELINES.items()},
}


def _answer(tool: str, task: Task) -> Answer:
    """A tool may refuse magnitudes beyond its precision. That counts as a miss."""
    try:
        return TOOLS[tool](task)
    except ValueError as error:
        print(f"{tool} failed on {task['problem']}: {error}", file=sys.stderr)
        return "nan", np.full(len(task["test_X"]), np.nan), task["options"].get("max_time", 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        pickle.dump(_answer(sys.argv[1], pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
