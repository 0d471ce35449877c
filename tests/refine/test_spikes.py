"""What a formula pays for reaching single rows."""

from functools import partial

import numpy as np
import pytest
from helpers import columns

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.refine.description import DescriptionLength
from gpusr.refine.guards.spikes import SpikeDetector
from gpusr.spec.likelihoods.gaussian import Gaussian

X = columns(np.arange(1.0, 61))


def objective_of(formula):
    program = parse(formula, ["x"])
    y = evaluate(program, X) + np.random.default_rng(0).normal(0, 0.1, len(X))
    return program, Gaussian(Dataset.read(X, y))


@pytest.mark.parametrize(
    ("formula", "has_spike"),
    [
        ("x + 500*exp(-30*(x - 20.1)**2)", True),
        ("x + 9e4*exp(-30*(x - 20.45)**2)", True),
        ("x + 500*exp(-0.05*(x - 20.1)**2)", False),
        ("50*sin(2.1*x)", False),
        ("1e-20*exp(0.9*x)", False),
    ],
)
def test_a_spike_rests_on_one_row(formula, has_spike):
    program, objective = objective_of(formula)
    assert SpikeDetector(objective).has_spike(program) == has_spike


def test_an_alias_costs_the_digits_of_its_higher_frequency():
    (low, objective), (high, _) = (objective_of(f"sin({w}*x)") for w in (0.47, 0.47 + 2 * np.pi))
    spec = spec_of(Options())
    lengths = DescriptionLength(objective, spec.constraints, spec.variables(objective.data))
    cost = partial(lengths.precision_cost, has_pole=False)
    assert cost(high, 0.1) - cost(low, 0.1) == pytest.approx(np.log(1 + 2 * np.pi / 0.47))


@pytest.mark.parametrize(
    ("formula", "explodes"),
    [
        ("x + 40/x**9", True),
        ("x + 1e-50*exp(2*x)", True),
        ("x + 9e4*(1 - tanh(30*(x - 20.5)**2))", True),
        ("x + 40/x", False),
        ("x + 40*log(x)", False),
        ("1e-4*x**4", False),
    ],
)
def test_a_formula_may_explode_between_or_just_outside_the_rows(formula, explodes):
    program, objective = objective_of(formula)
    assert SpikeDetector(objective).explodes(program) == explodes


def test_only_a_rough_fit_pays_for_exploding():
    program, objective = objective_of("1e-50*exp(2*x) + x")
    spec = spec_of(Options())
    lengths = DescriptionLength(objective, spec.constraints, spec.variables(objective.data))
    rough, close = objective.baseline_loss / 2, objective.exact_loss
    assert lengths.precision_cost(program, rough, False) == abs(objective.misfit(rough))
    assert lengths.precision_cost(program, close, False) == 0
