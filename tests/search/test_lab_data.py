"""Ordinary laboratory tables, on which the fit must be right with no options."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from gpusr import SymbolicRegressor, load

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def table(x):
    return pd.DataFrame({"x": x}) if np.ndim(x) == 1 else x


def fitted(x, y, sigma=None, **options):
    """A search is cut short to save time, which a template needs no help with."""
    limit = {} if "template" in options else {"generations": 200, "population_size": 512}
    return SymbolicRegressor(random_state=0, **limit | options).fit(table(x), y, sigma=sigma)


def correlated(rng, rows, correlation):
    return lfilter([1], [1, -correlation], rng.normal(size=rows + 200))[200:]


def covers(model, name, truth):
    return abs(model.parameters[name].value - truth) < 2 * model.parameters[name].error


@pytest.mark.parametrize(
    ("law", "x", "noise", "beyond"),
    [
        (lambda x: 4.3 + 81 * np.exp(-x / 37), np.linspace(0, 90, 28), 0.7, 170),
        (lambda x: 62 + 48 * np.exp(-x / 160), np.linspace(0, 300, 55), 0.35, 450),
        (lambda x: 340 / (1 + np.exp(-0.9 * (x - 6.2))), np.geomspace(1, 19, 13), 9, 25),
        (lambda x: 3.1e6 * np.exp(-4310 / (x + 231)), np.linspace(5, 150, 20), 0.02, 190),
    ],
    ids=["cooling", "slow decay", "sigmoid", "vapour pressure"],
)
def test_a_named_curve_beats_a_shorter_lookalike(rng, law, x, noise, beyond):
    estimator = fitted(x, law(x) + rng.normal(0, noise, len(x)))
    error = estimator.predict(table([beyond]))[0] - law(beyond)
    assert abs(error) < 0.04 * max(np.ptp(law(x)), law(beyond)), estimator.model_


def test_six_rows_with_error_bars_and_units(rng):
    x = np.array([2, 5, 11, 24, 50, 110.0])
    curve = 0.43 * x / (17 + x)
    sigma = 0.003 + 0.012 * curve
    estimator = fitted(x, rng.normal(curve, sigma), sigma, units={"x": "uM"}, target_unit="uM/min")
    assert estimator.reduced_chi2_ < 5 and estimator.model_.size <= 8


def test_growth_that_slows_is_no_power_law(rng):
    day = np.arange(20.0, 52)
    curve = 8700 / (1 + np.exp(-0.27 * (day - 46)))
    estimator = fitted(day, np.round(curve * rng.lognormal(0, 0.1, len(day))))
    assert estimator.predict(table([51]))[0] == pytest.approx(curve[-1], rel=0.12)


def test_pressures_over_many_decades_are_met_at_both_ends():
    x = np.arange(10.0, 400, 25)
    y = np.array([float(f"{value:.3g}") for value in 2.3e7 * np.exp(-7150 / (x + 249))]).round(5)
    assert fitted(x, y).predict(table(x)) == pytest.approx(y, rel=0.3)


def test_the_error_of_a_solver_gets_no_terms():
    t = np.linspace(0, 40, 150)
    y = solve_ivp(lambda _, s: -0.083 * (s - 3.4), (0, 40), [27.0], t_eval=t).y[0]
    estimator = fitted(t, y)
    assert estimator.model_.size <= 8 and "numerical method" in estimator.notes_[0]


def test_the_error_of_interpolation_gets_no_terms():
    x, knots = np.linspace(2, 30, 400), np.linspace(2, 30, 36)
    assert fitted(x, np.interp(x, knots, 1.7 * np.sqrt(knots))).model_.size <= 5


@pytest.mark.parametrize(
    ("law", "rows", "knots", "size"),
    [
        (lambda x: 5.1 * np.exp(-0.7 * x), 170, 63, 6),
        (lambda x: 1.4 * np.log(x) + 0.35, 110, 47, 6),
        (lambda x: 2.9 * x / (x + 0.8), 240, 52, 7),
    ],
)
def test_an_error_that_repeats_every_few_rows_gets_no_waves(law, rows, knots, size):
    x, knots = np.linspace(1, 5, rows), np.linspace(1, 5, knots)
    estimator = fitted(x, np.interp(x, knots, law(knots)), generations=1000)
    assert estimator.model_.size <= size and "numerical method" in estimator.notes_[0]


def test_a_finite_difference_gets_no_terms_although_its_error_is_a_formula():
    t = np.arange(0, 15, 0.025)
    slopes = lambda _, s: [s[1], 0.8 * (1 - s[0] ** 2) * s[1] - s[0]]  # noqa: E731
    x, v = solve_ivp(slopes, (0, 15), [1.3, 0.9], t_eval=t, rtol=1e-11, atol=1e-11).y
    estimator = fitted(pd.DataFrame({"x": x, "v": v}), np.gradient(v, t), generations=1500)
    assert estimator.model_.size <= 13


@pytest.mark.parametrize("is_rounded", [False, True])
def test_precise_readings_keep_a_small_term(rng, is_rounded):
    x = np.arange(1, 150) / 10
    curve = 2.1991 * x + 1.7e-4 * x**2
    y = curve.round(5) if is_rounded else curve + rng.normal(0, 1e-5, len(x))
    assert np.std(fitted(x, y).predict(table(x)) - curve) < 5e-6


def test_a_doubt_about_the_kind_of_noise_leaves_the_errors_moderate():
    # Even noise of half a unit would explain these rows about as well as relative noise does.
    x = np.linspace(270, 630, 17)
    curve = np.exp(18.3 - 7300 / x)
    errors = []
    for rng in map(np.random.default_rng, range(20)):
        y = curve * (1 + 0.05 * rng.normal(size=17) * (curve < 50)) + rng.normal(0, 0.3, 17) * (
            curve > 50
        )
        errors.append(fitted(x, y, template="exp(A - B/x)").model_.parameters["B"].error)
    assert max(errors) < 100


def test_the_error_of_a_finite_difference_gets_no_terms():
    t = np.arange(0, 25, 0.05)
    slopes = lambda _, s: [s[1], -0.17 * s[1] - 1.9 * np.sin(s[0])]  # noqa: E731
    x, v = solve_ivp(slopes, (0, 25), [2.2, 0], t_eval=t, rtol=1e-11, atol=1e-11).y
    assert fitted(pd.DataFrame({"x": x, "v": v}), np.gradient(v, t)).model_.size <= 9


@pytest.mark.parametrize("noise", [0, 1e-8])
def test_a_term_of_a_millionth_is_found(rng, noise):
    x = np.linspace(1, 6, 200)
    y = 3.7 * x**2 + 4e-5 * np.sin(3 * x) + noise * rng.normal(size=200)
    errors = fitted(x, y, generations=500).predict(table(x)) - y
    assert np.abs(errors).max() < 1e-7


def test_replicates_count_as_their_settings(rng):
    """The errors of ten settings look like a curve in about one table of twenty."""
    x = np.repeat(np.linspace(3, 40, 10), 4)
    errors = np.repeat(rng.normal(0, 2, (6, 10)), 4, axis=1) + rng.normal(0, 0.15, (6, 40))
    fits = [fitted(x, 70 - 1.3 * x + each) for each in errors]
    assert all("replicates share" in each.notes_[0] for each in fits)
    assert sum(len(each.model_.parameters) == 2 for each in fits) >= 5


def test_few_doses_with_replicates_show_their_curve(rng):
    x = np.repeat(np.geomspace(0.03, 30, 7), 3)
    curve = 12 + 85 / (1 + (x / 0.8) ** 1.7)
    assert np.std(fitted(x, curve + rng.normal(0, 2.5, 21)).predict(table(x)) - curve) < 2.5


def test_groups_that_repeat_one_scatter_add_no_evidence(rng):
    x = np.arange(1.0, 9)
    y = 3 + 0.4 * x**2 + rng.normal(0, 0.4, 8)
    X = pd.DataFrame({"x": np.tile(x, 3), "run": np.repeat(list("abc"), 8)})
    assert fitted(X, np.r_[y, y + 2.5, y - 4], groups="run").model_.size <= 9


@pytest.mark.parametrize(
    ("noise", "least"),
    [
        (lambda rng: correlated(rng, 120, 0.7), 34),
        (lambda rng: correlated(rng, 120, 0.93), 30),
        (lambda rng: np.repeat(rng.normal(size=20), 6) + rng.normal(0, 0.3, 120), 35),
    ],
    ids=["correlated", "drifting", "replicated"],
)
def test_errors_that_rows_share_widen_the_standard_errors(rng, noise, least, request):
    x = np.repeat(np.arange(20.0), 6) if "replicated" in request.node.name else np.arange(120.0)
    models = (fitted(x, 0.3 * x - 4 + noise(rng), template="a*x + b").model_ for _ in range(40))
    assert sum(covers(model, "a", 0.3) for model in models) >= least


def test_correlated_noise_leaves_the_error_of_a_random_feature_alone(rng):
    x = rng.normal(size=2000)
    noise = correlated(rng, 2000, 0.9)
    error = fitted(x, 2 * x + noise, template="a*x + b").model_.parameters["a"].error
    assert error == pytest.approx(noise.std() / np.sqrt(2000), rel=0.2)


@pytest.mark.parametrize(("rows", "correlation"), [(60, 0.6), (500, 0.7), (200, 0.0)])
def test_pure_noise_gets_a_constant(rng, rows, correlation):
    assert fitted(np.arange(rows) / 4, correlated(rng, rows, correlation)).model_.size == 1


@pytest.mark.parametrize("by", ["y", "a", "b"])
def test_sorting_a_table_changes_nothing(rng, by):
    rows = pd.DataFrame({"a": rng.uniform(0, 4, 400), "b": rng.integers(6, size=400) / 2})
    rows["y"] = rows.a * rows.b + 2.5 * np.cos(1.7 * rows.a) + rng.normal(0, 2.5, 400)
    models = [fitted(each[["a", "b"]], each.y).model_ for each in (rows, rows.sort_values(by))]
    assert models[0].formula == models[1].formula


def test_a_season_beats_correlated_noise_and_every_constant_is_determined(rng):
    day = np.arange(420)
    X = pd.DataFrame({"day": day, "shift": np.array(list("abcde"))[day % 5]})
    curve = 500 + 31 * np.sin(day / 29 + 0.7) + np.array([0, -70, 25, 48, -33])[day % 5]
    estimator = fitted(X, curve + 12 * correlated(rng, 420, 0.5), categorical=["shift"])
    assert np.std(estimator.predict(X) - curve) < 8
    assert np.isfinite(estimator.model_.parameters.to_frame().error).all()


def test_the_linear_model_has_no_intercept_beside_all_indicators(rng):
    X = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc"))
    X["site"] = np.tile(list("pqrstu"), 15)
    y = X[list("abc")] @ [0.6, -0.8, 0.5] + np.tile(rng.normal(5, 1, 6), 15) + rng.normal(size=90)
    estimator = fitted(X, y, categorical=["site"])
    for model in estimator.front_:
        assert all(np.isfinite(each.error) for each in model.parameters.values()), model


@pytest.mark.parametrize("seed", [1, 2])
def test_large_targets_in_one_corner_are_no_outliers(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(5, size=(500, 3)).astype(float)
    is_corner = (X[:, 0] == 4) & (X[:, 1] < 2)
    y = np.where(is_corner, rng.lognormal(7, 0.4, 500), rng.exponential(8, 500))
    estimator = fitted(X, y)
    assert estimator.model_.r2 > 0.6 and y[estimator.outliers_].sum() < 0.1 * y.sum()


def test_the_start_of_a_fast_decay_is_no_outlier(rng):
    x = np.linspace(1, 60, 26)
    y = 43 * np.exp(-0.21 * x) + 11 * np.exp(-0.019 * x) + rng.normal(0, 0.3, 26)
    assert not len(fitted(x, y).outliers_)


def test_rows_that_a_template_cannot_follow_are_no_outliers(rng):
    x = np.linspace(0, 50, 30)
    y = np.maximum(90 - 2.1 * x, 8) + rng.normal(0, 0.3, 30)
    assert not len(fitted(x, y, template="a*x + b").outliers_)


def test_the_one_run_that_differs_keeps_its_value(rng):
    run, x = np.repeat(np.arange(150), 9), np.tile(np.geomspace(0.3, 40, 9), 150)
    y = rng.uniform(40, 90, 150)[run] * x / (np.where(run == 77, 14, 2.5) + x)
    X = pd.DataFrame({"x": x, "run": run})
    model = fitted(X, y + rng.normal(0, 0.6, len(y)), groups="run", template="V*x/(K + x)").model_
    assert model.parameters["K[77]"].value == pytest.approx(14, rel=0.2)


@pytest.mark.parametrize("template", ["a*sqrt(x)", None])
def test_the_curve_is_the_mean_under_skewed_noise(rng, template):
    x = np.exp(rng.uniform(0, 6, 1500))
    y = 7 * np.sqrt(x) * rng.gamma(1.3, 1 / 1.3, 1500)
    estimator = fitted(x, y, **{"template": template} if template else {})
    assert estimator.predict(table([30]))[0] == pytest.approx(7 * np.sqrt(30), rel=0.07)


def test_each_run_has_its_own_level_of_noise(rng, tmp_path):
    X = pd.DataFrame({"x": np.tile(np.linspace(0, 6, 30), 5), "run": np.repeat(list("vwxyz"), 30)})
    noise = np.repeat([0.1, 0.1, 0.8, 0.1, 0.1], 30)
    y = np.repeat([1, 4, 9, 2, 6], 30) + 0.7 * X.x + rng.normal(0, noise)
    fitted(X, y, template="a*x + b", groups="run").model_.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    low, high = model.interval(X)
    assert (high - low) / 4 == pytest.approx(noise, rel=0.4)
    assert model.parameters["b[x]"].error == pytest.approx(0.8 / np.sqrt(30), rel=0.4)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("template", ["a*exp(-k*x)", None])
def test_a_code_for_a_gap_among_counts_or_amounts(rng, loss, template):
    x = rng.uniform(0, 10, 160)
    means = 90 * np.exp(-0.3 * x)
    y = 1.0 * rng.poisson(means) if loss == "poisson" else rng.gamma(25, means / 25)
    y[[40, 111]] = 99_999
    estimator = fitted(x, y, loss=loss, **{"template": template} if template else {})
    assert estimator.outliers_.tolist() == [40, 111]
    assert estimator.predict(table([2, 8])) == pytest.approx(90 * np.exp([-0.6, -2.4]), rel=0.12)


@pytest.mark.parametrize(
    ("template", "name", "truth"),
    [
        ("c + A*sin(w*x) + B*cos(w*x)", "w", 2 * np.pi / 4100),
        ("c + A*exp(-k*x)*sin(w*x + p)", "w", 2 * np.pi / 4100),
        ("c + A*sin(2*pi*x/T + p)", "T", 4100),
    ],
)
def test_no_wave_is_faster_than_the_sampling(rng, template, name, truth):
    t = 130 + np.arange(200) * 300.0
    y = 5 + 1.3 * np.sin(2 * np.pi * t / 4100 - 0.4) + rng.normal(0, 0.02, 200)
    value = fitted(t, y, template=template).model_.parameters[name].value
    assert abs(value) == pytest.approx(truth, rel=0.01)


def test_a_start_says_which_alias_is_meant(rng):
    t = np.arange(100.0)
    y = 2 * np.sin(7.1 * t) + rng.normal(0, 0.02, 100)
    model = fitted(t, y, template="A*sin(w*x)", parameters={"w": 7.0}).model_
    assert model.parameters["w"].value == pytest.approx(7.1, abs=0.001)


def test_the_front_holds_no_waves_that_fit_the_noise(rng):
    x = rng.uniform(0.5, 20, 25)
    front = fitted(x, 14 * x / (3 + x) + rng.normal(0, 0.4, 25), generations=600).front_
    assert max(model.size for model in front) <= 15
    assert not any(name in model.formula for model in front for name in ("sin", "cos"))


@pytest.mark.parametrize("levels", [([-1, 1], [-1, 1], [-1, 1]), ([40, 60], [0.5, 1.5], [3, 7])])
def test_a_replicated_factorial_shows_its_interaction(rng, levels):
    X = np.tile(np.array(np.meshgrid(*levels), float).reshape(3, -1).T, (2, 1))
    a, b, c = ((X - X.mean(axis=0)) / X.std(axis=0)).T
    curve = 31 + 3.3 * a - 2.7 * b + 1.9 * c + 2.2 * a * c
    estimator = fitted(X, curve + rng.normal(0, 0.3, 16))
    assert np.std(estimator.predict(X) - curve) < 0.3 and not len(estimator.outliers_)


def test_a_gross_error_is_no_noisy_group(rng):
    X = pd.DataFrame({"x": np.tile(np.linspace(1, 9, 10), 3), "run": np.repeat(list("abc"), 10)})
    curve = np.repeat([0.8, 2.3, 3.1], 10) * X.x + np.repeat([6, -3, 1], 10)
    estimator = fitted(X, curve + rng.normal(0, 0.2, 30) + 9 * (X.index == 14), groups="run")
    assert estimator.outliers_.tolist() == [14] and np.std(estimator.predict(X) - curve) < 0.2


def test_a_template_does_not_bend_to_a_wrong_last_row(rng):
    x = np.geomspace(1, 200, 11)
    y = 17 * x / (12 + x) + rng.normal(0, 0.15, 11)
    y[-1] = 7
    assert fitted(x, y, template="V*x/(K + x)").outliers_.tolist() == [10]


def test_a_last_stretch_of_codes_for_gaps_is_set_aside(rng):
    x = np.linspace(0, 30, 24)
    y = np.where(x > 24, -9999, 8 + 45 * np.exp(-0.13 * x) + rng.normal(0, 0.4, 24))
    assert fitted(x, y).outliers_.tolist() == np.flatnonzero(x > 24).tolist()


def test_the_steps_of_coarse_rounding_get_no_terms():
    x = np.linspace(40, 55, 40)
    assert fitted(x, np.round(0.27 * x), generations=500).model_.size <= 5


def test_a_shallow_extremum_is_a_parabola(rng):
    x = np.linspace(310, 350, 18)
    model = fitted(x, 850 - 0.004 * (x - 322) ** 2 + rng.normal(0, 0.02, 18)).model_
    assert model.sympy().is_polynomial() and model.size <= 10


def test_a_precise_solver_keeps_a_small_term():
    t = np.linspace(0, 12, 200)
    y = solve_ivp(
        lambda _, s: -0.41 * (s - 0.002), (0, 12), [9.0], t_eval=t, rtol=1e-8, atol=1e-10
    ).y[0]
    model = fitted(t, y).model_
    assert model.size <= 8 and model.mse < 1e-12


def test_targets_over_fifty_decades_get_their_law_and_no_constant(rng):
    X = rng.uniform([1, 0, 0], [9, 15, 15], (200, 3))
    curve = 3 / (1 + np.exp(-X[:, 0] * (X[:, 1] - X[:, 2])))
    estimator = fitted(X, curve * rng.normal(1, 0.02, 200), generations=1000)
    assert np.median(np.abs(np.log(estimator.predict(X) / curve))) < 0.05


def test_a_central_composite_design_gets_its_response_surface(rng):
    corners, star = np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, -1).T, 1.68 * np.eye(3)
    X = np.vstack([corners, star, -star, np.zeros((6, 3))])
    a, b, c = X.T
    curve = 81 + 4.1 * a + 2.9 * b - 3.4 * c - 5.2 * a**2 - 3.1 * b**2 - 2.3 * c**2 + 2.6 * a * b
    estimator = fitted(X, curve + rng.normal(0, 0.4, 20))
    assert estimator.sympy().is_polynomial() and np.std(estimator.predict(X) - curve) < 0.4


def test_a_saturated_detector_gets_a_line_with_a_plateau(rng):
    x = np.linspace(0, 70, 22)
    estimator = fitted(x, np.minimum(3 + 1.9 * x, 96) + rng.normal(0, 0.5, 22))
    assert estimator.predict(table([20, 140])) == pytest.approx([41, 96], rel=0.02)


@pytest.mark.parametrize("wrong", [0, 2, 5])
def test_a_slipped_decimal_point_in_a_short_calibration_is_set_aside(rng, wrong):
    x = np.array([2, 4, 6, 8, 10, 12.0])
    y = 0.021 + 0.0637 * x + rng.normal(0, 0.003, 6)
    y[wrong] *= 10
    estimator = fitted(x, y)
    assert estimator.outliers_.tolist() == [wrong]
    assert estimator.predict(table([7]))[0] == pytest.approx(0.467, abs=0.01)


def test_a_dozen_rows_show_relative_noise(rng):
    x = np.geomspace(0.4, 300, 12)
    curve = 2.6 * x**1.37
    estimator = fitted(x, curve * rng.normal(1, 0.04, 12))
    assert estimator.predict(table(x)) == pytest.approx(curve, rel=0.08)
