"""Targets of which some are only limits."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated
from scipy import optimize, stats

from gpusr import InputError, SymbolicRegressor


def fitted(x, y, limit, side=-1, sigma=None, backend="cpu", **options):
    flags = side * (side * (y - limit) > 0)
    options = ({} if "template" in options else {"generations": 80}) | options
    estimator = SymbolicRegressor(backend=backend, random_state=0, **options)
    X = x if isinstance(x, pd.DataFrame) else pd.DataFrame({"x": x})
    return estimator.fit(X, np.where(flags, limit, y), sigma=sigma, censored=flags)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("sigma", [None, 1.7])
def test_a_line_has_the_constants_and_the_errors_of_tobits_model(rng, side, sigma):
    x = rng.uniform(0, 10, 300)
    y, limit = 2.13 * x + 1.37 + rng.normal(0, 2, 300), 12
    is_limit = side * (y - limit) > 0

    def cost(values):
        means, scale = values[0] * x + values[1], sigma or np.exp(values[-1])
        beyond = stats.norm.logcdf(side * (means - limit) / scale)
        return -np.where(is_limit, beyond, stats.norm.logpdf(y, means, scale)).sum()

    best = optimize.minimize(cost, [2, 1] if sigma else [2, 1, 0.7]).x
    steps = 1e-3 * np.eye(len(best))
    hessian = [
        [
            (cost(best + a + b) - cost(best + a - b) - cost(best - a + b) + cost(best - a - b))
            / 4e-6
            for b in steps
        ]
        for a in steps
    ]
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())[:2]
    model = fitted(x, y, limit, side, sigma, template="a*x + b", loss="squared").model_
    found = model.parameters.to_frame()
    assert (np.abs(found.value - best[:2]) < 0.03 * errors).all()
    assert found.error.tolist() == pytest.approx(errors, rel=0.02)


def test_a_search_finds_a_rate_and_relative_noise_below_a_limit(rng):
    x = np.linspace(0, 10, 60)
    estimator = fitted(x, 7.3 * np.exp(-0.43 * x) * rng.normal(1, 0.1, 60), 0.45)
    rate = estimator.model_.parameters["k"]
    assert estimator.model_.name == "Exponential decay" and abs(rate.value - 0.43) < 2 * rate.error
    assert "% of the value" in estimator.notes_[0] and "count as limits" in estimator.notes_[0]


def test_an_exact_law_stays_exact_on_every_back_end(rng, backend):
    X = pd.DataFrame(rng.uniform(1, 3, (60, 2)), columns=["a", "b"])
    effort = {"population_size": 60, "generations": 5} if is_emulated(backend) else {}
    model = fitted(X, 1.37 * X.a * X.b, 6, 1, backend=backend, **effort).model_
    assert model.predict(X) == pytest.approx(1.37 * X.a * X.b, rel=1e-9)
    assert model.r2 == pytest.approx(1)


def test_noise_beyond_a_limit_gives_its_own_mean(rng):
    model = fitted(rng.uniform(0, 5, 400), rng.normal(1.37, 1, 400), 1.5).model_
    assert model.size == 1 and float(model.formula) == pytest.approx(1.37, abs=0.15)


def test_a_wrong_value_and_a_wrong_limit_are_outliers(rng):
    x = np.linspace(0, 10, 60)
    y = 7.3 * np.exp(-0.43 * x) + rng.normal(0, 0.05, 60)
    y[[4, 15]] = 0, 50
    estimator = fitted(x, y, 0.45, template="A*exp(-k*x)")
    assert estimator.outliers_.tolist() == [4, 15]
    assert estimator.model_.parameters["k"].value == pytest.approx(0.43, abs=0.01)


def test_groups_share_a_rate_although_one_has_few_values(rng):
    X = pd.DataFrame({"x": np.tile(np.linspace(0, 8, 25), 3), "run": np.repeat([1, 3, 9], 25)})
    y = X.run * np.exp(-0.43 * X.x) + rng.normal(0, 0.03, 75)
    model = fitted(X, y, 0.5, groups="run", template="A*exp(-k*x)").model_
    expected = {"A[1]": 1, "A[3]": 3, "A[9]": 9, "k": 0.43}
    assert {n: p.value for n, p in model.parameters.items()} == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([0, 0, 2, 0], "censored at row 2 is 2"),
        ([True, False, False, False], "on which side"),
        ([0, 1], "lengths differ"),
        ([1, -1, 1, 1], "every target is only a limit"),
    ],
)
def test_wrong_flags_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        SymbolicRegressor().fit([[1], [2], [3], [4]], [1, 2, 3, 4], censored=flags)


def test_flags_that_are_all_zero_change_nothing(rng):
    X, y = rng.uniform(1, 3, (40, 1)), rng.normal(5, 1, 40)
    estimator = SymbolicRegressor(generations=5, random_state=0)
    plain = estimator.fit(X, y * X[:, 0]).model_
    assert estimator.fit(X, y * X[:, 0], censored=np.zeros(40)).model_ == plain
