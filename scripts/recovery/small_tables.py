"""How often a default fit is right on small, noisy tables. See docs/benchmarks.md."""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import verdicts
from scipy.signal import lfilter

from gpusr import SymbolicRegressor

_CURVE_ROWS, _CLEAN_ROWS, _NOISE = 40, 300, 0.02
_NOISE_ROWS, _CORRELATIONS, _RUN_IN = (10, 30, 100, 1000), (0, 0.6), 100


def _drawn(variables: str, rows: int, rng: np.random.Generator) -> Any:
    columns = []
    for _, kind, low, high, _ in (variable.split(":") for variable in variables.split(";")):
        start, stop, shares = float(low), float(high), rng.random(rows)
        is_log = kind == "log"
        columns.append(
            start * (stop / start) ** shares if is_log else start + (stop - start) * shares
        )
    return np.column_stack(columns)


def _fitted(X: Any, y: Any, seed: int) -> tuple[Any, float]:
    started = time.perf_counter()
    model = SymbolicRegressor(random_state=seed, n_jobs=1).fit(X, y).model_
    return model, time.perf_counter() - started


def curves(path: Path, seeds: range) -> Iterator[str]:
    found, seconds = [], []
    for seed, curve in product(seeds, pd.read_csv(path).itertuples()):
        rng, truth = np.random.default_rng([seed, curve.Index]), verdicts.read(curve.formula, ())
        y = verdicts.outputs(truth, X := _drawn(curve.variables, _CURVE_ROWS, rng))
        model, elapsed = _fitted(
            X, y + rng.normal(0, _NOISE * np.sqrt(np.mean(y * y)), len(y)), seed
        )
        answer, X = verdicts.read(str(model.sympy()), ()), _drawn(curve.variables, _CLEAN_ROWS, rng)
        found.append(verdicts.is_found(answer, truth, X, verdicts.outputs(truth, X)))
        seconds.append(elapsed)
        if not found[-1]:
            yield f"missed {curve.name}, seed {seed}: {model}"
    yield f"found {sum(found)} of {len(found)}, in a mean of {np.mean(seconds):.2f} s"


def pure_noise(seeds: range) -> Iterator[str]:
    """The feature is the time. Every other table has two more, and a mean that is not zero."""
    for rows, correlation in product(_NOISE_ROWS, _CORRELATIONS):
        constants = 0
        for seed in seeds:
            rng, is_wide = np.random.default_rng([seed, rows]), seed % 2
            X = np.column_stack([np.arange(rows), rng.uniform(1, 5, (rows, 2 * is_wide))])
            y = lfilter([1], [1, -correlation], rng.normal(size=rows + _RUN_IN))[_RUN_IN:]
            constants += _fitted(X, y + 10 * is_wide, seed)[0].size == 1
        yield f"{rows} rows, correlation {correlation}: a constant in {constants} of {len(seeds)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, help="a list of formulas; without one, pure noise")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.seed, options.seed + options.repeats)
    for line in curves(options.curves, seeds) if options.curves else pure_noise(seeds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
