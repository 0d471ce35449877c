"""`Origins` finds where a law counts a column from, if the column is far from zero.

A law that uses x - c several times needs the same c in each place. As a variable, it needs none.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusr.data.variables import SearchProgram, ShiftedProgram
from gpusr.expression.algebra import Sum, Term, all_or_none, times
from gpusr.expression.program import Node, restored_programs, scaled, stored_programs
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Basis
from gpusr.search.islands.proposals import Variables

# Offsets that agree to this share of the column's range are one.
_TOLERANCE = 0.01
# A formula with more than this share of a constant's loss tells nothing of an origin.
_ROUGH_LOSS = 0.1


def _offsets(form: Sum) -> Iterator[tuple[int, float]]:
    """Yield the variable u and the number c of each bracket or logarithm that holds just u + c."""
    for atom, _ in (factor for term in form.terms for factor in term.factors):
        for inner in atom.arguments:
            yield from _offsets(inner)
            match inner.terms:
                case (Term(((base, 1),), slope),) if base.name == "variable":
                    if inner.constant and atom.name in ("group", "log"):
                        yield base.column, inner.constant / slope


class Origins(Adviser):
    ingredient = "origins"
    _origins: Variables = ()

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        return bool(structure.variables.log_offsets)

    def _commonest(self) -> Iterator[SearchProgram]:
        """Yield each shifted column plus its commonest offset. Longer formulas win a tie."""
        variables, by_variable = self._structure.variables, defaultdict(list)
        for member in reversed(self._pipeline.archive.front()):
            form = variables.shifted_form(ShiftedProgram(member.formula.typical))
            for index, offset in _offsets(form):
                by_variable[index].append(offset)
        for index in sorted(filter(variables.is_shifted, by_variable)):
            offsets, width = np.array(by_variable[index]), np.ptp(variables.shifted_ranges[index])
            agreeing = (np.abs(offsets - offsets[:, None]) < _TOLERANCE * width).sum(axis=1)
            origin = scaled((Node("variable", index),), 1, float(offsets[agreeing.argmax()]))
            form = variables.shifted_to_search_form(ShiftedProgram(origin))
            form = times(form, 1 / form.terms[0].coefficient)
            yield SearchProgram(self._structure.search_builder.build(form)[0])

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        if is_due and 0 < self._pipeline.archive.relative_loss() < _ROUGH_LOSS:
            self._origins = tuple(all_or_none(self._commonest()))
        return earlier._replace(variables=earlier.variables + self._origins)

    def state(self) -> list[Any]:
        return stored_programs(self._origins)

    def restore(self, state: list[Any]) -> None:
        self._origins = tuple(restored_programs(state))
