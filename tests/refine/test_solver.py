"""The one solver, against SciPy and against answers in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize

from gpusr.api.options import Options
from gpusr.api.resolving import loss_of
from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.parsing import parse
from gpusr.refine.fitting.linearisation import Grouping, Linearisation
from gpusr.refine.fitting.sharing import price_groups, with_best_sharing
from gpusr.refine.fitting.solver import FULLY, Solver

RNG = np.random.default_rng(0)
x, NOISE, GROUPS = RNG.uniform(0, 4, 121), RNG.normal(size=121), np.arange(121) % 3
HEIGHTS = np.array([2.0, 3.5, 6.1])


def formula(text):
    return Formula.of(with_parameters(parse(text, ["x"], operators=["step"])), 1)


def solver(y, loss="squared", groups=None, weights=None):
    rows = replace(Dataset.read(x[:, None], y, weights), groups=groups)
    return Solver(loss_of(Options(loss=loss, template="a*x")).on(rows))


def solved(text, y, **options):
    solution = solver(y, **options).solve(formula(text), FULLY)
    assert solution.has_converged
    return solution.formula.values[0]


def test_weighted_least_squares_agrees_with_scipy():
    y, weights = 5 * np.exp(-0.7 * x) + NOISE / 10, 1 + x
    expected = least_squares(
        lambda p: (p[0] * np.exp(p[1] * x) - y) * np.sqrt(weights), [1, 0], xtol=1e-14, ftol=1e-14
    )
    assert solved("1.13*exp(0.013*x)", y, weights=weights) == pytest.approx(expected.x, rel=1e-7)


@pytest.mark.parametrize(
    ("loss", "of_row"),
    [("poisson", lambda y, m: m - y * np.log(m)), ("gamma", lambda y, m: y / m + np.log(m))],
)
def test_other_likelihoods_reach_their_maximum(loss, of_row):
    y = np.random.default_rng(1).poisson(20 + 9 * x) + 0.0
    expected = minimize(lambda p: of_row(y, p[0] * x + p[1]).sum(), [9, 20], tol=1e-12)
    assert solved("1.13*x + 3.77", y, loss=loss) == pytest.approx(expected.x, rel=1e-4)


def test_a_loss_with_a_kink_gives_the_median():
    loss = "abs(target - prediction)"
    assert solved("3.77", NOISE, loss=loss) == pytest.approx([np.median(NOISE)], abs=1e-4)


def test_a_parameter_stops_at_the_end_of_its_range():
    start = replace(formula("0.13*x + 0.77"), ranges=np.array([[0, 1], [-np.inf, np.inf]]))
    values = solver(2 * x).solve(start, FULLY).formula.values[0]
    assert values == pytest.approx([1, x.mean()])


def test_a_threshold_is_placed_in_its_gap():
    height, threshold = solved("0.77*step(x - 0.53)", 3.0 * (x > 2.6))
    assert height == pytest.approx(3) and x[x < 2.6].max() < threshold < x[x > 2.6].min()


def test_an_undefined_formula_has_an_infinite_excess():
    assert solver(x).solve(formula("log(x - 9.13)"), FULLY).excess == np.inf


def test_groups_are_fitted_with_a_shared_rate():
    y = HEIGHTS[GROUPS] * np.exp(-0.7 * x) + NOISE / 50
    start = formula("1.13*exp(0.013*x)").for_groups(3).with_sharing(np.array([True, False]))
    values = solver(y, groups=GROUPS).solve(start, FULLY).formula.values
    expected = least_squares(lambda p: p[GROUPS] * np.exp(p[3] * x) - y, [1, 1, 1, 0], xtol=1e-14)
    assert [*values[:, 0], values[0, 1]] == pytest.approx(expected.x, rel=1e-6)


@pytest.mark.parametrize("varies", [[False, False], [True, True], [False, True]])
def test_the_sharing_is_found_from_any_other(varies):
    own = solver(HEIGHTS[GROUPS] * np.exp(-0.7 * x) + NOISE / 50, groups=GROUPS)
    start = formula("1.13*exp(0.013*x)").for_groups(3).with_sharing(np.array(varies))
    fit = with_best_sharing(own, price_groups(own, own.solve(start, FULLY)), {})
    assert fit.formula.varies.tolist() == [True, False]


@pytest.mark.parametrize("count", [3, 300])
def test_a_step_by_groups_is_that_of_the_dense_problem(count):
    groups, table = (
        np.arange(count * 5) % count,
        np.random.default_rng(2).normal(size=(count * 5, 3)),
    )
    triangles = Grouping(groups, len(groups)).triangles(table.__getitem__, 3)
    moves = Linearisation(triangles, np.array([True, False])).step(1e-9).moves
    dense = np.column_stack([np.eye(count)[groups] * table[:, :1], table[:, 1]])
    assert [*moves[:, 0], moves[0, 1]] == pytest.approx(np.linalg.lstsq(dense, table[:, 2])[0])
