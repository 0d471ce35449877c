"""How a fit's time and memory follow the columns, for a law in three of them."""

from functools import partial

import numpy as np

from gpusr import SymbolicRegressor
from speed.growth import peak_bytes
from speed.timing import print_table, rates, ratio

_ROWS, _COLUMNS = 300, (500, 5000, 50_000)


def _fit(X: np.ndarray) -> str:
    y = X[:, 7] * X[:, -100] + 2 * X[:, 55]
    return str(SymbolicRegressor(backend="cpu", n_jobs=1, random_state=0).fit(X, y).model_)


def columns(repeats: int) -> None:
    tables = [np.random.default_rng(0).normal(size=(_ROWS, count)) for count in _COLUMNS]
    speeds = rates([(partial(_fit, X), 1) for X in tables], repeats)
    growth = ["", *map(ratio, speeds, speeds[1:])]
    rows = (
        [
            f"{X.shape[1]:,}",
            f"{1 / np.median(speed):.2f}",
            factor,
            f"{X.nbytes / 1e6:.0f} and {peak_bytes(partial(_fit, X)) / 1e6:.0f}",
            _fit(X),
        ]
        for X, speed, factor in zip(tables, speeds, growth, strict=True)
    )
    header = ["Columns", "Seconds", "Times the line above", "Table and added memory, MB", "Formula"]
    print_table(header, rows)
