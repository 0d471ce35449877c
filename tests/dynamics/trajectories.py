"""Series from known systems."""

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

from gpusr import SymbolicDynamics

QUICK = {"generations": 20, "population_size": 300, "random_state": 0, "backend": "cpu"}


def solved(slopes, start, t, names="xyz", noise=0.0, relative=0.0, seed=0):
    exact = solve_ivp(slopes, t[[0, -1]], start, "LSODA", t, rtol=1e-11, atol=1e-13).y.T
    errors = np.random.default_rng(seed).normal(size=(2, *exact.shape))
    values = exact * (1 + relative * errors[0]) + noise * errors[1]
    return pd.DataFrame(values, columns=[*names][: len(start)])


def predation(_, s):
    return [1.3 * s[0] - 0.45 * s[0] * s[1], 0.27 * s[0] * s[1] - 0.83 * s[1]]


def fitted(X, t, runs=None, inputs=None, **options):
    return SymbolicDynamics(**QUICK | options).fit(X, t, runs, inputs)


def terms(model):
    """Each equation's terms, as text, with their coefficients."""
    expanded = (sympy.expand(sympy.nsimplify(e, tolerance=1e-9)) for e in model.sympy())
    return [{str(k): float(v) for k, v in e.as_coefficients_dict().items()} for e in expanded]
