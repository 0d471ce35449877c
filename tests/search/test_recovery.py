"""The default search from end to end: the laws that it finds, and the limits that it keeps."""

import re

import numpy as np
import pytest
from helpers import ALL_OPERATORS, STEPS, UNTIL_FOUND, columns, examples, fit, is_emulated
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search import budget
from gpusr.search.budget import Budget
from gpusr.spec.tuning import INGREDIENTS

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(1, 5, (200, 3)), RNG.normal(size=200)
NAMES = ["x0", "x1", "x2"]


def values(formula, X=X):
    return evaluate(parse(formula, NAMES), X)


def operators_in(model):
    return [
        node.name for node in model._record.program if node.name not in ("constant", "variable")
    ]


@pytest.mark.parametrize(
    "formula",
    [
        "0.37*x0**1.83/x1**0.41",
        "2.5*exp(-0.731*x0) + 0.2*x1",
        "x2*sin(2.317*x0 + 0.4)",
        "x0/(x1 + 0.137)",
        "sqrt(x0**2 + 3.0*x1)",
        "3.141592653589793*x0*x1**2",
        "6.02e+23*x0/x2",
    ],
)
def test_a_law_comes_back_exact_and_as_short(formula):
    model = fit(X, values(formula), **UNTIL_FOUND).model_
    np.testing.assert_allclose(model.predict(2 * X), values(formula, 2 * X), rtol=1e-10)
    assert model.size <= len(parse(formula, NAMES))


def test_inner_constants_are_fitted_on_every_back_end(backend, dtype):
    y = values("3*exp(-0.731*x0) + 1")[:60]
    options = {"operators": ["add", "mul", "exp"], "generations": 40, "population_size": 60}
    model = fit(X[:60, :1], y, backend, dtype=dtype, **options).model_
    assert model.formula == "3.0*exp(-0.731*x0) + 1.0"


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_multiple_scaling_weighs_each_term(backend, strategy):
    y = values("1.7*x0 - 0.3*x1 + 4.1*x2 + 9")
    # A repeated column makes terms collinear.
    table, options = columns(*X.T, X[:, 0]), {"operators": ["add"], "max_size": 5}
    options |= {"population_size": 100, "generations": 8, "strategy": strategy}
    model = fit(table, y, backend, scaling="multiple", **options).model_
    np.testing.assert_allclose(
        model.predict(2 * table), values("1.7*x0 - 0.3*x1 + 4.1*x2 + 9", 2 * X)
    )
    assert model.size == 13
    assert fit(table, y, backend, scaling="linear", **options).model_.r2 < 0.999


def test_keijzers_recipe_refuses_multiple_scaling():
    with pytest.raises(InputError, match="multiple"):
        fit(X, NOISE, scaling="multiple", recipe="keijzer")


@pytest.mark.parametrize("seed", range(4))
def test_noise_leaves_no_intercept(seed):
    y = values("2*x0*x1")
    y = y + 0.01 * np.sqrt(np.mean(y**2)) * np.random.default_rng(seed).normal(size=len(y))
    assert fit(X, y, generations=100, random_state=seed).model_.formula == "2.0*x0*x1"


def test_a_constant_near_a_simple_one_is_kept_where_the_data_tell_them_apart():
    assert fit(X, values("2.00001*x0")).model_.formula == "2.00001*x0"
    slope = fit(X, values("2.01*x0") + 0.005 * NOISE).model_.predict([[1, 1, 1]])
    assert slope == pytest.approx([2.01], abs=1e-3)


@pytest.mark.parametrize("rows", [10, 30, 200])
def test_a_long_search_of_pure_noise_gives_a_constant(rows):
    fitted = fit(X[:rows], NOISE[:rows] + 5, generations=200)
    assert fitted.model_.size == 1


def test_ten_noisy_rows_give_a_power_law():
    x = np.geomspace(0.4, 30, 10)
    y = 365 * x**1.5 * (1 + 1e-4 * NOISE[:10])
    model = fit(columns(x), y, generations=200).model_
    assert model.predict([[1000]]) == pytest.approx([365 * 1000**1.5], rel=2e-3)
    assert model.size == 5


@examples(25)
@given(
    operators=st.sets(st.sampled_from(ALL_OPERATORS), min_size=1, max_size=6),
    max_size=st.integers(1, 14),
    scaling=st.sampled_from(["linear", "none"]),
    formula=st.sampled_from(
        ["x0**1.5/x1", "1/(x0 + x1**2)", "sqrt(x0 + x2)", "sin(x0) - 3*x1 + x2"]
    ),
)
def test_operators_and_max_size_always_hold(operators, max_size, scaling, formula):
    options = {"operators": list(operators), "max_size": max_size, "scaling": scaling}
    for model in fit(X, values(formula), population_size=100, **options).front_:
        foreign = [name for name in operators_in(model) if name not in operators]
        assert model.size <= max_size + 4 * (scaling == "linear")
        # All that scaling may add is a product, and a sum or a difference.
        allowed = [[], ["mul"], ["add"], ["sub"], ["mul", "add"], ["mul", "sub"]]
        assert foreign in (allowed if scaling == "linear" else [[]])


def test_a_lucky_sample_does_not_win(backend):
    x = np.linspace(0, 1, 20_000)
    y = np.where(x > 0.95, 10 * x, 0)
    fitted = fit(columns(x), y, backend, generations=5 if is_emulated(backend) else 40)
    assert fitted.model_.r2 > 0.1
    for model in fitted.front_:
        assert model.mse == pytest.approx(np.mean((model.predict(columns(x)) - y) ** 2))


def test_a_big_table_is_refitted_on_all_rows():
    rng = np.random.default_rng(1)
    x = rng.uniform(1, 5, 50_000)
    y = 1.2345 * x + 6.789 + rng.normal(0, 0.1, len(x))
    model = fit(columns(x), y).model_
    line = np.polyfit(x, y, 1)
    np.testing.assert_allclose(model.predict([[0], [1]]), np.polyval(line, [0, 1]), rtol=1e-6)


def test_a_sample_holds_rare_targets_and_estimates_the_whole():
    y = np.random.default_rng(0).normal(size=100_000)
    y[777] = 1000
    sample = representative(Dataset.read(columns(y), y), 1000, np.random.default_rng(0))
    assert len(sample) <= 1000
    assert 1000 in sample.y
    assert np.average(sample.y**2, weights=sample.weights) == pytest.approx(np.mean(y**2), rel=0.05)


def test_defaults_follow_the_back_end_and_the_time(emulator, monkeypatch):
    def population(backend, **options):
        return Budget.for_islands(
            spec_of(Options(**options)), backend, 1000, 0, 1200
        ).population_size

    cpu, gpu = choose_backend("cpu", 1), choose_backend("cuda")
    monkeypatch.setattr(gpu, "nominal_rate", 1e12)
    monkeypatch.setattr(gpu, "total_bytes", 80 << 30)
    assert population(cpu) < population(cpu, max_time=3600) <= 100_000
    assert population(cpu) < population(gpu) < population(gpu, max_time=3600) == 1_000_000


@pytest.mark.parametrize("multiprocessors", [20, 132])
@pytest.mark.parametrize("rows", [1000, 1_000_000])
def test_with_no_limit_a_gpu_plans_little_more_work_than_the_cpu(card, multiprocessors, rows):
    devices = card(multiprocessors, gib=80), choose_backend("cpu", 16)
    gpu, cpu = (Budget.for_islands(spec_of(Options()), each, rows, 0, 1200) for each in devices)
    assert cpu.evaluations <= gpu.evaluations < 3 * cpu.evaluations
    assert gpu.evaluations / gpu.population_size <= 300
    spec = spec_of(Options(strategy="gp"))
    gpu, cpu = (Budget.for_gp(spec, each, 1000, 0, 600) for each in devices)
    assert cpu.evaluations <= gpu.evaluations < 10 * cpu.evaluations


def test_refinement_keeps_to_the_time_limit(monkeypatch):
    # Each look at this clock takes a millisecond, so only work that never looks can overrun.
    ticks = iter(range(10**7))
    monkeypatch.setattr(budget.time, "monotonic", lambda: next(ticks) / 1000)
    y = np.sin(STEPS**2) + NOISE[:50]
    fitted = fit(columns(STEPS), y, generations=None, max_time=0.5)
    assert 0.3 < fitted.history_[-1]["seconds"] <= next(ticks) / 1000 < 0.55


@pytest.mark.parametrize("ingredient", INGREDIENTS)
def test_an_ingredient_can_be_left_out(monkeypatch, ingredient):
    y = values("x0/(1 + x1*x2) + 3*sin(x0)/x1")
    if ingredient == "transforms":
        y = values("1/(x0 + 2*x1 + sin(x2) + 1)")
    elif ingredient == "rationals":
        y = values("(x0**3 + x1*x2 - 2)/(x0*x1 + x2**2 + x1 + 1)")
    elif ingredient == "pursuit":
        y = values("x1 + exp(-(20*(x0 - 2))**2) + exp(-(30*(x2 - 4))**2)")
    elif ingredient == "catalogue":
        y = values("3*exp(-9*exp(-1.3*x0))") + 0.01 * NOISE
    elif ingredient == "interactions":
        y = values("1.3*x0 + 2.1*x1 - 0.7*x2 + 0.4*x0*x1 - 0.9*x1*x2 + 0.6*x0*x2") + 0.01 * NOISE
    length, table = {}, X
    if ingredient == "screening":
        table = np.hstack([X, np.sin(X @ np.arange(120).reshape(3, -1))])
    if ingredient in ("reductions", "enumeration"):
        y = values("x0*sqrt(1 + x1/x2)*sin(x2/x1)") * (1 + 0.05 * NOISE)
        length = {"units": {"x0": "kg", "x1": "m", "x2": "m"}, "target_unit": "kg"}
        length |= {"dimensionless_constants": True, "generations": 30}
    elif ingredient == "probes":
        length = {"monotone": {"x2": -1}}
    elif ingredient == "switches":
        y = values("2*x1 + step(x0 - 2.7)*(x2**2 - 2*x1)")
        length = {"operators": ["default", "step"]}

    def changes_the_front(seed):
        monkeypatch.delenv("GPUSR_WITHOUT", raising=False)
        whole = fit(table, y, random_state=seed, **length)
        monkeypatch.setenv("GPUSR_WITHOUT", ingredient)
        without = fit(table, y, random_state=seed, **length)
        assert without.model_.r2 > 0.5
        return [m.formula for m in without.front_] != [m.formula for m in whole.front_]

    # Two searches may well arrive at the same front.
    assert any(map(changes_the_front, range(10)))


def test_a_short_search_solves_for_a_ratio_of_polynomials_before_it_ends():
    y = values("(x0**3 + 0.4*x1*x2 + 1.7*x2 - x1**2)/(0.3*x0*x1 + x2**2 + 2.1*x1 + x0*x2**2 + 1)")
    assert fit(X, y, generations=110, population_size=512).history_[-2]["r2"] > 1 - 1e-12


def test_keplers_six_planets_give_the_power_three_halves():
    distances = [[0.389], [0.724], [1], [1.524], [5.2], [9.51]]
    days = [87.77, 224.7, 365.25, 686.95, 4332.62, 10759.2]
    assert str(fit(np.array(distances), days, generations=100).model_) == "365.37*x0**1.5"


def test_a_slight_bend_in_a_small_table_is_no_evidence_of_a_wave():
    x = np.linspace(0.1, 2.1, 25)
    y = 12 + 2.6 * np.cos(x) + 0.17 * NOISE[:25]
    fitted = fit(x[:, None], y, generations=100)
    assert not re.search("sin|cos", fitted.model_.formula) and len(fitted.model_.parameters) <= 2
    wider = fit(3 * x[:, None], 12 + 2.6 * np.cos(3 * x) + 0.17 * NOISE[:25], generations=100)
    assert "cos(" in wider.model_.formula and wider.model_.size <= 10


def test_ten_rows_of_a_rough_trend_give_a_line():
    x = np.arange(10.0)
    model = fit(x[:, None], 20 + 0.73 * x + 1.3 * NOISE[:10], generations=100).model_
    assert model.sympy().as_poly().total_degree() == 1 and model.size <= 5 and model.r2 < 0.9


@pytest.mark.parametrize(("rows", "width"), [(200, 15), (200, 16), (200, 120), (30, 14)])
def test_free_powers_are_found_among_any_number_of_columns(rows, width):
    X = np.random.default_rng(width).uniform(1, 5, (rows, width))
    y = X[:, 0] ** 1.37 * X[:, 5] ** -0.61 * X[:, -1] ** 2.2 * X[:, 3] ** 0.3
    model = fit(X, y, generations=6).model_
    assert model.size == 15 and 1 - model.r2 < 1e-15
