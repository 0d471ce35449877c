"""A real table with gaps and labels, and simulated tables with many labels."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from gpusr import SymbolicClassifier, SymbolicRegressor

_LAWS = {
    "site + 2*x": ("c[0] + 2*x", 1, 60, 1200),
    "site + 3*sin(x)": ("c[0] + 3*np.sin(x)", 1, 60, 600),
    "site*exp(-x/2)": ("(5 + c[0]/2)*np.exp(-x/2)", 1, 60, 600),
    "two columns + x*x": ("c[0] + c[1] + x*x", 2, 30, 1000),
    "no effect, 2*x": ("2*x", 1, 100, 300),
    "ten columns + 2*x": ("sum(c) + 2*x", 10, 100, 100_000),
}
_NOISE = 0.1


def credit(path: Path, splits: int, seed: int) -> None:
    table = pd.read_csv(path)
    y, X = table.pop("Status"), table
    labelled = [name for name in X if X[name].dtype.kind not in "if"]
    X, found = X.astype(dict.fromkeys(labelled, "category")), []
    print("Test AUC: boosting, the choice (size), the best up to 40 nodes (size)")
    for state in range(seed, seed + splits):
        train, test, y_train, y_test = train_test_split(X, y, random_state=state, stratify=y)
        boosting = HistGradientBoostingClassifier(random_state=state).fit(train, y_train)
        ours = SymbolicClassifier(categorical=labelled, missing="fill", random_state=state)
        models = ours.fit(train, y_train).model_, ours.front_.up_to(40)
        areas = [roc_auc_score(y_test, m.predict_proba(test)[:, 1]) for m in (boosting, *models)]
        found.append([areas[0], areas[1], models[0].size, areas[2], models[1].size])
        print("{:.4f}  {:.4f} ({:.0f})  {:.4f} ({:.0f})".format(*found[-1]), flush=True)
    print("{:.4f}  {:.4f} ({:.0f})  {:.4f} ({:.0f})  on average".format(*np.mean(found, axis=0)))


def many(seed: int) -> None:
    print("Test R² and the law's own, size, seconds, peak MB of arrays, 95% band's coverage")
    for name, (law, columns, values, rows) in _LAWS.items():
        rng = np.random.default_rng(seed)
        codes = rng.permuted(np.tile(np.arange(rows) % values, (2, columns, 1)), axis=2)
        effects, x = rng.normal(0, 2, (columns, values)), rng.uniform(0, 5, (2, rows))
        by_row = [effects[column][codes[:, column]] for column in range(columns)]
        clean = eval(law, {"np": np, "c": by_row, "x": x})
        y = clean + rng.normal(0, _NOISE, clean.shape)
        names = [f"c{column}" for column in range(columns)]
        train, test = (
            pd.DataFrame(c.T, columns=names).assign(x=v) for c, v in zip(codes, x, strict=True)
        )
        estimator, started = (
            SymbolicRegressor(categorical=names, random_state=seed),
            time.monotonic(),
        )
        model, seconds = estimator.fit(train, y[0]).model_, time.monotonic() - started
        tracemalloc.start()
        estimator.set_params(generations=100).fit(train, y[0])
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        low, high = model.interval(test, of="curve")
        scores = (
            1 - np.mean((y[1] - p) ** 2) / y[1].var() for p in (model.predict(test), clean[1])
        )
        held = np.mean((low <= clean[1]) & (clean[1] <= high))
        figures = (
            "{:.5f} {:.5f}".format(*scores),
            model.size,
            f"{seconds:.1f} {peak:.0f} {held:.1%}",
        )
        print(f"{name:20}{values:4} values {rows:7} rows ", *figures, model, flush=True)
