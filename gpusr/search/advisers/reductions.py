"""Reduce a table to its dimensionless groups, in several ways, for the islands to search in."""

from collections.abc import Iterator

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, VariableMap
from gpusr.expression.algebra import Sum, attempt, power, product, times, total, variable
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.operators import BY_NAME
from gpusr.expression.program import Node, constant
from gpusr.expression.reference import Floats, evaluate
from gpusr.search.advisers.base import Basis
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.units.buckingham import length_of, powers_for

# A scale costs so many nodes if its column has zeros, and so many if the column changes sign.
_ZERO_COST, _SIGN_COST = 10, 20
# A factor that explains one e-fold more of the target is worth so many nodes.
_SPREAD_COST = 6.0
# A group whose typical size is beyond so many powers of ten is rescaled to suit float32.
_ORDINARY_DECADES = 3


class Reductions:
    def __init__(self, rows: Dataset, spec: SearchSpec, variables: VariableMap) -> None:
        assert spec.units
        self._matrix, self._variables = spec.units.matrix, variables
        self._shifted_values = variables.shifted_values(rows.X)
        self._X, self._y = self._shifted_values[:, variables.coherent_variables], rows.y
        self._forms = [
            variables.shifted_form(ShiftedProgram((Node("variable", index),)))
            for index in variables.coherent_variables
        ]
        self._writer = ProgramBuilder(BY_NAME)
        self._sets = sorted(spec.units.repeating_sets, key=self._cost)
        best = self._sets[0]
        self.has_groups = len(best) < len(self._forms) or any(map(self._changes_sign, best))

    def _powers(self, repeating: tuple[int, ...]) -> Floats:
        """Return the powers of these columns that give each column's unit, and the target's."""
        return powers_for(self._matrix, self._matrix[[*repeating]])

    def _changes_sign(self, column: int) -> bool:
        return bool(self._X[:, column].min() < 0 < self._X[:, column].max())

    def _cost(self, repeating: tuple[int, ...]) -> float:
        """Return a cost that is low for short groups, and for a factor close to the target."""
        powers, X = self._powers(repeating), self._X[:, repeating]
        with np.errstate(all="ignore"):
            rest = np.log(np.abs(self._y)) - np.log(np.abs(X)) @ powers[-1]
        rest = rest[np.isfinite(rest)]
        spread = float(np.abs(rest - np.median(rest)).mean()) if len(rest) else 0.0
        cost = length_of(powers[:-1]) + length_of(powers[-1]) / 2 + _SPREAD_COST * spread
        cost += _SIGN_COST * sum(map(self._changes_sign, repeating))
        return cost + _ZERO_COST * float((~X.all(axis=0)).sum())

    def _scale(self, column: int) -> Sum:
        """Return the column's size, or if it changes sign the norm of all with its dimensions."""
        if not self._changes_sign(column):
            return times(self._forms[column], -1 if self._X[:, column].min() < 0 else 1)
        alike = np.flatnonzero((self._matrix[:-1] == self._matrix[column]).all(axis=1))
        return power(total(power(self._forms[index], 2) for index in alike), 0.5)

    def _shifted_program(self, form: Sum) -> ShiftedProgram:
        return ShiftedProgram(self._writer.build(form, 0, False)[0])

    def _for_search(self, form: Sum) -> SearchProgram:
        in_search = self._variables.shifted_to_search_form(self._shifted_program(form))
        return SearchProgram(self._writer.build(in_search, 0, False)[0])

    def _usual_size(self, form: Sum) -> float:
        sizes = np.abs(evaluate(self._shifted_program(form), self._shifted_values))
        sizes = sizes[(sizes > 0) & (sizes < np.inf)]
        decades = round(float(np.log10(np.median(sizes)))) if len(sizes) else 0
        return 10.0**decades if abs(decades) > _ORDINARY_DECADES else 1.0

    def _reduction(self, repeating: tuple[int, ...]) -> Basis:
        scales = [*map(self._scale, repeating)]
        all_powers = self._powers(repeating).tolist()
        *units, factor = (product(*map(power, scales, powers)) for powers in all_powers)
        groups, meanings = list[SearchProgram](), []
        for form, unit in zip(self._forms, units, strict=True):
            group = product(form, power(unit, -1))
            if group.terms:
                size = self._usual_size(group)
                meanings.append(times(variable(len(groups), False), size))
                groups.append(self._for_search(times(group, 1 / size)))
            else:
                meanings.append(group)
        # The islands need a variable, even if the factor is the whole law.
        groups = groups or [SearchProgram((constant(1),))]
        in_shifted = self._variables.in_terms_of_coherent(meanings)
        return Basis(tuple(groups), self._for_search(factor), tuple(in_shifted))

    def at_turn(self, turn: int) -> Basis:
        """Return the turn's dimensionless groups. The likeliest come first."""
        return self._reduction(self._sets[turn % len(self._sets)])

    def _product(self, repeating: tuple[int, ...]) -> Sum:
        forms = (self._forms[column] for column in repeating)
        return product(*map(power, forms, self._powers(repeating)[-1].tolist()))

    def products(self, count: int) -> Iterator[Sum]:
        """Yield some products that have the target's unit, in the shifted space."""
        return filter(None, (attempt(self._product, repeating) for repeating in self._sets[:count]))
