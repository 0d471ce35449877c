"""Counts, and a loss of the user's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, fit, is_emulated
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from gpusr import InputError, SymbolicRegressor, load

pytestmark = pytest.mark.slow

QUANTILE = "max(0.9*(target - prediction), 0.1*(prediction - target))"
ABSOLUTE = "abs(target - prediction)"
SEARCH = {"population_size": 512, "generations": 100}
LINE = pd.DataFrame({"x": np.linspace(0, 10, 200)})


def table(seed, rows=600):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0.3, 3, (rows, 3)), columns=[*"abc"])
    return X, rng


def template(form, X, y, loss, **options):
    return SymbolicRegressor(template=form, loss=loss, random_state=0, **options).fit(X, y)


@pytest.mark.parametrize("loss", ["poisson", QUANTILE])
def test_each_loss_runs_on_every_back_end(backend, loss):
    X, rng = table(0, 60 if is_emulated(backend) else 300)
    y = rng.poisson(np.exp(1 + X["a"]))
    estimator = fit(X, y, backend, loss=loss)
    assert "a" in estimator.model_.formula
    assert estimator.score(X, y) > 0.5


@pytest.mark.parametrize(
    ("law", "form"),
    [
        ("exp(0.63*a - 0.41*b + 1.7)", "exp(b1*a - b2*b + b3)"),
        ("7.3*a**2/b", "b1*a**2/b"),
    ],
)
def test_counts_give_their_law_with_its_link(law, form):
    X, rng = table(2, 3000)
    y = rng.poisson(eval(law, vars(np) | dict(X)))
    estimator = fit(X, y, loss="poisson", snap="**" in law, **SEARCH)
    assert estimator.model_.parameters.formula == form
    for model in estimator.front_:
        predicted = eval(model.formula, vars(np) | dict(X)) + np.zeros(len(X))
        np.testing.assert_allclose(model.predict(X), predicted, rtol=1e-12)
        assert predicted.min() > 0
        assert model.mse == pytest.approx(np.mean((y - predicted) ** 2))
    deviances = [mean_poisson_deviance(y, model.predict(X)) for model in estimator.front_]
    np.testing.assert_allclose(estimator.front_.to_frame()["deviance"], deviances)
    assert deviances == sorted(deviances, reverse=True)


@pytest.mark.parametrize("seed", range(3))
def test_overdispersed_counts_are_not_overfitted(seed):
    X, rng = table(seed, 300)
    y = rng.poisson(rng.gamma(0.7, 40, len(X)))
    estimator = fit(X, y, loss="poisson", **SEARCH)
    assert np.std(np.log(estimator.predict(X))) < 0.15
    assert "times as much as Poisson's" in estimator.notes_[0]


def test_equal_rows_of_counts_are_evidence():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 2))
    estimator = fit(X, rng.poisson(np.where(X[:, 0], 0.6, 0.3)), loss="poisson")
    np.testing.assert_allclose(estimator.predict([[0, 0], [1, 0]]), [0.3, 0.6], rtol=0.2)


@pytest.mark.parametrize(
    ("y", "message"), [([1, -2, 3], "negative, down to -2"), ([0, 0, 0], "every target is 0")]
)
def test_what_cannot_be_counts_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        fit([[1], [2], [3]], y, loss="poisson")


@pytest.mark.parametrize("dispersion", [1, 6])
def test_a_template_for_counts_is_a_poisson_regression(dispersion, tmp_path):
    rng, design = np.random.default_rng(dispersion), np.column_stack([np.ones(200), LINE])
    y = dispersion * rng.poisson(np.exp(3 + 0.2 * LINE["x"]) / dispersion)
    template("exp(a + b*x)", LINE, y, "poisson").model_.save(tmp_path / "m.json")
    model, peer = load(tmp_path / "m.json"), PoissonRegressor(alpha=0, tol=1e-12).fit(LINE, y)
    values, errors = zip(*((p.value, p.error) for p in model.parameters.values()), strict=True)
    np.testing.assert_allclose(values, [peer.intercept_, *peer.coef_], rtol=1e-5)
    means = peer.predict(LINE)
    pearson = max(np.sum((y - means) ** 2 / means) / 198, 1)
    covariance = pearson * np.linalg.inv(design.T * means @ design)
    np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()), rtol=1e-4)
    low, high = model.interval(LINE)
    assert low.min() >= 0 and 0.9 < np.mean((low <= y) & (y <= high)) < 0.99


def test_stored_models_of_counts_and_of_an_own_loss_open():
    counts, median = (load(TESTS / "fixtures" / f"model-v1-{k}.json") for k in ("counts", "loss"))
    assert counts.parameters["b"].error > 0 and np.isnan(median.parameters["b"].error)
    np.testing.assert_allclose(np.ravel(counts.interval([[1]])), [0.3169, 7.96], rtol=1e-3)
    assert median.predict([[1]]) == pytest.approx(3, abs=1)


def test_a_template_for_counts_stays_positive_and_takes_groups():
    rng, X = np.random.default_rng(0), LINE.assign(run=np.arange(200) % 4)
    y = rng.poisson(0.2 * np.maximum(X["x"] - 3, 0))
    assert template("a + b*x", LINE, y, "poisson").predict(LINE).min() > 0
    y = rng.poisson((20 + 30 * X["run"]) * np.exp(-0.3 * X["x"]))
    found = template("a*exp(-k*x)", X, y, "poisson", groups="run").model_.parameters
    assert [*found] == ["a[0]", "a[1]", "a[2]", "a[3]", "k"]
    assert abs(found["k"].value - 0.3) < 3 * found["k"].error


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_template_reaches_the_minimum_of_a_loss_with_a_kink(scale, tmp_path):
    x = LINE["x"]
    y = x + x * np.random.default_rng(0).normal(size=len(x))
    template("a + b*x", LINE, scale * y, QUANTILE).model_.save(tmp_path / "m.json")
    model, peer = load(tmp_path / "m.json"), QuantileRegressor(quantile=0.9, alpha=0).fit(LINE, y)
    own, least = (
        mean_pinball_loss(y, each, alpha=0.9)
        for each in (model.predict(LINE) / scale, peer.predict(LINE))
    )
    assert own == pytest.approx(least, rel=1e-5)
    assert np.isnan(model.parameters["b"].error)
    with pytest.raises(InputError, match="holds no errors"):
        model.interval(LINE)


@pytest.mark.parametrize("loss", ["exp(-target*prediction)", "log(1 + exp(-target*prediction))"])
def test_a_loss_that_only_tends_to_its_least_is_minimised(loss):
    X, rng = table(6)
    y = np.sign(2 * X["a"] * X["b"] - 5 + rng.normal(size=len(X)))
    assert np.mean(np.sign(fit(X, y, loss=loss, **SEARCH).predict(X)) == y) > 0.9
    assert np.mean(np.sign(template("k*a*b - m", X, y, loss).predict(X)) == y) > 0.9


def test_a_linear_model_of_many_columns_competes_under_the_loss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 14))
    y = X @ rng.uniform(0.5, 1, 14)
    predicted = fit(X, y + rng.standard_t(2, 1000), loss=ABSOLUTE).predict(X)
    assert np.abs(predicted - y).mean() < 0.2


@pytest.mark.parametrize("mean", [0.3, 2, 10, 300])
def test_intervals_cover_small_counts_too(mean):
    y = np.random.default_rng(0).poisson(mean, 4000)
    X = pd.DataFrame({"x": np.ones(len(y))})
    low, high = template("a*x", X, y, "poisson").model_.interval(X)
    assert 0.93 < np.mean((low <= y) & (y <= high)) < (0.999 if mean < 5 else 0.97)


def test_the_loss_guides_the_search():
    """The mean is constant, so only the loss can show that b matters."""
    X, rng = table(2, 50_000)
    y = X["b"] ** 2 * rng.normal(size=len(X))
    estimator = fit(X[:2000], y[:2000], loss=QUANTILE, **SEARCH)
    np.testing.assert_allclose(estimator.predict(X), 1.28 * X["b"] ** 2, rtol=0.2, atol=0.3)
    assert 0.88 < np.mean(y[2000:] < estimator.predict(X[2000:])) < 0.92


@pytest.mark.parametrize("seed", range(3))
def test_absolute_errors_pass_by_gross_ones(seed):
    X, rng = table(seed, 300)
    y = 2 * X["a"] * X["b"] + 1
    spoilt = np.where(rng.random(len(y)) < 0.1, 100, y)
    np.testing.assert_allclose(fit(X, spoilt, loss=ABSOLUTE, **SEARCH).predict(X), y, rtol=1e-4)


@pytest.mark.parametrize(
    ("loss", "factor"),
    [
        (ABSOLUTE, 1),
        ("(target - prediction)**4", 1),
        ("abs(1 - prediction/target)", 1),
        ("1 - exp(-(target - prediction)**2)", 1),
        ("prediction - target*log(prediction)", 1),
        ("(prediction - 3*target)**2", 3),
        ("(log(prediction/target) - log(2))**2", 2),
    ],
)
def test_an_exact_law_is_found_at_the_minimum_of_any_loss(loss, factor):
    X, _ = table(3, 100)
    y = 2.5 * X["a"] / X["b"]
    model = fit(X, y, loss=loss, **SEARCH).model_
    np.testing.assert_allclose(model.predict(X), factor * y, rtol=1e-6)
    assert model.size == 5


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("target - prediction", "no minimum"),
        ("-(target - prediction)**2", "no minimum"),
        ("(target - prediction)**3", "no minimum"),
        ("1/(target - prediction)", "no minimum"),
        ("log(abs(target - prediction))", "no minimum"),
        ("exp(prediction - target)", "never rises again as the prediction falls"),
        ("max(target - prediction, 0)", "never rises again as the prediction grows"),
        ("abs(target - prediction)/target", "not finite for the target 0"),
        ("sqrt(target - prediction)", "not finite for the target 0 and the prediction 5"),
        ("prediction**2", "must depend on target"),
        ("abs(y - prediction)", "unknown variable 'y'"),
        ("posson", "did you mean 'poisson'"),
        ("__import__('os').getcwd()", "only numbers, variables"),
    ],
)
def test_a_loss_that_cannot_be_minimised_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        fit(LINE, LINE["x"], loss=loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "gp"}, "needs the default search"),
        ({"sigma": 1.0}, "sigma is for squared errors"),
    ],
)
@pytest.mark.parametrize("loss", ["poisson", ABSOLUTE])
def test_what_a_loss_cannot_honour_is_refused(loss, options, message):
    with pytest.raises(InputError, match=message):
        fit(LINE.assign(run=1), LINE["x"], loss=loss, **options)


@pytest.mark.parametrize("loss", ["poisson", QUANTILE])
def test_a_resumed_search_equals_an_uninterrupted_one(loss, tmp_path):
    X, rng = table(4, 150)
    y = rng.poisson(np.exp(1 + np.sin(2 * X["a"]) + X["b"]))
    options = {"loss": loss, "checkpoint": tmp_path / "c.zip"}
    fit(X, y, generations=70, **options)
    resumed = pickle.loads(pickle.dumps(fit(X, y, generations=90, **options)))
    whole = fit(X, y, generations=90, loss=loss)
    assert resumed.front_.to_frame().equals(whole.front_.to_frame())
    with pytest.raises(InputError, match="differs in its loss"):
        fit(X, y, **options | {"loss": "squared"})


def test_a_guess_for_counts_is_the_whole_prediction():
    X, rng = table(5)
    y = rng.poisson(9 * np.exp(np.sin(3.1 * X["a"] * X["b"])))
    model = fit(X, y, loss="poisson", generations=1, guesses=["9*exp(sin(3.1*a*b))"]).model_
    assert mean_poisson_deviance(y, model.predict(X)) < 1.2


@pytest.mark.parametrize("loss", ["poisson", ABSOLUTE])
@pytest.mark.parametrize(
    "y", [[3], [3, 3, 3], [0, 0, 5], [1e-200, 2e-200, 4e-200], [1e150, 0, 3e150]]
)
def test_degenerate_tables_get_a_finite_model(loss, y):
    X = np.arange(1.0, len(y) + 1)[:, None]
    assert np.isfinite(fit(X, y, loss=loss, generations=70, population_size=50).predict(X)).all()
