"""This module gives the prior over formulas, as a cost: minus the log probability, in nats.

The prior is a mixture of a constant, the linear model, the named curves and a grammar.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial

from gpusr.data.variables import VariableMap
from gpusr.expression.algebra import Sum
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, variables_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.traversal import subtree
from gpusr.refine.priors.catalogue import VARIABLES, curves_like, longest_curve, named_curves
from gpusr.refine.priors.dimensionless import DimensionlessCost
from gpusr.refine.priors.grammar import symbol_cost
from gpusr.refine.priors.numbers import Precision, fitted_cost, numbers_cost
from gpusr.refine.structures.base import Structure

CONSTANT_COST, _LINEAR_COST, _NAMED_COST, _GRAMMAR_COST = (
    -math.log(share) for share in (0.4, 0.1, 0.25, 0.25)
)
_LINEAR_NODES = {"constant", "variable", "add", "sub", "mul", "div", "neg"}
# Each unit of operator_costs costs as much as a typical node.
_TYPICAL_NODE_COST = 2.5
# Given the units, a constant that needs one costs this much more than a pure number.
_UNIT_COST = 6.0
# A shifted copy of a column costs this much more than the column, so that the column wins a tie.
# A wave of a column that is far from zero costs at most this much more.
_SHIFT_COST, _MOST_PHASE_COST = 1.0, 6.0


def linear_cost(chosen: int, columns: int) -> float:
    """Return the cost of the linear model on so many columns, of which each count is as likely."""
    return _LINEAR_COST + math.log(columns) + math.log(math.comb(columns, chosen))


def named_cost(used: int, columns: int) -> float:
    """Return the cost of one named curve, on so many of the columns."""
    return _NAMED_COST + math.log(len(named_curves()) * math.perm(columns, used))


def _origin_cost(program: Program, variables: VariableMap) -> float:
    """Return the cost of shifted copies, and of waves of columns that are far from zero."""
    if not (offsets := variables.log_offsets):
        return 0.0
    cost = 0.0
    for place, (name, operand) in enumerate(program):
        if name == "variable":
            cost += _SHIFT_COST * variables.is_shifted(int(operand))
        elif name in ("sin", "cos"):
            # Only by coincidence can such a wave do without a phase, by bending its period.
            columns = variables_in(subtree(program, place))
            cost += min(max((offsets.get(c, 0) for c in columns), default=0), _MOST_PHASE_COST)
    return cost


def _of_mixture(costs: list[float]) -> float:
    least = min(costs)
    return least - math.log(sum(math.exp(least - cost) for cost in costs))


def _is_linear(form: Sum) -> bool:
    terms = ([(atom.name, power) for atom, power in term.factors] for term in form.terms)
    return all(factors == [("variable", 1)] for factors in terms)


class Prior:
    """A `Prior` prices formulas over the shifted space, where no origin adds to them."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._spec = structure, structure.spec

    @cached_property
    def _dimensionless(self) -> DimensionlessCost:
        assert self._spec.units
        return DimensionlessCost(self._spec.units, self._structure.variables)

    def cost(self, formula: Formula, precision: Precision, is_exact: bool = False) -> float:
        spec, structure, trees = self._spec, self._structure, formula.bodies
        needs_units = spec.units and not spec.has_pure_constants
        dimensional = structure.dimensional_constants(formula) if needs_units else []
        fitted = fitted_cost(precision.gain, precision.rows)
        for_units = _UNIT_COST * len(dimensional)
        if not is_exact:
            # A constant with a unit is simple only by a choice of units.
            for_units += sum(max(fitted - (simple_cost(v) or fitted), 0) for v in dimensional)
        in_grammar = partial(self._in_grammar, precision)
        by_grammar = [*map(in_grammar, trees, structure.arities)]
        cost = fitted * len(formula.names) + _origin_cost(formula.typical, structure.variables)
        if spec.form.template:
            cost += for_units
        elif spec.units and not dimensional:
            by_grammar = [self._dimensionless.of(trees[0], in_grammar)]
        else:
            # A named curve's constants have units as a matter of course.
            by_grammar[0] += for_units
        for place, tree in enumerate(trees):
            cost += _TYPICAL_NODE_COST * spec.syntax.surcharge(tree)
            cost += _of_mixture([by_grammar[place], *self._by_name(formula, place, precision)])
        return cost

    def _in_grammar(self, precision: Precision, tree: Program, columns: int) -> float:
        symbols = symbol_cost(tree, columns, self._spec.syntax.operators)
        return _GRAMMAR_COST + symbols + numbers_cost(tree, precision)

    def _by_name(self, formula: Formula, place: int, precision: Precision) -> Iterator[float]:
        """Yield a tree's cost as each well-known form that it is a case of."""
        tree, columns = formula.bodies[place], self._structure.arities[place]
        used = variables_in(tree)
        if not used:
            yield CONSTANT_COST + numbers_cost(tree, precision)
        may_be_named = len(used) <= len(VARIABLES) and len(tree) <= longest_curve()
        if not (0 < len(used) <= columns):
            return
        if not (may_be_named or all(name in _LINEAR_NODES for name, _ in tree)):
            return
        if not (forms := self._structure.forms_of(formula)) or not (form := forms[place]).terms:
            return
        if _is_linear(form):
            parameters = len(form.terms) + bool(form.constant)
            yield linear_cost(len(used), columns) + numbers_cost(tree, precision, parameters)
        for parameters, count in curves_like(form, used).items() if may_be_named else ():
            numbers = numbers_cost(tree, precision, parameters)
            yield named_cost(len(used), columns) - math.log(count) + numbers
