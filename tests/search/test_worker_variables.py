"""A worker whose variables are expressions of the columns."""

import numpy as np
import pytest
from helpers import columns

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search.advisers.base import as_variables
from gpusr.search.islands.problem import Problem
from gpusr.search.islands.worker import IslandWorker
from gpusr.spec.likelihoods.base import Noise

pytestmark = pytest.mark.slow

NAMES = ["a", "b", "c", "d"]
X = np.random.default_rng(0).uniform(1, 3, (200, 4))
U = X[:, 0] * X[:, 1] / X[:, 2]


def test_proposals_have_each_variable_written_out(backend):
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
