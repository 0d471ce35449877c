"""Features with gaps."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated

from gpusr import InputError, SymbolicClassifier, SymbolicRegressor


def table(rng, rows=300):
    true = pd.DataFrame(rng.uniform(1, 5, (rows, 2)), columns=["a", "b"])
    return true, true.assign(a=true.a.where(rng.random(rows) > 0.15))


def fitted(X, y, kind=SymbolicRegressor, sigma=None, **options):
    options = ({} if "template" in options else {"generations": 200}) | options
    estimator = kind(**{"missing": "fill", "backend": "cpu", "random_state": 0} | options)
    return estimator.fit(X, y, **({} if sigma is None else {"sigma": sigma}))


def test_a_gap_is_refused_with_advice(rng):
    with pytest.raises(InputError, match=r"column 'a' is NaN.*set missing to 'fill'"):
        fitted(table(rng)[1], np.arange(300), missing=None)


def test_filled_rows_do_not_blur_a_law_and_have_wider_intervals(rng):
    true, X = table(rng)
    y = 1.37 * true.a * true.b + rng.normal(0, 0.05, 300)
    model, has_gap = fitted(X, y).model_, X.a.isna()
    assert model.predict(true) == pytest.approx(1.37 * true.a * true.b, rel=2e-3)
    assert model.fill_values["a"] == X.a.quantile(0.5, "lower")
    assert (model.predict(X) == model.predict(X.fillna(model.fill_values))).all()
    low, high = model.interval(X)
    are_held = (low < y) & (y < high)
    assert min(are_held[has_gap].mean(), are_held[~has_gap].mean()) > 0.85
    assert (high - low)[~has_gap].max() < 0.3


@pytest.mark.parametrize("sigma", [None, 0.05])
def test_a_template_has_the_errors_of_its_complete_rows(rng, sigma):
    true, X = table(rng)
    y, options = (
        7.3 * np.exp(-0.43 * true.a) + rng.normal(0, 0.05, 300),
        {"template": "A*exp(-k*a)"},
    )
    complete = X.a.notna()
    filled = fitted(X, y, sigma=sigma, **options).model_.parameters["k"]
    dropped = fitted(X[complete], y[complete], sigma=sigma, **options).model_.parameters["k"]
    assert abs(filled.value - dropped.value) < 0.2 * dropped.error
    assert filled.error == pytest.approx(dropped.error, rel=0.06)


def test_a_gap_is_a_feature_on_every_back_end(rng, backend):
    true, X = table(rng, 60)
    effort = {"population_size": 60, "generations": 5} if is_emulated(backend) else {}
    model = fitted(X, y := true.b + 7 * X.a.isna(), backend=backend, **effort).model_
    assert "`a is missing`" in model.formula and model.predict(X) == pytest.approx(y)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, ""])
def test_a_gap_among_labels_tells_of_the_class(rng, gap):
    X = pd.DataFrame({"job": pd.Series(rng.choice(["fixed", "fixed", "own"], 400), dtype=object)})
    X.loc[has_gap := rng.random(400) < 0.3, "job"] = gap
    y = has_gap ^ (rng.random(400) < 0.05)
    estimator = fitted(X, y, SymbolicClassifier, categorical=["job"], generations=10)
    assert (estimator.predict(X) == has_gap).all()
    assert estimator.model_.fill_values == {"job": "fixed"}


def test_a_column_without_gaps_in_training_may_have_them_later(rng):
    true, X = table(rng)
    estimator = fitted(true, 2 * true.a, generations=5)
    assert (
        estimator.predict(X.astype("Float64"))[X.a.isna()] == 2 * true.a.quantile(0.5, "lower")
    ).all()


def test_a_column_of_gaps_and_a_gap_in_the_groups_are_refused(rng):
    _, X = table(rng, 30)
    with pytest.raises(InputError, match="'b' has nothing but gaps"):
        fitted(X.assign(b=np.nan), np.arange(30))
    with pytest.raises(InputError, match="'a' has no label"):
        fitted(X, np.arange(30), groups="a")


def test_a_gap_leaves_each_group_its_own_noise(rng):
    X = pd.DataFrame({"g": np.repeat([*"pqr"], 100), "x": rng.uniform(1, 5, 300)})
    y = 2.13 * X.x + rng.normal(0, np.repeat([0.01, 0.01, 1], 100))
    X.loc[5, "x"] = np.nan
    slope = fitted(X, y, groups="g", template="a*x", shared=["a"]).model_.parameters["a"]
    assert slope.value == pytest.approx(2.13, abs=1e-3) and slope.error < 1e-3


@pytest.mark.parametrize("kind", ["censored", "feature_sigma"])
def test_filled_rows_do_not_blur_a_fit_with_limits_or_errors_in_features(rng, kind):
    true, X = table(rng)
    y = np.maximum(2.13 * true.a + rng.normal(0, 0.05, 300), 3 * (kind == "censored"))
    known = {"censored": -1 * (y == 3), "feature_sigma": {"a": 0 * X.a + 0.005}}[kind]
    estimator = SymbolicRegressor(template="k*a + c", missing="fill", random_state=0)
    slope = estimator.fit(X, y, **{kind: known}).model_.parameters["k"]
    assert slope.value == pytest.approx(2.13, abs=0.01) and slope.error < 0.005
