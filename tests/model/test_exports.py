"""Every export is run, and compared with `predict`."""

import re
import subprocess
import sys

import formulas
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.special
import sympy
from exporting import (
    RUNNERS,
    each_export,
    module,
    run_c,
    run_excel,
    run_numpy,
    run_sympy,
    run_sympy_as_it_is,
    run_torch,
)
from helpers import ALL_OPERATORS, call, fit, model_of

from gpusr import InputError, Population, load
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.model.model import Model, with_training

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


def assert_agrees(run, model, X, folder):
    expected = model.predict(X)
    with np.errstate(all="ignore"):
        found = run(model, X, folder)
    if run is run_excel:
        # A spreadsheet has an error in place of NaN or infinity.
        expected = np.where(np.isfinite(expected), expected, np.nan)
    np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True, err_msg=model.formula)


@each_export
def test_no_operator_changes_its_meaning_on_export(run, tmp_path):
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
@pytest.mark.slow
def test_random_formulas_agree(run, tmp_path):
    X = np.random.default_rng(0).uniform(0.1, 0.9, (5, 2))
    population = Population.random(40, ["a", "b"], operators=ALL_OPERATORS, max_size=12, seed=0)
    for model in (model_of(formula, ["a", "b"]) for formula in population):
        if np.isfinite(model.predict(X)).all():
            assert_agrees(run, model, X, tmp_path)


@each_export
def test_a_column_may_have_the_name_of_a_function_that_it_is_in(run, tmp_path):
    names = ["erf", "log10", "sinh", "cosh", "ln", "math"]
    model = model_of("erf(erf*math) + log10(log10)*sinh(sinh)/cosh(cosh) + ln(ln)", names)
    assert_agrees(run, model, np.random.default_rng(0).uniform(0.1, 1, (3, 6)), tmp_path)


@each_export
@pytest.mark.parametrize("names", [AWKWARD, HOSTILE], ids=["awkward", "hostile"])
def test_a_name_stays_a_name(run, names, tmp_path):
    formula = " + ".join(f"{i + 2}*sin(`{name}`)**2" for i, name in enumerate(names))
    X = np.random.default_rng(0).uniform(1, 2, (3, len(names)))
    assert_agrees(run, model_of(formula, names), X, tmp_path)


@pytest.mark.parametrize("run", [each for each in RUNNERS if each is not run_sympy])
@pytest.mark.parametrize("labels", [(10, -2, 0.5), ('a"b', "*/ Ö", "=A1")], ids=["numbers", "text"])
def test_groups_and_categories_are_looked_up(run, labels, tmp_path):
    x, codes = np.linspace(1, 3, 12), np.arange(12) % 3
    frame = pd.DataFrame({"run": np.array(labels, object)[codes], "x": x, "site": x // 2})
    options = {"groups": "run", "categorical": ["site"], "template": "np*x**c + d*`site=1`"}
    model = fit(frame, (codes + 2) * x**0.7 + x // 2, **options).model_
    X = frame.to_numpy()
    if run not in (run_numpy, run_excel):
        places = {label: sorted(labels).index(label) for label in labels if isinstance(label, str)}
        X = np.array([[places.get(label, label), *rest] for label, *rest in X])
    assert run(model, X, tmp_path) == pytest.approx(model.predict(frame), 1e-12)


def test_awkward_names_are_fitted_saved_and_printed(tmp_path):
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
    flow, x, its = "[@[flow rate]]", "[@['['#x']]]", "[@[it''s]]"
    expected = f"=IF(COUNT({its},{x},{flow})=3,-POWER({flow},2) + {x}*{its},NA())"
    assert model.export("excel") == expected
    with pytest.raises(InputError, match="excel-cells"):
        model_of("t", ["t", "T"]).export("excel")


@pytest.mark.parametrize("formula", ["a + b", "max(a, b)"])
def test_excel_gives_no_number_for_an_empty_cell_or_a_text(formula, tmp_path):
    book, text = openpyxl.Workbook(), model_of(formula, ["a", "b"]).export("excel-cells")
    for row, cell in enumerate([3, None, "n/a"], 1):
        book.active.append([0, cell, text.replace("A2", f"A{row}").replace("B2", f"B{row}")])
    book.save(tmp_path / "t.xlsx")
    cells = formulas.ExcelModel().loads(str(tmp_path / "t.xlsx")).finish().calculate()
    found = [cells[f"'[t.xlsx]SHEET'!C{row}"].value[0, 0] for row in (1, 2, 3)]
    assert found[0] == 3 and [*map(str, found[1:])] == ["#N/A"] * 2


@pytest.mark.parametrize("formula", ["1e-310*a", "1.5e308*a", "sin(" * 64 + "a" + ")" * 64])
def test_what_excel_cannot_hold_is_refused(formula):
    with pytest.raises(InputError, match="Excel"):
        model_of(formula, ["a"]).export("excel")


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2024-01-31", periods=3),
        pd.date_range("2024-01-31 10:00", periods=3, freq="1500ms"),
        pd.date_range("2024-01-31", periods=3, tz="UTC"),
        pd.date_range("2024-01-31", periods=3).date,
        [" a", "b ", "e\N{COMBINING ACUTE ACCENT}"],
        ["007", "7", "7.5"],
        np.float32([0.1, 0.2, 3]),
        2**60 + np.arange(3),
        [True, False, True],
    ],
    ids=["days", "times", "zoned", "dates", "padded", "zeros", "float32", "huge", "truths"],
)
@pytest.mark.filterwarnings("ignore:column 'run' has both")
def test_numpy_takes_the_labels_of_the_training_table(labels):
    x, codes = np.linspace(1, 3, 12), np.arange(12) % 3
    frame = pd.DataFrame({"run": pd.Series(labels)[codes].array, "x": x})
    model = fit(frame, (codes % 2 + 2) * x, groups="run", template="k*x").model_
    assert run_numpy(model, frame, None) == pytest.approx((codes % 2 + 2) * x)
    with pytest.raises(KeyError):
        run_numpy(model, frame.assign(run="other"), None)


@pytest.mark.parametrize(
    "formula", ["exp(1.4019*x)", "exp(12.3 - 5000.1/x)", "exp(-0.0312*(x - 1990))"]
)
def test_an_ordinary_constant_in_exp_is_a_float_in_sympy(formula):
    model = model_of(f"{formula}*(t - 2000.5)", ["x", "t"])
    for expression in (model.sympy(), sympy.sympify(model.export("sympy"))):
        assert expression.atoms(sympy.Rational) <= {-1}


@pytest.mark.slow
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


def test_a_model_loads_and_predicts_without_the_slow_imports(tmp_path):
    model_of("gauss(a)", ["a"], OWN).save(tmp_path / "model.json")
    script = """if True:
        import sys
        from gpusr import load
        print(load(sys.argv[1]).predict([[0.0]]))
        print({*sys.modules} & {"gpusr_kernels", "pandas", "scipy", "sklearn", "sympy"})
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert output.split() == [b"[1.]", b"set()"]


@each_export
@pytest.mark.parametrize(
    ("formula", "origin", "width"),
    [
        ("exp(0.5*(t - 2000))", 2000, 20),
        ("2.5*exp(-0.3*(t - 1990)) + u", 1990, 30),
        ("exp(1 - (t - 2000)/2.5) + exp(-(u/25.5))", 2000, 5),
        ("1.05**(t - 730000)/u", 730_000, 100),
        ("exp(-((t - 1550)/2)**2)", 1545, 10),
        ("exp(t - 800) + exp(20*(u - 50))/exp(20*(u - 50.5))*0", 800, 5),
        ("sin(0.001*(t - 1.7e9)) - 0.5*(t - 1.7e9)**2", 1.7e9, 3000),
        ("u - 1e-9*(t - 1.7e18)", 1.7e18, 1e10),
        ("t - 1.7e12 + u", 1.7e12, 3),
        ("(1e-200*t)**2*u", 1e199, 1e200),
    ],
)
def test_large_offsets_survive(run, tmp_path, formula, origin, width):
    X = np.random.default_rng(0).uniform([origin, 49], [origin + width, 51], (6, 2))
    model = model_of(formula, ["t", "u"])
    assert np.isfinite(model.predict(X)).all()
    assert_agrees(run_sympy_as_it_is if run is run_sympy else run, model, X, tmp_path)


@pytest.mark.parametrize(
    "formula", ["exp(0.5*(t - 2000))", "2.5*exp(-(t - 1990.5)/3.7)", "exp(20*(t/40 - 50))"]
)
def test_an_offset_in_exp_survives_further_work_in_sympy(formula):
    model, X = model_of(formula, ["t"]), np.array([[1999.0], [2003.5]])
    assert_agrees(run_sympy, model, X, None)
    slope = sympy.lambdify(sympy.Symbol("t"), model.sympy().diff())(2000.0)
    assert slope == pytest.approx(np.diff(model.predict([[1999.999], [2000.001]]))[0] / 0.002, 1e-5)


def test_a_difference_of_two_far_columns_survives():
    X = 1.7e12 + np.random.default_rng(0).uniform(0, 9, (20, 2))
    record = model_of("0.3*(a - b)", ["a", "b"])._record
    model = Model(
        with_training(record, Dataset.read(pd.DataFrame(X, columns=["a", "b"]), X[:, 0]), None)
    )
    assert_agrees(run_sympy_as_it_is, model, X, None)


def read_latex(latex):
    """As a reader takes it: what stands side by side is a product, unless both are numbers."""
    assert not re.search(r"\d\s+\{*\d", latex), latex
    text = re.sub(r"\\left\|\{", r"\\abs{", latex).replace(r"}\right|", "}")
    text = re.sub(r"\\left|\\right", "", text).replace(r"\cdot", " ")
    text = re.sub(r"\\sqrt\[(\d+)\]", r"\\root{\1}", text)
    text = re.sub(r"\\operatorname\{(step|erf)\}", r"\\\1", text).replace(r"\log_{10}", r"\lg")
    tokens = [*re.findall(r"\\[a-z]+|[\d.]+|\S", text), "end"]
    functions = {"min": np.minimum, "max": np.maximum}

    def total(values):
        value = 0.0 if tokens[0] == "-" else product(values)
        while tokens[0] in "+-":
            value += product(values) if tokens.pop(0) == "+" else -product(values)
        return value

    def product(values):
        value = raised(values)
        while tokens[0] not in ("+", "-", ")", "}", ",", "end"):
            value = value * raised(values)
        return value

    def exponent(values):
        return atom(values) if tokens[0] == "^" and tokens.pop(0) else 1.0

    def raised(values):
        return atom(values) ** exponent(values)

    def atom(values):
        token = tokens.pop(0)
        if token in "({":
            parts = [total(values)]
            while tokens.pop(0) == ",":
                parts.append(total(values))
            return parts if parts[1:] else parts[0]
        if token == r"\frac":
            return atom(values) / atom(values)
        if token == r"\root":
            degree = atom(values)
            return atom(values) ** (1 / degree)
        if token in values or token[0] != "\\":
            return np.float64(values.get(token, token))
        power, argument = exponent(values), atom(values)
        if token[1:] in functions:
            return functions[token[1:]].reduce(argument) ** power
        if token == r"\step":
            return np.heaviside(argument, 0) ** power
        named = {r"\lg": np.log10, r"\erf": scipy.special.erf}
        return (named.get(token) or getattr(np, token[1:]))(argument) ** power

    return lambda **values: total(values | {"e": np.e, r"\pi": np.pi})


@pytest.mark.parametrize("offset", [0, 2000])
@pytest.mark.parametrize(
    "operators",
    [
        [name for name in ALL_OPERATORS if name not in ("tan", "asin", "acos")],
        ["add", "sub", "mul", "div", "neg", "inv", "square", "exp"],
    ],
)
@pytest.mark.slow
def test_random_formulas_keep_their_values_in_sympy_and_latex(offset, operators):
    X, rng = np.array([[offset + 0.7, 0.4]]), np.random.default_rng(1)
    numbers, compared = [1.0, 2.0, 2.5, 2 / 3, np.pi, 1 / (2 * np.pi), 2.5e-5, 1.2345], 0
    for formula in Population.random(200, ["a", "b"], operators=operators, max_size=12, seed=1):
        formula = re.sub(r"\d\.\d+(e-\d+)?", lambda _: str(rng.choice(numbers)), formula)
        model = model_of(re.sub(r"\ba\b", f"(a - {offset})" if offset else "a", formula), "ab")
        # lambdify cannot print a step of a quotient whose divisor is a step.
        is_printable = not re.search(r"step\(.*/step\(", formula)
        if is_printable and 1e-6 < abs(expected := model.predict(X)[0]) < 1e6:
            with np.errstate(all="ignore"):
                assert run_sympy_as_it_is(model, X, None)[0] == pytest.approx(expected, rel=1e-9), (
                    formula
                )
                found = read_latex(model.latex())(a=X[0, 0], b=X[0, 1])
            assert found == pytest.approx(expected, rel=1e-6), formula
            compared += 1
    assert compared > 100


def test_deep_formulas_export_or_name_the_limit():
    limit, nested = sys.getrecursionlimit(), model_of("sin(" * 199 + "x" + ")" * 199, ["x"])
    expression = sympy.sympify(nested.export("sympy"))
    for part in (expression, nested.sympy()):
        for _ in range(199):
            assert part.func is sympy.sin
            (part,) = part.args
        assert part == sympy.Symbol("x")
    assert nested.latex().count(r"\sin") == 199 and sys.getrecursionlimit() == limit
    assert_agrees(run_numpy, nested, np.ones((1, 1)), None)
    with pytest.raises(InputError, match="Excel's 64 levels"):
        nested.export("excel")
    squared = model_of("(" * 14 + "2*x" + ")**2" * 14, ["x"])
    assert squared.latex() == r"\left(" * 14 + "2 x" + r"\right)^{2}" * 14
    assert_agrees(run_sympy_as_it_is, squared, np.array([[0.5], [0.4999]]), None)
    own = ["twice(u) = sin(sin(u))", "fork(u) = u*cos(u)"]
    for to in ("numpy", "sympy"):
        with pytest.raises(InputError, match="Python reads 200"):
            model_of("twice(" * 101 + "x" + ")" * 101, ["x"], own).export(to)
    with pytest.raises(InputError, match="written out, the formula has"):
        model_of("fork(" * 40 + "x" + ")" * 40, ["x"], own).latex()
