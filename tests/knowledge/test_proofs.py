"""The proofs of monotony and bounds, and what the search does with them."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, STEPS, UNTIL_FOUND, columns, fit

from gpusr import InputError, Population, SymbolicClassifier
from gpusr.evaluation.intervals import are_proved
from gpusr.expression.parsing import parse
from gpusr.expression.program import constant
from gpusr.expression.reference import evaluate

RISES, FALLS = (0, 1, 0.0), (0, -1, 0.0)
X = columns(STEPS)


def at_least(limit):
    return None, 1, limit


@pytest.mark.parametrize(
    ("formula", "ranges", "claim", "holds"),
    [
        ("x/(1 + x)", [(0, 1000)], RISES, True),
        ("x**3 - 3*x", [(1.001, 9)], RISES, True),
        ("x**3 - 3*x", [(0.999, 9)], RISES, False),
        ("x + 0.99*sin(x)", [(-50, 50)], RISES, True),
        ("x + 1.01*sin(x)", [(-50, 50)], RISES, False),
        ("sqrt(x)", [(0, 4)], RISES, True),
        ("-1/x", [(-1, 1)], RISES, False),
        ("x + step(x - 1)", [(0, 4)], RISES, True),
        ("x - 1e-9*step(x - 1)", [(0, 4)], RISES, False),
        ("x*y/(x + y)", [(1, 5), (1, 5)], RISES, True),
        ("x*y", [(1, 5), (-0.01, 5)], RISES, False),
        ("sin(y)", [(1, 5), (1, 5)], FALLS, True),
        ("x**2 - 2*x + 1.01", [(-9, 9)], at_least(0), True),
        ("x**2 - 2*x + 0.99", [(-9, 9)], at_least(0), False),
        ("1 - exp(-(1e4*(x - 0.31))**2)", [(0, 1)], at_least(0.5), False),
        ("x**y - 0.4*x", [(0, 4), (0.5, 1)], RISES, False),
        ("x**y", [(0, 2), (0, 2)], at_least(0.9), False),
        ("x**y", [(0, 2), (0.5, 2)], RISES, True),
        ("sinh(x) - 0.99*x", [(-3, 3)], RISES, True),
        ("sinh(x) - 1.01*x", [(-3, 3)], RISES, False),
        ("cosh(x)", [(0, 3)], RISES, True),
        ("cosh(x)", [(-0.01, 3)], RISES, False),
        ("1.13*x - erf(x)", [(-3, 3)], RISES, True),
        ("1.12*x - erf(x)", [(-3, 3)], RISES, False),
        ("0.44*x - log10(x)", [(1, 9)], RISES, True),
        ("0.43*x - log10(x)", [(1, 9)], RISES, False),
        ("0**x", [(0, 4)], RISES, False),
    ],
)
def test_a_claim_is_proved_or_not(formula, ranges, claim, holds):
    assert are_proved(parse(formula, "xy"), np.array(ranges, float), [claim]) == [holds]


def test_no_claim_that_a_grid_refutes_is_proved():
    rng, proved = np.random.default_rng(0), 0
    # Round numbers put zeros, kinks and poles on the ends of the ranges and of their halves.
    numbers = [-2, -1, -0.5, 0, 0.5, 1, 2, 4]
    operators = [*ALL_OPERATORS]
    population = Population.random(3000, ["x", "y"], operators=operators, max_size=9, seed=0)
    for program in population._tensors.programs():
        program = tuple(
            constant(rng.choice(numbers)) if n.name == "constant" else n for n in program
        )
        ranges = np.sort([rng.choice(numbers, 2, replace=False) for _ in "xy"])
        points = np.stack(np.meshgrid(*np.linspace(*ranges.T, 33).T, indexing="ij"), axis=-1)
        values = evaluate(program, points.reshape(-1, 2)).reshape(33, 33)
        if not np.isfinite(values).all():
            continue
        slack = 1e-7 * (1 + abs(values).max())
        slopes = [(axis, sign, 0.0) for axis in (0, 1) for sign in (1, -1)]
        false_bounds = [(None, 1, values.min() + slack), (None, -1, values.max() - slack)]
        *holds, low, high = are_proved(program, ranges, slopes + false_bounds)
        assert not low and not high, (program, ranges)
        for (axis, sign, _), is_proved in zip(slopes, holds, strict=True):
            assert not is_proved or (sign * np.diff(values, axis=axis)).min() > -slack, program
        proved += sum(holds)
    assert proved > 2000


def test_a_law_that_has_the_shape_is_still_found():
    known = {"monotone": {"x0": 1}, "prediction_range": (0, 3), "feature_ranges": {"x0": (0, 99)}}
    model = fit(X, 3 * STEPS / (2 + STEPS), **known, **UNTIL_FOUND).model_
    assert model.predict([[0], [98]]) == pytest.approx([0, 2.94], abs=1e-9)


@pytest.mark.parametrize("high", [5, 1e4])
@pytest.mark.parametrize("template", ["v*x0**n/(k + x0**n)", "log(1 + v*x0**n/(k + x0**n))"])
def test_a_hill_curve_is_proved_to_rise(template, high):
    y = evaluate(parse(template, ["x0", *"vnk"]), columns(STEPS, *np.tile([3, 2.5, 2], (50, 1)).T))
    known = {"monotone": {"x0": 1}, "feature_ranges": {"x0": (0, high)}}
    assert fit(X, y, template=template, **known).model_.parameters["n"].value == pytest.approx(2.5)


@pytest.mark.parametrize("loss", ["squared", "poisson", "(target - prediction)**4"])
def test_a_template_is_fitted_within_its_shape(loss):
    y, template = (20 + 3 * STEPS + 6 * np.sin(2 * STEPS)).round(), "a + b*x0 + c*x0**2 + d*x0**3"
    with pytest.warns(UserWarning, match="the free fit goes against monotone"):
        model = fit(X, y, template=template, monotone={"x0": 1}, loss=loss).model_
    found = model.predict(X)
    assert np.diff(model.predict(columns(np.linspace(1, 5, 9999)))).min() >= 0
    assert model.mse == pytest.approx(np.mean((found - y) ** 2))
    assert model.r2 > np.corrcoef(STEPS, y)[0, 1] ** 2 + 0.09


@pytest.mark.filterwarnings("ignore:the free fit")
def test_a_bound_that_binds_gives_the_least_squares_on_it():
    y, known = 2 * STEPS - 1, {"prediction_range": (0, None), "feature_ranges": {"x0": (0, 5)}}
    found = fit(X, y, template="k*x0 + c", loss="squared", **known).model_.parameters
    expected = STEPS @ y / (STEPS @ STEPS), 0
    assert (found["k"].value, found["c"].value) == pytest.approx(expected, abs=1e-4)


def test_a_law_that_is_ruled_out_does_not_set_the_noise():
    table = np.random.default_rng(0).uniform(1, 5, (100, 2))
    assert fit(table, table[:, 1] - table[:, 0], monotone={"x0": 1}, generations=60).model_.r2 > 0.4


@pytest.mark.parametrize("known", [{}, {"monotone": {"x0": 1}}])
def test_a_misfit_that_a_shape_forces_does_not_pass_for_drift(known):
    rng = np.random.default_rng(7)
    x = rng.uniform(0.5, 5, (300, 1))
    y = (x[:, 0] - 1.5) ** 2 - 1 + 0.17 * rng.normal(size=300)
    found = fit(x, y, prediction_range=(0, None), generations=150, population_size=512, **known)
    assert found.model_.r2 > 0.95 and "correlated" not in found.notes_[0]


def test_a_mean_beyond_a_bound_becomes_the_bound():
    assert fit(X, np.sin(9 * STEPS) - 5, prediction_range=(0, None)).front_[0].formula == "0.0"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"monotone": {"x0": 1}, "guesses": ["sin(x0)"]}, "monotone: it may fall as 'x0' grows"),
        ({"prediction_range": (0, None), "guesses": ["x0 - 2"]}, "it may be below 0"),
        ({"monotone": {"x0": -1}, "template": "a + x0"}, "no fit was found that can be proved"),
        ({"monotone": {"x0": -1}, "template": "exp(x0)*(1 + f(1)**2)"}, "keep to monotone"),
        ({"monotone": {"x1": 1}}, "monotone: unknown feature 'x1'"),
        ({"monotone": {"x0": 2}}, "monotone"),
        ({"prediction_range": (1, 1)}, "low end below"),
        ({"monotone": {"x0": 1}, "strategy": "gp"}, "monotone needs the default search"),
        ({"prediction_range": (None, 0), "loss": "poisson"}, "poisson is above zero"),
    ],
)
def test_what_cannot_hold_is_named(options, words):
    with pytest.raises(InputError, match=words):
        fit(X, STEPS.round(), **options)


def test_three_classes_have_no_direction():
    with pytest.raises(InputError, match="monotone is for the log odds of two classes"):
        SymbolicClassifier(monotone={"x0": 1}).fit(X, np.arange(50) % 3)
