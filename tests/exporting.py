"""Runs each export of a model on rows."""

import ctypes
import os
import subprocess

import formulas
import numpy as np
import pytest
import scipy.special
import sympy

MODULES = [{"erf": scipy.special.erf}, "numpy"]


def module(model, to):
    if to in ("torch", "jax"):
        pytest.importorskip(to)
    names = {}
    exec(model.export(to), names)
    return names


def run_numpy(model, X, _):
    return module(model, "numpy")["predict"](X)


def run_jax(model, X, _):
    return np.asarray(module(model, "jax")["predict"](X))


def run_torch(model, X, _):
    names = module(model, "torch")
    return names["Formula"]()(names["torch"].tensor(X)).detach().numpy()


def run_sympy(model, X, _):
    symbols = list(map(sympy.Symbol, model.variables))
    from_text = sympy.sympify(model.export("sympy"))
    assert from_text.free_symbols == model.sympy().free_symbols
    # lambdify itself would take a symbol called sin for the function.
    dummies = {symbol: sympy.Dummy() for symbol in symbols}
    results = [
        sympy.lambdify([*dummies.values()], each.xreplace(dummies), MODULES)(*X.T)
        + np.zeros(len(X))
        for each in (model.sympy(), from_text)
    ]
    np.testing.assert_allclose(*results, rtol=1e-13)
    return results[1]


def run_sympy_as_it_is(model, X, _):
    """Replacing its symbols would evaluate it anew."""
    symbols = list(map(sympy.Symbol, model.variables))
    expressions = model.sympy(), sympy.sympify(model.export("sympy"))
    results = [
        sympy.lambdify(symbols, each, MODULES)(*X.T) + np.zeros(len(X)) for each in expressions
    ]
    np.testing.assert_allclose(*results, rtol=1e-12)
    return results[1]


def run_c(model, X, folder):
    library = folder / f"{len(list(folder.iterdir()))}.so"
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, "-lm"]
    command = [os.environ.get("CC", "cc"), "-x", "c", "-", *flags]
    subprocess.run(command, input=model.export("c").encode("ascii"), check=True)
    function = ctypes.CDLL(library).predict
    function.restype = ctypes.c_double
    return np.array([function(np.ascontiguousarray(row).ctypes) for row in X])


def run_excel(model, X, _):
    function = formulas.Parser().ast(model.export("excel-cells"))[1].compile()
    columns = [
        sum(26**i * (ord(c) - 64) for i, c in enumerate(cell[-2::-1])) for cell in function.inputs
    ]
    cells = (np.ravel(function(*(row[column - 1] for column in columns)))[0] for row in X)
    return np.array([np.nan if isinstance(cell, str) else cell for cell in cells], float)


RUNNERS = [run_numpy, run_sympy, run_c, run_excel]
RUNNERS += [pytest.param(run, marks=pytest.mark.slow) for run in (run_torch, run_jax)]
each_export = pytest.mark.parametrize("run", RUNNERS, ids=lambda run: run.__name__[4:])
