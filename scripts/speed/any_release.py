"""Times pickled tasks from stdin, with whichever gpusr its interpreter has.

It imports nothing else of the benchmarks, so that the first release can run it.
"""

import pickle
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from gpusr import Evaluator, Population, SymbolicRegressor
from gpusr.backends.cpu import CpuBackend

_IS_FIRST_RELEASE = not hasattr(CpuBackend, "sequence")


def _timed(call: Any) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _population(arrays: Any, X: Any) -> Population:
    return Population(*arrays, variables=[f"x{i}" for i in range(X.shape[1])])


def scoring(X: Any, y: Any, arrays: Any) -> tuple[float, Any]:
    """The evaluator is new, so that nothing is left from an earlier call."""
    evaluator, population = Evaluator(X, y, backend="cpu", n_jobs=1), _population(arrays, X)
    return _timed(partial(evaluator.score, population)), evaluator.score(population).correlation


def fitting(X: Any, y: Any, arrays: Any, iterations: int) -> tuple[float, Any]:
    if _IS_FIRST_RELEASE:
        from gpusr.evaluation.regression import WHOLE
        from gpusr.evaluation.regression import Regression as Fitter
    else:
        from gpusr.evaluation.fitter import Fitter
        from gpusr.evaluation.linear import WHOLE
    start = _population(arrays, X)._tensors
    fitter = Fitter(CpuBackend(1), X.astype(np.float32), y, np.ones(len(y)))
    outputs, times = [np.empty(len(start), kind) for kind in (np.float64, np.uint64)], []
    for _ in range(2):
        fitted = replace(start, operands=start.operands.copy())
        times.append(_timed(partial(fitter.fit, fitted, WHOLE, *outputs, iterations=iterations)))
    return times[-1], fitted.operands


def work(X: Any, y: Any, options: dict[str, Any]) -> int:
    return SymbolicRegressor(backend="cpu", **options).fit(X, y).history_[-1]["evaluations"]


def shares(X: Any, y: Any, options: dict[str, Any]) -> tuple[float, float, float]:
    """A fit's seconds: in all, in the search's kernels, and in those of float64 refinement."""
    spent: Counter[bool] = Counter()

    def count(tiling: Any, call: Any) -> None:
        spent[bool(tiling and tiling.dtype == np.float64)] += _timed(call)

    def run(backend: Any, kernel: str, struct: Any, tiling: Any, cost: float) -> None:
        count(tiling, partial(original, backend, kernel, struct, tiling, cost))

    def sequence(backend: Any, launches: Any) -> Any:
        return partial(count, launches[0].tiling, original(backend, launches))

    name, timed = ("_run", run) if _IS_FIRST_RELEASE else ("sequence", sequence)
    original = getattr(CpuBackend, name)
    with patch.object(CpuBackend, name, timed):
        return _timed(partial(work, X, y, options)), spent[False], spent[True]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        task, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[task](*arguments), sys.stdout.buffer)
        sys.stdout.flush()
