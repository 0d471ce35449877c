"""The end of a fit on a table so long that most of the front is fitted to a sample."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import fit
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from gpusr import Population
from gpusr.data.dataset import Dataset
from gpusr.expression import reference
from gpusr.expression.operators import BY_NAME
from gpusr.refine.finishing import records
from gpusr.search.budget import Budget

pytestmark = pytest.mark.slow

ROWS = 120_000
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (ROWS, 2))
NOISE = RNG.normal(size=ROWS)


def law(X, a, k, b):
    return a * np.exp(-k * X[:, 0]) + b * X[:, 1]


CLEAN = law(X, 31.7, 0.731, 1.37)
TARGETS = {
    "even": CLEAN + 0.3 * NOISE,
    "relative": CLEAN * np.exp(0.1 * NOISE),
    "outliers": CLEAN + 0.3 * NOISE + 40 * (RNG.random(ROWS) < 0.01),
}
OPTIONS = {"generations": 70, "population_size": None, "guesses": ["30*exp(-0.7*x0) + 1.3*x1"]}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(records, "SAMPLE_ROWS", 4096)


def parameters(model):
    values, errors = np.array([(each.value, each.error) for each in model.parameters.values()]).T
    order = np.argsort(values)
    return values[order], errors[order]


@pytest.mark.parametrize("kind", TARGETS)
def test_every_member_reports_the_errors_of_predict_on_any_threads(kind):
    y = TARGETS[kind]
    one, three = (fit(X, y, n_jobs=threads, **OPTIONS) for threads in (1, 3))
    assert [each.formula for each in one.front_] == [each.formula for each in three.front_]
    for model in one.front_:
        assert model.mse == pytest.approx(np.mean((model.predict(X) - y) ** 2), rel=1e-12)
    assert np.std(one.predict(X) / CLEAN) < 0.002


def test_the_choice_has_the_constants_and_errors_of_all_rows():
    expected, covariance = curve_fit(law, X, TARGETS["even"], (30, 0.7, 1.3))
    values, errors = parameters(fit(X, TARGETS["even"], **OPTIONS).model_)
    order = [1, 2, 0]
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance))[order], rtol=0.01)
    assert (np.abs(np.abs(values) - expected[order]) < 0.05 * errors).all()


def test_constants_from_the_sample_have_the_errors_of_the_sample(monkeypatch):
    options = OPTIONS | {"fit_intercept": False}
    whole = parameters(fit(X, TARGETS["even"], **options).model_)
    monkeypatch.setattr(Budget, "is_past_deadline", lambda self: True)
    values, errors = parameters(fit(X, TARGETS["even"], **options).model_)
    np.testing.assert_allclose(errors / whole[1], np.sqrt(ROWS / 4096), rtol=0.25)
    assert (np.abs(values - whole[0]) < 3 * errors).all()


@pytest.mark.parametrize("seed", [4, 6, 9, 10, 11, 12])
def test_a_law_whose_rows_reach_the_edge_of_its_domain_ends_as_it_does_without_a_sample(
    monkeypatch, seed
):
    rng = np.random.default_rng(seed)
    table = rng.uniform([1.3712, 1], 5, (60_000, 2))
    clean = 2.3 * np.sqrt(table[:, 0] - 1.3712) + 0.7 * table[:, 1]
    y = clean + rng.normal(0, 0.1, len(clean))
    options = {"generations": 3, "guesses": ["2.31*sqrt(x0 - 1.36) + 0.71*x1"]}
    sampled = fit(table, y, **options).model_
    monkeypatch.setattr(records, "SAMPLE_ROWS", len(y))
    whole = fit(table, y, **options).model_
    assert sampled.size == whole.size == 10 and sampled.mse == pytest.approx(whole.mse, rel=5e-5)


def test_counts_are_finished_on_a_sample_too(monkeypatch):
    counts, rows = np.random.default_rng(1).poisson(CLEAN), slice(40_000)
    fitted = fit(X[rows], counts[rows], loss="poisson", **OPTIONS | {"generations": 20})
    assert np.std(fitted.predict(X) / CLEAN) < 0.01
    for model in fitted.front_:
        error = np.mean((model.predict(X[rows]) - counts[rows]) ** 2)
        assert model.mse == pytest.approx(error, rel=1e-12)


@given(seed=st.integers(0, 10_000), threads=st.integers(1, 3))
def test_programs_evaluated_together_give_what_each_gives_alone(seed, threads):
    names = ["x0", "x1"]
    drawn = Population.random(12, names, operators=BY_NAME, max_size=7, seed=seed).formulas()
    formulas = [*drawn, *(f"({a}) - ({b})" for a, b in pairwise(drawn))]
    programs = Population.parse([*formulas, "1/(0.0*x0)", "1/(-0.0*x0)"], names)._tensors.programs()
    rows = X[: reference._BLOCK_ROWS + 100] - 2
    together = reference.evaluate_all(programs, rows, threads)
    for program, outputs in zip(programs, together, strict=True):
        np.testing.assert_array_equal(outputs[-300:], reference.evaluate(program, rows[-300:]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 128, 300])
def test_spans_hold_every_row(rows, order):
    table = np.asarray(X[:rows], order=order)
    spans = Dataset.read(table, NOISE[:rows]).spans()
    np.testing.assert_array_equal(spans.T, [table.min(axis=0), table.max(axis=0)])
