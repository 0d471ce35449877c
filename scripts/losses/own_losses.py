"""A quantile loss on fresh rows, and the rate of the search under each loss."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from gpusr import SymbolicClassifier, SymbolicRegressor

_QUANTILE = "max(0.9*(target - prediction), 0.1*(prediction - target))"
_ERROR = "abs(target - prediction)"
_HUBER = f"min({_ERROR}, 1)*(2*{_ERROR} - min({_ERROR}, 1))"
_LOSSES = {"squared": "squared", "poisson": "poisson", "quantile": _QUANTILE}
_LOSSES |= {"absolute": _ERROR, "Huber": _HUBER}
# e is Gaussian, s is exponential and t has heavy tails.
_LAWS = (
    "2*a + e",
    "3*sin(2*a) + b*e",
    "a*b + a*s",
    "exp(a)*exp(0.3*e)",
    "a**2 - b + t",
    "1e6*a/b*s",
)
_ROWS, _FRESH_ROWS = 1000, 100_000


def _rows(law: str, rows: int, rng: np.random.Generator) -> tuple[Any, Any]:
    X = pd.DataFrame(rng.uniform(0.5, 3, (rows, 3)), columns=[*"abc"])
    noise = {
        "e": rng.normal(size=rows),
        "s": rng.exponential(size=rows),
        "t": rng.standard_t(2, rows),
    }
    return X, eval(law, vars(np) | dict(X) | noise)


def _share_below(law: str, seconds: float, seed: list[int]) -> tuple[float, str]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    own = SymbolicRegressor(loss=_QUANTILE, max_time=seconds, n_jobs=1, random_state=seed[0])
    own.fit(*_rows(law, _ROWS, rng))
    X, y = _rows(law, _FRESH_ROWS, rng)
    return float(np.mean(y < own.predict(X))), str(own.model_)


def quantiles(seed: int, seconds: float, repeats: int) -> None:
    for index, law in enumerate(_LAWS):
        tasks = (delayed(_share_below)(law, seconds, [seed + r, index]) for r in range(repeats))
        shares, formulas = zip(*Parallel(-1)(tasks), strict=True)
        print(f"{law}: {' '.join(f'{each:.1%}' for each in shares)}, as {formulas[0]}", flush=True)


def rates(seed: int, seconds: float, repeats: int) -> None:
    """Programs a second over the whole fit, on the same counts, or their halves and thirds."""
    for rows in (200, 2000, 50_000):
        rng, found = np.random.default_rng(seed), dict[str, list[float]]()
        X = rng.uniform(0.5, 3, (rows, 5))
        y = rng.poisson(np.exp(1 + np.sin(2 * X[:, 0]) + X[:, 1] / X[:, 2] / 3))
        fits = {name: (SymbolicRegressor(loss=loss), y) for name, loss in _LOSSES.items()}
        for count in (2, 3):
            labels = np.digitize(y, np.quantile(y, np.arange(1, count) / count))
            fits[f"{count} classes"] = SymbolicClassifier(), labels
        for repeat in range(repeats):
            for name, (estimator, target) in fits.items():
                estimator.set_params(max_time=seconds, n_jobs=1, random_state=seed + repeat)
                started = time.monotonic()
                evaluations = estimator.fit(X, target).history_[-1]["evaluations"]
                found.setdefault(name, []).append(evaluations / (time.monotonic() - started))
        squared = np.median(found.pop("squared"))
        ratios = ", ".join(
            f"{name} {np.median(each) / squared:.2f}" for name, each in found.items()
        )
        print(f"{rows:,} rows: squared {squared:,.0f} a second; {ratios}", flush=True)
