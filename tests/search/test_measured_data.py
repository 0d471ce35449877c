"""Data as instruments give it: the default fit finds the law, and says what it assumed."""

import re
import warnings

import numpy as np
import pytest
import sympy
from helpers import UNTIL_FOUND, columns, fit, is_emulated
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

from gpusr import InputError, SymbolicRegressor
from gpusr.expression.simple_numbers import simple_text
from gpusr.spec.likelihoods.noise import relative_floors

pytestmark = pytest.mark.slow

x0, x1 = sympy.symbols("x0 x1")


@pytest.fixture(params=[0, 1])
def rng(request):
    return np.random.default_rng(request.param)


def search(X, y, generations=130, **options):
    X = np.reshape(X, (len(y), -1))
    return fit(X, y, generations=generations, population_size=512, **options)


def terms(fitted):
    formula = sympy.expand(sympy.sympify(fitted.model_.formula))
    return {term: float(size) for term, size in formula.as_coefficients_dict().items()}


def spoilt_root(rng):
    x = rng.uniform(0, 10, 150)
    y = 5 * np.sqrt(x) + rng.normal(0, 0.2, 150)
    y[[5, 60, 99]] = -999
    return x, y


def test_a_product_over_eight_decades_with_relative_noise(rng):
    X = np.exp(rng.uniform(np.log(0.01), np.log(100), (1000, 2)))
    fitted = search(X, X.prod(axis=1) * rng.normal(1, 0.02, 1000))
    assert terms(fitted) == pytest.approx({x0 * x1: 1}, rel=0.003)
    assert re.fullmatch(r"noise about (1.9|2|2.1)% of the value", fitted.notes_[0])
    assert fitted.outliers_.tolist() == []


def test_one_value_a_thousand_times_too_large(rng):
    x = rng.uniform(1, 10, 200)
    y = 2 * x**2 + 3 + rng.normal(size=200)
    y[17] *= 1000
    fitted = search(x, y)
    assert terms(fitted) == pytest.approx({x0**2: 2, 1: 3}, rel=0.1)
    assert fitted.outliers_.tolist() == [17]
    errors = fitted.predict(columns(x)) - y
    assert fitted.model_.mse == pytest.approx(np.mean(errors**2))
    assert fitted.model_.r2 == pytest.approx(1 - np.mean(errors**2) / y.var())


@pytest.mark.parametrize("loss", ["auto", "robust"])
def test_a_code_for_gaps(rng, loss):
    fitted = search(*spoilt_root(rng), loss=loss)
    assert terms(fitted) == pytest.approx({sympy.sqrt(x0): 5}, rel=0.01)
    assert re.fullmatch(
        r"noise about 0.(1[789]|2[12]?); 3 rows set aside: 5, 60, 99", fitted.notes_[0]
    )


def test_two_decays_with_relative_noise(rng):
    x = np.linspace(0, 20, 300)
    y = (100 * np.exp(-x) + 2 * np.exp(-0.2 * x)) * rng.normal(1, 0.02, 300)
    found = sorted(
        (float(term.diff(x0) / term), size) for term, size in terms(search(x, y, 600)).items()
    )
    assert np.ravel(found) == pytest.approx([-1, 100, -0.2, 2], rel=0.03)


def test_ten_slopes_are_as_good_as_least_squares(rng):
    X, slopes = rng.normal(size=(500, 10)), rng.uniform(0.2, 2, 10) * rng.choice([-1, 1], 10)
    y = X @ slopes + rng.normal(size=500)
    design = np.column_stack([X, np.ones(500)])
    least_squares = design @ np.linalg.lstsq(design, y)[0]
    errors = [
        np.linalg.norm(each - X @ slopes) for each in (search(X, y).predict(X), least_squares)
    ]
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize(("slope", "terms_wanted"), [(0.01, 1), (0.05, 9)])
def test_weak_slopes_stay_if_together_they_are_beyond_chance(rng, slope, terms_wanted):
    X = np.linalg.qr(rng.normal(size=(6000, 10)))[0] * np.sqrt(6000)
    y = X @ [2, *[slope] * 8, 1]
    # In these units the slopes differ, so no two can share a coefficient.
    assert len(terms(search(X[:, :9] * 1.37 ** np.arange(9), y, 40))) == terms_wanted


def test_a_product_of_many_powers_is_found_in_heavy_relative_noise(rng):
    X, powers = rng.lognormal(0, 0.7, (150, 4)), np.array([0.7, 0.35, -0.6, 0.25])
    fitted = search(X, np.prod(X**powers, axis=1) * rng.lognormal(0, 0.25, 150))
    near, far = fitted.predict([[1, 1, 1, 1], [6, 6, 6, 6]])
    assert far / near == pytest.approx(6 ** powers.sum(), rel=0.3)


def test_a_product_in_heavy_noise_takes_no_idle_columns(rng):
    X = rng.uniform(1, 5, (60, 5))
    curve = 0.6 * X[:, 0] * X[:, 1]
    fitted = search(X, curve + rng.normal(0, 2, 60), 25)
    # Such noise does not always tell 0.6*x0 from sqrt(x0).
    (term,) = terms(fitted)
    assert term.free_symbols == {x0, x1} and np.std(fitted.predict(X) - curve) < 1


@pytest.mark.parametrize("measurements", [1, 2])
def test_rows_listed_a_hundred_times(rng, measurements):
    x = np.tile(rng.uniform(0, 10, 30), measurements)
    y = 1.7 * x + 3.3 + rng.normal(size=len(x))
    y[4] = 500
    fitted = search(np.tile(x, 100), np.tile(y, 100))
    assert terms(fitted) == pytest.approx({x0: 1.7, 1: 3.3}, rel=0.25)
    assert fitted.outliers_.tolist() == list(range(4, 100 * len(x), len(x)))


@pytest.mark.parametrize(("rows", "window"), [(400, 20), (6000, 300)])
def test_smoothed_noise(rng, rows, window):
    x = np.linspace(0, 10, rows)
    noise = np.convolve(rng.normal(size=rows + window - 1), np.ones(window), "valid")
    fitted = search(x, 2 * x + 1 + 0.3 * noise / np.sqrt(window), 300)
    assert terms(fitted) == pytest.approx({x0: 2, 1: 1}, abs=0.35)
    assert "correlated errors" in fitted.notes_[0]


def test_van_der_pols_equation_from_a_smoothed_trajectory(rng):
    def slopes(_, state):
        return state[1], 1.5 * (1 - state[0] ** 2) * state[1] - state[0]

    times = np.linspace(0, 20, 1000)
    path = solve_ivp(slopes, (0, 20), [2, 0], t_eval=times, rtol=1e-9).y.T
    path += rng.normal(0, 0.02, path.shape)
    derivative = savgol_filter(path[:, 1], 21, 3, deriv=1, delta=times[1])
    fitted = search(savgol_filter(path, 21, 3, axis=0), derivative, 300)
    assert terms(fitted) == pytest.approx({x1: 1.5, x0**2 * x1: -1.5, x0: -1}, rel=0.03)


@pytest.mark.parametrize("rows", [400, 20_000])
def test_relative_noise_and_outliers_at_once(rng, rows):
    X = np.exp(rng.uniform(-3, 3, (rows, 2)))
    y = 3.7 * X[:, 0] / np.sqrt(X[:, 1]) * rng.normal(1, 0.02, rows)
    y[::40] *= rng.choice([0.1, 10], rows // 40)
    fitted = search(X, y)
    assert terms(fitted) == pytest.approx({x0 / sympy.sqrt(x1): 3.7}, rel=0.005)
    assert fitted.outliers_.tolist() == list(range(0, rows, 40))


@pytest.mark.parametrize(
    ("law", "row"),
    [(lambda x: 12 * x / (3.3 + x), 19), (lambda x: 80 * np.exp(-0.2 * x), 0)],
    ids=["saturation", "decay"],
)
def test_a_bad_row_at_the_edge_of_a_small_table(rng, law, row):
    x = np.linspace(0.2, 20, 20)
    y = law(x) + rng.normal(0, 0.03 * law(x).std(), 20)
    y[row] *= 10
    fitted = search(x, y, 400)
    assert fitted.outliers_.tolist() == [row]
    assert fitted.predict(x[:, None]) == pytest.approx(law(x), abs=0.1 * law(x).std())


def test_on_every_back_end(backend):
    rng = np.random.default_rng(0)
    X = np.exp(rng.uniform(-3, 3, (60, 2)))
    y = X.prod(axis=1) * rng.normal(1, 0.02, 60)
    y[7] *= 50
    # It is long enough for the runs to start again under the new weights.
    fitted = fit(X, y, backend, generations=72, population_size=8 if is_emulated(backend) else 300)
    assert terms(fitted) == pytest.approx({x0 * x1: 1}, rel=0.01)
    assert fitted.outliers_.tolist() == [7] and "of the value" in fitted.notes_[0]
    assert fitted.history_[-2]["size"] > 1


def test_a_narrow_peak_is_no_outlier(rng):
    x = np.linspace(0, 10, 200)
    law = 2 + 8 * np.exp(-(((x - 6.1) / 0.1) ** 2))
    fitted = search(x, law + rng.normal(0, 0.1, 200))
    assert len(fitted.outliers_) == 0
    assert fitted.predict(columns(x)) == pytest.approx(law, abs=0.4)


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_skewed_tail_is_no_outlier(rng, is_relative):
    x = rng.uniform(1, 5, 400)
    y = x**2 * rng.lognormal(0, 0.7, 400) if is_relative else 3 * x + rng.exponential(2, 400)
    fitted = search(x, y)
    assert len(fitted.outliers_) == 0 and fitted.model_.size <= 5


def test_a_few_remote_rows_do_not_bend_the_line(rng):
    x = np.append(rng.normal(20, 0.6, 45), [12, 12.1, 12.05])
    y = np.append(2 * x[:45] + rng.normal(0, 0.5, 45), [41, 42, 41.5])
    fitted = search(x, y)
    assert fitted.outliers_.tolist() == [45, 46, 47]
    assert fitted.predict([[19], [21]]) == pytest.approx([38, 42], abs=0.6)


@pytest.mark.parametrize("rows", [300, 30_000])
def test_clean_data_has_no_notes_unless_a_row_is_wrong(rows):
    X = np.exp(np.random.default_rng(0).uniform(-9, 9, (rows, 2)))
    y = 0.3 * X[:, 0] * X[:, 1]
    assert search(X, y, 20).notes_ == []
    y[3] *= 1.01
    assert search(X, y, 70).notes_ == ["no noise; 1 row set aside: 3"]


def test_the_front_goes_by_the_fits_own_loss(rng):
    x, y = spoilt_root(rng)
    fitted, kept = search(x, y), y > -999
    errors = [np.mean((model.predict(columns(x)) - y)[kept] ** 2) for model in fitted.front_]
    assert errors == sorted(errors, reverse=True)
    assert fitted.front_.up_to(fitted.model_.size) == fitted.model_
    assert fitted.model_.mse > min(model.mse for model in fitted.front_)


@pytest.mark.parametrize(
    "options", [{"loss": "squared"}, {"strategy": "gp"}, {"recipe": "keijzer"}]
)
def test_the_squared_loss_sets_nothing_aside(options):
    fitted = search(*spoilt_root(np.random.default_rng(0)), 70, **options)
    errors = [model.mse for model in fitted.front_]
    assert len(fitted.outliers_) == 0 and errors == sorted(errors, reverse=True)


def test_the_relative_loss_holds_even_where_the_noise_is_even(rng):
    x = rng.uniform(1, 10, 200)
    y = 2.718 * x + rng.normal(0, 0.3, 200)
    fitted = search(x, y, 20, loss="relative")
    assert "of the value" in fitted.notes_[0] and "value" not in search(x, y, 20).notes_[0]


@pytest.mark.parametrize("given", ["sigma", "sample_weight"])
def test_error_bars_and_weights_are_respected(rng, given):
    x = rng.uniform(1, 10, 200)
    sigma = 0.05 * x**2
    sigma[9] = 1000
    y = 2.37 * x + 7.13 + rng.normal(0, sigma)
    fitted = search(x, y, snap=False, **{given: sigma if given == "sigma" else sigma**-2})
    slope, intercept = np.polyfit(x, y, 1, w=1 / sigma)
    assert terms(fitted) == pytest.approx({x0: slope, 1: intercept}, rel=1e-3)
    assert len(fitted.outliers_) == 0
    errors = y - fitted.predict(columns(x))
    if given == "sigma":
        assert fitted.reduced_chi2_ == pytest.approx(np.sum((errors / sigma) ** 2) / 198)
        assert fitted.model_.mse == pytest.approx(np.mean(errors**2))
    else:
        assert fitted.reduced_chi2_ is None


def test_nothing_is_fitted_below_the_error_bars():
    x = np.linspace(1, 5, 40)
    y = 2.37 * x + 0.01 * np.sin(3 * x)
    assert "sin" in search(x, y).model_.formula
    assert search(x, y, sigma=0.5).model_.size == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": [1, 0, 1]}, "sigma at row 1 is 0"),
        ({"sigma": [1, np.nan, 1]}, "sigma at row 1 is NaN"),
        ({"sigma": [1, 1]}, "X has 3 rows, but sigma has 2"),
        ({"sigma": 1, "loss": "relative"}, "cannot be relative"),
        ({"loss": "robust", "strategy": "gp"}, "needs the default search"),
        ({"loss": "huber"}, "unknown loss 'huber'"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        fit(columns([1, 2, 3]), [1, 2, 4], **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_number_does_not_become_a_multiple_of_pi(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 5, 100)
    y = 0.424 * x + rng.normal(0, 0.05, 100)
    assert terms(search(x, y, 20)) == pytest.approx({x0: x @ y / (x @ x)}, rel=1e-4)


def test_a_snap_is_told_and_can_be_turned_off(rng):
    x = rng.uniform(1, 5, 300)
    y = 3 * np.sqrt(x) + rng.normal(0, 0.02, 300)
    slope = np.sqrt(x) @ y / x.sum()
    snapped, free = (search(x, y, 40, snap=snap) for snap in (True, False))
    assert snapped.model_.formula == "3.0*sqrt(x0)"
    estimate = re.fullmatch(r"snapped (\S+) to 3", snapped.notes_[1])[1]
    assert float(estimate) == pytest.approx(slope, abs=1e-3)
    assert terms(free) == pytest.approx({sympy.sqrt(x0): slope}, rel=1e-6) and len(free.notes_) == 1


def test_rows_on_a_grid_get_the_lowest_frequency(rng):
    x, between = np.arange(60.0), np.arange(59) + 0.5
    fitted = search(x, 3 * np.sin(0.47 * x + 1) + rng.normal(0, 0.3, 60), 300)
    assert fitted.predict(columns(between)) == pytest.approx(
        3 * np.sin(0.47 * between + 1), abs=0.5
    )


@pytest.mark.parametrize("mean", [0, 3])
def test_pure_noise_gives_the_mean(rng, mean):
    assert search(rng.uniform(0, 10, (100, 3)), rng.normal(mean, 0.5, 100), 70).model_.size == 1


@pytest.mark.parametrize("sigma", [None, 0.2])
def test_a_few_rows_with_many_copies_are_no_more_exact(rng, sigma):
    x, rows = rng.uniform(1, 10, 100), np.append(np.arange(100), np.repeat(np.arange(10), 99))
    y = 3.7 * np.sqrt(x) + rng.normal(0, 0.2, 100)
    fitted = search(x[rows], y[rows], sigma=sigma)
    assert fitted.model_.size <= 5 and len(fitted.outliers_) == 0
    assert fitted.predict(columns(x)) == pytest.approx(3.7 * np.sqrt(x), abs=0.5)


@pytest.mark.parametrize(
    "text", ["3", "-1/3", "pi", "3*pi/2", "1/(4*pi)", "2/pi", "sqrt(1/(2*pi))"]
)
def test_simple_numbers_are_named(text):
    assert simple_text(float(sympy.sympify(text))) == text


def test_a_fit_without_a_limit_ends_once_only_noise_is_left():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 60)
    fitted = SymbolicRegressor(random_state=0, backend="cpu")
    fitted.fit(columns(x), 2.3 * x**2 + rng.normal(0, 0.5, 60))
    assert len(fitted.history_) < 500 and terms(fitted) == pytest.approx({x0**2: 2.3}, rel=0.01)


def test_held_out_rows_that_do_far_worse_get_a_warning():
    x = np.linspace(0, 1, 50)
    fitted = search(x, x + 0.05 * np.sin(1e3 * x**2), 10)
    with warnings.catch_warnings(action="error"):
        fitted.score(columns(x), x)
    with pytest.warns(UserWarning, match="on the held-out rows but"):
        fitted.score(columns(x + 1), np.sin(9 * x))


def test_a_near_tie_gets_a_warning():
    with pytest.warns(UserWarning, match="near tie"):
        search([1, 2, 3], [1, 2.1, 9])


@pytest.mark.parametrize("cut", [60, 66, 100])
def test_a_checkpoint_keeps_the_noise(tmp_path, cut):
    x, y = spoilt_root(np.random.default_rng(0))
    y *= np.random.default_rng(1).normal(1, 0.1, len(y))
    search(x, y, cut, checkpoint=tmp_path / "c.zip")
    resumed, whole = search(x, y, checkpoint=tmp_path / "c.zip"), search(x, y)
    assert resumed.front_ == whole.front_ and resumed.notes_ == whole.notes_


@pytest.mark.parametrize("sign", [1, -1])
def test_a_power_of_tanh_gives_way_to_the_curve_that_it_mimics(sign, rng):
    x = rng.uniform(0.1, 9, 400)
    y = sign * 3.4 * (1 - np.exp(-1.23 * x)) + rng.normal(0, 0.02, len(x))
    guess = f"{sign}*3.41*tanh(0.97*x0**0.72)**1.27"
    model = fit(columns(x), y, population_size=2, generations=1, guesses=[guess]).model_
    assert "tanh" not in model.formula and model.mse < 1.3 * 0.02**2


@pytest.mark.parametrize("law", ["0.3*x0*sin(2*pi*x0)", "x0**2*cos(pi*x0)"])
def test_zeros_that_rounding_has_moved_are_no_sign_of_relative_noise(law):
    x = np.linspace(-3, 3, 61)
    y = sympy.lambdify(x0, law)(x)
    assert relative_floors(y) == relative_floors(np.where(np.abs(y) < 1e-13, 0, y))
    assert fit(columns(x), y, **UNTIL_FOUND).model_.r2 > 1 - 1e-12
    assert min(relative_floors(np.logspace(-30, 0, 61))) < 1e-30
