"""The tables and programs that the benchmarks share, and the check that precedes every timing."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr import Evaluator, Population, Scores
from gpusr.arrays import to_host
from gpusr.expression.reference import evaluate

VARIABLES = [f"x{i}" for i in range(8)]
ARITHMETIC = ["add", "sub", "mul", "div"]
OPERATOR_SETS = {
    "arithmetic": ARITHMETIC,
    "full": [*ARITHMETIC, "sin", "cos", "exp", "log", "sqrt"],
}


def random_table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).uniform(1, 5, (rows, len(VARIABLES)))
    return X, X[:, 0] * X[:, 1] / X[:, 2] + np.sin(X[:, 3])


def finite_programs(evaluator: Evaluator, operators: list[str], count: int) -> Population:
    """Programs of 15 to 47 nodes that are finite on every row, with each size equally common.

    Long programs are invalid more often, so a plain filter would favour short ones.
    """
    sizes = range(15, 48, 2 if operators == ARITHMETIC else 1)
    parts = []
    for position, size in enumerate(sizes):
        missing, seed = len(range(position, count, len(sizes))), 1000 * size
        while missing:
            drawn = Population.random(
                2 * missing + 20,
                VARIABLES,
                operators=operators,
                min_size=size,
                max_size=size,
                seed=seed,
            )
            kept = drawn[evaluator.score(drawn).valid][:missing]
            padding = ((0, 0), (0, sizes[-1] - size))
            parts.append(
                (np.pad(kept.opcodes, padding), np.pad(kept.operands, padding), kept.lengths)
            )
            missing, seed = missing - len(kept), seed + 1
    shuffled = np.random.default_rng(0).permutation(count)
    tensors = [np.concatenate(arrays)[shuffled] for arrays in zip(*parts, strict=True)]
    return Population(*tensors, variables=VARIABLES)


def check_scores(
    population: Population, scores: Scores, X: np.ndarray, y: np.ndarray, sample: int = 200
) -> None:
    """Stop unless correlations match NumPy's, wherever its own float32 and float64 agree."""
    programs = population[:sample].to("cpu")._tensors.programs()
    found, narrow = to_host(scores.correlation, "scores"), X.astype(np.float32)
    wrong = compared = 0
    for program, correlation in zip(programs, found, strict=False):
        exact = evaluate(program, narrow.astype(np.float64))
        with np.errstate(all="ignore"):
            error = np.abs(evaluate(program, narrow) - exact).max() / exact.std()
        if error < 1e-3:
            compared += 1
            wrong += not abs(correlation - np.corrcoef(exact, y)[0, 1]) < 1e-3
    if wrong or not compared:
        sys.exit(f"{wrong} of {compared} scores differ from NumPy's")


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
