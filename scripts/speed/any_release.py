"""Times pickled tasks from stdin, with whichever gpusr its interpreter has.

It imports nothing else of the benchmarks, so that a release can run it.
"""

import pickle
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from inspect import signature
from typing import Any
from unittest.mock import patch

import numpy as np

from gpusr import Evaluator, Population, SymbolicRegressor
from gpusr.backends.cpu import CpuBackend


def _timed(call: Any) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _population(arrays: Any, X: Any) -> Population:
    return Population(*arrays, variables=[f"x{i}" for i in range(X.shape[1])])


@cache
def _parsed(formulas: tuple[str, ...], columns: int) -> Population:
    return Population.parse(formulas, [f"x{i}" for i in range(columns)])


def scoring(X: Any, y: Any, formulas: list[str]) -> tuple[float, Any]:
    """The evaluator is new, so that nothing is left from an earlier call."""
    population = _parsed(tuple(formulas), X.shape[1])
    evaluator = Evaluator(X, y, backend="cpu", n_jobs=1)
    return _timed(partial(evaluator.score, population)), evaluator.score(population).correlation


def _outputs(fitter: Any, xp: Any, count: int) -> list[Any]:
    """Return the arrays that `fit` fills. In some releases, it also writes fingerprints."""
    kinds = {"losses": np.float64, "fingerprints": np.uint64}
    return [
        xp.empty(count, kinds[name]) for name in signature(fitter.fit).parameters if name in kinds
    ]


def fitting(X: Any, y: Any, arrays: Any, iterations: int) -> tuple[float, Any]:
    from gpusr.evaluation.fitter import Fitter
    from gpusr.evaluation.linear import WHOLE

    start = _population(arrays, X)._tensors
    fitter = Fitter(CpuBackend(1), X.astype(np.float32), y, np.ones(len(y)))
    outputs, times = _outputs(fitter, np, len(start)), []
    for _ in range(2):
        fitted = replace(start, operands=start.operands.copy())
        times.append(_timed(partial(fitter.fit, fitted, WHOLE, *outputs, iterations=iterations)))
    return times[-1], fitted.operands


def work(X: Any, y: Any, options: dict[str, Any]) -> int:
    return SymbolicRegressor(backend="cpu", **options).fit(X, y).history_[-1]["evaluations"]


def finishing(X: Any, y: Any, options: dict[str, Any]) -> tuple[float, float, float]:
    """A fit's seconds after its last generation and in all, and its model's error."""
    ends, started = [], time.perf_counter()
    estimator = SymbolicRegressor(
        backend="cpu", callback=lambda _: ends.append(time.perf_counter()), **options
    ).fit(X, y)
    now = time.perf_counter()
    return now - ends[-1], now - started, float(np.mean((estimator.predict(X) - y) ** 2) ** 0.5)


def serial_steps(X: Any, y: Any, arrays: Any, cutoffs: Any, terms: Any, effort: Any) -> int:
    """Those of the longest task when the emulated device, which must be `cupy`, fits these."""
    import cupy

    from gpusr.backends.cuda import CudaBackend
    from gpusr.evaluation.fitter import Fitter
    from gpusr.evaluation.linear import Terms

    backend, counts, run = CudaBackend(cupy), [], cupy.RawKernel.run
    backend.fitting_workers = lambda *_: 1
    fitter = Fitter(backend, X.astype(np.float32), y, np.ones(len(y)), np.ones((len(y), 1)))
    programs = _population(arrays, X)._tensors.map(backend.upload)
    outputs = _outputs(fitter, cupy, len(programs))
    with patch.object(cupy.RawKernel, "run", lambda *launch: counts.append(run(*launch))):
        fitter.fit(programs, Terms(*terms), *outputs, cutoffs=backend.upload(cutoffs), **effort)
    return max(counts)


def shares(X: Any, y: Any, options: dict[str, Any]) -> tuple[float, float, float]:
    """A fit's seconds: in all, in the search's kernels, and in those of float64 refinement."""
    spent: Counter[bool] = Counter()

    def count(tiling: Any, call: Any) -> None:
        spent[bool(tiling and tiling.dtype == np.float64)] += _timed(call)

    def sequence(backend: Any, launches: Any) -> Any:
        return partial(count, launches[0].tiling, original(backend, launches))

    original = CpuBackend.sequence
    with patch.object(CpuBackend, "sequence", sequence):
        return _timed(partial(work, X, y, options)), spent[False], spent[True]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek():
        task, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[task](*arguments), sys.stdout.buffer)
        sys.stdout.flush()
