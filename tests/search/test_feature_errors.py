"""Errors in the features."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated
from scipy.optimize import least_squares

from gpusr import InputError, SymbolicRegressor


def measured(rng, law, rows, noise, error=0.48):
    true = rng.uniform(0, 5, rows)
    X = pd.DataFrame({"x": true + rng.normal(0, error, rows)})
    return X, law(true) + rng.normal(0, noise, rows)


def fitted(X, y, sigma=None, error=0.48, **options):
    options = ({} if "template" in options else {"generations": 200}) | options
    estimator = SymbolicRegressor(**{"backend": "cpu", "random_state": 0} | options)
    return estimator.fit(X, y, sigma=sigma, feature_sigma={"x": error})


def line(x):
    return 2.13 * x + 1.37


def test_a_line_is_that_of_orthogonal_regression_with_an_error_for_each_row(rng):
    errors, sigma = rng.uniform(0.2, 0.7, (2, 80))
    X, y = measured(rng, line, 80, sigma, errors)

    def distances(values):
        return (y - values[0] * X.x - values[1]) / np.hypot(sigma, values[0] * errors)

    best = least_squares(distances, [2, 1], xtol=1e-14)
    estimator = fitted(X, y, sigma, errors, template="a*x + b", loss="squared")
    found = estimator.model_.parameters.to_frame()
    assert (np.abs(found.value - best.x) < 0.01 * found.error).all()
    plain = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal())
    assert ((plain < found.error) & (found.error < 1.1 * plain)).all()
    assert estimator.reduced_chi2_ == pytest.approx(2 * best.cost / 78, rel=1e-3)


def test_without_sigma_a_slope_and_its_error_are_fullers(rng):
    X, y = measured(rng, line, 2000, 1.0)
    (xx, xy), _ = np.cov(X.x, y)
    slope = xy / (xx - 0.48**2)
    variance = xx * np.var(y - slope * X.x) + slope**2 * 0.48**4
    error = np.sqrt(variance / 2000) / (xx - 0.48**2)
    estimator = fitted(X, y, template="a*x + b")
    found = estimator.model_.parameters["a"]
    assert abs(found.value - slope) < 0.05 * error and found.error == pytest.approx(error, rel=0.02)
    assert estimator.reduced_chi2_ is None and "besides the errors" in estimator.notes_[0]


def test_the_curvature_does_not_bias_a_long_table(rng):
    X, y = measured(rng, lambda x: 7.3 * np.exp(-0.53 * x), 6000, 0.5)
    parameters = fitted(X, y, 0.5, template="A*exp(-k*x)").model_.parameters
    for name, truth in {"A": 7.3, "k": 0.53}.items():
        assert abs(parameters[name].value - truth) < 2.5 * parameters[name].error


def test_a_search_does_not_take_blurred_ends_for_a_part_of_the_law(rng):
    X, y = measured(rng, line, 600, 0.3)
    estimator = fitted(X, y)
    assert estimator.model_.size == 5
    assert estimator.predict(pd.DataFrame({"x": [0, 5]})) == pytest.approx([1.37, 12.02], abs=0.25)
    assert estimator.model_.r2 == pytest.approx(estimator.score(X, y))


def test_outliers_are_still_set_aside(rng):
    X, y = measured(rng, line, 200, 0.3)
    y[[5, 9]] = 100
    estimator = fitted(X, y, template="a*x + b")
    assert estimator.outliers_.tolist() == [5, 9]
    assert estimator.model_.parameters["a"].value == pytest.approx(2.13, abs=0.15)


def test_each_group_gets_its_own_slope_on_every_back_end(rng, backend):
    X, y = measured(rng, lambda x: x * np.resize([2, 5], 200), 200, 0.3)
    effort = {"population_size": 20, "generations": 2} if is_emulated(backend) else {}
    options = {"groups": "run", "template": "a*x", "backend": backend} | effort
    slopes = fitted(X.assign(run=np.arange(200) % 2), y, **options).model_.parameters.to_frame()
    assert (np.abs(slopes.value - [2, 5]) < 2.5 * slopes.error).all()


def test_a_resumed_search_ends_as_one_that_never_stopped(rng, tmp_path):
    X, y = measured(rng, line, 100, 0.3)
    whole = fitted(X, y, generations=110).model_
    fitted(X, y, generations=90, checkpoint=tmp_path / "c.zip")
    assert fitted(X, y, generations=110, checkpoint=tmp_path / "c.zip").model_ == whole


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (0.5, "must map names to standard errors"),
        ({"X": 0.5}, "did you mean 'x'"),
        ({"x": -1}, "at row 0 is negative"),
        ({"x": [1, 2]}, "lengths differ"),
        ({"x": np.nan}, "is NaN"),
    ],
)
def test_wrong_errors_are_refused(rng, given, message):
    with pytest.raises(InputError, match=message):
        SymbolicRegressor().fit(*measured(rng, line, 9, 1), feature_sigma=given)
