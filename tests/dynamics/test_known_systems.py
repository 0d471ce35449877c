"""Templates for differential equations: constants, initial states and their errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from trajectories import fitted, predation, solved, terms

from gpusr import InputError

T = np.linspace(0, 14, 40)
SIR = {"S": "-b*S*I", "I": "b*S*I - g*I"}
WHOLE = {"generations": None, "population_size": None}


def epidemic(_, s):
    return [-0.0022 * s[0] * s[1], 0.0022 * s[0] * s[1] - 0.45 * s[1]]


def test_values_and_errors_are_those_of_least_squares_on_the_solution(backend, rng):
    y = 5 * np.exp(-0.3 * T) + 0.05 * rng.normal(size=len(T))
    model = fitted(y, T, template="-k*x0", loss="squared", backend=backend, generations=1).model_
    values, covariance = curve_fit(lambda t, k, start: start * np.exp(-k * t), T, y, [0.3, 5])
    found = model.parameters["k"], model.initial_states["x0"]
    assert [each.value for each in found] == pytest.approx(values, rel=1e-4)
    assert [each.error for each in found] == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.01)
    assert model.derive("log(2)/k").value == pytest.approx(np.log(2) / values[0], rel=1e-4)


def test_a_state_need_not_be_observed():
    X = solved(epidemic, [762, 1], T, "SI", noise=3)
    model = fitted(X[["I"]], T, template=SIR, initial={"S": 762}, **WHOLE).model_
    for name, value in {"b": 0.0022, "g": 0.45}.items():
        assert (
            abs(model.parameters[name].value - value) < 4 * model.parameters[name].error < value / 8
        )
    assert model.states == ("S", "I") and model.initial_states["S"].error == 0
    np.testing.assert_allclose(model.simulate(None, T), X, atol=15)


def test_one_hole_may_serve_two_equations():
    X = solved(epidemic, [762, 1], T, "SI", relative=0.01)
    model = fitted(X, T, template={"S": "-f(S, I)", "I": "f(S, I) - g*I"}).model_
    expected = [{"I*S": -0.0022}, {"I*S": 0.0022, "I": -0.45}]
    assert terms(model) == [pytest.approx(each, rel=0.02) for each in expected]
    assert len(model.parameters) == 2


def test_a_state_that_the_template_leaves_out_is_searched_for():
    t = np.linspace(0, 15, 150)
    model = fitted(
        solved(predation, [4, 1], t, relative=0.02), t, template="dx/dt = a*x - b*x*y", max_size=20
    )
    assert terms(model)[1] == pytest.approx({"x*y": 0.27, "y": -0.83}, rel=0.02)


def test_a_template_may_use_the_time_and_the_rates():
    t = np.linspace(0, 20, 200)
    X = solved(
        lambda t, s: [s[1], np.cos(1.3 * t) - 2.2 * s[0] - 0.3 * s[1]], [1, 0], t, noise=0.01
    )
    model = fitted(X[["x"]], t, order=2, template="x'' = F*cos(w*t) - k*x - c*x'", **WHOLE).model_
    found = [abs(model.parameters[name].value) for name in "Fwkc"]
    assert found == pytest.approx([1, 1.3, 2.2, 0.3], rel=0.01)


def test_a_stiff_system_is_fitted_and_simulated():
    t = np.geomspace(1e-3, 5, 40)
    X = solved(lambda _, s: [-300 * s[0], 300 * s[0] - 0.5 * s[1]], [1, 0.1], t, noise=0.003)
    model = fitted(X, t, template={"x": "-a*x", "y": "a*x - b*y"}, **WHOLE).model_
    assert [p.value for p in model.parameters.values()] == pytest.approx([300, 0.5], rel=0.02)
    assert model.simulate([1, 0], [0, 1e5])[-1] == pytest.approx([0, 0], abs=1e-9)


def test_a_range_holds_and_what_the_data_cannot_tell_is_said():
    X = solved(lambda _, s: [-0.3 * s[0]], [5], T, noise=0.02)
    with pytest.warns(UserWarning, match="end of its range"):
        bounded = fitted(X, T, template="-k*x", parameter_ranges={"k": (None, 0.28)})
    assert bounded.model_.parameters["k"].value == 0.28
    with pytest.warns(UserWarning, match="do not determine a, b"):
        fitted(X, T, template="-a*b*x")


def test_a_system_that_blows_up_is_never_the_result():
    with pytest.raises(InputError, match="stays finite"):
        fitted(np.linspace(1, 2, 40), T, template="x0**2", initial={"x0": 1})


@pytest.mark.slow
def test_errors_and_bands_cover_the_truth():
    t, covered = np.linspace(0, 10, 30), []
    truth = solved(lambda _, s: [0.9 * s[0] * (1 - s[0] / 12)], [1], t).to_numpy()
    for seed in range(40):
        X = truth * (1 + 0.08 * np.random.default_rng(seed).normal(size=truth.shape))
        model = fitted(X, t, template="r*x0*(1 - x0/K)", generations=1).model_
        low, high = model.simulate_interval(None, t, of="curve")
        found = model.parameters["r"], model.parameters["K"], model.initial_states["x0"]
        hits = [abs(p.value - v) < 2.05 * p.error for p, v in zip(found, (0.9, 12, 1), strict=True)]
        covered.append([*hits, ((low < truth) & (truth < high)).mean()])
    assert np.mean(covered, axis=0).min() > 0.82 and np.mean(covered) < 0.99


DECAY = pd.DataFrame({"x": np.exp(-T / 5)})


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((DECAY, np.r_[T[:9], T[8:-1]]), {}, "must increase within a run, but row 9 has"),
        ((DECAY[:4], T[:4]), {}, "too few rows: 'x' has 4"),
        ((DECAY, T, np.arange(40) > 0), {}, "too few rows in run 'False'"),
        ((DECAY, T[1:]), {}, "X has 40 rows, but t has 39"),
        ((DECAY, np.r_[T[1:], np.nan]), {}, "t at row 39 is NaN"),
        ((DECAY, T, None, np.full(40, np.nan)), {}, "'u0' has no value"),
        ((DECAY, T), {"order": 3}, "order must be 1 or 2"),
        ((DECAY, T), {"initial": {"z": 1}}, "initial: unknown state 'z'"),
        ((DECAY, T), {"template": "x'' = -k*x"}, "but order is 1"),
        ((DECAY, T), {"template": SIR}, "none of its states, I, S, is among the columns"),
        ((DECAY, T), {"groups": "x"}, "groups cannot go with differential equations"),
        ((DECAY, T), {"units": {"x": "m"}}, "unit of the time"),
        ((np.ones((40, 17)), T), {}, "the limit is 16"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, options, message):
    with pytest.raises(InputError, match=message):
        fitted(*arguments, **options)


def test_the_scale_of_an_unobserved_state_is_not_made_up():
    X = solved(lambda _, s: [-0.9 * s[0], 0.3 * s[0] - 0.2 * s[1]], [8, 0], T, "AC", noise=0.02)
    with pytest.warns(UserWarning, match="do not determine q:"):
        fitted(X[["C"]], T, template={"A": "-r*A", "C": "q*A - k*C"})


def test_many_short_runs_of_second_order(rng):
    t, phases = np.linspace(0, 2, 10), rng.uniform(0, 6, (302, 1))
    x = np.sin(1.5 * t + phases).ravel() + 0.01 * rng.normal(size=3020)
    model = fitted(x, np.tile(t, 302), np.arange(3020) // 10, order=2, template="-k*x0").model_
    assert abs(model.parameters["k"].value - 2.25) < 4 * model.parameters["k"].error < 0.01


def test_an_amount_may_run_out():
    t = np.linspace(0, 140, 36)
    h = np.round(np.maximum(5 - 0.05 * t, 0) ** 2, 1)
    model = fitted(h, t, template="-k*sqrt(x0)").model_
    assert model.parameters["k"].value == pytest.approx(0.1, rel=0.005)
    assert model.simulate([4], [0, 20, 100])[:, 0] == pytest.approx([4, 1, 0], abs=0.01)


def test_counts_that_fall_to_zero_have_the_noise_of_counts(rng):
    estimator = fitted(rng.poisson(300 * np.exp(-0.5 * T)), T, template="-k*x0")
    rate = estimator.model_.parameters["k"]
    assert abs(rate.value - 0.5) < 3 * rate.error < 0.06 and "*sqrt(x0)" in estimator.notes_[0]


def test_a_setting_holds_until_the_next_row():
    power = 20.0 * (np.arange(40) // 7 % 2)
    heat, kept = [0.0], np.exp(-0.4 * T[1])
    for setting in power[:-1]:
        heat.append(heat[-1] * kept + 0.3 * setting / 0.4 * (1 - kept))
    model = fitted(heat, T, inputs=power, template="g*u0 - k*x0").model_
    assert [p.value for p in model.parameters.values()] == pytest.approx([0.3, 0.4], rel=1e-4)
    np.testing.assert_allclose(model.simulate(None, T, power)[:, 0], heat, atol=1e-3)


def test_other_values_that_fit_as_well_are_named(rng):
    X = pd.DataFrame({"C": 12 * (np.exp(-0.15 * T) - np.exp(-1.5 * T)) + rng.normal(0, 0.1, 40)})
    template = {"G": "-ka*G", "C": "ka*G/V - ke*C"}
    options = {"template": template, "initial": {"G": 100, "C": 0}}
    with pytest.warns(UserWarning, match="about ka = .* fit as well"):
        for seed in range(3):
            fitted(X, T, random_state=seed, **options)
    model = fitted(X, T, parameters={"ka": 1, "V": 10, "ke": 0.2}, **options).model_
    assert model.parameters["ka"].value == pytest.approx(1.5, 0.05)
