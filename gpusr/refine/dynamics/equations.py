"""`Equations` holds the structure of each equation, and so says which systems there are."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpusr.expression.algebra import Sum
from gpusr.expression.formula import Formula
from gpusr.expression.rewriting import Rule, everywhere
from gpusr.expression.simple_numbers import simplest_near
from gpusr.refine.dynamics.system import System
from gpusr.refine.priors.forms import Prior
from gpusr.refine.priors.numbers import IMPLIED_COST, Precision, fitted_cost
from gpusr.refine.priors.rate_laws import RateLawPrior
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.template import TemplateStructure

# A rate is a simple number only by a choice of units, so the data must also pin it down so closely.
_SNAP_ERRORS, _WIDEST_SNAP = 3.0, 0.1


class Use(NamedTuple):
    equation: int
    tree: int


Tree = tuple[Use, ...]
"""A part that is searched for: a whole equation, or a hole in all the equations that call it."""


class Equations:
    def __init__(self, structures: Sequence[Structure | None]) -> None:
        """Take None for an equation that is a template without holes."""
        self.structures = {place: s for place, s in enumerate(structures) if s}
        self._priors: dict[int, Prior] = {}
        uses: dict[str | int, list[Use]] = {}
        for place, structure in self.structures.items():
            if isinstance(structure, TemplateStructure):
                self._priors[place] = Prior(structure)
                for tree, name in enumerate(structure.form.holes.arities):
                    uses.setdefault(name, []).append(Use(place, tree))
            else:
                self._priors[place], uses[place] = RateLawPrior(structure, place), [Use(place, 0)]
        self.trees: list[Tree] = [*map(tuple, uses.values())]
        self._forms = lru_cache(256)(
            lambda place, formula: self.structures[place].forms_of(formula)
        )
        self._cost = lru_cache(4096)(lambda place, *rest: self._priors[place].cost(*rest))

    def form_of(self, formula: Formula, use: Use) -> Sum | None:
        forms = self._forms(use.equation, formula)
        return forms[use.tree] if forms else None

    def form_in(self, system: System, tree: Tree) -> Sum | None:
        return self.form_of(system.formulas[tree[0].equation], tree[0])

    def with_tree(self, system: System, tree: Tree, form: Sum) -> System | None:
        changes = []
        for place, index in tree:
            formula = system.formulas[place]
            forms = self._forms(place, formula)
            if not (new := forms and self.structures[place].with_tree(formula, forms, index, form)):
                return None
            changes.append((place, new))
        return system.replacing(changes)

    def by_rule(self, system: System, rule: Rule) -> Iterator[System | None]:
        for tree in self.trees:
            for form in everywhere(rule, self.form_in(system, tree) or Sum(())):
                yield self.with_tree(system, tree, form)

    def _with_number(self, system: System, index: int, value: float) -> System | None:
        """Set a parameter, and write the trees again so that a simple number becomes fixed."""
        values = system.values.copy()
        values[index] = value
        result: System | None = system.with_values(values)
        for tree in self.trees:
            if result and index in system.layout.indices[tree[0].equation]:
                form = self.form_in(result, tree)
                result = form and self.with_tree(result, tree, form)
        return result

    def _may_be_equal(self, system: System, among: list[int]) -> Iterator[tuple[int, int]]:
        """Yield the pairs of parameters that are in one equation, or belong to the same term."""
        marks: dict[float, set[object]] = {}
        for place in self.structures:
            formula = system.formulas[place]
            for value in formula.values[0].tolist():
                marks.setdefault(abs(value), set()).add(place)
            for term in (term for form in self._forms(place, formula) or () for term in form.terms):
                marks.setdefault(abs(term.coefficient), set()).add(term.factors)
        for first, second in combinations(among, 2):
            if marks[system.values[first]] & marks[system.values[second]]:
                yield first, second

    def with_fewer_numbers(self, system: System, errors: np.ndarray) -> Iterator[System | None]:
        """Yield the systems in which one parameter is a simple number, or equals another."""
        if not any(structure.spec.form.snap for structure in self.structures.values()):
            return
        values = system.values.tolist()
        unnamed = [i for i, key in enumerate(system.layout.keys) if key and isinstance(key, float)]
        reaches = {index: _SNAP_ERRORS * errors[index] / values[index] for index in unnamed}
        reaches = {index: reach for index, reach in reaches.items() if reach < _WIDEST_SNAP}
        for index, reach in reaches.items():
            simple = simplest_near(values[index], reach, rational=True)
            # Some fraction is near any value, and counts only if it is shorter than the digits.
            if simple and simple[1] < -math.log(reach or 1e-300):
                yield self._with_number(system, index, simple[0])
        for pair in self._may_be_equal(system, [*reaches]):
            precise, rough = sorted(pair, key=errors.__getitem__)
            if abs(values[rough] / values[precise] - 1) < reaches[rough] + reaches[precise]:
                yield self._with_number(system, rough, values[precise])

    def tidied(self, system: System) -> System:
        """Write a - 2*x for a + -2*x and the like, since a fit may have changed signs."""
        structures = self.structures.items()
        tidier = system.replacing((p, s.tidied(system.formulas[p])) for p, s in structures)
        return tidier if {*tidier.layout.keys} == {*system.layout.keys} else system

    def cost(self, system: System, precisions: Sequence[Precision]) -> float:
        """Return minus the log of the system's prior, with its parameters integrated out."""
        cost, seen = 0.0, set[int]()
        as_repeat = IMPLIED_COST + math.log(max(len(system.values), 1))
        for place in self.structures:
            precision, indices = precisions[place], {*system.layout.indices[place].tolist()}
            cost += self._cost(place, system.formulas[place], precision)
            saving = max(fitted_cost(precision.gain, precision.rows) - as_repeat, 0)
            cost -= saving * len(indices & seen)
            seen |= indices
        return cost
