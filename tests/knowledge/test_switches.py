"""The step operator, and the place of its threshold."""

import json

import numpy as np
import pytest
from helpers import FIXTURES, UNTIL_FOUND, columns, fit, is_emulated, model_of

from gpusr import load

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(-1, 3, (300, 2)), RNG.normal(size=300)
STEP = {"operators": ["default", "step"]}
LAWS = {
    "kink": lambda x: np.where(x < 1, 2 * x, 3 - x**2),
    "jump": lambda x: np.where(x < 0.7, 1.5, 4),
}
# It keeps clear of the thresholds, which the rows fix only to within their gaps.
BEYOND = columns([-3, -1, 0.5, 1.3, 3, 5], np.zeros(6))


@pytest.mark.parametrize("law", LAWS)
def test_a_switch_is_found_exactly(law):
    model = fit(X, LAWS[law](X[:, 0]), **STEP, **UNTIL_FOUND).model_
    assert model.predict(BEYOND) == pytest.approx(LAWS[law](BEYOND[:, 0]), abs=1e-7)


@pytest.mark.parametrize("law", LAWS)
def test_a_switch_is_found_under_noise(law):
    y = LAWS[law](X[:, 0]) + 0.05 * NOISE
    model = fit(X, y, **STEP, generations=150, population_size=512).model_
    assert model.predict(BEYOND) == pytest.approx(LAWS[law](BEYOND[:, 0]), rel=0.03)


@pytest.mark.parametrize("seed", [7, 9])
def test_a_noisy_jump_is_a_step_and_no_steep_sigmoid(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 3, (400, 1))
    y = 4.2 - 3.1 * (x[:, 0] > -0.35) + 0.023 * rng.normal(size=400)
    formula = fit(x, y, **STEP, generations=150, population_size=512).model_.formula
    assert formula.count("step") == 1 and "exp" not in formula


def test_each_back_end_finds_a_jump(backend):
    rows = X[: 100 if is_emulated(backend) else None]
    assert fit(rows, LAWS["jump"](rows[:, 0]), backend, **STEP).model_.r2 > 1 - 1e-12


@pytest.mark.parametrize("loss", ["relative", "robust", "poisson", "abs(target - prediction)"])
def test_each_loss_places_a_threshold(loss):
    truth = 20 * LAWS["jump"](X[:, 0])
    y = RNG.poisson(truth) if loss == "poisson" else truth * (1 + 0.05 * NOISE)
    assert fit(X, y, loss=loss, **STEP, generations=30).predict(X) == pytest.approx(truth, rel=0.06)


def test_a_templates_threshold_is_fitted_and_has_no_standard_error():
    y = LAWS["jump"](X[:, 0]) + 0.2 * NOISE
    found = fit(X, y, template="low + rise*step(x0 - place)").model_.parameters
    assert X[X[:, 0] < 0.7, 0].max() <= found["place"].value < X[X[:, 0] > 0.7, 0].min()
    assert abs(found["rise"].value - 2.5) < 3 * found["rise"].error < 0.1
    assert not np.isfinite(found["place"].error)


def test_the_users_own_step_wins(tmp_path):
    y = 2 * np.tanh(5 * X[:, 0])
    model = fit(X, y, operators=["add", "mul", "step(u) = tanh(5*u)"], **UNTIL_FOUND).model_
    model.save(tmp_path / "model.json")
    assert "step(x0)" in model.formula
    assert load(tmp_path / "model.json").predict(X) == pytest.approx(y)
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 5


def test_a_step_is_zero_at_its_threshold_and_passes_on_a_nan():
    found = model_of("step(log(a))", ["a"]).predict([[0.5], [1], [2], [-1]])
    np.testing.assert_array_equal(found, [0, 0, 1, np.nan])


def test_format_version_4_loads_whole():
    model = load(FIXTURES / "model-v4.json")
    assert model.predict([[0.5, 0], [0.9, 0]]) == pytest.approx([1.5, 4])
