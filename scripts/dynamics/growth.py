"""Time a fit of differential equations as its rows or its runs grow tenfold."""

import time
from typing import Any

import numpy as np
from scipy.integrate import odeint

from gpusr import SymbolicDynamics

TEMPLATE = {"x0": "a*x0 - b*x0*x1", "x1": "c*x0*x1 - d*x1"}
# Each case gives the number of runs, their rows and their span.
CASES = {
    "denser rows": [(1, 300, 20), (1, 3000, 20), (1, 30_000, 20)],
    "a longer run": [(1, 300, 20), (1, 3000, 200), (1, 30_000, 2000)],
    "more runs": [(3, 100, 10), (30, 100, 10), (300, 100, 10)],
}


def slopes(s: np.ndarray, _: float) -> list[float]:
    return [s[0] * (1.3 - 0.45 * s[1]), s[1] * (0.27 * s[0] - 0.83)]


def timed(runs: int, rows: int, span: float, template: Any) -> str:
    rng, t = np.random.default_rng(0), np.linspace(0, span, rows)
    X = np.vstack(
        [odeint(slopes, s, t, rtol=1e-11, atol=1e-11) for s in rng.uniform(1, 5, (runs, 2))]
    )
    X, started = X * rng.normal(1, 0.05, X.shape), time.monotonic()
    estimator = SymbolicDynamics(template=template, n_jobs=1, backend="cpu", random_state=0)
    model = estimator.fit(X, np.tile(t, runs), np.repeat(np.arange(runs), rows)).model_
    seconds, error = time.monotonic() - started, model.predict([[4, 4]])[0] / slopes([4, 4], 0) - 1
    return f"{seconds:.1f} s (off by {np.abs(error).max():.2%})"


if __name__ == "__main__":
    for name, sizes in CASES.items():
        for kind, template in {"search": None, "template": TEMPLATE}.items():
            print(f"{name}, {kind}:", *(timed(*size, template) for size in sizes), flush=True)
