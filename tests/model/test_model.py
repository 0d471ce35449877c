"""Models: their file format and their symbolic forms."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ALL_OPERATORS, FIXTURES, model_of, predict

from gpusr import InputError, Population, load
from gpusr.expression.operators import BY_NAME

VERSION_1 = FIXTURES / "model-v1.json"


def test_format_version_1_loads_whole():
    model = load(VERSION_1)
    assert model.formula == "0.30000000000000004*(sqrt(`T (K)`)/Δt) - 1234.56789"
    assert str(model) == "0.3*(sqrt(`T (K)`)/Δt) - 1234.57"
    assert (model.size, model.mse, model.r2) == (8, 0.25, 0.75)
    assert model.variables == ("Δt", "unused", "T (K)")
    table = pd.DataFrame({"T (K)": [400], "Δt": [2], "unused": [0]})
    assert model.predict(table) == pytest.approx([3 - 1234.56789], rel=1e-15)


def test_saving_and_pickling_keep_every_model_exactly(tmp_path):
    variables = ["lambda", 'a "b"', "Δt"]
    for formula in Population.random(60, variables, operators=ALL_OPERATORS, seed=0):
        model = model_of(formula, variables)
        model.save(tmp_path / "model.json")
        assert load(tmp_path / "model.json") == pickle.loads(pickle.dumps(model)) == model
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_saved_again_by_an_editor_loads(tmp_path, encoding):
    text = json.dumps(json.loads(VERSION_1.read_bytes()), ensure_ascii=False, indent=4)
    (tmp_path / "model.json").write_text(text, encoding, newline="\r\n")
    assert load(tmp_path / "model.json") == load(VERSION_1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 6}, "install a newer gpusr"),
        ({"format": "other"}, "not a gpusr model"),
        ({"r2": "high"}, "damaged"),
        ({"nodes": []}, "one tree"),
        ({"nodes": [{"operator": "sin"}]}, "one tree"),
        ({"nodes": [{"operator": "__import__"}]}, "unknown node"),
        ({"nodes": [{"variable": "z"}]}, "unknown node"),
        ({"nodes": [{"constant": float("nan")}]}, "unknown node"),
        ({"variables": ["a", "a"]}, "used 2 times"),
        ({"formula": "2*Δt"}, "formula differs from its nodes"),
    ],
)
def test_a_damaged_or_newer_file_is_explained(tmp_path, change, words):
    (tmp_path / "model.json").write_text(json.dumps(json.loads(VERSION_1.read_bytes()) | change))
    with pytest.raises(InputError, match=f"model.json: .*{words}"):
        load(tmp_path / "model.json")


@pytest.mark.parametrize(
    "content", [b"", VERSION_1.read_bytes()[:90], b"\x80\x04junk", b"[" * 10**5], ids=len
)
def test_a_file_that_is_not_json_is_explained(tmp_path, content):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(InputError, match="not JSON"):
        load(tmp_path / "model.json")


def test_saving_keeps_a_private_file_private(tmp_path):
    (tmp_path / "model.json").touch(0o600)
    load(VERSION_1).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_mode & 0o777 == 0o600


def test_a_failed_save_names_the_file_and_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=r"folder'$"):
        load(VERSION_1).save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_sympy_agrees_with_predict(name):
    arguments = ["E/0.30000000000000004", "`flow rate`"][: BY_NAME[name].arity]
    model = model_of(f"{name}({', '.join(arguments)})", ["E", "flow rate"])
    value = model.sympy().subs({sympy.Symbol("E"): 0.2, sympy.Symbol("flow rate"): 1.7})
    assert float(value) == pytest.approx(model.predict(np.array([[0.2, 1.7]]))[0], rel=1e-14)


@pytest.mark.parametrize(
    "formula",
    [
        "x + 1/(1.0/0.0)",
        "x + exp(-1.0/(x - x)**2)",
        "min(x, 1/(x - x))",
        "x + atan(1/(x - x))*0",
        "x + 1/exp(exp(exp(exp(exp(9.0)))))",
    ],
)
def test_sympy_keeps_the_meaning_of_a_formula_that_passes_through_infinity(formula):
    model = model_of(formula, ["x"])
    assert model.predict([[3.0]]) == 3
    assert float(model.sympy().subs(sympy.Symbol("x"), 3)) == 3


def test_names_stay_text_in_latex():
    latex = model_of(
        "x1*theta + `cost_$ \\input{f} 5%`", ["x1", "theta", "cost_$ \\input{f} 5%"]
    ).latex()
    assert latex == r"\text{cost\_\$ \textbackslash{}input\{f\} 5\%} + \theta x_{1}"


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_back_ends_and_text_agree_with_predict(backend, name):
    X = np.array([[a, b] for a in (-2, 0, 2) for b in (-2, 0, 2)], float)
    model = model_of(f"{name}({', '.join(['x0', 'x1'][: BY_NAME[name].arity])})", ["x0", "x1"])
    found = predict([model.formula], X, backend=backend)[0]
    np.testing.assert_allclose(found, model.predict(X), rtol=1e-5, atol=1e-6)
