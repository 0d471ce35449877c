"""Decide when the islands search in dimensionless groups, and when in the columns themselves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.expression.algebra import attempt, times
from gpusr.expression.fitted import Fitted
from gpusr.refine.pipeline import Pipeline, Proposal
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Basis, Occasion, largest_group
from gpusr.search.advisers.reductions import Reductions
from gpusr.search.advisers.small_laws import small_laws
from gpusr.spec.likelihoods.links import Link

# The first turn lasts so many generations. A later one lasts this share of the age, up to so many.
_FIRST_TURN, _GROWTH, _LONGEST_TURN = 24, 0.7, 200
_PRODUCTS = 4


class UnitTurns(Adviser):
    """Each turn has other repeating columns, since a law is short in only some groups.

    If constants may have units, the columns get the first turn, and then every other one. They get
    only every third while the best formula needs no such constant.
    """

    ingredient = "reductions"

    def __init__(self, pipeline: Pipeline, rows: Dataset, backend: Backend) -> None:
        super().__init__(pipeline, rows, backend)
        self._is_pure = self._spec.has_pure_constants
        working = replace(pipeline.working, y=rows.y)
        self._reductions = Reductions(working, self._spec, self._structure.variables)
        self._turn, self._in_a_row = 0, int(self._is_pure)
        self._age, self._next_age = 0.0, float(_FIRST_TURN)
        self._set_reduction()

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        """Refuse a template, whose arguments are the user's, and a unit under a link."""
        units, spec = structure.spec.units, structure.spec
        if not units or spec.form.template:
            return False
        has_usable_target = spec.loss.link is Link.IDENTITY or not units.dimensions[-1]
        return units.can_form_target and has_usable_target

    @property
    def leaves_nothing_to_search(self) -> bool:
        """Return whether the units alone fix the law, but for a factor."""
        return self._is_pure and not self._reductions.has_groups

    def _set_reduction(self) -> None:
        self._reduction = attempt(self._reductions.at_turn, self._turn) if self._in_a_row else None

    def is_due(self, occasion: Occasion, age: float) -> bool:
        self._age = age
        if occasion is Occasion.GENERATION and age >= self._next_age:
            return self._reductions.has_groups and self._is_unsolved()
        return occasion is Occasion.START

    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        """Offer products with the target's unit at the start, and later this turn's small laws."""
        pipeline, structure = self._pipeline, self._structure
        if not self._age:
            products = (times(form, Fitted(1)) for form in self._reductions.products(_PRODUCTS))
            pipeline.add(structure.formula_of([form]) for form in products if form.terms)
        elif self._reduction and self._spec.tuning.uses("enumeration"):
            data = pipeline.likelihood.data
            X, weights = structure.variables.search_values(data.X), pipeline.likelihood.weights
            with np.errstate(all="ignore"):
                rows = largest_group(Dataset(X, data.y, weights, None, groups=data.groups))
                laws = [*small_laws(self._reduction, rows, self._spec.syntax)]
            pipeline.add_proposals([Proposal(law, None) for law in laws])
        return True

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        if is_due and self._age and self._is_unsolved():
            if self._in_a_row:
                self._turn += 1
            best = self._pipeline.archive.best().formula
            most = 1 if self._structure.dimensional_constants(best) else 2
            self._in_a_row = self._in_a_row + 1 if self._is_pure or self._in_a_row < most else 0
            self._next_age = self._age + min(max(_GROWTH * self._age, _FIRST_TURN), _LONGEST_TURN)
            self._set_reduction()
        return self._reduction or earlier

    def state(self) -> list[Any]:
        return [self._turn, self._in_a_row, self._next_age]

    def restore(self, state: list[Any]) -> None:
        self._turn, self._in_a_row, self._next_age = state
        self._set_reduction()
