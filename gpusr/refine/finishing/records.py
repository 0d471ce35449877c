"""This module makes a model's record of a formula, and lists the doubts about that formula."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.data.variables import UserProgram
from gpusr.expression.dimensions import unit_text
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.template import Template
from gpusr.model.record import ModelUnits, Record, as_classifier
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.alternatives import normalised
from gpusr.refine.finishing.dressing import Found, Usual
from gpusr.refine.finishing.naming import Namer
from gpusr.refine.finishing.uncertainty import estimates_of, undetermined
from gpusr.refine.fitting.thresholds import thresholds_in
from gpusr.refine.results import Results, among_alternatives
from gpusr.refine.structures.base import Structure
from gpusr.refine.verification import Verifier
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.positive import PositiveMean
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.units.table import Units

SAMPLE_ROWS = 32_768
"""A fit to this many of a long table's rows leaves about 0.002% more loss for each constant."""

# The standard errors of the chosen formula, and of the others, come from at most this many rows.
_CHOSEN_ROWS, _OTHER_ROWS = 1 << 17, 1 << 11
# Once time is up, a whole front of classifiers is measured only up to this many probabilities.
_QUICK_PROBABILITIES = 100_000
_MOST_LISTED, _POOR_LOSS, _CHECKED_ROWS = 6, 1.1, 2048


def large_sample(likelihood: Likelihood) -> Likelihood:
    """Return the likelihood on a large sample of its rows, or on all rows if they are few."""
    if len(likelihood.data) <= SAMPLE_ROWS:
        return likelihood
    rows = likelihood.data if likelihood.is_least_squares else likelihood.all_rows
    rows = replace(rows, positions=np.arange(len(likelihood.all_rows))[likelihood.kept])
    rows = representative(rows, SAMPLE_ROWS, np.random.default_rng(0))
    noise = likelihood.noise.of_rows(rows.positions)
    return likelihood.settings.on(rows).under(noise, likelihood.evidence).for_results()


def model_formula(formula: Formula, structure: Structure, rows: Dataset) -> Formula:
    """Return the formula as a model holds it: in the user's columns, and with its link."""
    variables, spec = structure.variables, structure.spec
    predictor = variables.formula_to_user(formula)
    if spec.loss.link is not Link.LOG:
        return predictor
    linked = Formula.of(spec.loss.link.applied(predictor.marked), predictor.template.columns)
    if not (merged := structure.with_merged_link(formula)):
        return linked
    merged = variables.formula_to_user(merged)
    rows = rows[:: len(rows) // _CHECKED_ROWS + 1]
    outputs, expected = merged.outputs(rows.X, rows.groups), linked.outputs(rows.X, rows.groups)
    is_equal = np.allclose(outputs, expected, 1e-12, 0)
    shape = replace(spec.shape, link=Link.IDENTITY)
    if not is_equal or (shape.is_set and shape.violation(merged, variables.user_ranges)):
        return linked
    return merged


def _without_thresholds(formula: Formula) -> Formula:
    """Fix the thresholds that a search has placed, which have a gap but no standard error."""
    searched = (p for p in thresholds_in(formula.template) if p >= len(formula.names))
    if not (fixed := {p for p in searched if not formula.varies[p]}):
        return formula
    numbers = [float(n) if p in fixed else n for p, n in enumerate(formula.numbers)]
    template = formula.template
    return Formula.of(template.filled(numbers), template.columns, named=formula.named)


def with_estimates(
    record: Record,
    formula: Formula,
    likelihood: Likelihood,
    share: float = 1.0,
    is_chosen: bool = False,
) -> Record:
    """Give a record its formula and standard errors, for a fit to this share of the rows."""
    formula = _without_thresholds(formula)
    estimates = undetermined(formula, likelihood.all_rows)
    with skip_on_failure("finding a formula's standard errors"):
        estimates = estimates_of(formula, likelihood, _CHOSEN_ROWS if is_chosen else _OTHER_ROWS)
    if share < 1:
        estimates = replace(estimates, factors=estimates.factors / math.sqrt(share))
    return replace(record, program=cast(UserProgram, formula.program), estimates=estimates)


class Recorder:
    def __init__(self, structure: Structure, verifier: Verifier, sample: Likelihood) -> None:
        """Let a `sample` of the verifier's rows set the digits of all formulas but the chosen."""
        self._structure, self._verifier, self._likelihood = structure, verifier, verifier.likelihood
        self._of_sample = verifier if sample is verifier.likelihood else Verifier(sample)
        self._model = partial(model_formula, structure=structure, rows=self._likelihood.all_rows)
        self._usual: dict[Formula, Usual] = {}

    def name(self, losses: Mapping[Formula, float]) -> None:
        """Find the usual forms of the formulas that are to be recorded, which have these losses."""
        structure, rows = self._structure, self._likelihood.all_rows
        variables, exact_loss = structure.variables, self._likelihood.exact_loss
        if structure.spec.form.template or rows.classes:
            return
        with skip_on_failure("naming a formula"):
            found = [
                Found(self._model(f), variables.origins_in(f.typical), loss <= exact_loss)
                for f, loss in losses.items()
            ]
            self._usual = Namer(structure.spec, rows, variables.user_ranges).usual_forms(found)

    def _usual_form(self, model: Formula) -> Usual | None:
        """Return the usual form if it agrees with the model on all rows, even at a zero dose."""
        if not (usual := self._usual.get(model)):
            return None
        rows = self._likelihood.all_rows
        outputs, expected = (f.outputs(rows.X, rows.groups) for f in (usual.formula, model))
        return usual if np.abs(outputs - expected).max() <= 1e-9 * np.abs(expected).max() else None

    def record(self, formula: Formula, share: float, *, is_chosen: bool = False) -> Record:
        structure, predictor = self._structure, self._structure.variables.formula_to_user(formula)
        if usual := self._usual_form(model := self._model(formula)):
            predictor, model = usual.formula if model is predictor else predictor, usual.formula
        verifier = self._verifier.with_values(predictor)
        record = verifier.record(predictor.program, structure.spec.syntax.surcharge(model.program))
        with skip_on_failure("rounding a formula for display"):
            is_whole = is_chosen or self._of_sample is self._verifier
            record = (verifier if is_whole else self._of_sample).with_display_digits(record)
        record = replace(record, name=usual.name, fixed=usual.fixed) if usual else record
        return with_estimates(record, model, self._likelihood, share, is_chosen)


def doubts_about(
    record: Record, formula: Formula, likelihood: Likelihood, spec: SearchSpec, has_converged: bool
) -> list[str]:
    assert record.estimates
    estimates, rows, doubts = record.estimates, likelihood.all_rows, []
    labels = rows.encoding.group_labels if rows.encoding else ()

    def named(marks: Mask) -> str:
        names = [
            f"{name}[{labels[group]}]" if varies else name
            for name, varies, column in zip(estimates.names, estimates.varies, marks.T, strict=True)
            for group in np.flatnonzero(column)[: _MOST_LISTED + 1 if varies else 1]
        ]
        return ", ".join([*names[:_MOST_LISTED], "..."] if len(names) > _MOST_LISTED else names)

    is_poor = record.loss > _POOR_LOSS * likelihood.baseline_loss + likelihood.exact_loss
    if spec.form.template and is_poor:
        constant = "the mean" if likelihood.is_least_squares else "a constant"
        doubts.append(f"the template fits worse than {constant}: check its form, or give starts")
    if isinstance(likelihood, PositiveMean) and record.outputs(rows.X, rows.groups).min() < 0:
        doubts.append(
            "the template is negative on some rows, which the mean under this loss never is"
        )
    if not has_converged:
        doubts.append("the fit has not converged, so its constants and their errors may be far off")
    is_threshold = np.isin(range(len(estimates.names)), thresholds_in(record.template))
    if estimates.scatter.deviation == np.inf:
        doubts.append("there are no more rows than constants, so their errors are not determined")
    elif free := named(~estimates.are_determined & ~is_threshold):
        doubts.append(f"the data do not determine {free}: other values fit as well")
    if formula.ranges is not None:
        at_ends = np.zeros(estimates.values.shape, np.bool_)
        count = len(formula.names)
        at_ends[:, :count] = (estimates.values[:, :count, None] == formula.ranges[:count]).any(2)
        if held := named(at_ends):
            doubts.append(f"at an end of its range, where a standard error is only a guide: {held}")
    return doubts


def with_units(record: Record, units: Units) -> Record:
    """Give each constant its unit, with a factor of 1 wherever one is needed, as in sin(1.0*t)."""
    estimates, columns, shared = record.estimates, len(record.variables), {}
    if estimates:
        indices = np.flatnonzero(~estimates.varies).tolist()
        shared = {columns + index: float(estimates.values[0, index]) for index in indices}
    analyses = [units.analysis(p, shared) for p in (record.template.program, *record.programs[1:])]
    texts, first = [], 0
    for program, needed in analyses:
        texts += [(first + p, text) for p, unit in needed.items() if (text := units.text_of(unit))]
        first += len(program)
    program, *further = (analysis.program for analysis in analyses)
    if estimates:
        template = Template(program, columns)
        program = template.filled(estimates.values[0], estimates.varies.tolist())
        estimates = replace(estimates, places=template.places)
    features = zip(record.variables, units.features, strict=True)
    named = tuple((name, unit_text(unit)) for name, unit in features if unit)
    return replace(
        record,
        program=cast(UserProgram, program),
        classes=record.classes and record.classes._replace(further=cast(Any, tuple(further))),
        estimates=estimates,
        units=ModelUnits(unit_text(units.target), named, tuple(texts)),
    )


def as_reported(
    results: Results, rows: Dataset, spec: SearchSpec, is_late: Callable[[], bool]
) -> Results:
    """Add the units, and the measures on the user's rows. Once time is up, a front may be cut."""
    units, are_other_rows = spec.units, spec.tolerance or rows.feature_sigma is not None
    if not (rows.classes or units or are_other_rows):
        return results
    is_long = len(rows) * len(rows.classes or ()) > _QUICK_PROBABILITIES
    done: dict[Record, Record] = {}
    for record in dict.fromkeys([results.chosen, *results.front, *results.alternatives]):
        if len(done) < 2 or not (is_long and is_late()):
            new = as_classifier(record, rows, record.programs[1:]) if rows.classes else record
            if are_other_rows:
                rmse, r2 = record.errors_on(rows)
                new = replace(new, rmse=rmse, r2=r2) if rmse < math.inf else new
            done[record] = with_units(new, units) if units else new
    front, chosen = [done[r] for r in results.front if r in done], done[results.chosen]
    alternatives = normalised([done[record] for record in results.alternatives if record in done])
    front, chosen = among_alternatives(front, chosen, alternatives)
    return replace(results, front=front, chosen=chosen, alternatives=alternatives)
