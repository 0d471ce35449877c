"""Errors, templates, groups and categories on the command line and in studies."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import results

from gpusr import load

pytestmark = pytest.mark.slow

DECAY = ["--target", "y", "--groups", "my run", "--template", "a*exp(-k*x)", "--backend", "cpu"]
LABELS = ["007", "7a", "Ölfass, 2", "_x$y$"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 48).round(3)
    y = np.repeat([1.1, 2.3, 3.2, 4.9], 12) * np.exp(-0.6 * x) + rng.normal(0, 0.003, 48)
    frame = pd.DataFrame({"my run": np.repeat(LABELS, 12), "x": x, "y": y.round(5)})
    frame.to_csv("t.csv", index=False)
    return frame


def test_a_fit_prints_its_constants_and_draws_its_bands(gpusr, tmp_path):
    out = gpusr("fit", "t.csv", *DECAY, "--plot", "p.svg", "--test-fraction", "0.2")[1]
    heading, shared, header, *rows = out.splitlines()[:7]
    assert heading == "The constants of a*exp(-k*x), with standard errors:"
    assert shared.split()[::2] == ["k", "±"] and header.split() == ["my", "run", "a"]
    assert [row.strip().partition("  ")[0] for row in rows] == sorted(LABELS)
    assert out.splitlines()[-2].startswith("y = a*exp(-0.")
    picture = (tmp_path / "p.svg").read_text()
    assert "95% for the curve" in picture and "my run _x$y$" in picture


@pytest.mark.parametrize("labels", [LABELS, [1, 2, 10, 2.5], pd.date_range("2020", periods=4)])
def test_labels_are_the_same_in_every_format(gpusr, table, labels):
    table["my run"] = np.repeat(labels, 12)
    table.to_csv("t.csv", index=False, sep=";", decimal=",")
    table.to_excel("t.xlsx", index=False)
    table.to_parquet("t.parquet")
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert gpusr("fit", name, *DECAY, "--output", "m.json")[0] == 0
        predicted = load("m.json").predict(table)
        assert predicted == pytest.approx(table.y, abs=0.01)
        for other in ("t.csv", "t.xlsx", "t.parquet"):
            assert [*map(float, gpusr("predict", "m.json", other)[1].split()[1:])] == [*predicted]


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--interval"], {}), (["--of", "curve", "--level", "0.5"], {"of": "curve", "level": 0.5})],
)
def test_predict_gives_the_models_interval(gpusr, table, flags, options):
    gpusr("fit", "t.csv", *DECAY, "--output", "m.json")
    expected = np.column_stack(load("m.json").interval(table, **options))
    table.loc[3, "my run"], expected[3] = None, np.nan
    table.to_csv("t.csv", index=False)
    _, out, err = gpusr("predict", "m.json", "t.csv", *flags)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))[["low", "high"]], expected)
    assert "1 of 48 row(s) lack a value" in err


def test_an_unseen_group_is_an_error_and_writes_nothing(gpusr, table, tmp_path):
    gpusr("fit", "t.csv", *DECAY, "--output", "m.json")
    table.replace("7a", "7b").to_csv("t.csv", index=False)
    status, _, err = gpusr("predict", "m.json", "t.csv", "--output", "p.csv")
    assert status and "unknown group '7b'" in err and not (tmp_path / "p.csv").exists()


def test_the_notice_on_a_column_of_text_says_how_to_use_it(gpusr):
    quick = ["fit", "t.csv", "--target", "y", "--generations", "30", "--seed", "0", "--json"]
    assert "name it in --categorical or --groups" in gpusr(*quick)[2]
    assert "`my run=" in json.loads(gpusr(*quick, "--categorical", "my run")[1])["formula"]


def test_a_name_that_is_also_the_column_of_sigma_must_be_declared(gpusr, table):
    table.assign(k=0.003).to_csv("t.csv", index=False)
    fit = "fit", "t.csv", *DECAY, "--sigma", "k", "--json"
    assert "'k' is the column of the sigma" in gpusr(*fit)[2]
    found = json.loads(gpusr(*fit, "--parameters", "k=1")[1])
    assert found["parameters"]["k"]["value"] == pytest.approx(0.6, 0.01)


def test_score_refits_only_the_named_parameters(gpusr):
    x = np.linspace(50, 125, 16)
    pd.DataFrame({"x": x, "y": 0.0056 * np.exp(6181 / (x + 345))}).to_csv("t.csv", index=False)
    score = ["score", "t.csv", "--target", "y", "--json", "--refit"]
    far = "--parameters", "b1=2,b2=400000,b3=25000"
    (found,) = json.loads(gpusr(*score, "b1*exp(b2/(x + b3))", *far)[1])["formulas"]
    assert [p["value"] for p in found["parameters"].values()] == pytest.approx([0.0056, 6181, 345])
    (found,) = json.loads(gpusr(*score, "b1*exp(b2/(x + 300))")[1])["formulas"]
    assert found["formula"].endswith("(x + 300.0))") and [*found["parameters"]] == ["b1", "b2"]
    (found,) = json.loads(gpusr(*score, "2*exp(400000/(x + 25000))")[1])["formulas"]
    assert found["r2"] > 1 - 1e-12


def test_a_study_takes_groups_and_templates(gpusr, study, tmp_path):
    text = """
        problems: [{table: t.csv, target: y}]
        search: {groups: my run, backend: cpu, parameter_ranges: {k: [0, null]}}
        grid: {template: ["a*exp(-k*x)", "a/x**k"]}
    """
    assert gpusr("run", study(text), "--output", "out", "--workers", "1")[0] == 0
    right, wrong = results(tmp_path / "out")
    assert float(right["test_r2"]) > 0.999 > float(wrong["test_r2"])
    k = load(tmp_path / "out" / right["folder"] / "model.json").parameters["k"]
    assert abs(k.value - 0.6) < 3 * k.error < 0.01
