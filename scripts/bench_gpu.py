"""Check, then time, scoring and a large fit on the GPU. scripts/check-gpu runs this."""

import argparse
import json
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from workloads import OPERATOR_SETS, check_scores, finite_programs, random_table, seconds

from gpusr import Evaluator, SymbolicRegressor
from gpusr.backends.choice import choose_backend

SHAPES = [(100_000, 16_384), (1_000_000, 128), (100, 10_000_000)]
STRATEGIES = ("gp", "auto")
Figure = tuple[str, float, str]


def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    """Wall time until the GPU has finished, after one call that compiles and warms up."""

    def finished() -> None:
        call()
        cupy.cuda.runtime.deviceSynchronize()

    finished()
    return statistics.median(seconds(finished) for _ in range(repeats))


def time_scoring(count: int, rows: int, dtype: str, repeats: int) -> Iterator[Figure]:
    X, y = random_table(rows)
    evaluator = Evaluator(X, y, backend="cuda", dtype=dtype)
    for name, operators in OPERATOR_SETS.items():
        population = finite_programs(evaluator, operators, count)
        resident, work = population.to("cuda"), int(population.lengths.sum()) * rows
        check_scores(population, evaluator.score(resident), X, y, min(200, 40_000_000 // rows))
        label = f"{count:,} programs, {rows:,} rows, {name}, {dtype}"
        yield label, work / median_seconds(partial(evaluator.score, resident), repeats), "nodes/s"
        if (count, rows) == SHAPES[0] and dtype == "float32":
            taken = median_seconds(partial(evaluator.score, population), repeats)
            yield f"{label}, from the host", work / taken, "nodes/s"


def time_fit(strategy: str, population_size: int, rows: int, generations: int) -> Iterator[Figure]:
    X, y = random_table(rows)
    options = {"population_size": population_size, "generations": generations, "random_state": 0}
    estimator = SymbolicRegressor(strategy=strategy, backend="cuda", **options)
    estimator.fit(X, y)
    label = f"{strategy} fit of {population_size:,} programs, {rows:,} rows"
    yield f"{label}, {generations} generations", seconds(lambda: estimator.fit(X, y)), "s"
    steps = np.diff([row["seconds"] for row in estimator.history_])
    yield f"{label}, median generation", 1000 * float(np.median(steps)), "ms"
    yield f"{label}, 1 - R2", 1 - estimator.score(X, y), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--tiny", action="store_true", help="sizes for the emulated device")
    options = parser.parse_args()
    if options.tiny:
        runs = [time_scoring(17, 100, "float32", 1), *(time_fit(s, 50, 100, 3) for s in STRATEGIES)]
    else:
        runs = [time_scoring(*shape, "float32", 11) for shape in SHAPES]
        runs += [time_scoring(*SHAPES[0], "float64", 5)]
        runs += [time_fit("gp", 1_000_000, 1000, 50), time_fit("auto", 1_000_000, 1000, 10)]
    device = f"{choose_backend('cuda').describe()}, CuPy {cupy.__version__}"
    figures = {}
    for run in runs:
        for name, value, unit in run:
            figures[name] = {"value": value, "unit": unit}
            options.output.write_text(json.dumps({"device": device, "figures": figures}))
    print(f"{len(figures)} figures; scores agree with NumPy")


if __name__ == "__main__":
    main()
