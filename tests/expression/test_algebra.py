"""Normal forms, their programs, and the rewritings and snaps of simplification."""

import math
from contextlib import suppress

import numpy as np
import pytest
from helpers import ALL_OPERATORS, well_conditioned
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Population
from gpusr.expression.algebra import AlgebraError, normal_form, variable
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.expression.rewriting import everywhere
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.refine.rules.neighbours import compact, prunings, rewritings, snap_all
from gpusr.search.advisers.rationals import ratios_of_polynomials

NAMES = ["a", "b", "s"]
VARIABLES = [variable(0, True), variable(1, True), variable(2, False)]
X = np.random.default_rng(0).uniform([0.1, 0.1, -2], 2, (400, 3))
BUILDER = ProgramBuilder(ALL_OPERATORS)
ALGEBRAIC = ["add", "sub", "mul", "div", "square", "sqrt", "exp", "log", "cos"]


def form(formula):
    return normal_form(parse(formula, NAMES), VARIABLES)


def built(value, builder=BUILDER):
    return builder.build(value, 0, False)[0]


def tame_programs(operators, seed):
    """Random programs that are finite and well conditioned on X, with their normal forms."""
    population = Population.random(60, NAMES, operators=operators, max_size=17, seed=seed)
    for program in population._tensors.programs():
        with np.errstate(all="ignore"), suppress(AlgebraError):
            if well_conditioned(program, X[:40]).all():
                yield program, evaluate(program, X[:40]), normal_form(program, VARIABLES)


def assert_outputs(program, outputs):
    """A rewritten form may overflow or cancel, which its score then shows. It is never wrong."""
    is_wrong = abs(evaluate(program, X[:40]) - outputs) > 1e-6 * (1 + np.abs(outputs).max())
    assert not (is_wrong.any() and well_conditioned(program, X[:40])[is_wrong].any()), program


@given(st.sets(st.sampled_from(ALL_OPERATORS), min_size=2, max_size=9), st.integers(0, 2**32))
def test_a_normal_form_is_the_same_function_in_the_same_operators(operators, seed):
    for _, outputs, value in tame_programs(list(operators), seed):
        for for_search in (False, True):
            with suppress(AlgebraError):
                program = built(value, ProgramBuilder(operators, for_search=for_search))
                assert {node.name for node in program} <= {*operators, "constant", "variable"}
                assert_outputs(program, outputs)


@given(st.integers(0, 2**32))
def test_rewritings_keep_the_function(seed):
    for _, outputs, value in tame_programs(ALGEBRAIC, seed):
        for rewritten in everywhere(rewritings, value):
            assert_outputs(built(rewritten), outputs)


def test_a_rule_that_overflows_spares_the_other_places():
    steps = everywhere(rewritings, form("cos(1/(1/(s + 1e200) + 1e200)) + sin(a*b + a*s)"))
    assert [*steps]


@pytest.mark.parametrize(
    ("formula", "simple"),
    [
        ("a*b/a + b - (b - 0*s)", "b"),
        ("sqrt(a**2)*sqrt(b)*sqrt(b)", "a*b"),
        ("exp(a + 2*log(b))/exp(a)", "b**2"),
        ("log(a*exp(s))", "s + log(a)"),
        ("sin(-s + pi/2)", "cos(s)"),
        ("(2*a + 2*b)/(a + b)", "2"),
        ("3*(2*a + 1) - 3", "6*a"),
        ("abs(a)*tanh(-s)", "-a*tanh(s)"),
        ("sinh(-s) + erf(1 - s)", "-sinh(s) - erf(s - 1)"),
        ("abs(cosh(1 - s))", "cosh(s - 1)"),
        ("abs(sinh(a)*erf(b))", "sinh(a)*erf(b)"),
        ("log10(1000*a**2)", "3 + 2*log10(a)"),
    ],
)
def test_equal_formulas_have_one_normal_form(formula, simple):
    assert form(formula) == form(simple)


@pytest.mark.parametrize("formula", ["sqrt(s**2)", "log(s**2)", "(s**2)**1.5", "sqrt(s*(s + 0*a))"])
def test_the_sign_of_a_variable_is_never_assumed(formula):
    np.testing.assert_allclose(
        evaluate(built(form(formula)), X), evaluate(parse(formula, NAMES), X)
    )


@pytest.mark.parametrize(
    ("formula", "size"),
    [("a*b + a*s + a**2", 7), ("a**2 + 6*a + 9", 4), ("2*log(a) + 2*log(b)", 6)],
)
def test_rewriting_finds_a_short_form(formula, size):
    assert len(built(compact(form(formula), lambda each: len(built(each))))) == size


def test_pruning_reaches_every_depth():
    pruned = set(everywhere(prunings, form("a*sin(b + s + 0.01) + 3")))
    assert {form("a*sin(b + s) + 3"), form("a*sin(b + s + 0.01)"), form("a + 3")} <= pruned


@pytest.mark.parametrize(
    "number", [1, -7, 0.5, 2 / 3, -3 / 2, math.pi, 2 * math.pi, 1 / (4 * math.pi), math.sqrt(2)]
)
def test_numbers_snap_to_simple_ones(number):
    assert simplest_near(number * 1.0004, 1e-3)[0] == number
    assert simple_cost(number * 1.0004) is None


def test_an_exponent_snaps_only_to_a_fraction():
    snapped = snap_all(form("3.1415*a**3.1415*b**0.50001"), 1e-4)
    assert snapped == form("pi*a**3.1415*sqrt(b)")


@pytest.mark.parametrize(
    "formula",
    ["s**5 - 3*s**2 + 0.7", "(a + 2.5*s)/(1 + a*b + s**2)", "1/a + 1/(b + 3)", "1e-9*a*b/(a + b)"],
)
def test_a_ratio_of_polynomials_is_solved_for(formula):
    program = parse(formula, NAMES)
    found = built(ratios_of_polynomials(X, evaluate(program, X), VARIABLES)[0])
    np.testing.assert_allclose(evaluate(found, 3 * X), evaluate(program, 3 * X), rtol=1e-8)


@pytest.mark.parametrize("y", [np.exp(X[:, 0]), np.sin(X.sum(axis=1)), np.cos(1e6 * X[:, 0])])
def test_other_functions_are_not_taken_for_ratios(y):
    assert not ratios_of_polynomials(X, y, VARIABLES)


@pytest.mark.parametrize(
    "formula",
    [
        "2*b*cos(1.3*a - 0.6)**2 - b",
        "3 - sin(a*s)**2*6",
        "0.7*b*sin(2.3*a) - 1.9*b*cos(2.3*a + 0.1)",
        "exp(sin(a - s + 0.2) + 4*sin(a - s))",
    ],
)
def test_waves_of_one_frequency_become_one(formula):
    program = parse(formula, NAMES)
    form = compact(normal_form(program, VARIABLES), lambda f: len(BUILDER.build(f, 0, False)[0]))
    shorter = BUILDER.build(form, 0, False)[0]
    np.testing.assert_allclose(evaluate(shorter, X), evaluate(program, X), atol=1e-11)
    assert [name for name, _ in shorter if name in ("sin", "cos", "square")] in (["sin"], ["cos"])


def test_a_ratio_is_solved_for_though_high_powers_overflow():
    x = np.linspace(70, 210, 450)[:, None]
    found = built(ratios_of_polynomials(x, 9000 / (x[:, 0] + 210), VARIABLES[:1])[0])
    assert evaluate(found, x) == pytest.approx(9000 / (x[:, 0] + 210))


def test_terms_may_cancel_once_their_common_factor_is_taken_out():
    a, b = variable(0, False), variable(1, False)
    form = normal_form(parse("(a*(b + 1) - a*b)*b", "ab"), [a, b])
    assert form == normal_form(parse("a*b", "ab"), [a, b])
