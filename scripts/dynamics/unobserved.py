"""Fit known systems without starts, from only some of their states."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

from gpusr import InputError, SymbolicDynamics

# Each has its template, parameters, start, last time, observed states and known initial states.
SYSTEMS = {
    "SIR": ({"S": "-b*S*Y", "Y": "b*S*Y - g*Y"}, {"b": 0.0022, "g": 0.45}, [762, 1], 14, "Y", "S"),
    "oral dose": (
        {"G": "-a*G", "C": "a*G/V - k*C"},
        {"a": 1.1, "V": 32, "k": 0.09},
        [320, 0],
        24,
        "C",
        "GC",
    ),
    "prey alone": (
        {"x": "a*x - b*x*y", "y": "c*x*y - d*y"},
        {"a": 1.3, "b": 0.45, "c": 0.27, "d": 0.83},
        [4, 1],
        15,
        "x",
        "y",
    ),
    "neuron": (
        {"v": "c*(v - v**3/3 + w)", "w": "-(v - a + b*w)/c"},
        {"a": 0.2, "b": 0.2, "c": 3},
        [-1, 1],
        20,
        "v",
        "",
    ),
    "SEIR": (
        {"S": "-b*S*Y", "X": "b*S*Y - s*X", "Y": "s*X - g*Y"},
        {"b": 0.9, "s": 0.3, "g": 0.2},
        [0.99, 0, 0.01],
        60,
        "Y",
        "SX",
    ),
    "enzyme": (
        {"A": "-V*A/(K + A)", "B": "V*A/(K + A) - k*B"},
        {"V": 40, "K": 150, "k": 0.05},
        [500, 0],
        60,
        "B",
        "AB",
    ),
    "two bodies": (
        {"x": "k*(y - x) - h*x", "y": "m*(x - y)"},
        {"k": 0.02, "h": 0.005, "m": 0.004},
        [0, 80],
        900,
        "x",
        "y",
    ),
    "Goodwin": (
        {"m": "a/(1 + p**2) - d*m", "p": "m - e1*p"},
        {"a": 5, "d": 0.3, "e1": 0.6},
        [0.2, 0.1],
        15,
        "p",
        "",
    ),
    "two compartments": (
        {"C": "-(k + p)*C + q*P", "P": "p*C - q*P"},
        {"k": 0.2, "p": 1.5, "q": 0.4},
        [10, 0],
        12,
        "C",
        "P",
    ),
    "chemostat": (
        {"N": "m*S/(K + S)*N", "S": "-m*S/(K + S)*N/y"},
        {"m": 0.5, "K": 2, "y": 0.4},
        [0.05, 10],
        14,
        "N",
        "S",
    ),
    "virus": (
        {"T": "-b*T*V", "V": "p*T*V - c*V"},
        {"b": 3e-6, "p": 2e-8, "c": 2},
        [4e8, 100],
        5,
        "V",
        "T",
    ),
    "oscillator": (
        {"x": "y", "y": "m*(1 - x**2)*y - w*x"},
        {"m": 1.5, "w": 2},
        [2, 0],
        20,
        "x",
        "",
    ),
}
ROWS, NOISE = 50, 0.02


def is_found(name: str, seed: int) -> bool:
    """Return whether the fit is as close to the measurements as the true system is."""
    template, values, start, end, observed, known = SYSTEMS[name]
    symbols = {key: sympy.Symbol(key) for key in [*template, *values]}
    laws = [sympy.sympify(text, symbols).subs(values) for text in template.values()]
    slopes, t = sympy.lambdify([[symbols[k] for k in template]], laws), np.linspace(0, end, ROWS)
    states = solve_ivp(lambda _, y: slopes(y), (0, end), start, "LSODA", t, rtol=1e-9, atol=1e-12)
    truth = pd.DataFrame(states.y.T, columns=[*template])[[*observed]]
    X = truth + NOISE * truth.std().to_numpy() * np.random.default_rng(seed).normal(
        size=truth.shape
    )
    initial = {key: value for key, value in zip(template, start, strict=True) if key in known}
    try:
        model = (
            SymbolicDynamics(template=template, initial=initial, random_state=seed).fit(X, t).model_
        )
    except InputError:
        return False
    return bool(model.mse < 1.2 * np.square(X - truth).to_numpy().mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SYSTEMS])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 4], help="the first and the end")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in given.names:
        started, seeds = time.monotonic(), range(*given.seeds)
        count = sum(is_found(name, seed) for seed in seeds)
        seconds = (time.monotonic() - started) / len(seeds)
        print(f"{name}: {count} of {len(seeds)}, {seconds:.1f} s each", flush=True)
