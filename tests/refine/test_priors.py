"""The prior over formulas, and the catalogue of named curves."""

import math
from itertools import product

import numpy as np
import pytest
import sympy
from helpers import fit
from scipy.integrate import quad
from scipy.stats import betaprime

from gpusr.expression.algebra import normal_form, variable
from gpusr.expression.parsing import parse
from gpusr.expression.program import Node, constant, variables_in
from gpusr.expression.traversal import top_level_parts
from gpusr.refine.priors.catalogue import curves_like, named_curves
from gpusr.refine.priors.forms import linear_cost
from gpusr.refine.priors.grammar import symbol_cost
from gpusr.refine.priors.numbers import Precision, fitted_cost, numbers_cost

OPERATORS = ("add", "sub", "mul", "div", "square", "sqrt", "exp", "log", "sin", "cos", "pow")


def like(text):
    program = parse(text, ["x", "z"])
    form = normal_form(program, [variable(0, True), variable(1, True)])
    return curves_like(form, variables_in(program))


def test_each_curve_has_a_start_for_each_nonlinear_parameter_and_a_factor_for_each_term():
    assert len({curve.name for curve in named_curves()}) == len(named_curves())
    for curve in named_curves():
        linear = [place for place, flag in enumerate(curve.template.are_linear) if flag]
        assert sorted([*linear, *curve.starts]) == [*range(len(curve.parameters))], curve.name
        assert len(top_level_parts(curve.template.program, ("add", "sub"))) == len(linear)


def test_each_curve_is_recognised_with_other_numbers(rng):
    for curve in (curve for curve in named_curves() if curve.weight):
        program = curve.template.filled(rng.uniform(0.3, 3, len(curve.parameters)).tolist())
        form = normal_form(program, [variable(0, True), variable(1, True)])
        assert (
            curves_like(form, variables_in(program))[len(curve.parameters)] >= 0.99 * curve.weight
        )


def test_a_curve_is_recognised_whatever_its_signs_and_the_order_of_its_columns():
    assert like("3.3 - 1.7*exp(0.4*x)") == like("0.9*exp(-2.6*z) + 7.1")
    assert like("2.3*z/(z + 0.7*x + 1.9)") == like("2.3*x/(x + 0.7*z + 1.9)") != {}
    assert not like("1.3*sin(exp(0.4*x))")


def test_a_curve_with_one_exponent_in_two_places_does_not_name_one_with_two():
    assert like("2.3*x**1.7/(x**1.7 + 0.61)").keys() == {3}
    assert not like("2.3*x**0.13/(x**1.7 + 0.61)")


def test_a_steep_exponent_costs_more():
    def cost(exponent):
        return numbers_cost(parse(f"1.8765*x**{exponent}", ["x"]), Precision(40, 3.0), parameters=2)

    assert cost(0.6123) == cost(3.2345) < cost(18.345) - 3


def test_the_probabilities_of_distinct_trees_add_up_to_no_more_than_one():
    trees = {1: {(constant(1.5),), (Node("variable", 0),)}}
    for size in range(2, 8):
        trees[size] = {
            (*tree, Node(name)) for tree in trees[size - 1] for name in ("exp", "square")
        }
        for first in range(1, size - 1):
            for left, right in product(trees[first], trees[size - 1 - first]):
                trees[size] |= {(*left, *right, Node(name)) for name in ("sub", "div")}
    operators = ("sub", "div", "exp", "square")
    total = sum(math.exp(-symbol_cost(t, 1, operators)) for each in trees.values() for t in each)
    assert 0.4 < total < 1


def test_a_function_costs_more_inside_another():
    def cost(text):
        return symbol_cost(parse(text, ["x"]), 1, OPERATORS)

    assert cost("sin(exp(x))") > cost("exp(x)*sin(x)")
    assert cost("sin(x + sin(x))") > cost("sin(x) + sin(x)") + 1


@pytest.mark.parametrize("columns", [1, 2, 9])
def test_the_subsets_of_the_linear_model_share_its_probability(columns):
    counts = range(1, columns + 1)
    total = sum(math.comb(columns, k) * math.exp(-linear_cost(k, columns)) for k in counts)
    assert total == pytest.approx(math.exp(-linear_cost(1, 1)))


@pytest.mark.parametrize(("rows", "count"), [(12, 1), (30, 4), (200, 7)])
def test_the_cost_of_fitted_numbers_is_that_of_the_g_prior(rows, count):
    gain, prior = 0.4, betaprime((rows - count - 1) / 2, 0.5)

    def bayes_factor(log_g):
        g = math.exp(log_g)
        logs = (rows - count) * math.log1p(g) - rows * math.log1p(g * math.exp(-2 * gain))
        return math.exp(logs / 2 + prior.logpdf(g) + log_g)

    # The prior's own factor, which is one more gain, is the same for all formulas that fit as well.
    expected = math.log(quad(bayes_factor, -10, 30, limit=200)[0]) + gain
    assert rows * gain - fitted_cost(gain, rows, count) == pytest.approx(expected, abs=0.15)


def test_a_name_does_not_pay_for_further_simple_numbers():
    def cost(text):
        return numbers_cost(parse(text, ["x"]), Precision(40, 3.0), parameters=2)

    assert cost("1.8765*log(x + 0.0213) + 3") > cost("1.8765*log(x) + 3.2341") + 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_catalogue_finds_a_curve_before_the_search_does(backend, rng):
    x = rng.uniform(0, 20, (30, 1))
    curve = 41 * np.exp(-5.2 * np.exp(-0.37 * x[:, 0]))
    y = curve + rng.normal(0, 0.05, 30)
    estimator = fit(x, y, generations=1, population_size=64, backend=backend)
    assert np.std(estimator.predict(x) - curve) < 0.05 and estimator.model_.size <= 10


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({"operators": ["add", "sub", "mul", "div"]}, lambda model: "exp" not in model.formula),
        # The slope and the intercept add up to four nodes.
        ({"max_size": 4}, lambda model: model.size <= 4 + 4),
        (
            {"max_nesting": {"exp": {"exp": 0}}},
            lambda model: not any(e.args[0].has(sympy.exp) for e in model.sympy().atoms(sympy.exp)),
        ),
    ],
)
def test_named_curves_keep_to_the_constraints(rng, options, is_allowed):
    x = rng.uniform(0, 20, (30, 1))
    y = 41 * np.exp(-5.2 * np.exp(-0.37 * x[:, 0])) + rng.normal(0, 0.05, 30)
    assert not is_allowed(fit(x, y, generations=2).model_)
    assert all(map(is_allowed, fit(x, y, generations=2, **options).front_))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("powers", "are_simple"), [((2, 1, -0.5, 1), True), ((0.63, 0.29, 1.17, -0.71), False)]
)
def test_a_product_of_powers_has_simple_exponents_if_all_of_them_can_be(seed, powers, are_simple):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 5, (30, 4))
    y = 0.37 * np.prod(X**powers, axis=1)
    y += rng.normal(0, 0.05 * np.sqrt(np.mean(y * y)), 30)
    model = fit(X, y, generations=100).model_
    found = np.log2(model.predict(1 + np.eye(4)) / model.predict(np.ones((1, 4))))
    assert found == pytest.approx(powers, abs=1e-9 if are_simple else 0.06)
    assert len(model.parameters) == (1 if are_simple else 5)
