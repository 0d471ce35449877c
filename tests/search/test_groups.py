"""One form for many runs, with constants for each."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated

from gpusr import InputError, SymbolicRegressor, load

DECAY = "a*exp(-k*x) + c"


def runs(law, groups=5, rows=12, noise=0.0, seed=0):
    """`law` takes x, and two numbers from 1 to 3 that differ between the runs."""
    rng = np.random.default_rng(seed)
    codes, x = np.repeat(np.arange(groups), rows), rng.uniform(0.2, 4, groups * rows)
    y = law(x, *rng.uniform(1, 3, (2, groups))[:, codes]) + noise * rng.normal(size=len(x))
    return pd.DataFrame({"run": [f"r{code}" for code in codes], "x": x}), y


def fitted(X, y, **options):
    options = {"groups": "run", "generations": 70, "random_state": 0, "backend": "cpu"} | options
    return SymbolicRegressor(**options).fit(X, y)


def kinds(model):
    """How many constants are shared, and how many differ between groups."""
    frame = model.parameters.to_frame()
    return frame.group.isna().sum(), frame.dropna().name.nunique()


@pytest.mark.parametrize(
    ("law", "size", "expected"),
    [
        (lambda x, a, b: a * np.exp(-0.73 * x), 6, (1, 1)),
        (lambda x, a, b: a * x / (b + x), 7, (0, 2)),
        (lambda x, a, b: a * (1 - np.exp(-b * x / 3)), 9, (0, 2)),
        (lambda x, a, b: 1.37 * x * x + a, 6, (1, 1)),
        (lambda x, a, b: a + 0 * x, 1, (0, 1)),
        (lambda x, a, b: 1.37 * np.log(x), 4, (1, 0)),
    ],
)
def test_exact_data_give_the_exact_form(law, size, expected):
    X, y = runs(law)
    model = fitted(X, y).model_
    assert model.predict(X) == pytest.approx(y, 1e-9, 1e-11)
    assert (model.size, kinds(model)) == (size, expected)


def test_the_search_runs_on_each_back_end(backend):
    X, y = runs(lambda x, a, b: a * x * x + b, groups=3, rows=8)
    small = {"population_size": 60, "generations": 4} if is_emulated(backend) else {}
    estimator = fitted(X, y, backend=backend, **small)
    assert estimator.backend_ == backend
    assert estimator.predict(X) == pytest.approx(y, 1e-9)


def test_constants_that_are_simple_in_some_groups_still_differ():
    x = np.tile(np.linspace(0.5, 4, 9), 3)
    run = np.repeat([1, 2, 3], 9)
    model = fitted(pd.DataFrame({"x": x, "run": run}), run * x ** (run / 2)).model_
    assert model.formula == "a*x**n"
    assert model.parameters["n[3]"].value == pytest.approx(1.5)


def test_noise_leaves_a_common_constant_shared():
    X, y = runs(lambda x, a, b: a * np.exp(-0.8 * x) + b, groups=8, rows=20, noise=0.02)
    model = fitted(X, y, template=DECAY).model_
    assert kinds(model) == (1, 2)
    assert abs(model.parameters["k"].value - 0.8) < 3 * model.parameters["k"].error < 0.1


@pytest.mark.parametrize("groups", [4, 40])
def test_each_group_finds_its_own_narrow_peak(groups):
    rng = np.random.default_rng(groups)
    run, x = np.repeat(np.arange(groups), 150), np.tile(np.linspace(400, 700, 150), groups)
    heights, centres = rng.uniform(2, 5, groups), rng.uniform(420, 680, groups)
    y = heights[run] * np.exp(-((x - centres[run]) ** 2) / 32) + rng.normal(0, 0.1, len(x))
    model = fitted(pd.DataFrame({"run": run, "x": x}), y, template="a*exp(-(x - m)**2/s**2)").model_
    assert kinds(model) == (1, 2)
    assert model.parameters.to_frame().query("name == 'm'").value.tolist() == pytest.approx(
        centres, abs=1
    )
    with pytest.raises(KeyError, match=r"did you mean 'm\[0\]'"):
        model.parameters["m"]


def test_a_constant_stays_shared_beside_one_that_spans_decades():
    rates = np.repeat([1e-3, 0.1, 10, 1000], 20)
    x = np.tile(np.linspace(0, 4, 20), 4) / rates
    y = 100 * np.exp(-rates * x) + np.random.default_rng(0).normal(size=80)
    model = fitted(pd.DataFrame({"run": rates, "x": x}), y, template="a*exp(-k*x)").model_
    assert kinds(model) == (1, 1)


def test_errors_are_those_of_one_least_squares_problem():
    X, y = runs(lambda x, a, b: a * np.exp(-0.8 * x) + b, groups=3, rows=15, noise=0.02)
    model = fitted(X, y, template=DECAY, loss="squared").model_
    found, x, labels = model.parameters, X.x.to_numpy(), ["r0", "r1", "r2"]
    assert [*found] == [*(f"a[{r}]" for r in labels), "k", *(f"c[{r}]" for r in labels)]
    own = np.array([X.run == each for each in labels]).T
    decay, a = np.exp(-found["k"].value * x), own @ [found[f"a[{r}]"].value for r in labels]
    slopes = np.column_stack([own * decay[:, None], -a * x * decay, own])
    variance = np.square(y - model.predict(X)).sum() / (45 - 7)
    covariance = variance * np.linalg.inv(slopes.T @ slopes)
    assert found.covariance == pytest.approx(covariance, 1e-6)
    low, high = model.interval(X, of="curve", forms="given")
    reach = 2.024394 * np.sqrt(((slopes @ covariance) * slopes).sum(axis=1))
    assert (high - low) / 2 == pytest.approx(reach, 1e-5)


@pytest.mark.parametrize("rows", [3, 8])
@pytest.mark.slow
def test_a_thousand_groups(rows):
    X, y = runs(lambda x, a, b: a * np.exp(-0.73 * x), groups=1000, rows=rows)
    model = fitted(X, y).model_
    assert (model.size, len(model.parameters)) == (6, 1001)
    assert model.predict(X) == pytest.approx(y, 1e-9)


def test_a_group_of_one_row_does_not_determine_two_constants():
    X, y = runs(lambda x, a, b: a * x + b, noise=0.01)
    with pytest.warns(UserWarning, match=r"do not determine a\[r4\], b\[r4\]"):
        model = fitted(X[:-11], y[:-11], template="a*x + b").model_
    assert model.parameters["a[r4]"].error == np.inf > model.parameters["a[r3]"].error
    low, high = model.interval(X[-12:-10], of="curve")
    assert high[0] - low[0] < 0.1 < 1e3 < high[1] - low[1]


def test_outliers_and_relative_noise_are_found_in_groups():
    X, y = runs(lambda x, a, b: a * np.exp(-1.3 * x), groups=6, rows=25)
    y *= 1 + 0.02 * np.random.default_rng(2).normal(size=len(y))
    y[[7, 90]] *= 10
    estimator = fitted(X, y, generations=200)
    assert estimator.outliers_.tolist() == [7, 90]
    assert "% of the value" in estimator.notes_[0]
    assert (estimator.model_.size, kinds(estimator.model_)) == (6, (1, 1))


def test_a_model_is_saved_pickled_and_refuses_unseen_groups(tmp_path):
    X, y = runs(lambda x, a, b: a * x + 2.2, noise=0.05)
    estimator = fitted(X, y, generations=5)
    estimator.model_.save(tmp_path / "model.json")
    for model in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(estimator)).model_):
        assert model.variables == ("run", "x")
        assert dict(model.parameters) == dict(estimator.model_.parameters)
        assert np.array_equal(model.interval(X[["x", "run"]]), estimator.model_.interval(X))
        assert np.array_equal(model.predict(X.to_numpy()), estimator.predict(X))
        with pytest.raises(InputError, match="column 'run' has a value that the fit has not seen"):
            model.predict(X.assign(run="other"))
        with pytest.raises(InputError, match="row 1, column 'run' has no label"):
            model.predict(X[:2].assign(run=["r0", None]))


def test_labels_may_be_numbers_in_any_spelling():
    X, y = runs(lambda x, a, b: a * x, groups=11, rows=5)
    numbers = X.run.str[1:].astype(int)
    model = fitted(np.column_stack([numbers, X.x]), y, groups="x0", template="a*x1").model_
    assert [*model.parameters][-2:] == ["a[9]", "a[10]"]
    for labels in (numbers, numbers.astype("float32"), numbers.astype(str) + ".0"):
        assert model.predict([*zip(labels, X.x, strict=True)]) == pytest.approx(y)


def test_a_group_without_weight_has_not_been_seen():
    X, y = runs(lambda x, a, b: a * x)
    estimator = SymbolicRegressor(groups="run", template="a*x").fit(X, y, X.run != "r0")
    assert len(estimator.model_.parameters) == 4
    with pytest.raises(InputError, match="unknown group 'r0'"):
        estimator.predict(X)


@pytest.mark.parametrize("options", [{}, {"template": DECAY, "population_size": 40}])
@pytest.mark.slow
def test_a_resumed_fit_equals_a_whole_one(tmp_path, options):
    X, y = runs(lambda x, a, b: a * np.sin(x) + b * np.sqrt(x), noise=0.05)
    path, stop = tmp_path / "checkpoint", 3 if options else 30
    fitted(X, y, checkpoint=path, callback=lambda row: row["generation"] == stop, **options)
    resumed, whole = fitted(X, y, checkpoint=path, **options), fitted(X, y, **options)
    assert dict(resumed.model_.parameters) == dict(whole.model_.parameters)
    assert len(resumed.history_) == len(whole.history_) > stop


def test_categories_become_indicators():
    X, y = runs(lambda x, a, b: 0 * x, groups=3)
    y = 2 * X.x + 5 * (X.run == "r1")
    estimator = fitted(X, y, groups=None, categorical=["run"])
    assert "`run=r1`" in estimator.model_.formula
    assert [*estimator.feature_names_in_] == ["run", "x"]
    assert estimator.predict(X[::-1]) == pytest.approx(y[::-1])
    with pytest.raises(InputError, match="unknown category 'r9'"):
        estimator.predict(X.assign(run="r9"))
    model = fitted(X, y, groups=None, categorical=["run"], template="a*x + b*`run=r1`").model_
    assert model.parameters["b"].value == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "Run"}, "groups: unknown column 'Run'; did you mean 'run'"),
        ({"categorical": ["run"]}, "both groups and categorical"),
        ({"strategy": "gp"}, "groups needs the default search"),
        ({"categorical": ["x"], "guesses": ["`x=1`"]}, "has 120 values, and the limit is 100"),
        ({"template": "a*x + run"}, "'run' holds labels"),
        ({"groups": None}, "name it in groups or categorical"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fitted(*runs(lambda x, a, b: a * x, groups=10), **options)


def test_an_accent_is_one_however_it_is_composed():
    X, y = runs(lambda x, a, b: a * x)
    model = fitted(X.replace("r1", "K\u00f6ln"), y, template="a*x").model_
    assert model.predict(X.replace("r1", "Ko\u0308ln")) == pytest.approx(y)


@pytest.mark.parametrize("other", ["R0", "r0.", "\uff520"])
def test_labels_that_differ_only_in_spelling_get_a_warning(other):
    X, y = runs(lambda x, a, b: a * x)
    with pytest.warns(UserWarning, match="which count as two labels"):
        fitted(X.replace("r1", other), y, template="a*x")


def test_a_shared_offset_may_scale_with_the_group():
    X, y = runs(lambda x, a, b: a * (np.log(x) + 5.8), groups=2, noise=0.25, seed=1)
    model = fitted(X, y).model_
    assert (model.parameters.formula, kinds(model)) == ("b1*(log(x) + b2)", (1, 1))


def test_a_logistic_is_found_with_a_height_for_each_of_many_groups():
    X, y = runs(lambda x, a, b: a / (1 + 9.3 * np.exp(-1.6 * x)), groups=200, rows=6, noise=0.005)
    model = fitted(X, y, generations=200).model_
    assert (model.parameters.formula.count("exp"), kinds(model)) == (1, (2, 1))
    assert model.mse < 0.005**2
