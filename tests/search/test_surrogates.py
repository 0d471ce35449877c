"""The simplest formula within a tolerance."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated
from scipy import optimize, special

from gpusr import InputError, SymbolicRegressor

X = pd.DataFrame({"x": np.linspace(0.5, 6, 200)})


def fitted(X, y, tolerance, weights=None, **options):
    options = {"backend": "cpu", "random_state": 0} | options
    return SymbolicRegressor(tolerance=tolerance, **options).fit(X, y, weights)


@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize("tolerance", ["5%", 1.0])
def test_a_template_gets_the_constants_of_linear_programming(rows, tolerance):
    x = np.linspace(0, 2, rows)
    y = np.exp(x)
    units = y if tolerance == "5%" else np.ones(rows)
    design, ones = np.vander(x, 4) / units[:, None], np.ones((rows, 1))
    limits = np.block([[design, -ones], [-design, -ones]]), np.r_[y / units, -y / units]
    least = optimize.linprog([0, 0, 0, 0, 1], *limits, bounds=(None, None)).fun
    model = fitted(x[:, None], y, tolerance, template="a*x0**3 + b*x0**2 + c*x0 + d").model_
    assert model.max_error == pytest.approx(least, rel=3e-3)
    assert model.max_error == (np.abs(model.predict(x[:, None]) - y) / units).max()


def test_the_choice_is_the_simplest_within_the_tolerance_and_the_search_ends():
    estimator = fitted(X, y := special.gamma(X.x), "0.1%", generations=100_000)
    model, errors = estimator.model_, [each.max_error for each in estimator.front_]
    assert model.size <= 13 and len(estimator.history_) < 1500
    assert errors == sorted(errors, reverse=True)
    assert model is next(each for each in estimator.front_ if each.max_error <= 1e-3)
    assert "max error" in repr(estimator.front_) and "within the tolerance" in estimator.notes_[0]
    assert np.abs(eval(str(model), vars(np) | dict(X)) / y - 1).max() <= 1e-3
    assert model.r2 == pytest.approx(estimator.score(X, y))


def test_a_tolerance_that_is_not_met_gives_the_closest_and_says_so(rng):
    with pytest.warns(UserWarning, match="tolerance of 0.01 is not met"):
        estimator = fitted(X, X.x + rng.normal(0, 1, 200), 0.01, generations=10)
    assert estimator.model_ is estimator.front_[-1] and estimator.model_.max_error > 1


def test_an_exact_law_keeps_its_simple_numbers_on_every_back_end(backend):
    effort = {"population_size": 60, "generations": 5} if is_emulated(backend) else {}
    model = fitted(X, 2 * X.x + 1, 1e-9, backend=backend, **effort).model_
    assert (model.formula, model.max_error) == ("2.0*x + 1.0", 0)


def test_only_a_weight_of_zero_matters():
    y, weights = np.exp(X.x / 6), np.r_[0, np.geomspace(1, 1e6, 199)]
    weighted = fitted(X, np.r_[0, y[1:]], "5%", weights, template="a*x + b").model_
    assert weighted.max_error == fitted(X[1:], y[1:], "5%", template="a*x + b").model_.max_error


def test_minimax_constants_keep_to_the_bounds():
    model = fitted(X, np.sqrt(X.x), 0.2, prediction_range=(None, 2.45), generations=30).model_
    assert model.max_error <= 0.2 and model.predict(X).max() <= 2.45


def test_each_group_has_its_own_constants():
    rows = pd.concat([X.assign(run=run) for run in (1, 3)])
    options = {"groups": "run", "template": "a*x + b", "varying": ["a", "b"]}
    both = fitted(rows, rows.run * np.exp(rows.x / 6), "5%", **options).model_
    alone = fitted(X, np.exp(X.x / 6), "5%", template="a*x + b").model_
    assert both.max_error == pytest.approx(alone.max_error, rel=3e-3)


def test_a_resumed_search_ends_as_one_that_never_stopped(tmp_path):
    y, path = special.gamma(X.x), tmp_path / "c.zip"
    fitted(X, y, "1%", generations=70, checkpoint=path)
    resumed = fitted(X, y, "1%", generations=90, checkpoint=path).model_
    assert resumed == fitted(X, y, "1%", generations=90).model_


@pytest.mark.parametrize("tolerance", [0, -1, "0%", "-1%", "1 percent", "", "%", np.inf, "nan"])
def test_a_tolerance_is_a_number_above_zero(tolerance):
    with pytest.raises(InputError, match="tolerance cannot be"):
        fitted(X, X.x, tolerance)


def test_zero_has_no_percentage_and_a_surrogate_no_intervals():
    with pytest.raises(InputError, match="zero at row 0"):
        fitted(X, X.x - 0.5, "1%")
    with pytest.raises(InputError, match="only its max_error"):
        fitted(X, X.x**2, 5, template="a*x + b").model_.interval(X)


def test_minimax_constants_keep_to_the_units(rng):
    X = pd.DataFrame({"L": np.linspace(1, 5, 50), "g": rng.uniform(5, 10, 50)})
    units = {"units": {"L": "m", "g": "m/s^2"}, "target_unit": "s", "dimensionless_constants": True}
    options = {"operators": ["+", "*", "/", "pow"], "generations": 15} | units
    model = fitted(X, 6.3 * (X.L / X.g) ** 0.52, "5%", **options).model_
    assert model.predict(X.assign(L=4 * X.L)) == pytest.approx(2 * model.predict(X))
