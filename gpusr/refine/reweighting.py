"""This module finds the noise along with the formula, by iteratively reweighted least squares.

Each formula is judged under the noise that suits it best. The one with the shortest description,
of itself and of the targets, sets the weights by which all others are fitted.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpusr.expression.algebra import Sum, attempt
from gpusr.expression.formula import Formula
from gpusr.refine.archive import Archive
from gpusr.refine.description import DescriptionLength
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.fitting.generalised_linear import best_linear_formula
from gpusr.refine.fitting.robust_starts import robust_starts
from gpusr.refine.priors.forms import Prior
from gpusr.refine.priors.numbers import ROWS_PER_CONSTANT, Precision, fitted_cost
from gpusr.refine.structures.base import Structure
from gpusr.spec.likelihoods.base import Likelihood, Noise, numerical_cost
from gpusr.spec.likelihoods.noise import transformed

_ROUNDS, _LEAST_GAIN = 4, 0.5
_CACHE_SIZE = 64
_MOST_NOMINEES, _MOST_CONTENDERS = 8, 2


class Hypothesis(NamedTuple):
    length: float
    formula: Formula
    noise: Noise


def _length(hypothesis: Hypothesis | None) -> float:
    return hypothesis.length if hypothesis else math.inf


class Reweighter:
    def __init__(self, likelihood: Likelihood, structure: Structure) -> None:
        self._likelihood, self._structure, self._rows = likelihood, structure, likelihood.all_rows
        self._X = structure.variables.shifted_values(self._rows.X)
        self._prior, self._evidence = Prior(structure), 1.0
        self._has_levels = self._has_admitted = False
        self.best: Hypothesis | None = None
        self.adopted: Hypothesis | None = None
        """The hypothesis whose noise the search assumes."""
        self._nominees = deque[Formula](maxlen=_MOST_NOMINEES)
        # A leader often stands from one review to the next.
        self._cached_hypothesis = lru_cache(_CACHE_SIZE)(self._new_hypothesis)
        self._cached_refit = lru_cache(_CACHE_SIZE)(self._refit)

    def _outputs(self, formula: Formula) -> np.ndarray:
        return formula.outputs(self._X, self._rows.groups)

    def _hypothesis(self, formula: Formula) -> Hypothesis | None:
        return self._cached_hypothesis(formula, self._evidence)

    def _new_hypothesis(self, formula: Formula, evidence: float) -> Hypothesis | None:
        own = int(formula.varies.sum())
        noise_of = partial(self._likelihood.noise_of, own=own if self._has_levels else None)
        if not (noise := noise_of(self._outputs(formula), evidence)):
            return None
        rows = evidence * len(self._rows)
        cost = self._prior.cost(formula, Precision(rows, noise.gain))
        if per_group := own * len(formula.values):
            cost += per_group * fitted_cost(noise.gain, rows / len(formula.values))
        return Hypothesis(cost + noise.length, formula, noise)

    def _with_guards(self, hypothesis: Hypothesis) -> Hypothesis:
        """Add the cost of poles and of sensitive constants, which takes longer to find."""
        length, formula, noise = hypothesis
        if not (self._likelihood.is_least_squares and formula.trees):
            return hypothesis
        likelihood = self._likelihood.under(noise, self._evidence)
        with np.errstate(all="ignore"):
            loss = likelihood.loss(self._outputs(formula)[likelihood.kept])
        lengths = DescriptionLength(likelihood, self._structure)
        cost = lengths.pole_cost(formula, loss)
        cost += lengths.precision_cost(formula, loss, has_pole=cost > 0)
        return Hypothesis(length + cost + lengths.of_effects(formula, loss), formula, noise)

    def allow_levels(self) -> None:
        self._has_levels = True
        self._cached_hypothesis.cache_clear()
        self._cached_refit.cache_clear()

    def nominate(self, formulas: Iterable[Formula]) -> None:
        """Keep the latest formulas for the next review."""
        self._nominees.extend(formulas)

    def review(self, leader: Formula, archive: Archive, evidence: float) -> Hypothesis | None:
        """Refit the leader and its best rivals, each under its own noise, and return the best."""
        if not self._likelihood.is_least_squares:
            # Only least squares compares rivals, so any other likelihood follows the leader.
            outputs, floors = self._outputs(leader), self._likelihood.rival_floors
            noises = (self._likelihood.noise_of(outputs, 1.0, floor) for floor in floors)
            refits = (self._fit_under(leader, noise) for noise in noises if noise)
            self.best = min([self._hypothesis(leader), *refits], key=_length) or self.best
            return self.best
        self._has_admitted = bool(archive.by_size)
        if self._has_levels:
            # Among rivals, one that misses some groups could pass its misfit off as their noise.
            self._improve(self._hypothesis(leader))
            return self.best
        earlier = self.best
        leaders = [leader] if earlier else [leader, *self._first_formulas(archive.likelihood)]
        # A short formula cannot bend to meet bad rows.
        rest = [*(c.formula for c in archive.front()[1:2]), *self._without_a_term(leader)]
        rest += self._nominees
        self._nominees.clear()
        if evidence != self._evidence and earlier:
            rest.append(earlier.formula)
            self.best = earlier = earlier._replace(length=math.inf)
        self._evidence = evidence
        rivals = sorted(filter(None, map(self._hypothesis, dict.fromkeys(rest))), key=_length)
        for hypothesis in (*map(self._hypothesis, leaders), *rivals[:_MOST_CONTENDERS]):
            self._improve(hypothesis)
        if self.best and self.best is not earlier and self._likelihood.settings.may_have_outliers:
            self._improve(self._without_worst_row(self.best))
            self._improve(self._with_mildest_outlier(self.best))
        return self.best

    def review_under_numerical_error(self, archive: Archive) -> Hypothesis | None:
        """Return the best member of the front, if its error is that of a numerical method.

        The noise that a longer formula leaves says nothing of the law, so it is forgotten.
        """
        costs = {self._hypothesis(c.formula): archive.cost_of(c) for c in archive.front()}
        lengths = {h: c + numerical_cost(math.exp(-h.noise.gain)) for h, c in costs.items() if h}
        if lengths:
            self.best = None
            self._improve(min(lengths, key=lengths.__getitem__))
        return self.best

    def _first_formulas(self, likelihood: Likelihood) -> list[Formula]:
        """Return formulas that give a first idea of the noise, whatever the search has found."""
        structure = self._structure
        if structure.spec.form.template:
            return []
        forms = (attempt(structure.variables.shifted_form, p) for p in robust_starts(self._rows))
        starts = (structure.formula_of([form]) for form in forms if form)
        formulas = [*best_linear_formula(likelihood, structure), *filter(None, starts)]
        if structure.has_groups:
            apart = [formula.for_groups(self._rows.group_count) for formula in formulas[:2]]
            formulas += [replace(formula, varies=~formula.varies) for formula in apart]
        return formulas

    def _without_a_term(self, formula: Formula) -> Iterator[Formula]:
        """Yield the formula without each term in turn, as a term may serve only bad rows."""
        forms = self._structure.forms_of(formula) or []
        for tree, (terms, constant) in enumerate(forms):
            for place in range(len(terms)):
                shorter = Sum(terms[:place] + terms[place + 1 :], constant)
                if neighbour := self._structure.with_tree(formula, forms, tree, shorter):
                    yield neighbour

    def _without_worst_row(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """Refit without the row that is missed most, since a fit that bends to it hides it."""
        _, formula, noise = hypothesis
        factors = noise.factors.copy()
        factors[(np.abs(self._rows.y - self._outputs(formula)) * np.sqrt(factors)).argmax()] = 0
        has_room = np.count_nonzero(factors) > ROWS_PER_CONSTANT * formula.fitted_numbers
        return self._fit_under(formula, replace(noise, factors=factors)) if has_room else None

    def _with_mildest_outlier(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """Refit with the outlier that is missed least, since a fit without it exaggerates it."""
        _, formula, noise = hypothesis
        if (factors := noise.factors.copy()).all():
            return None
        outputs = self._outputs(formula)
        misses = np.abs(transformed(self._rows.y, noise.floor) - transformed(outputs, noise.floor))
        row = np.where(factors, np.inf, misses).argmin()
        # The row takes the weight of the kept one whose prediction is nearest.
        factors[row] = factors[np.where(factors, np.abs(outputs - outputs[row]), np.inf).argmin()]
        return self._fit_under(formula, replace(noise, factors=factors))

    def _improve(self, current: Hypothesis | None) -> None:
        """Refit and reweight in turn, while that may lead to a new best."""
        if not current:
            return
        for _ in range(_ROUNDS):
            refitted = self._cached_refit(current.formula, self._evidence) or current
            gain = current.length - refitted.length
            current = min(current, refitted, key=_length)
            if gain < max(_LEAST_GAIN, (current.length - _length(self.best)) / _ROUNDS):
                break
        if not current.length < _length(self.best):
            return
        # Once some formula keeps to the constraints, a formula that breaks them is ignored.
        if not (self._has_admitted and self._structure.violation(current.formula)):
            self.best = min(self.best, self._with_guards(current), key=_length)

    def _refit(self, formula: Formula, evidence: float) -> Hypothesis | None:
        hypothesis = self._cached_hypothesis(formula, evidence)
        return hypothesis and self._fit_under(formula, hypothesis.noise)

    def _fit_under(self, formula: Formula, noise: Noise) -> Hypothesis | None:
        structure = self._structure
        fitter = FormulaFitter(self._likelihood.under(noise), structure.spec, structure.variables)
        fit = fitter.fit_each([formula])[0]
        return fit and self._hypothesis(fit.formula)

    def state(self) -> list[Any]:
        formulas = [*(h and h.formula for h in (self.best, self.adopted)), *self._nominees]
        return [formula.stored() if formula else None for formula in formulas]

    def restore(self, state: list[Any]) -> None:
        best, adopted = (kept and self._hypothesis(Formula.restored(kept)) for kept in state[:2])
        self.best, self.adopted = best and self._with_guards(best), adopted
        self.nominate(map(Formula.restored, state[2:]))
