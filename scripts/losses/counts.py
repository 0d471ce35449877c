"""The Poisson loss: deviance on held-out rows of real counts, and the form of simulated ones."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import xlogy
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusr import Population, SymbolicRegressor

_TARGETS = {"RecreationDemand": "trips", "quine": "Days"}
_LAWS = (
    *("exp(0.6*a - 0.4*b + 1.3)", "4.3*a*sqrt(b)", "exp(1.7 + sin(2.2*a))", "23*a/(0.7 + b)"),
    *("6.5*a**2*exp(-0.8*b)", "2.6 + 3.7*a**2", "41*exp(-(a - 1.8)**2/0.7)", "exp(0.37*a*b)"),
    *("3.2*a + 7.1*b", "17*a**1.3/c", "2.4 + 33*exp(-1.4*a)", "exp(2.6 - 0.9*a/b)"),
)
_ROWS, _SHAPE = 2000, 4
_NUMBER = re.compile(r"(?<![\w.])\d+\.\d+(e[-+]\d+)?")


def _deviance(y: Any, means: Any) -> float:
    with np.errstate(all="ignore"):
        found = float(2 * np.mean(xlogy(y, y) - xlogy(y, means) - y + means))
    return found if found == found else np.inf


def _fold(X: Any, y: Any, rows: Any, seconds: float, seed: int) -> Any:
    warnings.simplefilter("ignore")
    (train, test), labels = rows, [*X.select_dtypes(exclude="number")]
    own = SymbolicRegressor(loss="poisson", categorical=labels, max_time=seconds, n_jobs=1)
    own.set_params(random_state=seed).fit(X.iloc[train], y[train])
    numbers = pd.get_dummies(X, drop_first=True).to_numpy(float)
    found = {"gpusr": _deviance(y[test], own.predict(X.iloc[test])), "size": own.model_.size}
    for name, alpha in (("Poisson regression", 0), ("with alpha=1", 1)):
        peer = make_pipeline(StandardScaler(), PoissonRegressor(alpha=alpha, max_iter=1000))
        found[name] = _deviance(y[test], peer.fit(numbers[train], y[train]).predict(numbers[test]))
    return found | {"formula": str(own.model_)}


def tables(folder: Path, seed: int, seconds: float, repeats: int) -> None:
    for name, target in _TARGETS.items():
        X = pd.read_csv(folder / f"{name}.csv")
        y = X.pop(target).to_numpy(float)
        folds = enumerate(RepeatedKFold(n_repeats=repeats, random_state=seed).split(X))
        tasks = (delayed(_fold)(X, y, rows, seconds, 100 * seed + i) for i, rows in folds)
        found = pd.DataFrame(Parallel(-1)(tasks))
        print(name, found.to_string(), found.describe().loc[["mean", "50%"]], sep="\n", flush=True)


def _trial(law: str, is_overdispersed: bool, seconds: float, seed: list[int]) -> tuple[bool, str]:
    """A form is true if it is at most twice as long, and exact once refitted to the means."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0.2, 4, (_ROWS, 3)), columns=[*"abc"])
    means = eval(law, vars(np) | dict(X))
    factors = rng.gamma(_SHAPE, 1 / _SHAPE, _ROWS) if is_overdispersed else 1
    own = SymbolicRegressor(loss="poisson", max_time=seconds, n_jobs=1, random_state=seed[0])
    model = own.fit(X, rng.poisson(means * factors)).model_
    if model.size > 2 * Population.parse([law], [*"abc"]).lengths[0]:
        return False, str(model)
    starts = {f"k{each.start()}": float(each[0]) for each in _NUMBER.finditer(model.formula)}
    form = _NUMBER.sub(lambda each: f"k{each.start()}", model.formula)
    refit = SymbolicRegressor(template=f"scale*({form})", parameters=starts | {"scale": 1.0})
    refit.set_params(loss="squared", random_state=0).fit(X[:200], means[:200])
    return refit.model_.r2 > 1 - 1e-9, str(model)


def laws(seed: int, seconds: float, repeats: int) -> None:
    for is_overdispersed in (False, True):
        cases = [(law, [seed + r, i]) for i, law in enumerate(_LAWS) for r in range(repeats)]
        found = Parallel(-1)(delayed(_trial)(law, is_overdispersed, seconds, s) for law, s in cases)
        kind = "overdispersed" if is_overdispersed else "Poisson"
        print(f"{kind}: the true form in {sum(each for each, _ in found)} of {len(cases)}")
        for (law, _), (is_true, formula) in zip(cases, found, strict=True):
            if not is_true:
                print(f"    {law} came back as {formula}", flush=True)
