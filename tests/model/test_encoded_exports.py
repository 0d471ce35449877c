"""Times, gaps and effects in model files and exports."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sympy
from exporting import RUNNERS, run_excel, run_numpy, run_sympy
from helpers import FIXTURES

from gpusr import InputError, SymbolicRegressor, load

ROWS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2026-03-02 06:00", periods=60, freq="36h").where(ROWS % 11 > 0),
        "wait": pd.to_timedelta(ROWS * 17 % 60, "min"),
        "site": pd.Series([f"s{row % 4}" for row in ROWS], dtype=object).where(ROWS % 7 > 0),
        "x": np.where(ROWS % 5, np.sqrt(ROWS), np.nan),
    }
)
TEMPLATE = "a*day + b*wait + site*x + c*`x is missing` + d*`site is missing`"


@cache
def fitted():
    y = ROWS + 5 * np.sin(ROWS)
    options = {"categorical": ["site"], "missing": "fill", "template": TEMPLATE}
    return SymbolicRegressor(backend="cpu", random_state=0, **options).fit(TABLE, y).model_


def cells_for(run):
    if run is run_numpy:
        return TABLE
    origin, unit = ("1899-12-30", "1D") if run is run_excel else ("1970-01-01", "1s")
    times = TABLE.day - pd.Timestamp(origin), TABLE.wait
    X = TABLE.assign(day=times[0] / pd.Timedelta(unit), wait=times[1] / pd.Timedelta(unit))
    if run is run_excel:
        return X.astype(object).fillna("").to_numpy()
    return X.assign(site=X.site.str[1].astype(float)).to_numpy(float, copy=True)


@pytest.mark.parametrize("run", [each for each in RUNNERS if each is not run_sympy])
def test_an_export_takes_times_gaps_and_labels(run, tmp_path):
    assert run(fitted(), cells_for(run), tmp_path) == pytest.approx(fitted().predict(TABLE), 1e-10)


def test_numpy_and_predict_take_times_as_text():
    wait = [f"0:{minutes:02}:00" for minutes in ROWS * 17 % 60]
    text = TABLE.assign(day=TABLE.day.astype(str), wait=wait)
    assert (fitted().predict(text) == fitted().predict(TABLE)).all()
    assert run_numpy(fitted(), text, None) == pytest.approx(fitted().predict(TABLE), 1e-12)


@pytest.mark.parametrize("to", ["numpy", "jax", "torch", "c", "excel", "sympy", "latex"])
def test_an_export_states_its_origin_and_its_ranges(to):
    X = pd.DataFrame({"day": pd.date_range("2026-03-02", periods=9), "x */ y": np.arange(9.0) ** 2})
    options = {"template": "a*day + b*`x */ y`", "tolerance": 9, "backend": "cpu"}
    model = SymbolicRegressor(**options).fit(X, np.exp(np.arange(9) / 4)).model_
    text = model.export(to)
    assert "day from 2026-03-02 to 2026-03-10" in text and "/ y` from 0 to 64" in text
    assert "day is in days since 2026-03-02" in text and f"is {model.max_error:.3g}" in text
    assert to != "c" or "*/ y" not in text
    assert to != "sympy" or sympy.sympify(text).free_symbols == model.sympy().free_symbols


def test_a_saved_model_keeps_its_encoding_and_its_intervals(tmp_path):
    fitted().save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    assert (model.effects, model.fill_values) == (fitted().effects, fitted().fill_values)
    assert np.array_equal(model.interval(TABLE), fitted().interval(TABLE))


def test_the_stored_samples_predict_as_they_did():
    expected = json.loads((FIXTURES / "model-v5-columns-predictions.json").read_text())
    assert load(FIXTURES / "model-v5-columns.json").predict(TABLE) == pytest.approx(expected, 1e-12)
    surrogate, x = load(FIXTURES / "model-v5-surrogate.json"), np.linspace(0, 2, 21)
    errors = surrogate.predict(x[:, None]) / np.exp(x) - 1
    assert np.abs(errors).max() == pytest.approx(surrogate.max_error)


@pytest.mark.parametrize(
    "damage",
    [
        {"effects": {"site": {"values": [1.0], "errors": [1.0]}}},
        {"clocks": {"day": {"unit": "day", "origin": "soon"}}},
        {"clocks": {"site": {"unit": "day", "origin": None}}},
        {"fills": {"site": 9.0, "x": 1.0, "day": 1.0}},
        {"gaps": ["y"]},
    ],
)
def test_a_damaged_encoding_is_refused(damage, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(fitted().export("json")) | damage))
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m.json")
