"""This module chooses a system, by its description length on the trajectories.

The searches propose formulas for each equation from its slopes. From those, `SystemChoice` changes
one tree at a time while that shortens the description, and works out the noise after each step.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpusr.expression.algebra import Sum, Term
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.refine.archive import RIVAL_REACH
from gpusr.refine.dynamics.equations import Equations, Tree
from gpusr.refine.dynamics.noise import DISTURBANCE, FULL, free_parts
from gpusr.refine.dynamics.shooting import BRIEFLY, Fit, Shooting
from gpusr.refine.dynamics.starts import Starts, twin_among
from gpusr.refine.dynamics.system import System
from gpusr.refine.dynamics.terms import Library
from gpusr.refine.priors.numbers import Precision, fitted_cost
from gpusr.refine.rules.neighbours import prunings, rewritings

_LEAST_GAIN, _MOST_SWEEPS = 0.1, 12
# Under a misfit, a change of this share in a derivative counts as one standard error.
_NEGLIGIBLE = 1e-3


class Scored(NamedTuple):
    length: float
    fit: Fit


def precisions_of(fit: Fit) -> list[Precision]:
    """Return for each equation how far its changes stand above the noise."""
    linear, count = fit.linear, len(fit.system.formulas)
    alone = linear.changes[:, :, None] * np.eye(linear.changes.shape[1])[:, -count:]
    rows = max(fit.noise.series.is_measured.sum(axis=0).max(), 1)
    powers = np.square(linear.whitening.whitened(alone)).sum(axis=0) / rows
    return [Precision(float(rows), math.log1p(power) / 2) for power in powers.tolist()]


def _with_free_coefficients(form: Sum) -> Sum:
    """Free the simple numbers that the slopes suggest, which the trajectories can test."""
    terms = (Term(factors, c if abs(c) == 1 else Fitted(c)) for factors, c in form.terms)
    return Sum(tuple(terms), form.constant and Fitted(form.constant))


class SystemChoice:
    def __init__(
        self,
        equations: Equations,
        shooting: Shooting,
        proposals: Sequence[Sequence[Formula]],
    ) -> None:
        """Take the formulas that are proposed for each equation, with its search's choice first."""
        self._equations, self._shooting, self._proposals = equations, shooting, proposals
        self._must_stop: Callable[[], bool] = bool
        self.has_trees = bool(equations.trees)
        self.twin: System | None = None
        """Other values of a template's parameters that fit as well, if any were met."""
        self.climbs: list[list[Fit]] = []
        """For each climb, its best fit so far, and then that one's rivals and forerunners."""
        self._forms: dict[Tree, list[Sum]] = {}
        for tree in equations.trees:
            forms = (equations.form_of(f, use) for use in tree for f in proposals[use.equation])
            self._forms[tree] = [*map(_with_free_coefficients, dict.fromkeys(filter(None, forms)))]
        self._libraries = {
            tree: Library(equations, tree, self._forms[tree]) for tree in equations.trees
        }
        self._rivals: dict[Hashable, Scored] = {}
        """The systems that were fitted under the present noise."""

    def _with_forms(self, system: System | None, forms: Iterable[Sum]) -> System | None:
        for tree, form in zip(self._equations.trees, forms, strict=True):
            system = system and self._equations.with_tree(system, tree, form)
        return system

    def _improved(self, fit: Fit, systems: Iterable[System | None], may_gain: bool) -> Fit:
        """Return the best of the systems under the fit's noise. Others may be kept as rivals."""
        precisions = precisions_of(fit)
        own_cost = self._equations.cost(fit.system, precisions)
        best = Scored(fit.nll + own_cost, fit)
        limit = best.length - _LEAST_GAIN
        for system in filter(None, systems):
            if self._must_stop():
                break
            if system.form == fit.system.form or system.form in self._rivals:
                continue
            cost = self._equations.cost(system, precisions)
            if not (may_gain or cost < own_cost):
                continue
            effort = BRIEFLY.beside(fit), self._must_stop, best.length + RIVAL_REACH - cost
            if new := self._shooting.fit(system, fit.linear.states, fit.noise, *effort):
                length = new.nll + self._equations.cost(new.system, precisions)
                self._rivals[system.form] = Scored(length, new)
                best = Scored(length, new) if length < min(best.length, limit) else best
        return best.fit

    def _proposed(self, fit: Fit, tree: Tree) -> Iterator[System | None]:
        if self._must_stop():
            return
        precision = precisions_of(fit)[tree[0].equation]
        number_cost = fitted_cost(precision.gain, precision.rows)
        sums = self._libraries[tree].sums(fit, self._shooting.series, number_cost)
        for form in chain(sums, self._forms[tree]):
            yield self._equations.with_tree(fit.system, tree, form)

    def _simplified(self, fit: Fit) -> Fit:
        equations, earlier = self._equations, None
        while fit is not earlier and not self._must_stop():
            system, earlier = fit.system, fit
            errors = np.linalg.norm(fit.linear.covariance[0], axis=1)
            rewritten = (equations.by_rule(system, rule) for rule in (prunings, rewritings))
            simpler = chain(*rewritten, equations.with_fewer_numbers(system, errors))
            fit = self._improved(fit, simpler, may_gain=False)
        return fit

    def _reviewed(self, fit: Fit) -> Fit:
        self._rivals = {}
        return self._shooting.with_noise(fit, FULL, BRIEFLY, 1, self._must_stop) or fit

    def _climb_from(self, fit: Fit) -> None:
        """Add a climb, which ends at a system that no change improves."""
        self._rivals, visited = {}, set[Hashable]()
        self.climbs.append(trail := [fit])
        while fit.system.form not in visited and len(visited) < _MOST_SWEEPS:
            visited.add(fit.system.form)
            for tree in self._equations.trees:
                if (better := self._improved(fit, self._proposed(fit, tree), True)) is not fit:
                    trail.insert(0, fit := self._reviewed(better))
            if (better := self._simplified(fit)) is not fit:
                trail.insert(0, fit := self._reviewed(better))
        limit = fit.nll + self._equations.cost(fit.system, precisions_of(fit)) + RIVAL_REACH
        rivals = sorted(self._rivals.values(), key=lambda rival: rival.length)
        trail[1:1] = [rival.fit for rival in rivals if rival.length < limit]

    def climb(self, rng: np.random.Generator, must_stop: Callable[[], bool]) -> None:
        """Climb from trees of zero, and from the searches' choices. A template is only fitted."""
        self._must_stop = must_stop
        first = System(tuple(formulas[0] for formulas in self._proposals))
        chosen = [forms[0] if forms else Sum((), 1.0) for forms in self._forms.values()]
        for forms in ([Sum(())] * len(chosen), chosen)[: 1 + self.has_trees]:
            start = None if self.climbs and must_stop() else self._with_forms(first, forms)
            if start and (fits := Starts(self._shooting, rng).best(start, must_stop)):
                self.twin = None if self.has_trees else twin_among(fits)
                self._climb_from(fits[0])

    def idealise(self, fit: Fit, must_stop: Callable[[], bool]) -> None:
        """Climb afresh from a system that is not exact, under at least a small disturbance.

        A misfit is no white noise, and would pay for ever more terms.
        """
        series, self._must_stop = self._shooting.series, must_stop
        linked = series.are_linked
        rates = np.square(fit.linear.changes[linked]).T @ (1 / series.lengths[linked])
        least = rates * _NEGLIGIBLE**2 * free_parts(series, FULL)[DISTURBANCE]
        if (fit.noise.disturbances.sum(axis=0) < least * series.lengths.sum()).any():
            self._shooting.noises.least[DISTURBANCE] = least
            start, self.climbs = self._reviewed(fit), []
            self._climb_from(start)
