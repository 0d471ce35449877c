"""The time to an exact fit, with a template and without."""

from collections.abc import Sequence

import numpy as np
from fits import fitted
from joblib import Parallel, delayed

_TUNING = {
    "sin(f(a, b))*c + g(c)": "sin(a*b + a/2)*c + c**2",
    "f(a) - f(b)": "a**2*exp(-a) - b**2*exp(-b)",
    "exp(-k*a)*f(b, c)": "exp(-0.7*a)*(b + sin(2*c))",
    "f(a)*g(b)*h(c)": "(a + 1/a)*sin(b)*log(1 + c**2)",
    "f(a, b)/(1 + g(c, d))": "(a*b + a)/(1 + c*exp(-d))",
    "a/sqrt(1 + f(b, c)**2)": "a/sqrt(1 + (b*c - 1/b)**2)",
    "f(g(a) + b) + c": "sin(a**2/3 + b) + c",
    "f(a, b) + f(b, c) + f(c, a)": "a/(1 + b**2) + b/(1 + c**2) + c/(1 + a**2)",
}
_REPORTED = {
    "cos(f(a, b))*c + g(c, d)": "cos(a**2/b + b)*c + c*sqrt(d)",
    "f(a, b)*f(c, d)": "(a + sin(b))*(c + sin(d))",
    "A*tanh(f(a, b)) + g(c)": "2.7*tanh(a/b - 0.4*a) + log(c)/c",
    "f(a)/g(b, c) + d": "(a**2 + 3*cos(a))/(b + c**2) + d",
    "f(a - b) + f(b - c) + f(c - d)": "exp(-(a - b)**2) + exp(-(b - c)**2) + exp(-(c - d)**2)",
    "log(1 + exp(f(a, b)))*g(c)": "log(1 + exp(a*b/2 - 2*b))*(c + 2/c)",
    "sqrt(f(a, b)**2 + g(c, d)**2)": "sqrt((a*b - 2)**2 + (c/d + c)**2)",
}
_EXACT = 1e-9


def report(is_tuning: bool, seeds: Sequence[int], seconds: float) -> None:
    for template, law in (_TUNING if is_tuning else _REPORTED).items():
        cells = []
        for own in (template, None):
            runs = (
                delayed(fitted)(law, (1, 4), 500, 0, s, template=own, max_time=seconds)
                for s in seeds
            )
            fits = Parallel(-1)(runs)
            exact = sum(each.rms < _EXACT for each in fits)
            cells.append(
                f"{exact} exact, median {np.median([each.seconds for each in fits]):.2f} s"
            )
        print(f"{template}: {cells[0]}; without it {cells[1]}", flush=True)
