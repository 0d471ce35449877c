"""When the islands search in dimensionless groups, and when in the columns themselves."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, VariableMap
from gpusr.expression.algebra import Sum, times
from gpusr.expression.reference import Floats
from gpusr.refine.knowledge import dimensional_constants
from gpusr.refine.refinement import Proposal
from gpusr.search.islands.reductions import Reduction, Reductions
from gpusr.search.islands.small_laws import small_laws
from gpusr.spec.search_spec import SearchSpec

# The first turn lasts so many generations. A later one lasts this share of all before it.
_FIRST_TURN, _GROWTH, _LONGEST_TURN = 24, 0.7, 200
_PRODUCTS = 4
# It keeps a coefficient off the simple numbers, which a fit leaves as they are.
_NUDGE = 1 + 1e-9


class UnitTurns:
    """Each turn has other repeating columns, since a law is short in only some groups.

    If constants may have units, the columns get the first turn, and then every other one. They get
    only every third while the best formula needs no such constant.
    """

    def __init__(
        self, working: Dataset, targets: Floats, spec: SearchSpec, variables: VariableMap
    ) -> None:
        self._spec, self._units, self._variables = spec, spec.constraints.units, variables
        self._is_pure, self._reductions = spec.constraints.has_pure_constants, None
        units = self._units
        # Under a link, the islands see the target's logarithm.
        is_possible = (
            units and units.can_form_target and not (spec.loss.has_link and units.dimensions[-1])
        )
        if units and is_possible and spec.tuning.uses("reductions"):
            self._reductions = Reductions(replace(working, y=targets), spec, variables)
        self._turn, self._in_a_row, self._next_age = 0, int(self._is_pure), float(_FIRST_TURN)
        self._set_reduction()

    @property
    def leaves_nothing_to_search(self) -> bool:
        """Whether the units alone fix the law, but for a factor."""
        return bool(self._is_pure and self._reductions and not self._reductions.has_groups)

    def state(self) -> list[Any]:
        return [self._turn, self._in_a_row, self._next_age]

    def restore(self, state: list[Any]) -> None:
        self._turn, self._in_a_row, self._next_age = state
        self._set_reduction()

    def _set_reduction(self) -> None:
        reductions = self._reductions if self._in_a_row else None
        self.reduction: Reduction | None = reductions.at_turn(self._turn) if reductions else None

    def products(self) -> Iterable[Sum]:
        """Formulas that the units suggest by themselves."""
        found = self._reductions.products(_PRODUCTS) if self._reductions else ()
        return (times(each, _NUDGE) for each in found if each.terms)

    def small_laws(self, rows: Dataset) -> list[Proposal]:
        """Those in the groups of this turn."""
        if not (self.reduction and self._spec.tuning.uses("enumeration")):
            return []
        with np.errstate(all="ignore"):
            return [
                Proposal(each, None)
                for each in small_laws(self.reduction, rows, self._spec.constraints)
            ]

    def is_due(self, age: float) -> bool:
        return bool(self._reductions and self._reductions.has_groups and age >= self._next_age)

    def take_next(self, age: float, best: ShiftedProgram) -> bool:
        """True if the islands are to have other variables."""
        assert self._units
        before, self._turn = self.reduction, self._turn + bool(self._in_a_row)
        most = 1 if dimensional_constants(best, self._units, self._variables) else 2
        self._in_a_row = self._in_a_row + 1 if self._is_pure or self._in_a_row < most else 0
        self._next_age = age + min(max(_GROWTH * age, _FIRST_TURN), _LONGEST_TURN)
        self._set_reduction()
        return self.reduction != before

    def immigrant(self, refined: ShiftedProgram) -> SearchProgram | None:
        assert self._reductions and self.reduction
        return self._reductions.immigrant(refined, self.reduction)
