"""Searches for differential equations, on series whose law is known."""

import numpy as np
import pandas as pd
import pytest
from trajectories import fitted, predation, solved, terms

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.refine.priors.numbers import Precision
from gpusr.refine.priors.rate_laws import RateLawPrior
from gpusr.refine.structures.free import FreeStructure

PREDATION = [{"x": 1.3, "x*y": -0.45}, {"x*y": 0.27, "y": -0.83}]
T = np.linspace(0, 15, 200)


def assert_terms(model, expected, tolerance):
    assert terms(model) == [pytest.approx(each, rel=tolerance) for each in expected]


def test_exact_states_give_the_exact_law():
    estimator = fitted(solved(predation, [4, 1], T), T)
    assert_terms(estimator, PREDATION, 1e-5)
    assert estimator.notes_ == ["noise of the measurements: none in x, none in y"]


def test_noisy_states_at_uneven_times_with_gaps_in_several_runs(rng):
    times = [np.sort(rng.uniform(0, 12, 70)) for _ in range(3)]
    starts = [[4, 1], [2, 3], [6, 2]]
    parts = [solved(predation, starts[k], times[k], relative=0.05, seed=k) for k in range(3)]
    X, t, runs = pd.concat(parts), np.concatenate(times), np.repeat(["b", "a", "c"], 70)
    X, order = X.mask(rng.random(X.shape) < 0.15), np.argsort(t)
    model = fitted(X.iloc[order], t[order], runs[order]).model_
    assert_terms(model, PREDATION, 0.02)
    for name, value in {"x[b]": 4, "y[a]": 3, "x[c]": 6}.items():
        assert abs(model.initial_states[name].value - value) < 4 * model.initial_states[name].error
    assert sum(form.probability for form in model.alternatives) == pytest.approx(1)


@pytest.mark.slow
def test_chaos_is_no_obstacle():
    def lorenz(_, s):
        return [10 * (s[1] - s[0]), 28 * s[0] - s[1] - s[0] * s[2], s[0] * s[1] - 8 / 3 * s[2]]

    t = np.linspace(0, 8, 400)
    model = fitted(solved(lorenz, [-8, 7, 27], t, relative=0.02), t).model_
    expected = [{"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"x*y": 1, "z": -8 / 3}]
    assert_terms(model, expected, 0.01)


def test_a_pendulum_from_its_angle_alone():
    t = np.linspace(0, 12, 300)
    X = solved(lambda _, s: [s[1], -5.3 * np.sin(s[0]) - 0.17 * s[1]], [2.5, 0], t, noise=0.02)
    estimator = fitted(X[["x"]], t, order=2)
    assert_terms(estimator, [{"sin(x)": -5.3, "x'": -0.17}], 0.02)
    assert estimator.predict(pd.DataFrame({"x'": [1.0], "x": [0.0]})) == pytest.approx(-0.17, 0.02)
    assert np.abs(estimator.simulate({"x": 2.5, "x'": 0}, t) - X[["x"]].to_numpy()).max() < 0.1


def test_inputs_drive_a_system():
    u = np.sin(1.7 * T) + (T > 7)
    X = solved(lambda t, s: [2.3 * np.interp(t, T, u) - 0.63 * s[0]], [1], T, noise=0.03)
    model = fitted(X, T, inputs=pd.Series(u, name="heat")).model_
    assert_terms(model, [{"heat": 2.3, "x": -0.63}], 0.02)
    assert model.simulate([0], [0, 50], {"heat": 1})[-1] == pytest.approx(2.3 / 0.63, 0.02)
    np.testing.assert_allclose(model.simulate(None, T, u), X, atol=0.12)


def test_a_rational_rate_needs_no_library():
    t = np.linspace(0, 9, 120)
    X = solved(lambda _, s: [-2.1 * s[0] / (1.7 + s[0])], [9], t, relative=0.01)
    model = fitted(X, t, generations=80).model_
    assert model.predict([[20.0]])[0, 0] == pytest.approx(-2.1 * 20 / 21.7, 0.03)


def test_gross_errors_are_set_aside():
    X = solved(predation, [4, 1], T, relative=0.02)
    X.loc[[20, 71, 150], "x"] *= 10
    X.loc[99, "y"] = -999
    estimator = fitted(X, T)
    assert_terms(estimator, PREDATION, 0.01)
    assert "4 gross error(s) set aside: x at 1.50754, x at 5.35176, y at" in estimator.notes_[1]


def test_a_random_walk_has_no_law(rng):
    X = pd.DataFrame(50 + rng.normal(size=(60, 2)).cumsum(axis=0), columns=["a", "b"])
    with pytest.warns(UserWarning, match="no law was found"):
        model = fitted(X, np.arange(60)).model_
    assert model.probability < 0.9 and len(model.parameters) < 5


def test_a_small_misfit_does_not_buy_more_terms():
    def slopes(t, s):
        return [s[1], -4.7 * s[0] - 0.21 * s[1] + 0.002 * np.sign(np.sin(7.3 * s[0] + 3 * s[1]))]

    t = np.linspace(0, 10, 400)
    assert_terms(
        fitted(solved(slopes, [2, 0], t)[["x"]], t, order=2), [{"x": -4.7, "x'": -0.21}], 0.01
    )


def test_operators_guesses_and_units_work_as_in_any_fit():
    t = np.linspace(0, 6, 80)
    X = solved(lambda _, s: [1.9 * np.tanh(3.1 - s[0]) ** 3], [0], t, noise=1e-4)
    assert "tanh" not in fitted(X, t, operators=["add", "sub", "mul"]).model_.formula
    guessed = fitted(X, t, guesses={"x": "2*tanh(3 - x)**3"}, generations=1).model_
    assert guessed.predict([[5.0]])[0, 0] == pytest.approx(1.9 * np.tanh(-1.9) ** 3, 0.01)
    decay = solved(lambda _, s: [-0.37 * s[0]], [5], t, noise=0.01)
    (rate,) = fitted(decay, t, units={"x": "mg", "t": "h"}).model_.parameters.values()
    assert rate.unit == "1/h" and rate.value == pytest.approx(-0.37, 0.01)


@pytest.mark.parametrize(("size", "pace", "origin"), [(1e9, 1e-6, 0), (1e-9, 1e4, 1.7e9)])
def test_the_units_and_the_origin_of_time_do_not_matter(size, pace, origin):
    X = solved(predation, [4, 1], T, relative=0.02)
    model = fitted(X * size, T * pace + origin).model_
    expected = np.array(predation(0, [3, 5])) * size / pace
    assert model.predict([[3 * size, 5 * size]])[0] == pytest.approx(expected, rel=0.15, abs=0)


def test_a_seed_repeats_the_fit_with_any_number_of_threads():
    X = solved(predation, [4, 1], T, relative=0.05)
    assert fitted(X, T, n_jobs=1).model_.formula == fitted(X, T, n_jobs=2).model_.formula


def test_a_long_series_is_chosen_on_some_rows_and_fitted_on_all():
    t = np.linspace(0, 8, 12_000)
    X = solved(lambda _, s: [-0.37 * s[0]], [5], t, noise=0.1)
    (rate,) = fitted(X, t).model_.parameters.values()
    assert abs(rate.value + 0.37) < 4 * rate.error < 0.002


def test_states_that_are_read_in_turn_both_stay_among_the_working_rows():
    t = np.linspace(0, 8, 4000)
    X = solved(lambda _, s: [-0.7 * s[0], 0.7 * s[0]], [5, 1], t, noise=0.05)
    X = X.mask((np.arange(4000)[:, None] + [0, 1]) % 2 == 0)
    assert fitted(X, t).predict([[2.0, 4.0]])[0] == pytest.approx([-1.4, 1.4], rel=0.02)


def test_the_time_may_be_an_input():
    t = np.linspace(0, 4, 60)
    X = solved(lambda t, s: [-0.7 * t * s[0]], [5], t, relative=0.01)
    model = fitted(X, t, inputs={"t": t}).model_
    assert_terms(model, [{"t*x": -0.7}], 0.01)
    np.testing.assert_allclose(model.simulate([5], t), X, rtol=0.05)


def test_a_line_wins_among_equal_fits_of_a_state_far_from_zero():
    t = np.linspace(0, 1500, 40)
    X = solved(lambda _, s: [-0.002 * (s[0] - 295)], [325], t, noise=0.2)
    assert_terms(fitted(X, t), [{"x": -0.002, "1": 0.59}], 0.05)


def test_a_state_at_rest_has_no_rate(rng):
    X = np.column_stack([np.zeros(30), rng.normal(7, 0.1, 30)])
    assert fitted(X, T[:30]).model_.formulas == ("0.0", "0.0")


def test_a_number_that_does_nothing_is_paid_for():
    rows = Dataset.read(np.array([[1.0, 2], [5, 0], [0, 4]]), np.arange(3.0))
    structure = FreeStructure(rows, spec_of(Options(feature_scaling="none")))
    prior, texts = (
        RateLawPrior(structure, 1),
        ["0.27*x0*x1 - 0.83*x1", "0.27*x1*(x0 + 40.6) - 11.7*x1"],
    )
    formulas = [structure.from_user(parse(text, rows.variables)) for text in texts]
    plain, redundant = (prior.cost(formula, Precision(100, 3)) for formula in formulas)
    assert redundant > plain + 3
