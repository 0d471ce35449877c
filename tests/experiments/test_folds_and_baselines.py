"""Folds, baselines, classes and recurring forms in a study."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, examples, results
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

from gpusr import InputError, load
from gpusr.experiments.plan import manifest_of, read_plan
from gpusr.tables.splitting import Split
from gpusr.tables.table import Table

pytestmark = pytest.mark.slow

SEARCH = "search: {generations: 4, population_size: 200, backend: cpu%s}\n"


def first_problem(path):
    return next(iter(read_plan(path).problems.values()))


@examples(60)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 30)), min_size=12, max_size=40),
    st.integers(2, 4),
    st.booleans(),
)
def test_folds_hold_out_each_row_once_with_its_copies_and_its_group(rows, folds, is_grouped):
    x, run = np.array(rows).T
    X = pd.DataFrame(
        {"x": 1.0 * x} | {"run": pd.Categorical(run)} if is_grouped else {"x": 1.0 * x}
    )
    labels = {"run": "run"} if is_grouped else {}
    table = Table(
        X,
        pd.Series(2.0 * x),
        None,
        [],
        None,
        None,
        np.arange(len(x)),
        np.arange(len(x)) + 2,
        labels,
    )
    try:
        split = Split(table, 0, "", folds, "run" if is_grouped else None)
    except InputError as error:
        assert "too few" in str(error) and (is_grouped or len({*x}) < folds)
        return
    parts = [split.parts(0, fold) for fold in range(folds)]
    assert (sum(1 * test for _, test in parts) == 1).all()
    for training, test in parts:
        assert test.any() and (training == ~test).all()
        assert (is_grouped and len({*x}) <= 8) or not {*x[training]} & {*x[test]}
        assert not (is_grouped and {*run[training]} & {*run[test]})


def test_equal_rows_that_classes_have_by_chance_are_split(study, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": [*range(10)] * 20, "patient": np.arange(200) // 10})
    frame.assign(y=rng.random(200) < frame["dose"] / 9).to_csv(tmp_path / "t.csv", index=False)
    for keys in ("exclude: [patient]", "fold_by: patient"):
        path = study(f"problems: [{{table: t.csv, target: y, classify: true, folds: 4, {keys}}}]")
        for fold in range(4):
            assert len({*first_problem(path).train(0, fold).X["dose"]}) >= 8
            assert 30 <= len(first_problem(path).test(0, fold).y) <= 70


def test_an_unseen_class_is_a_miss_and_fixed_folds_count_once(gpusr, study, tmp_path):
    x = np.linspace(-1, 1, 60)
    y = np.where(np.arange(60) % 3, np.where(x > 0, "high", "low"), "only in a")
    pd.DataFrame({"x": x + 5 * (y == "only in a"), "site": [*"abc"] * 20, "y": y}).to_csv(
        tmp_path / "t.csv", index=False
    )
    problem = "{table: t.csv, target: y, classify: true, folds: 3, fold_by: site}"
    path = study(f"problems: [{problem}]\nseeds: 2\nbaselines: [linear]\n" + SEARCH % "")
    assert gpusr("run", path, "--output", tmp_path / "out")[0] == 0
    assert [row["test_accuracy"] for row in results(tmp_path / "out")].count("0.0") == 4
    tallies = re.findall(
        r">(\d) / (\d) / (\d)<", (tmp_path / "out" / "report.html").read_text("utf-8")
    )
    assert max(sum(map(int, each)) for each in tallies) == 3


def test_baselines_get_the_rows_of_each_fold(gpusr, study, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(1, 3, 60), "site": [*"abcdef"] * 10})
    frame.assign(y=frame["x"] ** 2).to_csv(tmp_path / "t.csv", index=False)
    path = study(
        "problems: [{table: t.csv, target: y, folds: 3, fold_by: site}]\nseeds: 2\n"
        "baselines: [linear, gradient_boosting]\n" + SEARCH % ""
    )
    assert gpusr("run", path, "--output", tmp_path / "out")[0] == 0
    rows, problem = results(tmp_path / "out"), first_problem(path)
    runs = [(row["baseline"], row["seed"], row["fold"]) for row in rows]
    names = "", "linear", "gradient_boosting"
    assert runs == [(name, seed, fold) for name in names for seed in "01" for fold in "012"]
    for row in rows[6:12]:
        train, test = (f(int(row["seed"]), int(row["fold"])) for f in (problem.train, problem.test))
        peer = LinearRegression().fit(train.X[["x"]], train.y)
        assert float(row["test_r2"]) == pytest.approx(peer.score(test.X[["x"]], test.y))
    assert all(0.9 < float(row["test_r2"]) < 1 for row in rows[12:])
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "gpusr against linear" in report and "gpusr against gradient_boosting" in report
    assert "6 / 0 / 0" in report and "6 of 6" in report
    assert "0 of 18 runs to do" in gpusr("run", path, "--output", tmp_path / "out")[2]


def test_a_folder_of_the_release_gets_baselines_and_keeps_its_searches(gpusr, tmp_path):
    folder = shutil.copytree(TESTS / "fixtures" / "batch-v1", tmp_path / "old")
    before, path = results(folder), folder / "study.yaml"
    files, text = {f: f.read_bytes() for f in folder.glob("runs/*/*")}, path.read_text()
    path.write_text(text + "baselines: [linear]\n")
    status, _, err = gpusr("run", path, "--output", folder)
    assert status == 0 and "2 of 4 runs to do" in err
    assert all(file.read_bytes() == content for file, content in files.items())
    assert results(folder, without=("baseline", "outliers", "notes"))[::2] == before
    path.write_text(text)
    assert "0 of 2 runs to do" in gpusr("run", path, "--output", folder)[2]


@pytest.mark.parametrize("where", ["problem", "search", "study"])
def test_a_study_of_classes_has_their_measures(gpusr, study, tmp_path, where):
    X, y = load_iris(return_X_y=True)
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(kind=np.array([*"xyz"])[y])
    frame.to_csv(tmp_path / "t.csv", index=False)
    own, search = (", classify: true" * (where == each) for each in ("problem", "search"))
    path = study(
        f"problems: [{{table: t.csv, target: kind, folds: 2{own}}}]\nbaselines: [linear]\n"
        + SEARCH % search
        + "classify: true" * (where == "study")
    )
    assert gpusr("run", path, "--output", tmp_path / "out")[0] == 0
    for row in results(tmp_path / "out"):
        assert row["test_r2"] == "" and float(row["test_accuracy"]) > 0.85
        assert float(row["test_auc"]) > 0.95
        test = first_problem(path).test(0, int(row["fold"]))
        assert np.ptp(np.unique(test.y, return_counts=True)[1]) <= 1
        if not row["baseline"]:
            chances = load(tmp_path / "out" / row["folder"] / "model.json").predict_proba(test.X)
            assert float(row["test_log_loss"]) == pytest.approx(log_loss(test.y, chances))
    assert "Test log loss" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_counts_have_a_poisson_regression_for_a_baseline(gpusr, study, tmp_path):
    text = "problems: [{table: table.csv, target: y}]\nbaselines: [linear]\n"
    path = study(text + SEARCH % ", loss: poisson")
    assert gpusr("run", path, "--output", tmp_path / "out")[0] == 0
    (own, baseline), problem = results(tmp_path / "out"), first_problem(path)
    train, test = problem.train(0), problem.test(0)
    peer = PoissonRegressor(alpha=0, tol=1e-10).fit(train.X, train.y)
    expected = mean_poisson_deviance(test.y, peer.predict(test.X))
    assert float(baseline["test_loss"]) == pytest.approx(expected, rel=0.01)
    assert float(own["train_loss"]) < 1


def test_forms_differ_in_more_than_their_constants(gpusr, study, tmp_path):
    problem = '{formula: "2.3*x + 0.7", variables: {x: [1, 3]}, rows: 50, noise: 0.01}'
    path = study(f"problems: [{problem}]\nseeds: 3\n" + SEARCH % ", snap: false, max_size: 1")
    assert gpusr("run", path, "--output", tmp_path / "out")[0] == 0
    assert len({row["formula"] for row in results(tmp_path / "out")}) == 3
    assert "3 of 3" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "rest", "message"),
    [
        ("folds: 1", "", "folds"),
        ("folds: 20", "", "19 distinct row"),
        ("folds: 4, fold_by: b", "", "3 group"),
        ("folds: 2, test_fraction: 0.5", "", "not both"),
        ("folds: 2, fold_by: c", "", "unknown column"),
        ("folds: 2, fold_by: b", "search: {categorical: [b]}", "cannot also be"),
        ("folds: 2", "baselines: [linaer]", "did you mean 'linear'"),
        ("folds: 2", "baselines: [linear, linear]", "listed 2 times"),
        ("classify: true, noise: 0.1", "", "cannot be added to classes"),
        ("classify: true", "search: {loss: poisson}", "has the log loss"),
        ("folds: 2", "search: {class_weight: balanced}", "set classify too"),
        ("folds: 2", "search: {loss: abs(y - prediction)}", "unknown variable 'y'"),
    ],
)
def test_mistakes_are_found_before_any_run(study, keys, rest, message):
    with pytest.raises(InputError, match=message):
        manifest_of(
            read_plan(study(f"problems: [{{table: table.csv, target: y, {keys}}}]\n{rest}"))
        )
