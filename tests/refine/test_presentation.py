"""Formulas are handed over as a person writes them."""

import numpy as np
import pytest
from helpers import fit, model_of

from gpusr import Population, load
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.expression.formula import with_parameters
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.expression.tidying import tidy
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.structures.free import FreeStructure

NAMES = ["x0", "x1"]
X = np.random.default_rng(0).uniform(1, 4, (80, 2))


def handed_over(formula, noise=0.0, **options):
    """What becomes of a candidate for its own outputs, with no search and no simplification."""
    program = parse(formula, NAMES)
    errors = noise * np.random.default_rng(1).normal(size=len(X))
    data, spec = Dataset.read(X, evaluate(program, X) + errors), spec_of(Options(**options))
    pipeline = Pipeline(data, data, structure := FreeStructure(data, spec))
    pipeline.archive.add(pipeline.fitter.scored(structure.assembled([with_parameters(program)])))
    return pipeline.results(bool).chosen.text()


@pytest.mark.parametrize(
    ("formula", "familiar"),
    [
        ("-1.0*x0", "-x0"),
        ("x0*x0", "x0**2"),
        ("sqrt(x0 + -0.19)", "sqrt(x0 - 0.19)"),
        ("x1*x0**1.0", "x0*x1"),
        ("1665.0**log(x0)", "x0**7.417580402414544"),
        ("((x0 + x1 - 1.3)**2)**0.25", "sqrt(x0 + x1 - 1.3)"),
        ("((x0 - 5.5)**2)**0.25", "sqrt(5.5 - x0)"),
        ("((x0 - 2.5)**2)**0.25", "sqrt(abs(x0 - 2.5))"),
        (f"{float(np.exp(-1))}**x0", "exp(-x0)"),
        (f"3*{float(np.exp(-0.37))}**(x0/x1)", "3.0*exp(-0.37*x0/x1)"),
        ("x1/exp(x0)**x0", "x1*exp(-x0**2)"),
        (f"2.5/{1 / 3.5}**x0", "2.5*3.5**x0"),
        (f"100*exp({float(np.log(1.05))}*x0)", "100.0*1.05**x0"),
        ("10.0**x0", "10.0**x0"),
        ("0.5**x0", "0.5**x0"),
    ],
)
def test_the_familiar_form_is_preferred(formula, familiar):
    assert handed_over(formula) == familiar


def test_under_noise_a_decay_is_an_exponential():
    assert handed_over("0.375**x0", noise=1e-3).startswith("exp(-0.98")
    assert handed_over("2.0**x0", noise=1e-3) == "2.0**x0"


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("((x0 - 2.5)**2)**0.25", {"operators": ["default", "abs"]}, "sqrt(abs(x0 - 2.5))"),
        ("x0*x0", {"operators": ["add", "mul"]}, "x0*x0"),
        ("-1.0*x0", {"operators": ["add", "mul"]}, "-1.0*x0"),
        ("0.123456789**x0", {"operators": ["mul", "pow"]}, "0.123456789**x0"),
        ("0.123456789**x0", {"max_size": 3}, "0.123456789**x0"),
        ("0.123456789**x0", {"operator_costs": {"exp": 3}}, "0.123456789**x0"),
        ("x0*x0", {"operator_costs": {"square": 5, "pow": 5}}, "x0*x0"),
    ],
)
def test_the_users_rules_still_hold(formula, options, expected):
    assert handed_over(formula, **options) == expected


def test_tidying_keeps_every_value():
    population = Population.random(2000, NAMES, operators=BY_NAME, max_size=9, seed=0)
    rng, changed = np.random.default_rng(0), 0
    for program in population._tensors.programs():
        program = tuple(
            node._replace(operand=rng.choice([-1, 1, 2, -2.5, 0.5, 0.25]).item())
            if node.name == "constant"
            else node
            for node in program
        )
        tidier, expected = tidy(program, BY_NAME), evaluate(program, X)
        if np.isfinite(expected).all():
            np.testing.assert_allclose(evaluate(tidier, X), expected, rtol=1e-7, atol=1e-12)
        assert len(tidier) <= len(program) and tidy(tidier, BY_NAME) == tidier
        assert {node.name for node in tidy(program, ())} <= {node.name for node in program}
        changed += tidier != program
    assert changed > 50


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_fit_finds_a_decay_as_it_is_written(noise):
    y = np.exp(-X[:, 0])
    y += noise * y.std() * np.random.default_rng(1).normal(size=len(y))
    assert fit(X, y, generations=40).model_.formula == "exp(-x0)"


def test_gp_and_stored_models_are_not_rewritten(tmp_path):
    gp = fit(X, X[:, 0] ** 2, strategy="gp", operators=["add", "mul"], scaling="none")
    assert gp.model_.formula == "x0*x0"
    model_of(text := "-1.0*x0*x0 + -2.19 + x1**1.0", NAMES).save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").formula == text
