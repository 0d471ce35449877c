"""The float64 check that tells a formula from rounding noise."""

import numpy as np
import pytest
from helpers import STEPS, columns

from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.refine.verification import Verifier
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.gaussian import Gaussian

X = columns(STEPS)
NOISE = np.random.default_rng(0).normal(size=50)


def scaled_and_scored(formula, y):
    verifier = Verifier(Gaussian(Dataset.read(X, y)))
    scored = verifier.scale_and_score(parse(formula, ["x0"]), Form())
    return scored and verifier.record(scored.program)


@pytest.mark.parametrize(
    "formula",
    [
        "(x0 + 1e8) - x0",
        "x0/x0",
        "sin(x0)**2 + cos(x0)**2",
        "sin(x0)**2 + cos(x0)**2 - 1",
        "exp(log(x0)) - x0",
        "sin(1e20*x0)",
    ],
)
def test_rounding_noise_never_becomes_a_model(formula):
    assert scaled_and_scored(formula, NOISE) is None


@pytest.mark.parametrize(
    "formula", ["1e9 + x0", "x0 + sqrt(sin(x0) - sin(x0))", "x0 + acos(x0/x0)", "1e-200*x0"]
)
def test_honest_programs_are_not_taken_for_noise(formula):
    record = scaled_and_scored(formula, STEPS)
    assert record.r2 > 1 - 1e-12
