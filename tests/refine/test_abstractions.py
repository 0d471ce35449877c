"""Formula, Likelihood, Structure, Constraint and Adviser, each on its own."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import structure_for

from gpusr.api.options import Options
from gpusr.api.resolving import loss_of
from gpusr.backends.cpu import CpuBackend
from gpusr.data.dataset import Dataset
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.parsing import parse
from gpusr.expression.program import Node, constant
from gpusr.refine.pipeline import Pipeline
from gpusr.search.advisers.base import Basis, Occasion, as_variables, partial_residuals
from gpusr.search.advisers.pursuit import Pursuit
from gpusr.search.advisers.rationals import Rationals
from gpusr.search.advisers.screening import Screening
from gpusr.search.advisers.switches import Thresholds
from gpusr.spec.constraints.domain import Domain
from gpusr.spec.likelihoods.names import LOSSES

X = np.random.default_rng(0).uniform(1, 3, (200, 2))
A, B = X.T
RANGES = np.array([[1.0, 3], [1, 3]])


def program(text):
    return parse(text, ["x0", "x1"], operators=["step"])


def formula(text):
    return Formula.of(marked := with_parameters(program(text)), 2, [marked])


def slope_times_x0(slope):
    return Formula.of((constant(slope), Node("variable", 0), Node("mul")), 2)


class TestFormula:
    def test_whether_a_number_is_fitted_does_not_depend_on_its_value(self):
        assert slope_times_x0(Fitted(2.0)).values.tolist() == [[2.0]]
        assert slope_times_x0(2.7182).values.size == 0

    def test_a_parameter_stays_one_when_a_fit_makes_it_a_simple_number(self):
        moved = formula("2.71*x0**2 + 1").with_values(np.array([[2.0]]))
        assert moved.typical == program("2*x0**2 + 1")
        assert Formula.of(moved.marked, 2) == moved and moved.template.parameters == 1

    def test_one_number_in_two_places_is_one_parameter(self):
        rate = constant(Fitted(0.3))
        twice = Formula.of((rate, Node("variable", 0), Node("mul"), rate, Node("add")), 2)
        assert twice.template.places == ((0, 3),)
        assert twice.with_values(np.array([[2.0]])).outputs(X) == pytest.approx(2 * A + 2)

    def test_each_group_has_its_own_value(self):
        grouped, groups = slope_times_x0(Fitted(2.0, np.array([1.0, 2, 5]))), np.arange(200) % 3
        assert grouped.outputs(X, groups) == pytest.approx(np.array([1, 2, 5])[groups] * A)
        assert grouped.fitted_numbers == 3 and grouped.typical_values.tolist() == [2]
        assert grouped.with_sharing(np.array([False])).outputs(X) == pytest.approx(2 * A)

    def test_it_is_stored_whole(self):
        first = replace(formula("2.71*x0 + 0.37"), names=("k",), ranges=np.array([[0, 5.0]] * 2))
        second = Formula.restored(json.loads(json.dumps(first.stored())))
        assert second == first and (second.trees, second.names) == (first.trees, first.names)
        assert second.ranges.tolist() == first.ranges.tolist()


@pytest.mark.parametrize("name", [*LOSSES, "log(1 + (target - prediction)**2)", "classes"])
class TestLikelihood:
    """The contract that the solver and the kernels rely on."""

    @pytest.fixture
    def likelihood(self, name):
        counts = np.random.default_rng(1).poisson(10 * A) + 1.0
        if name == "classes":
            return loss_of(Options(classify=True)).on(Dataset.read(X, 1.0 * (counts > 20)))
        return loss_of(Options(loss=name)).on(Dataset.read(X, counts))

    @pytest.fixture
    def predictors(self, likelihood):
        return likelihood.mean * (1 + (A - 2) / 10) + (A - 2) / 10

    def test_the_best_constant_is_the_baseline(self, likelihood):
        losses = [likelihood.loss(likelihood.mean + step) for step in (-0.02, 0, 0.02)]
        assert losses[1] == min(losses) == pytest.approx(likelihood.baseline_loss)
        assert likelihood.negative_log_likelihood(losses[1]) == pytest.approx(0, abs=1e-9)

    def test_a_better_prediction_is_likelier(self, likelihood, predictors):
        assert likelihood.negative_log_likelihood(likelihood.loss(predictors)) < -1

    def test_the_loss_follows_from_the_rows_excess(self, likelihood, predictors):
        excess, loss = likelihood.row_excess(predictors).sum(), likelihood.loss(predictors)
        assert likelihood.loss_of(excess) == pytest.approx(loss)
        assert likelihood.excess_of(loss) == pytest.approx(excess)

    def test_the_linearisation_has_the_gradient_of_the_excess(self, likelihood, predictors):
        residuals, factors = likelihood.linearised(predictors, 1e-6)
        above, below = (likelihood.row_excess(predictors + step) for step in (1e-6, -1e-6))
        gradient = (above - below) / 2e-6
        assert -2 * residuals * factors**2 == pytest.approx(gradient, rel=1e-3, abs=1e-9)

    def test_a_noise_gives_the_kernels_weights_and_targets(self, likelihood, predictors):
        other = likelihood.under(likelihood.noise_of(predictors))
        assert other.weights.max() == 1 and other.weights.min() > 0
        assert np.isfinite(other.data.y).all() and other.all_rows is likelihood.all_rows

    def test_undefined_predictions_have_no_noise(self, likelihood, predictors):
        assert likelihood.noise_of(np.where(A > 2, math.nan, predictors)) is None


@pytest.mark.parametrize("template", [None, "sin(k*x0)*f(x0, x1)", "f(x1)*sin(g(x0))"])
class TestStructure:
    @pytest.fixture
    def structure(self, template):
        return structure_for(Dataset.read(X, A * B), template=template)

    @pytest.fixture
    def guess(self, structure, template):
        first, second = "sin(0.73*x0)", "(2.71*x1 + 0.37)"
        is_swapped = template and template.startswith("f")
        return structure.from_user(
            program(f"{second}*{first}" if is_swapped else f"{first}*{second}")
        )

    def test_a_guess_keeps_its_values(self, guess):
        assert guess.outputs(X) == pytest.approx(np.sin(0.73 * A) * (2.71 * B + 0.37))

    def test_a_formula_comes_back_from_the_islands_but_for_its_scale(self, structure, guess):
        again = structure.from_search(structure.to_search(guess))
        assert abs(np.corrcoef(again.outputs(X), guess.outputs(X))[0, 1]) == pytest.approx(1)

    def test_normal_forms_make_the_formula_again(self, structure, guess):
        again = structure.formula_of(structure.forms_of(guess), guess)
        assert again.outputs(X) == pytest.approx(guess.outputs(X))

    def test_a_view_has_the_slope_of_the_formula_by_its_tree(self, structure, guess):
        view = structure.views(guess, Dataset.read(X, A * B))[0]
        assert view.slopes * view.outputs == pytest.approx(guess.outputs(X))


def test_three_classes_are_three_tasks():
    rows = replace(Dataset.read(X, np.arange(200) % 3), classes=("p", "q", "r"))
    tasks = structure_for(rows, classify=True).tasks(rows)
    assert [task.y[:3].tolist() for task in tasks] == np.eye(3).tolist()


class TestConstraint:
    @pytest.mark.parametrize(
        ("options", "kept", "broken"),
        [
            ({"interval_arithmetic": True}, "1/(x0 - 0.5)", "1/(x0 - 2)"),
            ({"max_nesting": {"sin": {"sin": 0}}}, "sin(x0)*sin(x1)", "sin(sin(x0))"),
            ({"constant_exponents": True}, "x0**1.37", "x0**x1"),
            ({"monotone": {"x0": 1}}, "x0**2 - x1", "(x0 - 2)**2"),
            ({"prediction_range": (0, 10)}, "x0*x1", "x0 - x1"),
        ],
    )
    def test_the_structure_names_a_violation(self, options, kept, broken):
        structure, (option,) = structure_for(Dataset.read(X, A * B), **options), options
        assert structure.violation(formula(kept)) is None
        assert option in structure.violation(formula(broken))

    def test_the_archive_keeps_out_a_formula_that_breaks_one(self):
        rows = Dataset.read(X, (A - 2) ** 2)
        pipeline = Pipeline(rows, rows, structure_for(rows, monotone={"x0": 1}))
        pipeline.add([formula("(x0 - 2)**2")])
        assert [len(member.formula) for member in pipeline.archive.front()] == [1]
        assert [len(rival.formula) for rival in pipeline.archive.refused_rivals()] == [4]

    def test_every_group_must_keep_to_it(self):
        def violation(places):
            pole = constant(Fitted(0.5, np.array(places)))
            grouped = Formula.of((Node("variable", 0), pole, Node("sub"), Node("inv")), 2)
            return Domain().violation(grouped, RANGES)

        assert violation([0.5, 0.6, 4]) is None and violation([0.5, 0.6, 2])

    def test_none_is_set_by_default(self):
        assert structure_for(Dataset.read(X, A * B)).spec.constraints == []


class TestAdviser:
    def advised(self, kind, X, y, **options):
        rows = Dataset.read(X, y)
        pipeline = Pipeline(rows, rows, structure := structure_for(rows, **options))
        assert kind.suits(structure)
        searched = replace(rows, X=structure.variables.search_values(X))
        return pipeline, kind(pipeline, searched, CpuBackend(1))

    @pytest.mark.parametrize("template", [None, "f(x0)"])
    @pytest.mark.parametrize(
        ("kind", "y"), [(Pursuit, 2.3 * np.sin(19.3 * A + 0.4)), (Rationals, A / (A**2 + 1.7))]
    )
    def test_it_offers_a_law_without_any_search(self, kind, y, template):
        pipeline, adviser = self.advised(kind, X[:, :1], y, template=template)
        assert adviser.is_due(Occasion.END, 0) and adviser.offer_formulas(bool)
        assert pipeline.archive.relative_loss() < 1e-6
        assert not adviser.is_due(Occasion.END, 0)

    def test_screening_keeps_the_columns_that_matter(self):
        wide = np.random.default_rng(2).normal(size=(200, 100))
        _, adviser = self.advised(Screening, wide, wide[:, 41] * wide[:, 77])
        variables = adviser.basis(Basis(()), is_due=True).variables
        assert {*as_variables([41, 77])} < {*variables} and len(variables) < 30

    def test_a_threshold_becomes_a_variable_and_is_restored(self):
        arguments = Thresholds, X, A + 2.0 * (B > 2.2)
        adviser, other = (self.advised(*arguments, operators=["default", "step"])[1] for _ in "12")
        basis = adviser.basis(columns := Basis(as_variables([0, 1])), is_due=True)
        assert Formula.of(basis.variables[2], 2).outputs(X).tolist() == (B > 2.2).tolist()
        other.restore(json.loads(json.dumps(adviser.state())))
        assert other.basis(columns, is_due=False) == basis

    def test_partial_residuals_are_those_of_the_hole(self):
        pipeline, _ = self.advised(Pursuit, X, A * (B**2 + 1), template="x0*f(x1)")
        guess = pipeline.structure.from_user(program("x0*x1"))
        (partial,) = partial_residuals(guess, pipeline.structure, pipeline.likelihood).values()
        assert partial.rows().y == pytest.approx(B**2 + 1)
