"""This module gives the prior over formulas, as a cost: minus the log probability, in nats.

The prior is a mixture of a constant, the linear model, the named curves and a grammar. The linear
model may have interactions, and one more part, which is a named curve or follows the grammar.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

from gpusr.data.variables import VariableMap
from gpusr.expression.algebra import attempt, normal_form
from gpusr.expression.fitted import is_per_group
from gpusr.expression.formula import Formula
from gpusr.expression.operators import POWERS
from gpusr.expression.program import Program, constants_in, joined, variables_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.traversal import subtree, top_level_parts
from gpusr.refine.priors.catalogue import VARIABLES, curves_like, longest_curve, total_weight
from gpusr.refine.priors.dimensionless import DimensionlessCost
from gpusr.refine.priors.grammar import symbol_cost
from gpusr.refine.priors.numbers import IMPLIED_COST, Precision, fitted_cost, numbers_cost
from gpusr.refine.structures.base import Structure

# The linear model has its share with an intercept, again without one, and again in logarithms.
CONSTANT_COST, _LINEAR_COST, _NAMED_COST, _GRAMMAR_COST = (
    -math.log(share) for share in (0.37, 0.06, 0.25, 0.17)
)
# In the linear model, a square or a product of two columns costs this much, besides naming it.
_INTERACTION_COST = 2.0
# Each unit of operator_costs costs as much as a typical node.
TYPICAL_NODE_COST = 2.5
# Given the units, a constant that needs one costs this much more than a pure number.
_UNIT_COST = 6.0
# A shifted copy of a column costs this much more than the column, so that the column wins a tie.
# A wave of a column that is far from zero costs at most this much more.
_SHIFT_COST, _MOST_PHASE_COST = 1.0, 6.0


def _count_cost(used: int, columns: int) -> float:
    """Return the cost of saying how many of the columns a well-known form uses.

    All of them matter in half of the tables, and the smaller counts share the rest.
    """
    return math.log(min(columns, 2) if used >= columns else 2 * max(columns - 1, 1))


def linear_cost(chosen: int, columns: int) -> float:
    """Return the cost of the linear model on so many columns."""
    return _LINEAR_COST + _count_cost(chosen, columns) + math.log(math.comb(columns, chosen))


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


def _degree(term: Program) -> int:
    """Return the degree of a product of variables, or 0 if the term is anything else."""
    names = [name for name, _ in term]
    squares = [*pairwise(names)].count(("variable", "square"))
    others = sum(name not in ("variable", "constant", "mul", "neg") for name in names)
    is_product = others == squares and names.count("constant") < 2
    return names.count("variable") + squares if is_product else 0


def _is_power_law(tree: Program) -> bool:
    usual = ("constant", "variable", "mul", "div", "neg", *POWERS)
    pairs = pairwise(name for name, _ in tree)
    return all(name in usual or (before, name) == ("constant", "pow") for before, name in pairs)


def _has_simple_exponents(tree: Program) -> bool:
    exponents = (value for (_, value), after in pairwise(tree) if after.name == "pow")
    return all(not is_per_group(value) and simple_cost(value) for value in exponents)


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
        in_grammar = partial(self._in_grammar, precision)
        cost = fitted * len(formula.names) + _origin_cost(formula.typical, structure.variables)
        if not is_exact:
            # A constant with a unit is simple only by a choice of units.
            cost += sum(max(fitted - (simple_cost(v) or fitted), 0) for v in dimensional)
        if spec.units and not (dimensional or spec.form.template):
            by_grammar = [self._dimensionless.of(trees[0], in_grammar)]
        else:
            by_grammar = [*map(in_grammar, trees, structure.arities)]
        if spec.form.template:
            cost += for_units
        else:
            # A named curve's constants have units as a matter of course.
            by_grammar[0] += for_units
        for place, tree in enumerate(trees):
            cost += TYPICAL_NODE_COST * spec.syntax.surcharge(tree)
            cost += _of_mixture([by_grammar[place], *self._well_known(tree, place, precision)])
        return cost

    def _in_grammar(self, precision: Precision, tree: Program, columns: int) -> float:
        symbols = symbol_cost(tree, columns, self._spec.syntax.operators)
        return _GRAMMAR_COST + symbols + numbers_cost(tree, precision)

    def _by_name(self, tree: Program, place: int) -> Iterator[tuple[float, int]]:
        """Yield the cost of the named curves that a tree is a case of, by their parameters."""
        used, columns = variables_in(tree), self._structure.arities[place]
        if not 0 < len(used) <= min(len(VARIABLES), columns) or len(tree) > longest_curve():
            return
        if form := attempt(normal_form, tree, self._structure.tree_variables[place]):
            for parameters, weight in curves_like(form, used).items():
                choices = total_weight() * math.perm(columns, len(used)) / weight
                yield _NAMED_COST + math.log(choices), parameters

    def _well_known(self, tree: Program, place: int, precision: Precision) -> Iterator[float]:
        """Yield a tree's cost as a constant, a named curve, and a wholly or partly linear sum."""
        numbers, columns = partial(numbers_cost, tree, precision), self._structure.arities[place]
        if not (used := variables_in(tree)):
            yield CONSTANT_COST + numbers()
        for cost, parameters in self._by_name(tree, place):
            yield cost + _count_cost(len(used), columns) + numbers(parameters)
        if len(used) > len(VARIABLES) and _is_power_law(tree):
            # A product of powers is the linear model of the logarithms. Half of such laws are
            # empirical, and in the others all exponents follow from theory, and so are simple.
            subset = linear_cost(min(len(used), columns), columns) + math.log(2)
            yield subset + numbers(len(used) + 1, are_measured=not _has_simple_exponents(tree))
        terms = top_level_parts(tree, ("add", "sub"))
        degrees = [*map(_degree, terms)]
        if degrees.count(1) > columns or {1, 2}.isdisjoint(degrees):
            return
        linear = [term for term, degree in zip(terms, degrees, strict=True) if degree in (1, 2)]
        others = [term for term, degree in zip(terms, degrees, strict=True) if degree not in (1, 2)]
        subset = linear_cost(degrees.count(1), columns)
        subset += degrees.count(2) * (_INTERACTION_COST + math.log(math.comb(columns + 1, 2)))
        if not any(map(variables_in, others)):
            yield subset + numbers(len(terms))
            return
        rest, bare = joined(others, "add"), sum(not constants_in(term) for term in linear)
        symbols = _GRAMMAR_COST + symbol_cost(rest, columns, self._spec.syntax.operators)
        yield subset + symbols + numbers() + IMPLIED_COST * bare
        for cost, parameters in self._by_name(rest, place):
            yield subset + cost + numbers(parameters + len(linear))
