"""The recipe of section 2.3 of Keijzer's paper."""

import numpy as np
import pytest
from helpers import STEPS, assert_statistics, columns, fit, predict, score

from gpusr import Evaluator, InputError

FORMULAS = ["x0", "x0*x1", "sin(x0) - 3*x1", "1000 + x1/x0"]


@pytest.mark.parametrize("rows", [3, 130, 5000])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_statistics_match_their_definitions(every_build, dtype, rows, weighted):
    rng = np.random.default_rng(rows)
    X, weights = rng.uniform(1, 5, (rows, 2)), rng.uniform(0.1, 1, rows) if weighted else None
    y = X[:, 0] + rng.normal(size=rows)
    options = {"backend": every_build, "dtype": dtype}
    scores = score(FORMULAS, X, y, sample_weight=weights, recipe="keijzer", **options)
    for index, outputs in enumerate(predict(FORMULAS, X, **options)):
        tolerance = 1e-3 if dtype == "float32" else 1e-9
        assert_statistics(scores, index, outputs, y, weights, tolerance=tolerance)


def test_the_guard_takes_outputs_outside_its_bounds_for_constants(backend, dtype):
    formulas = ["1e-8*x0", "1e-6*x0", "1e6*x0", "1e8*x0", "x0 - x0", "log(x0 - 2)"]
    options = {"backend": backend, "dtype": dtype}
    scores = score(formulas, columns(STEPS), STEPS, recipe="keijzer", **options)
    np.testing.assert_allclose(scores.correlation, [0, 1, 1, 0, 0, np.nan], atol=1e-6)
    np.testing.assert_allclose(scores.scaled_mse[[0, 3, 4]], STEPS.var())
    assert scores.valid.tolist() == [True] * 5 + [False]
    assert score(formulas, columns(STEPS), STEPS, **options).correlation[0] == pytest.approx(1)


def test_rows_are_sorted_by_the_size_of_the_standardised_target():
    y = np.random.default_rng(0).normal(7, 1, 50)
    scorer = Evaluator(columns(STEPS), y, backend="cpu", recipe="keijzer")._scorer
    targets = scorer.table.arguments["table"][:, 0].ravel()[:50]
    np.testing.assert_allclose(np.abs(targets), np.sort(np.abs(y - y.mean())) / y.std(), rtol=1e-6)


@pytest.mark.parametrize("scaling", ["linear", "none"])
def test_a_search_can_use_it(backend, scaling):
    X = np.random.default_rng(0).uniform(1, 5, (100, 2))
    options = {"recipe": "keijzer", "scaling": scaling, "population_size": 300}
    assert str(fit(X, X[:, 0] * X[:, 1], backend, **options).model_) in ("x0*x1", "x1*x0")


def test_it_needs_an_intercept_and_a_known_name():
    with pytest.raises(InputError, match="needs fit_intercept"):
        fit(columns(STEPS), STEPS, recipe="keijzer", fit_intercept=False)
    with pytest.raises(InputError, match="did you mean 'keijzer'"):
        Evaluator(columns(STEPS), STEPS, recipe="keizer")
