"""One timed fit of a law, with its error on fresh rows."""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusr import SymbolicRegressor
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.reference import evaluate


class Fit(NamedTuple):
    seconds: float
    errors: Any
    """On fresh rows without noise, over the law's deviation."""
    size: int
    formula: str

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.errors**2)))


def fitted(
    law: str, span: tuple[float, float], rows: int, noise: float, seed: int, **options: Any
) -> Fit:
    """The `noise` is a share of the law's deviation."""
    warnings.simplefilter("ignore")
    names, rng = sorted({*variables_named_in(law)} - {"pi"}), np.random.default_rng(seed)
    X, fresh = (
        pd.DataFrame(rng.uniform(*span, (n, len(names))), columns=names) for n in (rows, 2000)
    )
    y, truth = (evaluate(parse(law, names), each.to_numpy()) for each in (X, fresh))
    estimator = SymbolicRegressor(n_jobs=1, backend="cpu", random_state=seed, **options)
    started = time.monotonic()
    model = estimator.fit(X, y + noise * truth.std() * rng.normal(size=rows)).model_
    seconds, errors = time.monotonic() - started, (model.predict(fresh) - truth) / truth.std()
    return Fit(seconds, np.nan_to_num(errors, nan=1e9), model.size, str(model))
