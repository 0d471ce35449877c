"""This module fits the slope and intercept of finalists, under a skewed loss or a link."""

import math
from dataclasses import replace

from gpusr.expression.algebra import Sum, attempt, times
from gpusr.expression.fitted import Fitted
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.fitting.sharing import Fit
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.quasi import QuasiLikelihood

# A formula whose description is this much longer than the choice's will not be chosen.
_WITHIN_REACH = 8.0
# A free slope or intercept must gain this in log likelihood under a skewed loss, and under a link.
_SKEWED_GAIN, _LINKED_GAIN = 0.3, 2.0


def _with_fit(candidate: Candidate, fit: Fit | None) -> Candidate:
    return replace(candidate, formula=fit.formula, loss=fit.loss) if fit else candidate


def _free_level(
    candidate: Candidate, archive: Archive, fitter: FormulaFitter, least_gain: float
) -> Candidate:
    structure, formula, form = archive.structure, candidate.formula, archive.structure.spec.form
    if not (forms := structure.forms_of(formula)) or not forms[0].terms:
        return candidate
    terms, intercept = forms[0]
    is_merged = structure.with_merged_link(formula)
    with_intercept = Sum(terms, intercept if isinstance(intercept, Fitted) else Fitted(intercept))
    # An intercept that the link turns into a factor has no reason to be a simple number.
    if is_merged and intercept and (freed := structure.formula_of([with_intercept])):
        candidate = _with_fit(candidate, fitter.fit_each([freed])[0])
    # Where the link cancels a logarithm, a slope would be a power.
    with_slope = attempt(times, forms[0], Fitted(1)) if form.has_slope and not is_merged else None
    changes = [with_slope] if with_slope else []
    if form.has_intercept:
        changes.append(with_intercept)
    formulas = filter(None, (structure.formula_of([change]) for change in changes))
    fits = filter(None, fitter.fit_each([*formulas])) if least_gain < math.inf else ()
    best = min(fits, key=lambda fit: fit.loss, default=None)
    nats = archive.likelihood.negative_log_likelihood
    if not best or nats(candidate.loss) - nats(best.loss) < least_gain:
        return candidate
    return _with_fit(candidate, fitter.fit_closely(best.formula) or best)


def with_free_levels(
    finalists: list[Candidate], archive: Archive, fitter: FormulaFitter
) -> list[Candidate]:
    """Give each finalist a fitted slope or intercept, if it lacks one and its level is off.

    A skewed loss is given for the level that it sets, such as a quantile. Under a link, a slope of
    1 is seldom more than luck.
    """
    likelihood, spec = archive.likelihood, archive.structure.spec
    if not isinstance(likelihood, QuasiLikelihood) or spec.form.template:
        return finalists
    gain = _SKEWED_GAIN if likelihood.is_skewed else _LINKED_GAIN
    if not likelihood.is_skewed and spec.loss.link is Link.IDENTITY:
        return finalists
    limit = archive.best().description_length + _WITHIN_REACH
    return [
        _free_level(c, archive, fitter, gain if c.description_length < limit else math.inf)
        for c in finalists
    ]
