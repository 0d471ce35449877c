"""On dense grids, no member of any front breaks its units, its monotony or its bounds."""

import numpy as np
import pandas as pd
import pint
import pytest
from helpers import examples, fit, is_emulated, well_conditioned
from hypothesis import Phase, assume, example, given
from hypothesis import strategies as st

from gpusr import InputError, SymbolicClassifier
from gpusr.expression.parsing import parse
from gpusr.expression.program import constant
from gpusr.expression.reference import evaluate

pytestmark = pytest.mark.slow

REGISTRY = pint.UnitRegistry()
# How much larger every number becomes in another system of units.
GROWTH = {"[length]": 1.7, "[time]": 0.6, "[mass]": 2.9}
LAWS = [
    "a*b + c",
    "a/(1 + b*c)",
    "sin(2*a)*b + 2*c",
    "exp(-a)*b**2",
    "(a - 2)**2 + b/c",
    "a**1.3*b**-0.4*c",
    "step(a - 2)*b + c",
]
LOSSES = ["auto", "squared", "relative", "robust", "poisson", "abs(target - prediction)"]
OTHERS = [
    {},
    {"operators": ["default", "pow", "abs", "tanh", "step"]},
    {"operators": ["default", "bump(u) = exp(-u**2)"], "dtype": "float64"},
    {"feature_scaling": "standard"},
    {"scaling": "multiple"},
    {"fit_intercept": False},
    {"template": "f(a)*g(b, c)"},
    {"template": "k*f(a, b) + g(c)"},
]
UNITS = ["m", "km", "s", "m/s", "kg", "N", "1", "deg"]
tables = st.tuples(st.sampled_from(LAWS), st.sampled_from([0, 0.1]), st.integers(0, 999))


def table(law, noise, seed, loss="auto"):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0.5, 4, (60, 3)), columns=[*"abc"])
    y = evaluate(parse(law, [*"abc"]), X.to_numpy()) * (1 + noise * rng.normal(size=60))
    return X, rng.poisson(3 * abs(y)) if loss == "poisson" else abs(y) + 0.01


def grid(ranges, count=25):
    axes = np.meshgrid(*(np.linspace(*each, count) for each in ranges), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(ranges))


def growth(unit):
    powers = REGISTRY.parse_units(unit).dimensionality
    return np.prod([GROWTH[name] ** power for name, power in powers.items()])


def assert_sound(model, units, target_unit, is_pure, points):
    """A sound formula says the same in any system of units."""
    record = model._record
    program = [*record.program]
    for place, unit in record.units.constants:
        assert not (is_pure and program[place].operand and growth(unit) != pytest.approx(1))
        if not 1e-9 < growth(unit) < 1e9:
            # The six digits of a unit's exponent are too few for one of hundreds.
            return
        program[place] = constant(program[place].operand * growth(unit))
    expected = evaluate(record.program, points) * growth(target_unit)
    found = evaluate(tuple(program), points * [*map(growth, units)])
    is_close = np.isclose(found, expected, 2e-4, 1e-6 * np.nanmedian(abs(expected)), True)
    # Rounding may move a fast wave, or put a point on the other side of a step.
    assert (is_close | ~well_conditioned(record.program, points)).mean() > 0.9, str(model)


def assert_shaped(values, monotone, low=None, high=None, name=""):
    slack = 1e-9 * abs(values).max()
    assert np.isfinite(values).all(), name
    for column, sign in monotone.items():
        assert (sign * np.diff(values, axis="abc".index(column))).min() >= -slack, name
    assert low is None or values.min() >= low - slack, name
    assert high is None or values.max() <= high + slack, name


def fitted(*arguments, **options):
    try:
        return fit(*arguments, **options)
    except InputError as error:
        assert "dimensionless_constants" in str(error) or "gives pure numbers" in str(error)
        assume(False)


@pytest.mark.filterwarnings("ignore:.*(features' ranges|set aside)")
def test_every_member_keeps_its_shape(backend):
    @examples(4 if is_emulated(backend) else 60, phases=[Phase.explicit, Phase.generate])
    @example((LAWS[-1], 0, 229), {"c": -1, "b": 1}, (None, 6), {}, "robust", OTHERS[-1])
    @example(("a*b + c", 0, 419), {"c": 1}, (0.5, 4), {"b": (-3, 4)}, "squared", OTHERS[-1])
    @given(
        tables,
        st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, -1])),
        st.sampled_from([(None, None), (0, None), (1, None), (None, 6), (0.5, 4)]),
        st.sampled_from([{}, {"a": (0, 9)}, {"b": (-3, 4), "c": (0.1, 20)}]),
        st.sampled_from(LOSSES),
        st.sampled_from(OTHERS),
    )
    def check(problem, monotone, bounds, wider, loss, others):
        assume(monotone or bounds != (None, None))
        X, y = table(*problem, loss)
        known = {"monotone": monotone, "prediction_range": bounds, "feature_ranges": wider or None}
        front = fit(X, y, backend, loss=loss, **known, **others).front_
        points = grid([wider.get(name, (X[name].min(), X[name].max())) for name in X])
        for model in front:
            values = evaluate(model._record.program, points).reshape(25, 25, 25)
            assert_shaped(values, monotone, *bounds, model.formula)

    check()


def test_every_member_is_dimensionally_sound(backend):
    @examples(4 if is_emulated(backend) else 60, phases=[Phase.generate])
    @given(
        tables,
        st.tuples(*[st.sampled_from(UNITS)] * 3),
        st.tuples(*[st.sampled_from([0, 1, 1, -1, 2])] * 3),
        st.booleans(),
        st.sampled_from(LOSSES),
        st.sampled_from(OTHERS),
    )
    def check(problem, units, powers, is_pure, loss, others):
        X, y = table(*problem, loss)
        factors = [f"({u})**{p}" for u, p in zip(units, powers, strict=True) if p and u != "1"]
        target = "*".join(factors) or "1"
        known = {"units": dict(zip(X, units, strict=True)), "target_unit": target}
        estimator = fitted(
            X, y, backend, loss=loss, dimensionless_constants=is_pure, **known, **others
        )
        for model in estimator.front_:
            assert_sound(model, units, target, is_pure, grid([(0.6, 3.9)] * 3, 13))

    check()


@pytest.mark.parametrize("is_pure", [False, True])
def test_units_and_shape_hold_together(backend, is_pure):
    X, y = table("a*b/(b + c) + 0.3*sin(3*a)", 0.1, 0)
    units, monotone = ("kg", "m", "km"), {"a": 1, "c": -1}
    known = {"units": dict(zip(X, units, strict=True)), "target_unit": "g", "monotone": monotone}
    estimator = fit(
        X, y, backend, dimensionless_constants=is_pure, prediction_range=(0, 9), **known
    )
    points = grid([*zip(X.min(), X.max(), strict=True)])
    assert len(estimator.front_) > 1
    for model in estimator.front_:
        assert_sound(model, units, "g", is_pure, points)
        assert_shaped(evaluate(model._record.program, points).reshape(25, 25, 25), monotone, 0, 9)


def test_the_chance_of_a_class_is_monotone():
    X, y = table("5 + a + sin(3*a) - b", 0.1, 1)
    options = {"generations": 15, "population_size": 300, "random_state": 0, "backend": "cpu"}
    estimator = SymbolicClassifier(monotone={"a": 1}, **options).fit(X, y > np.median(y))
    points = pd.DataFrame(grid([*zip(X.min(), X.max(), strict=True)]), columns=X.columns)
    assert len(estimator.front_) > 1
    for model in estimator.front_:
        assert_shaped(model.predict_proba(points)[:, 1].reshape(25, 25, 25), {"a": 1})


def test_every_group_keeps_the_shape():
    X, y = table("a**2/(2 + a)", 0.05, 2)
    X = X[["a"]].assign(run=np.repeat([*"pqr"], 20))
    estimator = fit(X, y * np.repeat([1, 2, -0.2], 20), groups="run", monotone={"a": 1})
    for model in estimator.front_:
        for run in "pqr":
            points = pd.DataFrame({"a": np.linspace(X.a.min(), X.a.max(), 500), "run": run})
            assert_shaped(model.predict(points), {"a": 1}, name=model.formula)
