"""What both strategies must do, and plain genetic programming in particular."""

import time
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    ALL_OPERATORS,
    STEPS,
    columns,
    fit,
    interrupt_second_generation,
    is_emulated,
    names,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from gpusr import Population, SymbolicRegressor
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search import budget
from gpusr.search.gp.worker import GpWorker
from gpusr.search.loop import Search

X = columns(STEPS)
NOISE = np.random.default_rng(0).normal(size=50)


def worker_on(device, data, options, count, seed):
    spec = spec_of(replace(options, random_state=seed))
    return GpWorker(device, data, spec, spec.variables(data), data.X.astype(np.float32), count)


def error(model, X, y, weights=None):
    return np.average((model.predict(X) - y) ** 2, weights=weights)


@given(
    operators=st.sets(st.sampled_from(ALL_OPERATORS), min_size=1, max_size=5),
    max_size=st.sampled_from([1, 2, 3, 4, 7, 16, 31, 251]),
    seed=st.integers(0, 2**63 - 1),
)
def test_every_edit_leaves_a_valid_tree(backend, operators, max_size, seed):
    data, device = Dataset.read(columns(STEPS, NOISE), np.sin(STEPS)), choose_backend(backend)
    options = Options(operators=list(operators), max_size=max_size)
    count = 200
    worker = worker_on(device, data, options, count, seed)
    allowed = {Population.opcode(name) for name in [*operators, "constant", "variable", "padding"]}
    for generation in range(1, 9):
        tensors = worker._programs.map(device.download)
        checked = Population(**vars(tensors), variables=["a", "b"])
        np.testing.assert_array_equal(checked.opcodes, tensors.opcodes)
        np.testing.assert_array_equal(checked.operands, tensors.operands)
        assert set(tensors.opcodes.ravel()) <= allowed
        # Favouring length presses every edit against the size limit.
        worker._results["loss"][:] = device.upload(1 / tensors.lengths)
        worker.breed(worker.champions(count), generation)


def test_back_ends_breed_the_same_children_from_the_same_losses(cuda):
    data, broods = Dataset.read(X, NOISE), []
    for device in map(choose_backend, ["cpu", "cuda"]):
        worker = worker_on(device, data, Options(), 500, 7)
        worker._results["loss"][:] = device.upload(np.random.default_rng(0).uniform(size=500))
        champions = worker.champions(500)
        worker.breed(champions, 1)
        broods.append((champions, worker._programs.map(device.download).programs()))
    assert broods[0] == broods[1]


def test_it_finds_a_law(backend, dtype):
    X = np.random.default_rng(0).uniform(1, 5, (100, 2))
    model = fit(X, 2.5 * X[:, 0] * X[:, 1] - 4, backend, dtype=dtype, population_size=300).model_
    assert model.size == 7
    assert str(model) == "2.5*x0*x1 - 4.0"


def test_scaling_beats_the_baseline():
    y = 100 + 30 * np.sin(STEPS) * STEPS
    scaled, plain = (
        [fit(X, y, scaling=scaling, strategy="gp", random_state=seed).model_ for seed in range(5)]
        for scaling in ("linear", "none")
    )
    assert np.median([m.mse for m in scaled]) < 0.1 * np.median([m.mse for m in plain])
    assert max(model.size for model in plain) <= 31


def test_without_an_intercept_none_is_added():
    model = fit(X, 3 * STEPS + 10, fit_intercept=False, max_size=1, strategy="gp").front_[-1]
    assert model.size in (1, 3)
    assert str(fit(X, 3 * STEPS, fit_intercept=False).model_) == "3.0*x0"


def test_weights_steer_the_fit_and_its_error(backend):
    y, weights = np.where(STEPS < 3, 2 * STEPS, NOISE), np.where(STEPS < 3, STEPS, 0)
    assert str(fit(X, y, backend, sample_weight=weights).model_) == "2.0*x0"
    model = fit(X, NOISE, backend, sample_weight=STEPS, strategy="gp").model_
    assert model.mse == pytest.approx(error(model, X, NOISE, STEPS), rel=1e-12)


def test_a_seed_and_a_work_budget_fix_the_result(backend):
    rows = 100 if is_emulated(backend) else 5000
    X = np.random.default_rng(1).uniform(1, 5, (rows, 3))
    y = np.sin(X[:, 0] * X[:, 1]) / X[:, 2]
    runs = [fit(X, y, backend, n_jobs=n, random_state=seed) for n, seed in [(1, 5), (4, 5), (1, 6)]]
    first, again, other = ([model.formula for model in run.front_] for run in runs)
    assert first == again != other


def test_work_limits_are_kept():
    assert len(fit(X, STEPS, generations=7).history_) == 7
    assert fit(X, NOISE, max_evaluations=1000).history_[-1]["evaluations"] == 1000
    assert fit(X, NOISE, max_evaluations=5).history_[-1]["evaluations"] == 5


def test_an_exact_fit_ends_an_open_ended_search():
    assert len(fit(X, 2 * STEPS, generations=None, max_time=1e6).history_) < 30


def test_the_time_limit_cuts_a_generation_short(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(budget.time, "monotonic", lambda: next(clock))
    fitted = fit(X, STEPS**2 + NOISE, generations=None, max_time=10)
    assert 0 < fitted.history_[-1]["evaluations"] < 300
    assert fitted.model_.r2 > 0


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_the_time_limit_holds_on_the_real_clock(strategy):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(1, 5, (20_000, 3)), rng.normal(size=20_000)
    started = time.monotonic()
    # The generations would take hours, and the bound leaves room for a busy machine.
    fit(X, y, strategy=strategy, generations=10**8, population_size=None, max_time=1)
    assert 0.5 < time.monotonic() - started < 10


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch, strategy):
    interrupt_second_generation(monkeypatch)
    with pytest.warns(match="interrupted"):
        assert str(fit(X, 2 * STEPS, strategy=strategy).model_) == "2.0*x0"


@pytest.mark.parametrize("scaling", ["linear", "none"])
def test_reported_errors_are_those_of_predict(backend, scaling):
    y = 5000 + 3 * STEPS + 0.01 * NOISE
    fitted = fit(X, y, backend, scaling=scaling)
    errors = [error(model, X, y) for model in fitted.front_]
    np.testing.assert_allclose([model.mse for model in fitted.front_], errors, rtol=1e-12)
    np.testing.assert_allclose(
        [m.r2 for m in fitted.front_], 1 - np.array(errors) / y.var(), atol=1e-12
    )
    assert (np.diff(errors) < 0).all()
    assert (np.diff([model.size for model in fitted.front_]) > 0).all()
    assert fitted.score(X, y) == pytest.approx(fitted.model_.r2, abs=1e-12)


@pytest.mark.parametrize("noise", [0, 1e-7])
def test_printing_keeps_the_model(noise):
    y = 0.00004 * STEPS + 1234.56789 + noise * NOISE
    fitted = fit(X, y)
    for model in fitted.front_:
        assert parse(model.formula, ["x0"]) == model._record.program
        displayed = eval(str(model), vars(np), {"x0": STEPS})
        assert np.mean((displayed - y) ** 2) == pytest.approx(model.mse, rel=1e-3, abs=1e-23)
    assert noise or str(fitted.model_) == "4e-05*x0 + 1234.56789"


@pytest.mark.parametrize(
    ("X", "y", "size"),
    [
        (X, np.full(50, 0.1), 1),
        (np.zeros((50, 2)), np.zeros(50), 1),
        (np.ones((50, 1)), NOISE, 1),
        (columns(np.ones(50), STEPS), 2 * STEPS, 3),
        (columns([3]), np.array([7.0]), 1),
        (columns([1, 2]), np.array([5.0, 6]), 3),
        (X, STEPS, 1),
    ],
    ids=[
        "constant target",
        "zeros",
        "only a constant column",
        "a constant column",
        "one row",
        "two rows",
        "identity",
    ],
)
@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_degenerate_tables_get_the_simplest_fit(backend, strategy, X, y, size):
    fitted = fit(X, y, backend, strategy=strategy)
    assert fitted.model_.size == size
    expected = y if np.ptp(X) else np.full(len(y), y.mean())
    np.testing.assert_allclose(fitted.predict(X), expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("scale", [3e25, 2e-30, 1e200, 1e-200])
def test_the_scale_of_the_target_does_not_matter(backend, scale):
    assert str(fit(X, scale * STEPS, backend).model_) == f"{scale}*x0"


@pytest.mark.parametrize("scale", [1, 1e-170, 1e160])
def test_score_is_right_at_any_scale(scale):
    fitted = fit(X, scale * (STEPS + NOISE))
    expected = r2_score(STEPS + NOISE, fitted.predict(X) / scale, sample_weight=STEPS)
    assert fitted.score(X, scale * (STEPS + NOISE), STEPS) == pytest.approx(expected)


@pytest.mark.parametrize("scaling", ["linear", "none"])
@pytest.mark.slow
def test_only_finite_models_come_back(backend, scaling):
    X, y = columns([-1, 0, 1, 2]), np.array([1.0, 0.5, 3, 2])
    options = {
        "operators": ["div", "log"],
        "population_size": 10,
        "generations": 3,
        "scaling": scaling,
    }
    for seed in range(10 if is_emulated(backend) else 100):
        for model in fit(X, y, backend, random_state=seed, **options).front_:
            assert np.isfinite([*model.predict(X), model.mse, model.r2]).all()


def test_invalid_programs_rank_last(backend):
    data, device = Dataset.read(X, NOISE), choose_backend(backend)
    worker = worker_on(device, data, Options(), 10, 0)
    worker._results["loss"][:] = device.upload(np.where(np.arange(10) == 6, 1e308, np.inf))
    assert [champion.index for champion in worker.champions(10)] == [6]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_few_noisy_rows_get_the_law_and_no_fit_of_the_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 10, (8, 1))
    y = 3 * X[:, 0] ** 2 + 5 + rng.normal(0, 0.01, 8)
    options = {"population_size": 3000, "generations": 100, "backend": "cpu"}
    estimator = SymbolicRegressor(random_state=seed, **options).fit(X, y)
    assert estimator.model_.size == 6
    assert estimator.predict([[100]]) == pytest.approx([30_005], rel=1e-3)


def test_five_points_near_a_line_give_the_line():
    model = fit(columns(np.arange(1.0, 6)), [3.1, 4.9, 7.2, 8.9, 11.1]).model_
    assert model.size == 5 and model.predict([[0], [20]]) == pytest.approx([1, 41], rel=0.05)


@pytest.mark.parametrize("weights", [STEPS**-12, np.where(STEPS == 1, 1e4, 1)])
def test_uneven_weights_do_not_hide_a_law(weights):
    model = fit(X, 3 * STEPS**2 + 1, sample_weight=weights).model_
    assert model.predict([[10]]) == pytest.approx([301])


def test_the_display_keeps_the_error_of_rows_with_leverage():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, (10_000, 1))
    x[1] = 1e6
    y = 1.23456789 * x[:, 0] + rng.normal(0, 0.1, len(x))
    model = fit(x, y, generations=2).model_
    shown = evaluate(parse(str(model), ["x0"]), x)
    assert np.mean((shown - y) ** 2) == pytest.approx(model.mse, rel=2.1e-4)


@pytest.mark.parametrize("feature", [1.7e9 + STEPS, -1.7e9 - STEPS, 1e-40 * STEPS])
def test_a_feature_that_float32_blurs_gets_a_warning(feature):
    table = columns(np.cos(STEPS), feature, 0 * STEPS)
    with pytest.warns(UserWarning, match="variation in 'x1': .*float64"):
        fit(table, STEPS, generations=1, feature_scaling="none")
    assert fit(table, STEPS, dtype="float64", feature_scaling="none").model_.r2 > 0.999


def test_pure_noise_gives_a_constant(backend):
    assert fit(X, NOISE, backend).model_.size == 1


@pytest.mark.parametrize("scaling", ["linear", "none"])
def test_the_best_model_is_never_lost(backend, scaling):
    # So small a population may never improve, and such a run would show nothing.
    y = 40 * np.sin(3 * STEPS) + 7.3 * STEPS**2.6
    options = {"population_size": 20, "strategy": "gp", "scaling": scaling}
    for seed in range(5):
        fitted = fit(X, y, backend, generations=50, random_state=seed, **options)
        history = [row["mse"] for row in fitted.history_]
        assert (np.diff(history) <= 1e-8 * history[0]).all()
        assert error(fitted.model_, X, y) == pytest.approx(history[-1])
        if history[-1] < history[0]:
            break
    assert history[-1] < history[0]
    assert fit(X, y, backend, generations=9, random_state=seed, **options).model_.mse == history[8]


def test_the_best_program_stays_in_the_population():
    options = Options(
        population_size=20, generations=30, strategy="gp", backend="cpu", random_state=0
    )
    search = Search(Dataset.read(X, np.sin(3 * STEPS)), spec_of(options), 0)
    losses = [search._coordinator._worker.champions(20)[0].loss for _ in search.generations()]
    assert (np.diff(losses) <= 0).all()


@pytest.mark.parametrize(("scaling", "limit"), [("linear", 11), ("none", 7)])
def test_the_size_limit_is_kept(backend, scaling, limit):
    y = STEPS + STEPS**2 + STEPS**3 + np.sin(STEPS)
    for model in fit(X, y, backend, max_size=7, scaling=scaling).front_:
        assert model.size <= limit
        for text in (model.formula, str(model)):
            assert Population.parse([text], names(X)).lengths[0] == model.size
