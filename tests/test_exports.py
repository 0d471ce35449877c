"""Every export is run, and compared with `predict`."""

import ctypes
import os
import re
import subprocess
import sys

import formulas
import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ALL_OPERATORS, fit, model_of
from matplotlib.mathtext import MathTextParser
from sympy.parsing.latex import parse_latex

from gpusr import InputError, Population, load
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse

AWKWARD = ["E", "I", "N", "lambda", "gamma", "x1", "x10", "flow rate", "flow_rate", "T (K)", "Δt"]
HOSTILE = [
    *(
        "X",
        "c",
        "np",
        "self",
        "len",
        "float",
        "row",
        "pow",
        "sin",
        "NAN",
        "M_PI",
        "linux",
        "2",
        "温度",
    ),
    *("a\nb", 'a"b', "it's", "*/ 1 /*", "a\\", "{0}", "=1+1", "[#x]", "__import__('os')", "µ", "μ"),
]
EDGES = np.array([[a, b] for a in (-2, 0, 2, 0.5) for b in (-2, 0, 2, 0.5)], float)
WHOLE_FORMULAS = [
    "-a**2 - (-b)**3/-2.5e-07",
    "a - (b - 1)/(a/(b + 3)) + (-2.0)**a",
    "2.0**3.0**a + 1/b + (a**2)**0.5 + a**4.0",
    "min(sqrt(a), 1.5) + max(1.0, log(b))",
    "a + 1/(1.0/0.0) + sqrt(2.0)",
    "softer(1.5*a, gauss(b))",
    "0.1",
    "b",
]
OWN = ["gauss(u) = exp(-u**2)", "softer(u, v) = u/(1.0 + abs(u*v))"]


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
        sympy.lambdify([*dummies.values()], each.xreplace(dummies), "numpy")(*X.T)
        + np.zeros(len(X))
        for each in (model.sympy(), from_text)
    ]
    np.testing.assert_allclose(*results, rtol=1e-13)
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


RUNNERS = [run_numpy, run_sympy, run_c, run_excel, run_torch, run_jax]
each_export = pytest.mark.parametrize("run", RUNNERS, ids=lambda run: run.__name__[4:])


def assert_agrees(run, model, X, folder):
    expected = model.predict(X)
    with np.errstate(all="ignore"):
        found = run(model, X, folder)
    if run is run_excel:
        # A spreadsheet has an error in place of NaN or infinity.
        expected = np.where(np.isfinite(expected), expected, np.nan)
    np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True, err_msg=model.formula)


def call(name):
    return f"{name}({', '.join('ab'[: BY_NAME[name].arity])})"


@each_export
def test_p2_no_operator_changes_its_meaning_on_export(run, tmp_path):
    for name in ALL_OPERATORS:
        # Excel alone has no value for 0**0.
        X = EDGES[EDGES.any(axis=1)] if (run, name) == (run_excel, "pow") else EDGES
        assert_agrees(run, model_of(call(name), ["a", "b"]), X, tmp_path)


@each_export
def test_whole_formulas_keep_their_brackets_constants_and_definitions(run, tmp_path):
    for formula in WHOLE_FORMULAS:
        X = EDGES[EDGES[:, 1] != 0] if run is run_excel else EDGES
        assert_agrees(run, model_of(formula, ["a", "b"], OWN), X, tmp_path)


@pytest.mark.parametrize("run", [run_numpy, run_c, run_excel, run_torch])
def test_random_formulas_agree(run, tmp_path):
    X = np.random.default_rng(0).uniform(0.1, 0.9, (5, 2))
    population = Population.random(40, ["a", "b"], operators=ALL_OPERATORS, max_size=12, seed=0)
    for model in (model_of(formula, ["a", "b"]) for formula in population):
        if np.isfinite(model.predict(X)).all():
            assert_agrees(run, model, X, tmp_path)


@each_export
@pytest.mark.parametrize("names", [AWKWARD, HOSTILE], ids=["awkward", "hostile"])
def test_p5_a_name_stays_a_name(run, names, tmp_path):
    formula = " + ".join(f"{i + 2}*sin(`{name}`)**2" for i, name in enumerate(names))
    X = np.random.default_rng(0).uniform(1, 2, (3, len(names)))
    assert_agrees(run, model_of(formula, names), X, tmp_path)


def test_p5_awkward_names_are_fitted_saved_and_printed(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (50, 11)), columns=AWKWARD)
    for name in AWKWARD:
        model = fit(frame, 2 * frame[name], generations=2).model_
        model.save(tmp_path / "model.json")
        assert load(tmp_path / "model.json") == model
        assert model.sympy() == 2.0 * sympy.Symbol(name)
        assert parse(model.formula, AWKWARD) == model._record.program
        shuffled = frame[AWKWARD[::-1]]
        assert module(model, "python")["predict"](shuffled) == pytest.approx(2 * frame[name])


def test_excel_reads_a_table_by_its_names():
    model = model_of("-`flow rate`**2 + `[#x]`*`it's`", ["it's", "[#x]", "flow rate"])
    assert model.export("excel") == "=-POWER([@[flow rate]],2) + [@['['#x']]]*[@[it''s]]"
    with pytest.raises(InputError, match="excel-cells"):
        model_of("t", ["t", "T"]).export("excel")


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_latex_is_set_and_reads_back(name):
    model = model_of(call(name).replace("(a", "(0.3*a"), ["a", "b"])
    latex = model.export("latex")
    assert MathTextParser("path").parse(f"${latex}$").width > 0
    # The parser wants a product's sign, and has no braces around an argument.
    plain = re.sub(r"\{\\left\((.*?) ?\\right\)\}", r"(\1)", latex).replace("e^", r"\exp")
    plain = re.sub(r"\\(left|right)", "", plain)
    # It reads \tanh as \tan h too, and lists those readings first.
    parsed = parse_latex(plain, backend="lark")
    value = getattr(parsed, "children", [parsed])[-1].subs({"a": 0.7, "b": 1.3})
    assert float(value) == pytest.approx(model.predict([[0.7, 1.3]])[0], rel=1e-12)


def test_latex_shows_simple_numbers_as_such():
    model = model_of(f"{4 * np.pi / 3!r}*r**3 + 2.5*r**{2 / 3!r} + 2.0", ["r"])
    assert model.latex() == r"2.5 r^{\frac{2}{3}} + \frac{4 \pi r^{3}}{3} + 2"


def test_torch_and_jax_have_gradients():
    model = model_of("1.5*a**4.0 + 0.5", ["a"])
    X, expected = np.array([[-2.0], [1.0]]), [17, 2]
    names = module(model, "torch")
    formula = names["Formula"]()
    formula(names["torch"].tensor(X)).sum().backward()
    assert formula.constants.grad.tolist() == expected
    names = module(model, "jax")
    gradient = names["jax"].grad(lambda c: names["predict"](X, c).sum())(names["CONSTANTS"])
    assert gradient.tolist() == expected


def test_an_export_refuses_the_wrong_columns():
    with pytest.raises(ValueError, match="must have the columns"):
        run_numpy(model_of("a", ["a", "b"]), np.ones((2, 3)), None)
    with pytest.raises(InputError, match="did you mean 'latex'"):
        model_of("a", ["a"]).export("latx")


def test_a_model_loads_and_predicts_with_numpy_alone(tmp_path):
    model_of("gauss(a)", ["a"], OWN).save(tmp_path / "model.json")
    script = """if True:
        import sys, numpy
        before = {name.partition(".")[0] for name in sys.modules}
        from gpusr import load
        print(load(sys.argv[1]).predict([[0.0]]))
        print({name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert output.split() == [b"[1.]", b"{'gpusr'}"]
