"""A fitted system simulates, saves, exports and plots, in Python and by command."""

import ctypes
import io
import json
import os
import pickle
import subprocess

import numpy as np
import pandas as pd
import pytest
import sympy
from exporting import module
from helpers import FIXTURES, results
from scipy.integrate import solve_ivp
from trajectories import fitted, predation, solved

from gpusr import InputError, load
from gpusr.model.exports import FORMATS

T = np.linspace(0, 12, 80)
KNOWN = {"x": "a*x - b*x*y", "y": "c*x*y - d*y"}
FLAGS = ["--generations", 10, "--population-size", 200, "--seed", 0, "--backend", "cpu"]


@pytest.fixture(scope="module")
def driven():
    def slopes(t, s):
        return [s[2], s[3], np.sin(t) - 2.2 * s[0] + s[1], 0.1 * t - 0.7 * s[1]]

    X = solved(slopes, [1, 0, 0, 1], T, ["x", "flow rate", "v", "w"], noise=0.01).iloc[:, :2]
    template = {"x": "u - k*x + `flow rate`", "flow rate": "a*t - b*`flow rate`"}
    return fitted(X, T, inputs={"u": np.sin(T)}, order=2, template=template)


def test_the_python_export_is_a_right_hand_side_for_scipy(driven):
    rhs = module(driven.model_, "python")["rhs"]
    found = solve_ivp(rhs, (0, 12), [1, 0, 0, 1], t_eval=T, args=(np.sin,), rtol=1e-9, atol=1e-12)
    expected = driven.simulate([1, 0, 0, 1], T, lambda t: [np.sin(t)])
    np.testing.assert_allclose(found.y[:2].T, expected, atol=1e-6)


def test_the_c_and_sympy_exports_give_the_same_slopes(driven, tmp_path):
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", tmp_path / "f.so", "-lm"]
    command = [os.environ.get("CC", "cc"), "-x", "c", "-", *flags]
    subprocess.run(command, input=driven.model_.export("c").encode("ascii"), check=True)
    row, slopes = np.arange(1.0, 7), np.zeros(4)
    ctypes.CDLL(tmp_path / "f.so").rhs(
        ctypes.c_double(6), row.ctypes, row[4:].ctypes, slopes.ctypes
    )
    assert slopes == pytest.approx([3, 4, *driven.predict([row])[0]])
    values = dict(zip(map(sympy.Symbol, driven.model_.variables), row, strict=True))
    found = [float(each.subs(values)) for each in sympy.sympify(driven.model_.export("sympy"))]
    assert found == pytest.approx(slopes[2:])
    assert r"\frac{d^2 x}{d {t}^2} &=" in driven.latex()
    assert all(driven.model_.export(to) for to in FORMATS)


def test_a_saved_or_pickled_model_is_the_same(driven, tmp_path):
    driven.model_.save(tmp_path / "m.json")
    for model in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(driven)).model_):
        assert model.export("json") == driven.model_.export("json")
        bands = (m.simulate_interval(None, T[:5], np.sin(T[:5])) for m in (model, driven.model_))
        np.testing.assert_array_equal(*bands)


def test_the_stored_sample_still_simulates():
    model = load(FIXTURES / "system-v1-dynamics.json")
    np.testing.assert_allclose(model.simulate([4, 1], T), solved(predation, [4, 1], T), rtol=0.1)
    assert model.initial_states["x[a]"].error > 0 and model.alternatives[1:]


@pytest.mark.parametrize("key", ["starts", "states", "start_factors", "order"])
def test_a_damaged_file_is_refused(driven, tmp_path, key):
    document = json.loads(driven.model_.export("json"))
    document["dynamics"][key] = 1 if key == "order" else document["dynamics"][key][1:]
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m.json")


def test_a_simulation_says_where_it_blows_up():
    t = np.linspace(0, 0.5, 20)
    model = fitted(1 / (1 - t), t, template="k*x0**2").model_
    with pytest.warns(UserWarning, match="blows up or is undefined before 1.2"):
        states = model.simulate([1], [0, 0.9, 1.2, 2])[:, 0]
    assert states[1] == pytest.approx(10, 1e-3) and np.isnan(states[2:]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 0], T, T), "needs 4 value"),
        (({"x": 1}, T, T), "lacks a value for 'flow rate'"),
        ((None, T), "needs its inputs: u"),
        ((None, T, {"v": T}), "lack 'u'"),
        ((None, T, T[1:]), r"must be \[times, inputs\]"),
        ((None, T - 1, T), "no time may come before"),
        ((None, T[5:], T[5:]), "the inputs must begin there too"),
        ((None, T[::-1], T), "must increase"),
    ],
)
def test_a_bad_request_gets_a_clear_error(driven, arguments, message):
    with pytest.raises(InputError, match=message):
        driven.simulate(*arguments)


def test_the_plot_has_a_panel_for_each_state(driven):
    assert [axes.get_ylabel() for axes in driven.plot().axes] == ["x", "flow rate"]


@pytest.fixture
def table(tmp_path):
    runs = {"a": [4, 1], "b": [2, 3]}
    parts = (solved(predation, s, T, relative=0.01).assign(t=T, run=r) for r, s in runs.items())
    frame = pd.concat(parts, ignore_index=True)
    frame.loc[[3, 90], "x"] = frame.loc[100, "t"] = np.nan
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    return tmp_path / "t.csv"


def test_the_commands_go_from_a_table_to_a_simulation(gpusr, table):
    saved, picture = table.with_name("m.json"), table.with_name("p.png")
    given = ["--time", "t", "--runs", "run", "--output", saved, "--plot", picture]
    status, out, err = gpusr("dynamics", table, *given, *FLAGS)
    assert "without a time: row 102" in err
    assert status == 0 and "x' = " in out and "y[b]" in out and picture.exists()
    status, out, _ = gpusr("simulate", saved, "--start", "x=6,y=2", "--until", 12, "--points", 80)
    found = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(found[["x", "y"]], solved(predation, [6, 2], T), rtol=0.02)
    found[["t"]][5:].to_csv(times := table.with_name("times.csv"), index=False)
    bands = pd.read_csv(io.StringIO(gpusr("simulate", saved, times, "--run", "b", "--interval")[1]))
    assert (bands.x_low < bands.x).all() and len(bands) == 75
    assert gpusr("predict", saved, table)[1].startswith("x',y'\n")
    assert "def rhs" in gpusr("export", saved, "--to", "python")[1]
    assert "name the run" in gpusr("simulate", saved)[2]
    assert "several formulas" in gpusr("invert", saved, 1)[2]
    assert "row 82 has 0 after 12" in gpusr("dynamics", table, "--time", "t")[2]


def test_dates_are_times(gpusr, tmp_path):
    days = pd.date_range("2024-02-20", periods=20)
    frame = pd.DataFrame({"day": days, "x": 7 * np.exp(-0.13 * np.arange(20))})
    frame.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--time", "day", "--template", "-k*x", "--json", "--output", tmp_path / "m.json"]
    found = json.loads(gpusr("dynamics", tmp_path / "t.csv", *flags)[1])
    assert found["parameters"]["k"]["value"] == pytest.approx(0.13, 1e-5)
    assert "\n10.0," in gpusr("simulate", tmp_path / "m.json", "--until", "2024-03-01")[1]
    model = fitted(frame[["x"]], frame.day, template="-k*x").model_
    assert model.simulate(None, days[10:])[:, 0] == pytest.approx(frame.x[10:], 1e-4)


@pytest.mark.slow
def test_a_study_tests_a_series_on_its_forecast(gpusr, table):
    study = {
        "problems": [{"series": "t.csv", "time": "t", "runs": "run", "order": 1}],
        "search": {"generations": 10, "population_size": 200, "backend": "cpu"},
        "grid": {"template": [None, KNOWN]},
    }
    (path := table.with_name("s.yaml")).write_text(json.dumps(study))
    for expected in ("2 of 2 runs to do", "0 of 2 runs to do"):
        status, _, said = gpusr("run", path, "--output", path.with_name("out"))
        assert status == 0 and expected in said
    assert all(float(row["test_r2"]) > 0.99 for row in results(path.with_name("out")))
