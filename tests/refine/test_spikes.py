"""What a formula pays for reaching single rows."""

from functools import partial

import numpy as np
import pytest
from helpers import columns

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.refine.description import DescriptionLength
from gpusr.refine.guards.spikes import SpikeDetector
from gpusr.refine.structures.free import FreeStructure
from gpusr.spec.likelihoods.gaussian import Gaussian

X = columns(np.arange(1.0, 61))


def likelihood_of(formula):
    program = parse(formula, ["x"])
    y = evaluate(program, X) + np.random.default_rng(0).normal(0, 0.1, len(X))
    return Formula.of(program, 1, [program]), Gaussian(Dataset.read(X, y))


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
    program, likelihood = likelihood_of(formula)
    assert SpikeDetector(likelihood).has_spike(program) == has_spike


def test_an_alias_costs_the_digits_of_its_higher_frequency():
    (low, likelihood), (high, _) = (likelihood_of(f"sin({w}*x)") for w in (0.47, 0.47 + 2 * np.pi))
    spec = spec_of(Options())
    lengths = DescriptionLength(likelihood, FreeStructure(likelihood.data, spec))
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
    program, likelihood = likelihood_of(formula)
    assert SpikeDetector(likelihood).explodes(program) == explodes


def test_only_a_rough_fit_pays_for_exploding():
    program, likelihood = likelihood_of("1e-50*exp(2*x) + x")
    spec = spec_of(Options())
    lengths = DescriptionLength(likelihood, FreeStructure(likelihood.data, spec))
    rough, close = likelihood.baseline_loss / 2, likelihood.exact_loss
    assert lengths.precision_cost(program, rough, False) == abs(
        likelihood.negative_log_likelihood(rough)
    )
    assert lengths.precision_cost(program, close, False) == 0


def test_a_negligible_constant_is_no_needle_where_the_target_is_zero():
    X = np.linspace(1, 5, 50)[:, None]
    detector = SpikeDetector(Gaussian(Dataset.read(X, np.log(X[:, 0]))))
    assert not detector.has_needle(Formula.of(parse("log(x) + 2.5e-16", ["x"]), 1))
