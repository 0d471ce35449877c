"""This module gathers the forms that may be alternatives, at the end of a search."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from gpusr.expression.algebra import Sum
from gpusr.expression.formula import Formula
from gpusr.expression.rewriting import everywhere
from gpusr.expression.template import Template
from gpusr.refine.archive import RIVAL_REACH, Archive, Candidate
from gpusr.refine.finishing.alternatives import MOST_ALTERNATIVES, Distinct
from gpusr.refine.finishing.dressing import Found
from gpusr.refine.finishing.naming import Namer
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.fitting.sharing import Fit
from gpusr.refine.rules.groups import releases
from gpusr.spec.likelihoods.links import Link

# So many of the likeliest forms are tried with a parameter more or less, in so many ways in all.
_NESTING, _MOST_NESTED = 3, 24
# It costs this much if groups share a combination of a named curve's usual parameters.
_UNUSUAL_SHARING = 4.0


class Rivals:
    def __init__(
        self, archive: Archive, fitter: FormulaFitter, is_late: Callable[[], bool]
    ) -> None:
        self._archive, self._fitter, self._is_late = archive, fitter, is_late
        self._structure, self._likelihood = archive.structure, archive.likelihood

    def _add(self, formulas: Iterable[Formula]) -> None:
        """Fit the forms that are new, each only so far as it may come within reach of the best."""
        archive, likelihood = self._archive, self._likelihood
        if self._structure.has_groups and self._is_late():
            return
        known = {candidate.formula.template for candidate in archive.rivals()}
        new = [*{f.template: f for f in formulas if f.template not in known}.values()]
        nats = min(2 * RIVAL_REACH / likelihood.effective_rows, 2)
        cutoffs = [likelihood.loosened(archive.best().loss, nats)] * len(new)
        for fit in filter(None, self._fitter.fit(new, cutoffs, self._is_late)):
            archive.add(fit)

    def _distinct(self, count: int) -> list[Candidate]:
        distinct = Distinct(self._fitter.solver, self._archive.best().loss)
        return [*islice(filter(distinct.is_new, self._archive.rivals()), count)]

    def _nested(self, formula: Formula) -> Iterator[Formula]:
        """Yield the formula without its intercept, and with a parameter for each fixed number.

        The unseen numbers count too: a coefficient or an exponent of 1, and an intercept of 0.
        """
        forms = self._structure.forms_of(formula) or []
        for tree, form in enumerate(forms):
            plainer = [Sum(form.terms)] if form.terms and form.constant else []
            for changed in chain(plainer, everywhere(releases, form)):
                if nested := self._structure.with_tree(formula, forms, tree, changed):
                    yield nested

    def gathered(
        self, earlier: Iterable[Formula], simplify: Callable[[Candidate], None]
    ) -> list[Candidate]:
        """Add the `earlier` formulas and those that nest with the best, and return the best."""
        if not (self._structure.arities and 0 < self._archive.relative_loss() < math.inf):
            return []
        leader = self._archive.best()
        self._add(earlier)
        if self._archive.best() is not leader:
            simplify(self._archive.best())
        nested = (self._nested(candidate.formula) for candidate in self._distinct(_NESTING))
        self._add(islice(chain.from_iterable(nested), _MOST_NESTED))
        return self._distinct(MOST_ALTERNATIVES)

    def with_usual_sharing(self, candidates: list[Candidate]) -> list[Candidate]:
        """Let the groups of each named curve differ in its usual parameters, if those fit as well.

        Groups that differ in m alone differ in both a and b of a/(x**n + b), so the dress matters.
        """
        structure, likelihood = self._structure, self._likelihood
        spec, variables = structure.spec, structure.variables
        is_open = (
            structure.has_groups and spec.loss.link is Link.IDENTITY and not spec.form.template
        )
        if not is_open:
            return candidates
        limit = self._archive.best().description_length + RIVAL_REACH

        def one_group(candidate: Candidate) -> Found:
            formula = candidate.formula
            typical = replace(
                formula, values=formula.typical_values[None], varies=formula.varies & False
            )
            return Found(variables.formula_to_user(typical), variables.origins_in(formula.typical))

        likely = (c for c in candidates if c.formula.varies.any() and c.description_length < limit)
        found = {candidate: one_group(candidate) for candidate in likely}
        usual = Namer(spec, likelihood.all_rows, variables.user_ranges).usual_forms(
            [*found.values()]
        )
        fits: dict[Template, Fit | None] = {}

        def refitted(candidate: Candidate) -> Candidate:
            if not (dress := candidate in found and usual.get(found[candidate].formula)):
                return candidate
            formula = structure.assembled([dress.formula.marked])
            # The likeliest named curve is refitted even if time is up.
            if formula.template not in fits and not (fits and self._is_late()):
                fits[formula.template] = self._fitter.fit([formula])[0]
            if not (fit := fits.get(formula.template)):
                return candidate
            nats = likelihood.negative_log_likelihood
            change = nats(fit.loss) + fit.group_cost - nats(candidate.loss) - candidate.group_cost
            if change > _UNUSUAL_SHARING:
                return candidate
            return replace(candidate, **fit._asdict())

        return [*dict.fromkeys(map(refitted, candidates))]
