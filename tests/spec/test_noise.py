"""The parts of the noise model, against dense linear algebra and quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

from gpusr.data.dataset import Dataset
from gpusr.spec.likelihoods import dependence
from gpusr.spec.likelihoods.dependence import FILE_ORDER, SETTINGS, dependence_in
from gpusr.spec.likelihoods.names import LOSSES
from gpusr.spec.likelihoods.noise import deviance_residuals


def rows_of(X, y):
    return Dataset.read(np.reshape(X, (len(y), -1)), y)


def series(rng):
    x = rng.permutation(25).astype(float)
    matrices = [(1 - gap) ** np.abs(x - x[:, None]) for gap in dependence._GAPS]
    return dependence_in(rows_of(x, rng.normal(size=25)), 0), matrices


def replicates(rng):
    x = rng.integers(8, size=25).astype(float)
    matrices = [(np.eye(25) + r * (x == x[:, None])) / (1 + r) for r in dependence._RATIOS[:25]]
    return dependence_in(rows_of(x, rng.normal(size=25)), SETTINGS), matrices


@pytest.mark.parametrize("kind", [series, replicates])
def test_a_model_of_dependence_is_its_correlation_matrices(rng, kind):
    (model, matrices), residuals, table = kind(rng), rng.normal(size=25), rng.normal(size=(25, 3))
    residuals -= residuals.mean()
    variances = model.posterior(residuals, (1, 1)).variances
    for place, matrix in enumerate(matrices):
        inverse, weights = np.linalg.inv(matrix), 1.0 * (np.arange(len(variances)) == place)
        assert variances[place] == pytest.approx(
            residuals @ inverse @ residuals / sum(residuals**2)
        )
        assert model.log_determinants[place] == pytest.approx(np.linalg.slogdet(matrix)[1])
        assert model.precisions[place] == pytest.approx(inverse.sum() / 25)
        assert model.covariance(table, weights) == pytest.approx(table.T @ matrix @ table)


@pytest.mark.parametrize("kind", [series, replicates])
def test_independent_errors_are_seldom_taken_for_dependent_ones(rng, kind):
    model, _ = kind(rng)
    assert sum(model.posterior(rng.normal(size=25), (0, 0)).log_odds > 0 for _ in range(400)) < 20


def test_errors_are_less_likely_to_follow_a_column_of_uneven_steps(rng):
    x, residuals = rng.uniform(0, 10, 40), rng.normal(size=40)
    ranks = x.argsort().argsort().astype(float)
    even, uneven = (dependence_in(rows_of(column, residuals), 0) for column in (ranks, x))
    odds = [model.posterior(residuals, (2, 2)).log_odds for model in (even, uneven)]
    assert odds[0] > odds[1] + 3


def test_the_order_of_the_rows_counts_only_where_it_can_be_one_in_time(rng):
    X, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    assert dependence_in(rows_of(X, y), FILE_ORDER)
    assert not dependence_in(rows_of(X, np.sort(y)), FILE_ORDER)
    X[:, 0] = np.arange(50) // 5
    assert not dependence_in(rows_of(X, y), FILE_ORDER) and not dependence_in(rows_of(X, y), 0)
    in_groups = replace(rows_of(np.arange(50) % 10, y), groups=np.arange(50) // 10)
    assert dependence_in(in_groups, 0)


@pytest.mark.parametrize(("y", "mean"), [(5, 5.001), (5, 1), (0.01, 30), (-2, 3), (0, 0.4)])
@pytest.mark.parametrize("floor", [1e-3, 1.0])
def test_a_deviance_residual_is_the_root_of_its_integral(y, mean, floor):
    deviance = 2 * quad(lambda t: (y - t) / (t * t + floor**2), mean, y, points=[0], limit=200)[0]
    (residual,) = deviance_residuals(np.array([y], float), np.array([mean], float), floor)
    assert residual == pytest.approx(np.sign(y - mean) * np.sqrt(deviance), rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "are_outliers"),
    [
        ([3, 41, 77, 120, 160], True),
        ([199], True),
        (range(80, 85), False),
        (range(197, 200), False),
    ],
)
def test_rows_that_lie_together_are_no_outliers(rng, rows, are_outliers):
    x = np.arange(200.0)
    y = x + rng.normal(size=200)
    y[rows] += rng.uniform(20, 40, len(rows))
    order = rng.permutation(200)
    noise = LOSSES["auto"].on(rows_of(x[order], y[order])).noise_of(x[order])
    assert sorted(order[noise.outliers]) == ([*rows] if are_outliers else [])
