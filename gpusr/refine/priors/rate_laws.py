"""This module adds two families to the prior over a state's derivative, as costs in nats.

Rate laws are often sparse polynomials, as under mass action, or a rate for each unit of the state.
"""

import math

import numpy as np

from gpusr.expression.algebra import Factors, Sum, attempt, without_factors
from gpusr.expression.formula import Formula
from gpusr.expression.program import constant
from gpusr.refine.priors.forms import TYPICAL_NODE_COST, Prior
from gpusr.refine.priors.numbers import Precision, numbers_cost
from gpusr.refine.structures.base import Structure

# A polynomial has this share of the prior, and after each term it ends with a probability of 1/2.
_POLYNOMIAL_COST, _TERM_COST = -math.log(0.7), math.log(2)
# Any other formula has the rest, under the prior for tables.
_OTHER_COST = -math.log(0.3)
_DEGREE_SHARES = (0.15, 0.4, 0.3, 0.15)


def monomial_cost(factors: Factors, variables: int) -> float:
    """Return the cost of a term in a polynomial, which is infinite for any other kind of term."""
    are_powers = all(a.name == "variable" and e > 0 and e % 1 == 0 for a, e in factors)
    if not are_powers or (degree := int(sum(e for _, e in factors))) >= len(_DEGREE_SHARES):
        return math.inf
    return _TERM_COST + math.log(math.comb(variables + degree - 1, degree) / _DEGREE_SHARES[degree])


class RateLawPrior(Prior):
    """A `RateLawPrior` prices the searched formula for the derivative of one of the variables."""

    def __init__(self, structure: Structure, state: int) -> None:
        super().__init__(structure)
        ((self._state, _),) = structure.tree_variables[0][state].terms[0].factors
        low, high = np.sort(np.abs(ends := structure.variables.user_ranges[state]))
        self._origin_cost = math.log(high / (high - low)) if high > low and ends.prod() > 0 else 0
        """The cost of depending on the state's zero, if the state stays far from that."""

    def _per_unit(self, form: Sum) -> Formula | None:
        if form.constant or not all(dict(t.factors).get(self._state, 0) >= 1 for t in form.terms):
            return None
        rate = attempt(without_factors, form.terms, [(self._state, 1)])
        return self._structure.formula_of([rate]) if rate and rate.terms else None

    def _as_polynomial(self, form: Sum, precision: Precision) -> float:
        terms = [term.factors for term in form.terms] + [()] * bool(form.constant)
        # The order of the terms says nothing.
        cost = sum(monomial_cost(factors, self._structure.arities[0]) for factors in terms)
        cost += _POLYNOMIAL_COST - math.lgamma(len(terms) + 1)
        coefficients = [*(term.coefficient for term in form.terms), form.constant]
        numbers = tuple(constant(value) for value in coefficients if value)
        return cost + (numbers_cost(numbers, precision, len(terms)) if terms else _TERM_COST)

    def _as_written(self, formula: Formula, precision: Precision) -> float:
        """Price a polynomial as one, since a table's linear model would favour all of its terms."""
        for form in self._structure.forms_of(formula) or ():
            if (cost := self._as_polynomial(form, precision)) < math.inf:
                return cost + TYPICAL_NODE_COST * self._spec.syntax.surcharge(formula.typical)
        return _OTHER_COST + super().cost(formula, precision)

    def cost(self, formula: Formula, precision: Precision, is_exact: bool = False) -> float:
        forms = self._structure.forms_of(formula) or ()
        rates = [*filter(None, map(self._per_unit, forms))]
        # Dividing by the state may merge numbers, which the formula itself must still pay for.
        alike = (rate for rate in rates if rate.fitted_numbers >= formula.fitted_numbers)
        cost = min(self._as_written(each, precision) for each in (formula, *alike))
        factors = [factor for form in forms for term in form.terms for factor in term.factors]
        # Any other use of the state than in a line depends on where its zero is.
        as_line = factors.count((self._state, 1))
        uses = sum(node == ("variable", self._state.column) for node in formula.typical)
        return cost + (self._origin_cost if rates or uses > as_line else 0)
