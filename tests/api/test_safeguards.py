"""What the one pipeline gives to every kind of fit: templates, holes, groups and classes."""

import numpy as np
import pandas as pd
import pytest

from gpusr import SymbolicClassifier, SymbolicRegressor, load

RUNS = np.arange(120) % 4
LEVELS = np.array([1.3, 2.2, 3.1, 4.7])[RUNS]
SETTINGS = {"generations": 80, "random_state": 0, "n_jobs": 1, "backend": "cpu"}


def table(rng, low=1, high=5):
    return pd.DataFrame({"x": rng.uniform(low, high, len(RUNS)), "run": RUNS})


def search(X, y, estimator=SymbolicRegressor, **options):
    X = X if "groups" in options else X.drop(columns="run", errors="ignore")
    return estimator(**SETTINGS | options).fit(X, y)


def assert_within_errors(model, **true):
    for name, value in true.items():
        estimate = model.parameters[name]
        assert abs(estimate.value - value) < 3 * estimate.error < abs(value) / 2


@pytest.mark.parametrize("copies", [2, 10])
@pytest.mark.parametrize(
    "options",
    [
        {"template": "A*exp(-k*x)"},
        {"template": "A*exp(-k*x)", "groups": "run"},
        {"template": "exp(-k*x)*f(x)"},
        {"groups": "run"},
    ],
    ids=["template", "template in groups", "holes", "groups"],
)
def test_copies_of_rows_are_no_evidence(rng, options, copies):
    X = table(rng)
    y = (LEVELS if "groups" in options else 3) * np.exp(-0.6 * X.x) + rng.normal(0, 0.05, len(X))
    once = search(X, y, **options).model_
    again = search(pd.concat([X] * copies), np.tile(y, copies), **options).model_
    assert str(again) == str(once)
    errors = [[estimate.error for estimate in m.parameters.values()] for m in (once, again)]
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


@pytest.mark.parametrize("options", [{"groups": "run"}, {"template": "f(x)"}])
def test_a_pole_gets_its_warning(rng, options):
    X = table(rng)
    y = (LEVELS if "groups" in options else 2.2) / (X.x - 3.1)
    with pytest.warns(UserWarning, match="undefined where"):
        assert search(X, y, **options).model_.r2 > 1 - 1e-9


@pytest.mark.parametrize("options", [{"groups": "run"}, {"template": "f(x)"}])
def test_a_threshold_is_found(rng, options):
    X = table(rng)
    y = X.x + (LEVELS if "groups" in options else 2.2) * (X.x > 3.1) + rng.normal(0, 0.01, len(X))
    model = search(X, y, operators=["default", "step"], generations=200, **options).model_
    assert model.formula.count("step") == model.formula.count("x - 3.1)") == 1 and model.r2 > 0.999


def test_a_wide_table_in_groups_is_screened(rng):
    X = pd.DataFrame(rng.uniform(1, 3, (len(RUNS), 300))).add_prefix("c").assign(run=RUNS)
    fitted = search(X, LEVELS * X.c17 * X.c203, groups="run")
    assert {symbol.name for symbol in fitted.sympy().free_symbols} & {*X} == {"c17", "c203"}


@pytest.mark.parametrize(
    "loss", ["squared", "relative", "robust", "poisson", "gamma", "abs(target - prediction)"]
)
def test_groups_are_searched_under_every_loss(rng, loss):
    X = table(rng)
    mean = 40 * LEVELS * X.x**2
    y = rng.poisson(mean) if loss == "poisson" else mean * rng.normal(1, 0.02, len(X))
    fitted = search(X, y, groups="run", loss=loss)
    assert fitted.predict(X) == pytest.approx(mean, rel=0.05)
    assert len(fitted.model_.parameters) <= 5


def test_groups_are_searched_with_two_classes(rng):
    X = pd.DataFrame({"x": rng.uniform(0, 6, 800), "run": np.arange(800) % 4})
    probabilities = 1 / (1 + np.exp(-3 * (X.x - 1 - X.run * 1.3)))
    fitted = search(X, rng.random(800) < probabilities, SymbolicClassifier, groups="run")
    assert np.abs(fitted.predict_proba(X)[:, 1] - probabilities).mean() < 0.03


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_logistic_fit_has_the_textbook_s_errors(is_weighted, tmp_path):
    doses, responding = np.array([1.0, 2, 4, 8, 16, 32]), np.array([1, 5, 11, 19, 26, 29])
    X, y = pd.DataFrame({"dose": np.tile(doses, 2)}), np.repeat([1, 0], 6)
    counts = np.r_[responding, 30 - responding]
    rows = (X, y, counts) if is_weighted else (X.loc[X.index.repeat(counts)], y.repeat(counts))
    SymbolicClassifier(template="a + b*log(dose)").fit(*rows).model_.save(tmp_path / "m.json")
    slope = load(tmp_path / "m.json").parameters["b"]
    assert (slope.value, slope.error) == pytest.approx((1.771, 0.243), abs=0.002)


class TestGamma:
    @pytest.fixture
    def scatter(self, rng):
        return rng.gamma(25, 1 / 25, len(RUNS))

    def test_a_search_has_errors(self, rng, scatter):
        X = table(rng)
        model = search(X, 20 * np.exp(-0.7 * X.x) * scatter, loss="gamma").model_
        assert model.predict(X[["x"]]) == pytest.approx(20 * np.exp(-0.7 * X.x), rel=0.1)
        assert all(0 < estimate.error < np.inf for estimate in model.parameters.values())

    def test_a_template_has_the_errors_of_a_generalised_linear_model(self, rng, scatter):
        X = table(rng)
        y = np.exp(3 - 0.7 * X.x) * scatter
        model = search(X, y, loss="gamma", template="exp(a - k*x)").model_
        ratios, design = y / model.predict(X[["x"]]) - 1, np.column_stack([X.x * 0 + 1, X.x])
        assert ratios @ design == pytest.approx([0, 0], abs=1e-4)
        covariance = ratios @ ratios / (len(X) - 2) * np.linalg.inv(design.T @ design)
        errors = [model.parameters[name].error for name in ("a", "k")]
        assert errors == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-3)

    def test_groups_share_a_rate(self, rng, scatter):
        X = table(rng)
        y = LEVELS * np.exp(-0.7 * X.x) * scatter
        model = search(X, y, loss="gamma", template="A*exp(-k*x)", groups="run").model_
        assert_within_errors(model, k=0.7, **{"A[0]": 1.3, "A[3]": 4.7})
        low, high = model.interval(X)
        assert 0.9 < ((low < y) & (y < high)).mean() < 1

    def test_a_target_of_zero_is_refused(self, rng):
        with pytest.raises(ValueError, match="positive amounts"):
            search(table(rng), RUNS, loss="gamma")
