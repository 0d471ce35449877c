"""The user's own form, against SciPy's `curve_fit`."""

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated
from scipy.optimize import curve_fit

from gpusr import InputError, SymbolicRegressor

RNG = np.random.default_rng(0)
x, NOISE = np.linspace(0.5, 10, 40), RNG.normal(size=40)
X = pd.DataFrame({"x": x})
RISE = "b1*(1 - exp(-b2*x))"


def rise(x, b1, b2):
    return b1 * (1 - np.exp(-b2 * x))


Y = rise(x, 200, 0.5) + 4 * NOISE


def fitted(template, y=Y, X=X, fit=None, **options):
    options = {"random_state": 0, "backend": "cpu"} | options
    return SymbolicRegressor(template=template, **options).fit(X, y, **fit or {})


def values(estimator):
    return [each.value for each in estimator.model_.parameters.values()]


@pytest.mark.parametrize("starts", [None, {"b1": 1, "b2": 1}, {"b1": None, "b2": 90}])
def test_values_and_covariance_are_those_of_least_squares(backend, starts):
    few = {"population_size": 40, "generations": 1} if is_emulated(backend) else {}
    estimator = fitted(RISE, parameters=starts, loss="squared", backend=backend, **few)
    expected, covariance = curve_fit(rise, x, Y, [200, 0.5], xtol=1e-14, ftol=1e-14)
    assert values(estimator) == pytest.approx(expected, 1e-7)
    assert estimator.model_.parameters.covariance == pytest.approx(covariance, 1e-5)
    assert estimator.model_.parameters["b2"].error == pytest.approx(covariance[1, 1] ** 0.5, 1e-5)


@pytest.mark.parametrize("name", ["sigma", "sample_weight"])
def test_sigma_is_absolute_and_weights_are_relative(name):
    sigma = 1 + x
    given = {name: sigma if name == "sigma" else 7 / sigma**2}
    y = rise(x, 200, 0.5) + 0.5 * sigma * NOISE
    expected, covariance = curve_fit(rise, x, y, [200, 0.5], sigma, name == "sigma")
    estimator = fitted(RISE, y, fit=given, loss="auto" if name == "sigma" else "squared")
    assert values(estimator) == pytest.approx(expected, 1e-6)
    assert estimator.model_.parameters.covariance == pytest.approx(covariance, 1e-4)


@pytest.mark.parametrize(("sigma", "times"), [(1, "3.2"), (0.01, "320")])
def test_a_sigma_that_is_too_small_is_noted(sigma, times):
    with pytest.warns(UserWarning, match=f"the scatter is {times} times as large"):
        assert "rest on sigma" in fitted(RISE, fit={"sigma": sigma}).notes_[-1]


def test_the_noise_of_counts_is_noted_unless_sigma_tells_of_it():
    X = pd.DataFrame({"x": np.linspace(0, 10, 200)})
    mean, form = 2000 * np.exp(-12 * (X.x - 5) ** 2) + 5, "a*exp(-k*(x - m)**2) + b"
    counts = np.random.default_rng(16).poisson(mean)
    with pytest.warns(UserWarning, match="largest values scatter more"):
        fitted(form, counts, X, loss="squared")
    assert len(fitted(form, counts, X, {"sigma": np.sqrt(mean)}).notes_) == 1


def test_a_few_large_rows_do_not_suggest_huge_relative_noise():
    X = pd.DataFrame({"x": np.linspace(0, 20, 20)})
    y = 100 * np.exp(-X.x) + np.random.default_rng(2).normal(size=20)
    assert fitted("a*exp(-k*x)", y, X).model_.parameters["a"].error == pytest.approx(0.89, 0.1)


def test_a_form_that_is_worse_than_the_mean_says_so():
    with pytest.warns(UserWarning, match="worse than the mean"):
        fitted("a*sin(x)", loss="squared")


def test_numbers_stay_and_nothing_is_snapped_or_added():
    model = fitted("a*x**2.0 + 1.5 + pi*0", 2 * x * x + 1.4).model_
    a = model.parameters["a"].value
    assert model.formula == f"{a!r}*x**2.0 + 1.5 + {np.pi!r}*0.0"
    assert a == pytest.approx(x**2 @ (2 * x * x - 0.1) / (x**4).sum(), 1e-4) != 2


@pytest.mark.parametrize(
    ("template", "truth", "scale"),
    [
        ("a*exp(-k*x)*cos(w*x + p)", [3, 0.2, 2.7, 0.4], 1),
        ("a/w*exp(-(x - m)**2/w**2) + c", [5e3, 4e-7, 6e-6, 2e9], 1e-6),
        ("a*x**n/(k**n + x**n)", [3e-9, 3.3, 4e4], 1e4),
        ("a*exp(-b/(1.38e-23*(x + 290)))", [1e13, 1.5e-19], 6),
        ("a*exp(b/(x + c))", [0.005, 6000, 340], 12),
    ],
)
def test_no_starts_are_needed_at_any_scale(template, truth, scale):
    names = [n for n in compile(template, "", "eval").co_names if n not in ("x", "exp", "cos")]
    y = eval(template, vars(np) | dict(zip(names, truth, strict=True)) | {"x": x * scale})
    assert values(fitted(template, y, X * scale)) == pytest.approx(truth, 1e-6)


@pytest.mark.parametrize("rates", [(0.2, 3), (3, 0.2)])
def test_parameters_keep_the_roles_of_their_starts(rates):
    y, starts = (
        np.exp(-0.3 * x) + 4 * np.exp(-2 * x),
        {"a": 2, "b": 2, "p": rates[0], "q": rates[1]},
    )
    found = fitted("a*exp(-p*x) + b*exp(-q*x)", y, parameters=starts).model_.parameters
    assert found["p"].value == pytest.approx(0.3 if rates[0] < 1 else 2)


@pytest.mark.parametrize(("ends", "b2"), [((None, 0.4), 0.4), ((0.6, 0.7), 0.6)])
def test_a_range_holds_and_its_end_is_reported(ends, b2):
    with pytest.warns(UserWarning, match="at an end of its range.*: b2"):
        estimator = fitted(RISE, parameter_ranges={"b2": ends}, loss="squared")
    shape = rise(x, 1, b2)
    assert values(estimator) == pytest.approx([shape @ Y / (shape @ shape), b2], 1e-9)


def test_constants_that_cannot_be_told_apart_get_no_error():
    with pytest.warns(UserWarning, match="do not determine a, b:"):
        model = fitted("a*b*(1 - exp(-k*x))", loss="squared").model_
    plain = fitted(RISE, loss="squared").model_
    assert [each.error for each in model.parameters.values()] == pytest.approx(
        [np.inf, np.inf, plain.parameters["b2"].error], 1e-4
    )
    assert np.isnan(model.parameters.covariance[0, 1:]).all()
    assert "not determined" in repr(model.parameters)
    assert np.array(model.interval(X)) == pytest.approx(np.array(plain.interval(X)), 1e-5)


def test_as_many_rows_as_constants_give_no_errors():
    with pytest.warns(UserWarning, match="no more rows than constants"):
        model = fitted("a*x + b", Y[:2], X[:2]).model_
    assert model.parameters["a"].error == np.inf
    for of in ("curve", "observation"):
        assert np.array(model.interval(X[:1], of=of)).tolist() == [[-np.inf], [np.inf]]


def test_a_fit_that_runs_away_says_so():
    with pytest.warns(UserWarning, match="not converged|do not determine"):
        fitted(RISE, x + 0.05 * x * x, parameter_ranges={"b2": (0, None)}, loss="squared")


def test_outliers_and_relative_noise_are_found():
    y = 50 * np.exp(-0.7 * x) * (1 + 0.03 * NOISE)
    y[[3, 20, 39]] *= [10, 0.1, 3000]
    estimator = fitted("a*exp(-k*x)", y)
    assert estimator.outliers_.tolist() == [3, 20, 39]
    k = estimator.model_.parameters["k"]
    assert abs(k.value - 0.7) < 3 * k.error < 0.01
    low, high = estimator.model_.interval(X)
    assert high / low == pytest.approx(np.full(40, 1.11), 0.03)


def test_own_operators_may_be_used():
    estimator = fitted("b1*rise(b2*x)", operators=["default", "rise(u) = 1 - exp(-u)"])
    assert values(estimator) == pytest.approx(values(fitted(RISE)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": None, "parameters": {"a": 1}}, "parameters needs a template"),
        ({"parameters": {"b3": 1}}, "parameters: unknown parameter 'b3'"),
        ({"parameters": {"x": 1}}, "'x' is a column"),
        ({"parameters": {"b1": 1}, "parameter_ranges": {"b1": (2, 3)}}, "starts at 1.0, outside"),
        ({"parameter_ranges": {"b1": (3, 2)}}, "low end below its high one"),
        ({"template": "2*x"}, "no parameter to fit"),
        ({"template": "a*t + b"}, "uses no column"),
        ({"template": "a*x + Speed"}, "did you mean 'speed'"),
        ({"template": "a*x + y"}, "'y' is the target"),
        ({"template": "y = a*x"}, "right of the equals sign"),
        ({"template": "a*exp(-lambda*x)"}, "such as `lambda` in backticks"),
        ({"template": "a*log2(x)"}, r"write log\(u\)"),
        ({"categorical": "x"}, r"Give a list, as in \['x'\]"),
        ({"template": "a*log(-x)"}, "not finite on some row"),
        ({"guesses": ["x"]}, "guesses is for a search"),
        ({"strategy": "gp"}, "strategy is for a search"),
        ({"scaling": "none"}, "scaling is for a search"),
        ({"fit_intercept": False}, "fit_intercept is for a search"),
        ({"max_size": 5}, "max_size is for a search"),
        ({"operator_costs": {"exp": 3}}, "operator_costs is for a search"),
        ({"feature_scaling": "standard"}, "feature_scaling is for a search"),
        ({"template": "f(x)", "feature_scaling": "scale"}, "feature_scaling cannot go with"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fitted(y=pd.Series(Y, name="y"), X=X.assign(speed=x), **{"template": RISE} | options)
