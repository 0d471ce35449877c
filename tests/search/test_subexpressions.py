"""A product that the front uses again and again becomes a variable of the search."""

import numpy as np
import pytest
from helpers import columns

from gpusr import SymbolicRegressor
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search.checkpoint import Checkpoint
from gpusr.search.islands.variable_choice import as_variables
from gpusr.search.islands.worker import IslandWorker, Problem
from gpusr.search.seeds import Seeds
from gpusr.spec.likelihoods.base import Noise

pytestmark = pytest.mark.slow

NAMES = ["a", "b", "c", "d"]
X = np.random.default_rng(0).uniform(1, 3, (200, 4))
U = X[:, 0] * X[:, 1] / X[:, 2]


def subexpression(*front, rows=X, **options):
    spec = spec_of(Options(feature_scaling="none", **options))
    seeds = Seeds(spec, NAMES, spec.variables(Dataset.read(rows, U)))
    return seeds.subexpression([parse(formula, NAMES) for formula in front])


@pytest.mark.parametrize(
    ("front", "product"),
    [
        (["d*exp(0.3*a*b/c)", "d*sin(1.7*a*b/c)/(a*b/c + 4.1)"], "a*b/c"),
        (["exp((a*b/c)**1.03)", "log((a*b/c)**2 + 1)", "1/(c/(a*b) + 0.7)"], "a*b/c"),
        (["log(a*b + 0.37*c)", "exp(a*b/c)", "cos(a*b/c)"], "a*b/c"),
        (["cos(0.31*d*(a - 1.001*b))", "sin(d*(a - b))*cos(2.2*d*(a - b))"], "d*(a - b)"),
    ],
)
def test_a_product_is_recognised_under_any_coefficient_and_power(front, product):
    assert evaluate(subexpression(*front), X) == pytest.approx(evaluate(parse(product, NAMES), X))


@pytest.mark.parametrize("product", ["a*b", "d*(a - 1.37*b)", "a*b/(c - 2)", "a**1.3*b/c"])
def test_none_is_taken_that_is_small_or_has_a_fitted_number_or_a_pole(product):
    assert subexpression(*(f"{name}({product})" for name in ("sin", "cos", "exp"))) is None


def test_none_is_taken_that_is_rare_or_that_the_constraints_or_float32_may_not_hold():
    front = ["sin(a*b/c)", "cos(a*b/c)", "log(a*b/c + 2)"]
    assert subexpression(*front)
    assert subexpression(*front[:2]) is None
    assert subexpression(*front, max_size=20) is None
    assert subexpression(*front, operator_costs={"div": 3}) is None
    assert subexpression(*front, rows=X * [1e10, 1e10, 1, 1]) is None


def test_proposals_have_it_written_out(backend):
    y, ranges = np.exp(0.3 * U) + X[:, 3], columns(X.min(axis=0), X.max(axis=0))
    problem = Problem(spec_of(Options(max_size=9)), Dataset.read(X, y), ranges, 64)
    worker = IslandWorker(choose_backend(backend), problem)
    worker.start(Noise.even(len(y)), 0, (*as_variables([3]), parse("a*b/c", NAMES)))
    worker._immigrants.append(parse("exp(0.25*u) + d", ["d", "u"]))
    best = min(
        worker.advance(64, is_rough=False).proposals,
        key=lambda each: np.abs(evaluate(each.formula, X) - y).max(),
    )
    assert evaluate(best.formula, X) == pytest.approx(y, rel=1e-4)
    assert best.evolved is None


def test_a_search_with_one_resumes_from_its_checkpoint_as_if_it_had_not_stopped(tmp_path):
    y, path = X[:, 3] * np.arctan(0.7 * U), tmp_path / "search.zip"

    def fit(generations, **options):
        options |= {"generations": generations, "backend": "cpu", "random_state": 0}
        return [each.formula for each in SymbolicRegressor(**options).fit(X, y).front_]

    fit(70, checkpoint=path)
    assert Checkpoint(path).read().state["subexpressions"]
    assert fit(100, checkpoint=path) == fit(100)
