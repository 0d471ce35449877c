"""One model for several outputs."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from exporting import module
from helpers import FIXTURES, results
from scipy.optimize import curve_fit

from gpusr import InputError, SymbolicRegressor, load
from gpusr.api import outputs
from gpusr.model.exports import FORMATS

T = np.linspace(0.1, 5, 40)
X = pd.DataFrame({"t": T})
EXACT = pd.DataFrame({"a": 3.1 * np.exp(-0.7 * T), "b": 207 * (1 - np.exp(-0.7 * T))})
Y = EXACT + np.random.default_rng(0).normal(size=(40, 2)) * [0.03, 5]
SHARED = {"a": "A*exp(-k*t)", "b": "B*(1 - exp(-k*t))"}
QUICK = {"generations": 15, "population_size": 200, "random_state": 0, "backend": "cpu"}


def fitted(Y=Y, X=X, sigma=None, **options):
    return SymbolicRegressor(**QUICK | options).fit(X, Y, sigma=sigma)


def test_each_output_is_what_its_own_fit_gives_on_the_rows_that_have_it():
    estimator = fitted(with_gaps := Y.assign(a=Y.a.mask(T > 4.5)))
    np.testing.assert_allclose(estimator.predict(X), EXACT, rtol=0.1, atol=0.03)
    assert estimator.model_.formulas[1] == fitted(Y.b).model_.formula
    assert estimator.score(X, with_gaps[["b", "a"]]) == pytest.approx(estimator.model_.r2)
    low, high = estimator.model_.interval(X)
    assert (high - low).mean(axis=0) == pytest.approx([0.12, 20], rel=0.35)
    assert estimator.alternatives_[0].formula == estimator.model_.formula
    assert {*estimator.front_} == {"a", "b"} and len(estimator.plot().axes) == 4


def test_a_shared_parameter_is_fitted_to_all_outputs_under_their_own_noises():
    def both(_, A, k, B):
        return np.r_[A * np.exp(-k * T), B * (1 - np.exp(-k * T))]

    model = fitted(template=SHARED, loss="squared").model_
    deviations = np.repeat((model.predict(X) - Y).pow(2).mean() ** 0.5, 40)
    values, covariance = curve_fit(both, T, np.r_[Y.a, Y.b], [3, 1, 200], deviations)
    assert [*model.parameters] == ["A", "k", "B"]
    assert [p.value for p in model.parameters.values()] == pytest.approx(values, rel=1e-5)
    np.testing.assert_allclose(model.parameters.covariance, covariance, rtol=0.01)
    assert model.derive("B/A").error > 0


def test_one_output_may_determine_what_another_cannot():
    model = fitted(
        template={"a": "A*exp(-k*t)", "b": "A*r*(1 - exp(-k*t))"}, sigma=[0.03, 5]
    ).model_
    assert abs(model.parameters["r"].value - 207 / 3.1) < 3 * model.parameters["r"].error < 3


def test_the_outputs_share_one_budget(monkeypatch, clock):
    limits, fit = [], outputs.fit

    def timed(X, y, weights, options, *others):
        limits.append((options.max_time, options.max_evaluations))
        clock.now += 1
        return fit(X, y, weights, options, *others)

    monkeypatch.setattr(outputs, "fit", timed)
    fitted(max_time=6, max_evaluations=1000)
    assert limits == [(3, 500), (5, 500)]


@pytest.mark.parametrize("groups", [None, "run"])
def test_it_saves_and_exports(tmp_path, groups):
    table = X.assign(run=np.arange(40) % 2) if groups else X
    estimator = fitted(Y.mul(1 + table.run, axis=0) if groups else Y, table, groups=groups)
    estimator.model_.save(tmp_path / "m.json")
    expected = estimator.predict(table)
    for model in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(estimator)).model_):
        np.testing.assert_array_equal(model.predict(table), expected)
    np.testing.assert_allclose(module(model, "numpy")["predict"](table), expected)
    assert all(model.export(to) for to in FORMATS) and len(model.sympy()) == 2


def test_the_stored_sample_still_predicts():
    model = load(FIXTURES / "system-v1-outputs.json")
    np.testing.assert_allclose(model.predict(X), EXACT, rtol=0.05)
    assert model.parameters.covariance.shape == (3, 3)


def test_a_warm_start_and_a_checkpoint_go_on_for_each_output(tmp_path):
    estimator = fitted(generations=2, warm_start=True).fit(X, Y)
    assert [*map(len, estimator.history_.values())] == [4, 4]
    fitted(generations=2, checkpoint=tmp_path / "c.zip")
    fitted(generations=3, checkpoint=tmp_path / "c.zip", callback=(seen := []).append)
    assert [(row["output"], row["generation"]) for row in seen] == [("a", 3), ("b", 3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": {"c": "k*t"}}, "unknown output 'c'"),
        ({"template": "k*t"}, "name each formula's output"),
        ({"template": {"a": "k*b"}}, "'b' is an output"),
        ({"template": SHARED, "parameters": {"q": 1}}, "unknown parameter 'q'"),
        ({"template": SHARED, "tolerance": 1}, "share a parameter"),
        ({"template": SHARED, "prediction_range": (0, None)}, "share a parameter"),
    ],
)
def test_bad_options_get_a_clear_error(options, message):
    with pytest.raises(InputError, match=message):
        fitted(**options)


@pytest.fixture
def table(tmp_path):
    Y.assign(t=T, a=Y.a.mask(T < 0.2), da=0.03, db=5).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.mark.parametrize("targets", [["--target", "a,b"], ["--target", "a", "--target", "2"]])
def test_the_command_fits_and_predicts(gpusr, table, targets):
    template = "; ".join(f"{name} = {text}" for name, text in SHARED.items())
    flags = [
        "--template",
        template,
        "--sigma",
        "da,db",
        "--output",
        saved := table.with_name("m.json"),
    ]
    flags += ["--plot", table.with_name("p.png"), "--test-fraction", 0.2]
    status, out, _ = gpusr("fit", table, *targets, *flags)
    assert status == 0 and "the outputs share k" in out and "on the test rows" in out
    found = pd.read_csv(io.StringIO(gpusr("predict", saved, table, "--interval")[1]))
    assert [*found] == ["a", "a_low", "a_high", "b", "b_low", "b_high"]
    np.testing.assert_allclose(found[["a", "b"]], EXACT, rtol=0.05)
    assert gpusr("derive", saved, "log(2)/k")[1].startswith("log(2)/k = 0.9")


@pytest.mark.slow
def test_a_study_runs_several_outputs(gpusr, table):
    study = {
        "problems": [{"table": "t.csv", "target": ["a", "b"], "features": ["t"]}],
        "search": {"generations": 10, "population_size": 200, "backend": "cpu"},
        "grid": {"template": [None, SHARED]},
    }
    (path := table.with_name("s.yaml")).write_text(json.dumps(study))
    assert gpusr("run", path, "--output", path.with_name("out"))[0] == 0
    assert all(float(row["test_r2"]) > 0.95 for row in results(path.with_name("out")))
