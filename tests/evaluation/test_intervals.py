"""Interval arithmetic: its bounds hold, they are tight, and the search obeys them."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, STEPS, columns, fit, is_emulated, reference
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Evaluator, InputError, Population
from gpusr.expression.operators import BY_NAME

ENDS = st.one_of(
    st.floats(-10, 10),
    st.floats(-1e300, 1e300),
    st.integers(-8, 8).map(float),
    st.integers(-8, 8).map(lambda k: k * np.pi / 2),
)
RANGES = st.tuples(ENDS, ENDS).map(sorted)


def bounds_of(formulas, *ranges, backend="cpu", **options):
    X = np.array(ranges, float).T
    population = Population.parse(formulas, ["x", "y"][: len(ranges)])
    return Evaluator(X, [0, 1], backend=backend, dtype="float64").intervals(population, **options)


def points_in(ranges, rng):
    """The corners, the points where operators turn, and random ones."""
    axes = []
    for low, high in ranges:
        turns = [0, 1, -1, np.nextafter(low, high), np.nextafter(high, low)]
        turns += list(np.arange(-6, 7) * np.pi / 2)
        axes.append(np.unique(np.clip([low, high, *turns, *rng.uniform(low, high, 8)], low, high)))
    return columns(*(axis.ravel() for axis in np.meshgrid(*axes)))


@given(x=RANGES, y=RANGES, seed=st.integers(0, 2**32))
def test_every_sampled_output_lies_within_its_interval(backend, x, y, seed):
    calls = [f"{op.name}({'x, y' if op.arity == 2 else 'x'})" for op in BY_NAME.values()]
    powers = [f"x**({n}.0)" for n in range(-3, 4)]
    random = Population.random(150, ["x", "y"], operators=ALL_OPERATORS, max_size=12, seed=seed)
    formulas = [*calls, *powers, *random]
    bounds = bounds_of(formulas, x, y, backend=backend)
    X = points_in([x, y], np.random.default_rng(seed))
    outputs = reference(Population.parse(formulas, ["x", "y"]), X)
    accepted = ~np.isnan(bounds[:, 0])
    inside = (bounds[:, :1] <= outputs) & (outputs <= bounds[:, 1:]) & np.isfinite(outputs)
    assert accepted.sum() > 10
    assert [formulas[i] for i in np.flatnonzero(accepted & ~inside.all(axis=1))] == []


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_one_operators_bounds_are_tight(backend, name):
    formula = f"{name}({'x, y' if BY_NAME[name].arity == 2 else 'x'})"
    checked = 0
    for x in [(0.1, 0.9), (-0.9, -0.2), (-0.5, 1), (1, 4), (-8, 7), (2, 4.5)]:
        X = points_in([x, (0.5, 3)], np.random.default_rng(0))
        (outputs,) = reference(Population.parse([formula], ["x", "y"]), X)
        if np.abs(outputs).max() < 1e10:
            expected = [outputs.min(), outputs.max()]
            found = bounds_of([formula], x, (0.5, 3), backend=backend)[0]
            np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-300)
            checked += 1
    assert checked >= 3


@pytest.mark.parametrize(
    ("formula", "defined"),
    [
        ("1/(x - 2.03)", False),
        ("1/(x**2 - 2)", False),
        ("tan(x)", False),
        ("log(x - 1)", False),
        ("sqrt(x - 1.001)", False),
        ("asin(x/4)", False),
        ("(x - 2)**0.5", False),
        ("(x - 2)**-2", False),
        ("(-x)**x", False),
        ("exp(exp(2*x))", False),
        ("0*(1/(x - 3))", False),
        ("tanh(1/(x - 3))", False),
        ("1/(x - 5.01)", True),
        ("sqrt(x - 1)", True),
        ("sqrt(log(x))", True),
        ("sqrt(exp(x - 1) - 1)", True),
        ("asin(sin(x)) + acos(tanh(100*x))", True),
        ("1/(1 + (x - 3)**2)", True),
        ("(x - 3)**5.0 + (-x)**-3", True),
        ("(x - 1)**(x - 1)", True),
    ],
)
def test_what_may_be_undefined_is_rejected(backend, formula, defined):
    assert np.isfinite(bounds_of([formula], (1, 5), backend=backend)).all() == defined


def test_the_deepest_program_fits(backend):
    formula = "x + (" * 127 + "x" + ")" * 127
    assert bounds_of([formula], (1, 2), backend=backend).tolist() == [[128, 256]]


def test_given_ranges_widen_those_of_the_data():
    assert bounds_of(["x"], (1, 5), feature_ranges={"x": (2, 9)}).tolist() == [[1, 9]]
    assert np.isnan(bounds_of(["1/x"], (1, 5), feature_ranges={"x": (0, 5)})).all()


def test_rows_without_weight_do_not_widen_a_range():
    evaluator = Evaluator(columns([0, 1, 2]), [1, 2, 3], sample_weight=[0, 1, 1], backend="cpu")
    assert evaluator.intervals(Population.parse(["1/x"], ["x"])).tolist() == [[0.5, 1]]


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"x00": (0, 1)}, "unknown feature 'x00'"),
        ({"x0": (2, 1)}, "low then high"),
        ({"x0": (0, np.inf)}, "finite"),
        ({"x0": 3}, "feature_ranges"),
        ([(0, 1)], "feature_ranges"),
    ],
)
def test_bad_ranges_are_refused(ranges, words):
    with pytest.raises(InputError, match=words):
        fit(columns(STEPS), STEPS, feature_ranges=ranges)
    with pytest.raises(InputError, match=words):
        Evaluator(columns(STEPS), STEPS).intervals(Population.parse(["x0"], ["x0"]), ranges)


def largest_output(models, low, high):
    dense = columns(np.linspace(low, high, 200_001))
    return max(np.abs(model.predict(dense)).max() for model in models)


@pytest.mark.parametrize("feature_scaling", ["auto", "standard"])
def test_no_model_has_a_pole_between_training_points(backend, feature_scaling):
    X, y = columns(STEPS), 1 / (STEPS - 2.03)
    options = {"operators": ["add", "sub", "div"], "max_size": 7, "population_size": 300}
    options |= {
        "feature_scaling": feature_scaling,
        "generations": 4 if is_emulated(backend) else 30,
    }
    assert (
        largest_output(fit(X, y, backend, interval_arithmetic=False, **options).front_, 1, 5) > 1e4
    )
    front = fit(X, y, backend, interval_arithmetic=True, **options).front_
    assert largest_output(front, 1, 5) < 100
    assert np.isfinite(bounds_of([m.formula.replace("x0", "x") for m in front], (1, 5))).all()


@pytest.mark.parametrize("scale", [1, 1e40])
def test_a_search_keeps_to_the_ranges_that_it_is_given(scale):
    X, options = columns(scale * STEPS), {"interval_arithmetic": True}
    assert fit(X, np.log(STEPS), **options).model_.r2 == pytest.approx(1, abs=1e-12)
    wide = fit(X, np.log(STEPS), feature_ranges={"x0": (-3 * scale, 9 * scale)}, **options)
    assert np.isfinite(largest_output(wide.front_, -3 * scale, 9 * scale))
    assert wide.model_.r2 > 0.9
