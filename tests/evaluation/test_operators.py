"""Each operator in each build of the kernels, against NumPy."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, columns, is_emulated, predict, reference

from gpusr import Population
from gpusr.expression.operators import BY_NAME

# The largest error in float32, in ulps of the true result. docs/numerics.md states these.
BUDGETS = {
    **dict.fromkeys(["add", "sub", "mul", "neg", "square", "abs", "min", "max", "step"], 0.5),
    **dict.fromkeys(["inv", "cube", "log", "tanh", "acos"], 2),
    **dict.fromkeys(["div", "sqrt", "exp", "sin", "cos", "asin", "atan"], 3),
    **dict.fromkeys(["log10", "cosh", "erf"], 3),
    "sinh": 4,
    **dict.fromkeys(["tan", "pow"], 5),
}
TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max


def call(name):
    return f"{name}(x0, x1)" if BY_NAME[name].arity == 2 else f"{name}(x0)"


def arguments(rng, count):
    """Every magnitude, the ranges where formulas live, and the neighbours of multiples of pi/2."""
    values = np.concatenate(
        [
            np.exp(rng.uniform(np.log(TINY), np.log(HUGE), count)),
            rng.uniform(0, 1, count),
            1 + rng.normal(size=count) * 10 ** rng.uniform(-7, -1, count),
            rng.uniform(0, 10, count),
            rng.uniform(0, 90, count),
            rng.uniform(0, 2e5, count),
            rng.integers(1, 70_000, count) * np.pi / 2,
        ]
    )
    return (values * rng.choice([-1, 1], len(values))).astype(np.float32)


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_error_budget(every_build, name):
    rng = np.random.default_rng(1)
    count = 2000 if is_emulated(every_build) else 30_000
    X = columns(arguments(rng, count), rng.permutation(arguments(rng, count)))
    found = predict([call(name)], X, backend=every_build)[0]
    exact = reference(Population.parse([call(name)], ["x0", "x1"]), X)[0]
    np.testing.assert_array_equal(np.isnan(found), np.isnan(exact))
    overflows, underflows = np.abs(exact) > 1.0001 * float(HUGE), np.abs(exact) < 0.999 * TINY
    np.testing.assert_array_equal(found[overflows], np.sign(exact[overflows]) * np.inf)
    assert not found[underflows].any()
    normal = (np.abs(exact) > 1.001 * TINY) & (np.abs(exact) < 0.9999 * HUGE)
    ulp = 2.0 ** (np.frexp(exact[normal])[1] - 24)
    assert (np.abs(found[normal] - exact[normal]) / ulp).max() <= BUDGETS[name]


def test_division_and_roots_round_correctly_away_from_underflow(every_build):
    X = np.exp(np.random.default_rng(3).uniform(-25, 25, (10_000, 2))).astype(np.float32)
    found = predict(["x0/x1", "1/x0", "sqrt(x0)"], X, backend=every_build)
    assert np.mean(found != [X[:, 0] / X[:, 1], 1 / X[:, 0], np.sqrt(X[:, 0])]) < 1e-4


def test_special_values_in_every_form_of_every_operator(every_build, dtype):
    # Tables are finite, so the special values are made as quotients.
    quotients = [
        (0, 0),
        (1, 0),
        (-1, 0),
        (0, 1),
        (0, -1),
        *((v, 1) for v in (-2, -1, 0.5, 1, 2, 3e38)),
    ]
    X = np.array([(*a, *b) for a in quotients for b in quotients], dtype)
    a, b = "x0/x1", "x2/x3"
    pairs = [(a, b), (a, f"{b}*(x1/x1)*(x3/x3)"), (f"{a}", f"({b} + {b})")]
    pairs += [pair for leaf in ("x2", "2.0", "0.0", "-1.0") for pair in [(a, leaf), (leaf, a)]]
    formulas = [f"{name}({a})" for name, op in BY_NAME.items() if op.arity == 1] + [
        f"{name}({left}, {right})"
        for name, op in BY_NAME.items()
        if op.arity == 2
        for left, right in pairs
    ]
    found = predict(formulas, X, backend=every_build, dtype=dtype)
    expected = reference(Population.parse(formulas, ["x0", "x1", "x2", "x3"]), X)
    for formula, ours, numpys in zip(formulas, found, expected, strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-6, atol=TINY, err_msg=formula)


def test_negative_zero_keeps_its_sign(every_build):
    odd = ["sqrt", "sin", "tan", "tanh", "asin", "atan", "cube", "sinh", "erf"]
    formulas = [f"1/{name}(-x0)" for name in odd] + ["1/(-x0/2)", "1/(x0/-2)"]
    assert (predict(formulas, columns([0]), backend=every_build) == -np.inf).all()


def test_exact_results_are_exact(every_build):
    X = columns(np.random.default_rng(2).uniform(0.001, 1000, 3000))
    zeros = ["x0/x0 - 1", "sqrt(x0**2) - x0", "log(x0/x0)", "exp(0*x0) - 1", "cos(0*x0) - 1"]
    zeros += ["log10(x0/x0)", "cosh(0*x0) - 1", "erf(x0 + 4) - 1"]
    assert not predict([*zeros, "acos(x0/x0)"], X, backend=every_build).any()


def test_sine_and_cosine_never_leave_their_range(every_build):
    turns = np.arange(8)[:, None] * np.pi / 2 + np.linspace(-1e-3, 1e-3, 500)
    # Every angle is reduced to these, or to ones whose sine is well below 1.
    every_float_near_the_peak = np.pi / 2 + np.arange(-8000, 8000) * 2.0**-23
    X = columns(np.append(turns, every_float_near_the_peak))
    assert np.abs(predict(["sin(x0)", "cos(x0)", "tanh(x0*9)"], X, backend=every_build)).max() == 1


def test_sine_is_odd_and_cosine_is_even(every_build):
    X = columns(arguments(np.random.default_rng(4), 300))
    assert not predict(["sin(x0) + sin(-x0)", "cos(x0) - cos(-x0)"], X, backend=every_build).any()


@pytest.mark.parametrize("largest", [1.57, 3.14])
def test_a_small_angle_has_one_value_with_or_without_large_ones_beside_it(every_build, largest):
    small = np.append(np.geomspace(1e-8, 1e-6, 100), np.linspace(-largest, largest, 400))
    beside = columns(small, np.full_like(small, 4)).reshape(-1, 1)
    alone, mixed = (
        predict(["sin(x0)", "cos(x0)"], X, backend=every_build) for X in (columns(small), beside)
    )
    np.testing.assert_array_equal(mixed[:, ::2], alone)


@pytest.mark.parametrize("unusual", [1e30, -1e30, 0])
def test_an_unusual_argument_leaves_its_neighbours_alone(every_build, unusual):
    formulas = ["sin(x0)", "cos(x0)", "exp(x0)", "log(abs(x0))", "log(x0 + 86)"]
    X = columns(np.linspace(-85.9, 85.9, 200))
    plain = predict(formulas, X, backend=every_build)
    X[70] = unusual
    mixed = predict(formulas, X, backend=every_build)
    np.testing.assert_array_equal(np.delete(mixed, 70, 1), np.delete(plain, 70, 1))


def test_float32_subnormals_flush_and_the_flags_are_restored(every_build):
    X = columns([1e-30, 1e-40])
    outputs = predict(["x0*1e-10*1e20", "x0", "1e-40"], X, backend=every_build)
    assert outputs.tolist() == [[0, 0], [np.float32(1e-30), 0], [0, 0]]
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log"])
def test_error_budget_in_float64(every_build, name):
    rng, count = np.random.default_rng(2), 500 if is_emulated(every_build) else 30_000
    x = arguments(rng, count) * rng.uniform(1, 1.001, 7 * count)
    turns = rng.integers(1, 6e8, count) * np.pi / 2
    edges = np.exp(rng.uniform(-740, 709, count)), rng.uniform(-750, 750, count)
    # In order, some tiles hold only usual values.
    x = np.sort(np.concatenate([x, turns, *edges]))
    found = predict([call(name)], columns(x), backend=every_build, dtype="float64")[0]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        is_finite = np.isfinite(rounded := exact.astype(np.float64))
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    ulps = np.abs(found[is_finite] - exact[is_finite]) / np.spacing(np.abs(rounded[is_finite]))
    assert ulps.max() <= 2


@pytest.mark.parametrize("name", ["log10", "sinh", "cosh", "erf"])
def test_the_librarys_functions_in_float64(every_build, name):
    sizes = np.append(np.geomspace(1e-300, 1e300, 601), np.linspace(0, 711, 1500))
    X = columns(np.append(sizes, -sizes))
    found = predict([call(name)], X, backend=every_build, dtype="float64")
    np.testing.assert_allclose(found, reference(Population.parse(call(name), ["x0"]), X), 2e-15)
