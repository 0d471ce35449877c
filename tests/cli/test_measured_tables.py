"""Outliers and error bars on the command line and in studies."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import results

from gpusr import load

pytestmark = pytest.mark.slow

FIT = ["fit", "t.csv", "--target", "y", "--generations", "70", "--seed", "0", "--backend", "cpu"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Row 2 is incomplete, and rows 5, 60 and 99 are wrong, counting from 0."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, error = rng.uniform(0, 10, 150), rng.uniform(0.1, 0.3, 150)
    frame = pd.DataFrame({"x": x, "error": error, "y": 5 * np.sqrt(x) + rng.normal(0, error)})
    frame.loc[[5, 60, 99], "y"], frame.loc[2, "x"] = -999, np.nan
    frame.to_csv("t.csv", index=False)
    return frame


def test_rows_are_named_as_in_the_file(gpusr, tmp_path):
    out = gpusr(*FIT, "--plot", "fit.svg", "--output", "m.json")[1]
    assert "; 3 rows set aside: 7, 62, 101\n" in out and "y = 5.0*sqrt(x)" in out
    assert "set aside" in (tmp_path / "fit.svg").read_text()
    assert load("m.json", size=4) == load("m.json")
    found = json.loads(gpusr(*FIT, "--json", "--test-fraction", "0.1")[1])
    assert {5, 60, 99} >= set(found["outliers"]) != set() and found["reduced_chi2"] is None


def test_all_messages_number_the_rows_as_an_editor_does(gpusr, table, tmp_path):
    lines = table.assign(z=table.y).to_csv(index=False).splitlines()
    lines = ["Rig 4, second day", "", *lines[:30], "# lamp changed", "", *lines[30:]]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    wrong = [number for number, line in enumerate(lines, 1) if "-999" in line]
    assert wrong == [9, 66, 105]

    _, out, err = gpusr(*FIT, "--features", "x", "--report", "fit.html")
    assert "set aside: 9, 66, 105\n" in out and "'x'): row 6" in err
    assert all(f">{number}</td>" in (tmp_path / "fit.html").read_text() for number in wrong)
    assert gpusr(*FIT, "--features", "x", "--target", "z")[1].count("set aside: 9, 66, 105") == 2


def test_sigma_is_no_feature(gpusr):
    found = json.loads(gpusr(*FIT, "--sigma", "error", "--json", "--output", "m.json")[1])
    assert found["reduced_chi2"] == pytest.approx(1, abs=0.2) and "χ²" in found["notes"][0]
    assert found["outliers"] == [5, 60, 99] and load("m.json").variables == ("x",)


def test_a_bad_sigma_is_refused(gpusr, table):
    assert "is the target" in gpusr(*FIT, "--sigma", "y")[2]
    assert "cannot hold both" in gpusr(*FIT, "--sigma", "error", "--weights", "error")[2]
    table.loc[7, "error"] = 0
    table.to_csv("t.csv", index=False)
    assert "the sigma in row 9 is not above zero" in gpusr(*FIT, "--sigma", "error")[2]


def test_a_study_records_what_was_assumed(gpusr, study, tmp_path):
    text = """
        problems:
          - {table: t.csv, target: y, sigma: error, test_fraction: 0}
          - {name: z, formula: 3*x**2, variables: {x: {log: [0.01, 100]}}, rows: 200,
             relative_noise: 0.02, outliers: 0.03}
        search: {generations: 70, backend: cpu}
    """
    assert gpusr("run", study(text), "--output", "out", "--workers", "1")[0] == 0
    of_table, of_formula = results(tmp_path / "out")
    assert "3 rows set aside: 7, 62, 101" in of_table["notes"]
    run = json.loads((tmp_path / "out" / of_table["folder"] / "run.json").read_text())
    assert run["result"]["outliers"] == [5, 60, 99]
    assert of_formula["outliers"] == "6" and "of the value" in of_formula["notes"]
    assert float(of_formula["test_r2"]) > 0.9999
    relative = study(text.replace("backend: cpu", "loss: relative"))
    assert "cannot be relative" in gpusr("run", relative, "--dry-run")[2]
