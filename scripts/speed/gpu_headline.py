"""What a GPU gains over all of the machine's CPU cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import cupy
import numpy as np
from recovery import verdicts

from gpusr import Evaluator, SymbolicRegressor
from gpusr.backends.cpu import thread_count
from gpusr.backends.cuda_compiler import Compiler
from gpusr.experiments.schema import BuiltinProblem
from gpusr.experiments.suites import builtin_problems
from speed import workloads
from speed.gpu_timing import Figure, Sizes, evaluator, random_programs, scoring_rate
from speed.timing import seconds

_TEST_ROWS = 10_000
_LONGEST_FIT = 45
# Enough for every core, and a CPU's rate does not grow with more.
_CPU_PROGRAMS = 10_000


def _names() -> dict[str, str]:
    return {"cuda": "GPU", "cpu": f"{thread_count(-1)} CPU cores"}


def _estimator(backend: str, sizes: Sizes, **limits: float) -> SymbolicRegressor:
    options = {"backend": backend, "n_jobs": -1, "random_state": 0}
    return SymbolicRegressor(**options, **sizes.fit_options, **limits)


def _warm_up() -> None:
    """So that no timed fit imports or loads anything."""
    for backend in _names():
        estimator = SymbolicRegressor(backend=backend, generations=1, population_size=50)
        estimator.fit(*workloads.random_table(100))


def scoring(sizes: Sizes) -> Iterator[Figure]:
    rows, names = sizes.usual[1], _names()
    cores = Evaluator(*workloads.random_table(rows), backend="cpu", n_jobs=-1)
    for name in workloads.OPERATOR_SETS:
        population = random_programs(name, sizes.usual)
        gpu = scoring_rate(evaluator(rows), population.to("cuda"), rows, sizes.repeats)
        # Where float32 barely holds a value, one back end may overflow and not the other.
        sample = population[:_CPU_PROGRAMS]
        cpu = scoring_rate(cores, sample[cores.score(sample).valid], rows, min(sizes.repeats, 3))
        yield f"scoring {name}, GPU", gpu, "nodes/s"
        yield f"scoring {name}, GPU against {names['cpu']}", gpu / cpu, "times as fast"


@contextmanager
def _timed_launches() -> Iterator[list[tuple[Any, Any]]]:
    """Gathers an event from before and after each launch. Recording one makes nothing wait."""
    events, find = [], Compiler.function

    class Timed:
        def __init__(self, function: Any) -> None:
            self._function = function

        def __getattr__(self, name: str) -> Any:
            return getattr(self._function, name)

        def __call__(self, *arguments: Any, **options: Any) -> None:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record()
            self._function(*arguments, **options)
            end.record()
            events.append((start, end))

    timed = cache(Timed)
    with patch.object(Compiler, "function", lambda *key: timed(find(*key))):
        yield events
    cupy.cuda.runtime.deviceSynchronize()


def default_fits(sizes: Sizes) -> Iterator[Figure]:
    """Of a noisy law, so that no search ends early."""
    _warm_up()
    for rows in sizes.fit_rows:
        X, y = workloads.hard_table(rows + _TEST_ROWS)
        rates = {}
        for backend, name in _names().items():
            estimator, label = _estimator(backend, sizes), f"a default fit of {rows:,} rows, {name}"
            # max_time would change the default population.
            estimator.set_params(callback=lambda progress: progress["seconds"] > _LONGEST_FIT)
            with _timed_launches() as events:
                spent = seconds(partial(estimator.fit, X[:rows], y[:rows]))
            if spent > _LONGEST_FIT:
                label += f", cut short at {_LONGEST_FIT} s"
            rates[backend] = estimator.history_[-1]["evaluations"] / spent
            yield f"{label}, time", spent, "s"
            yield f"{label}, test error", 1 - estimator.score(X[rows:], y[rows:]), "1 - R2"
            yield f"{label}, size", estimator.model_.size, "nodes"
            if events:
                busy = sum(cupy.cuda.get_elapsed_time(*pair) for pair in events) / 1000
                yield f"{label}, busy share", busy / spent, "of the time"
        label = f"a default fit of {rows:,} rows, GPU against {_names()['cpu']}"
        yield label, rates["cuda"] / rates["cpu"], "times the programs a second"


def laws(sizes: Sizes) -> Iterator[Figure]:
    """Exact as in scripts/recovery."""
    _warm_up()
    problems = builtin_problems(BuiltinProblem(builtin="laws"))[: sizes.laws]
    thread = {"backend": "cpu", "n_jobs": 1}
    contenders = [(name, {"backend": backend}, 1) for backend, name in _names().items()]
    for name, where, limit in [*contenders, ("one CPU thread", thread, 10)]:
        estimator, found = _estimator("cpu", sizes, max_time=limit).set_params(**where), 0
        for problem in problems:
            train = problem.train(0)
            formula = estimator.fit(train.X, train.y).model_.formula
            answer = verdicts.read(formula, problem.variables)
            found += verdicts.of(problem, 0, answer, test_r2=np.nan)["exact"]
        yield f"laws found in {limit} s, {name}", found, f"of {len(problems)}"
