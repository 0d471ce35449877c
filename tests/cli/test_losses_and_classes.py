"""Counts, a loss of one's own and classes, on the command line."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from gpusr import load

pytestmark = pytest.mark.slow

QUICK = ("--generations", 5, "--population-size", 300, "--seed", 0, "--backend", "cpu")


@pytest.fixture
def iris(tmp_path):
    def write(labels):
        X, y = load_iris(return_X_y=True)
        frame = pd.DataFrame(X, columns=[*"abcd"]).assign(kind=np.array(labels)[y % len(labels)])
        frame.to_csv(tmp_path / "iris.csv", index=False)
        return tmp_path / "iris.csv", frame

    return write


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["setosa", "a, b", "=1+1"], ["setosa", "a, b", "'=1+1"]),
        ([10, 2, -1], ["10", "2", "-1"]),
        (["007", "7", "007"], ["007", "7", "007"]),
        ([True, False, False], ["True", "False", "False"]),
    ],
)
@pytest.mark.filterwarnings("ignore:column 'the target'")
def test_classes_are_fitted_and_predicted(gpusr, iris, tmp_path, labels, written):
    (path, frame), saved = iris(labels), tmp_path / "m.json"
    flags = "--classify", "--output", saved, "--plot", tmp_path / "p.png", "--test-fraction", 0.2
    status, out, _ = gpusr("fit", path, "--target", "kind", *flags, *QUICK)
    assert status == 0 and "test log loss" in out and "R²" not in out
    status, out, _ = gpusr("predict", saved, path)
    header, *rows = csv.reader(io.StringIO(out))
    model = load(saved)
    assert header == ["prediction", *(f"probability_{each}" for each in model.classes)]
    assert (np.array([row[1:] for row in rows], float) == model.predict_proba(frame)).all()
    assert {row[0] for row in rows} <= {*written}
    assert np.mean([row[0] == written[i // 50] for i, row in enumerate(rows)]) > 0.6


def test_a_classifiers_json_has_its_measures(gpusr, iris):
    path, _ = iris(["x", "y, z", "y, z"])
    flags = "--classify", "--json", "--test-fraction", 0.2, "--class-weight", "x=2,y, z=1"
    found = json.loads(gpusr("fit", path, "--target", "kind", *flags, *QUICK)[1])
    assert found["classes"] == ["x", "y, z"] and "r2" not in found
    assert found["accuracy"] == found["test_accuracy"] == found["test_auc"] == 1
    assert found["front"][0]["log_loss"] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "For classes, set --classify"),
        (("--class-weight", "balanced"), "set classify too"),
        (("--classify", "--class-weight", "x"), "LABEL=WEIGHT"),
        (("--classify", "--sigma", "a"), "sigma is for squared errors"),
    ],
)
def test_mistakes_with_classes_are_named(gpusr, iris, flags, message):
    status, _, err = gpusr("fit", iris(["x", "y"])[0], "--target", "kind", *flags, *QUICK)
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("loss", "name"), [("poisson", "deviance"), ("abs(target - prediction)", "loss")]
)
def test_a_loss_is_shown_on_the_training_and_the_test_rows(gpusr, tmp_path, loss, name):
    x, path = np.linspace(1, 3, 200), tmp_path / "t.csv"
    y = np.random.default_rng(0).poisson(np.exp(1 + x))
    pd.DataFrame({"x": x, "y": y}).to_csv(path, index=False)
    flags = "--loss", loss, "--json", "--test-fraction", 0.3, "--plot", tmp_path / "p.png"
    status, out, _ = gpusr("fit", path, "--target", "y", *flags, *QUICK)
    found = json.loads(out)
    assert status == 0 and found[f"test_{name}"] == pytest.approx(found[name], rel=0.5)
    assert found["notes"][0].startswith(f"mean {name} {found[name]:.4g}")
