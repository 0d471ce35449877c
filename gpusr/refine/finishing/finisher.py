"""This module takes candidates from the working rows to all rows, and gives them their final form.

Every candidate is scored on all rows. On a long table it is fitted to a large sample, and to all
rows only if it may be chosen.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress, islice

from gpusr.data.copies import effective_rows
from gpusr.errors import InputError
from gpusr.expression.formula import Formula
from gpusr.refine.archive import RIVAL_REACH, Archive, Candidate
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.alternatives import MOST_ALTERNATIVES, Distinct, with_probabilities
from gpusr.refine.finishing.presentation import Presenter
from gpusr.refine.finishing.records import Recorder, doubts_about, large_sample, model_formula
from gpusr.refine.finishing.snapping import released, snaps_in
from gpusr.refine.finishing.twins import in_their_roles
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.fitting.generalised_linear import best_linear_models
from gpusr.refine.fitting.linear_model import LinearModel
from gpusr.refine.fitting.shape_repair import fit_within_shape
from gpusr.refine.fitting.sharing import Fit, other_sharings, price_groups
from gpusr.refine.fitting.solver import FULLY, Solution
from gpusr.refine.results import Results, Snap, among_alternatives
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.template import TemplateStructure
from gpusr.refine.verification import Verifier
from gpusr.spec.likelihoods.base import Likelihood

# A sample's constants may be off by this many standard deviations.
_STANDARD_DEVIATIONS = 2.5
# This many candidates are scored together, and each takes a column of memory.
_AT_ONCE = 12
_MOST_REPAIRS = 6
_NOT_FINITE = (
    "the template is not finite on some row, for all values that were tried: look for "
    "a zero or a negative number in log, a power or a divisor, or give starts"
)
_REPAIRED = (
    "the free fit goes against {}. These constants are the best that keep to it, "
    "and their standard errors are only a guide"
)


class Finisher:
    def __init__(
        self,
        structure: Structure,
        working: FormulaFitter,
        whole: Likelihood,
        is_late: Callable[[], bool],
        on_all_groups: dict[Formula, Formula],
    ) -> None:
        """Take the finalists that already fit the groups of `whole` from `on_all_groups`."""
        self._structure = structure
        self._spec = structure.spec
        self._variables = structure.variables
        self._working, self._likelihood, self._is_late = working, whole, is_late
        self._archive, self._verifier = Archive(whole, structure, True), Verifier(whole)
        self._presenter, self._on_all_groups = Presenter(structure, working), on_all_groups
        self._sample = whole if structure.has_groups else large_sample(whole)
        self._is_same, self._is_long = working.likelihood is whole, self._sample is not whole
        self._fitter = working if self._is_same else self._fitter_for(self._sample)
        self._described: dict[Candidate, Formula] = {}
        self._from_sample: set[Formula] = set()
        """The formulas whose parameters all rows would still move."""
        self._repairs: dict[Formula, str] = {}

    def _fitter_for(self, likelihood: Likelihood) -> FormulaFitter:
        return FormulaFitter(likelihood, self._spec, self._variables)

    @cached_property
    def _whole_fitter(self) -> FormulaFitter:
        return self._fitter_for(self._likelihood) if self._is_long else self._fitter

    @cached_property
    def _sample_share(self) -> float:
        counts = self._sample.data.counts
        return 1.0 if counts is None else effective_rows(counts) / len(self._likelihood.data)

    def finish(
        self, finalists: list[Candidate], refused: list[Candidate]
    ) -> tuple[Formula, Results]:
        """Finish the likeliest candidates while time lasts, and return the choice and results."""
        is_sampled = self._working.likelihood.all_rows is not self._likelihood.all_rows
        count = 1 if self._spec.limits.seconds or self._is_late() else _AT_ONCE
        waiting = [candidate for candidate in finalists if candidate.loss < math.inf]
        while waiting and not (is_sampled and self._described and self._is_late()):
            self._add(waiting[:count])
            waiting = waiting[count:]
            count = 1 if self._structure.has_groups else _AT_ONCE
        repairable = refused[:_MOST_REPAIRS] if self._spec.shape.is_set else []
        for candidate in repairable:
            if not (self._archive.by_size and self._is_late()):
                with skip_on_failure("fitting a formula under monotone and prediction_range"):
                    self._repair(candidate.formula)
        if not self._archive.by_size:
            raise self._no_fit(finalists[0])
        with skip_on_failure("fitting a formula to all rows"):
            self._refit_contenders()
        with skip_on_failure("fitting the linear model"):
            self._add_linear_model()
        with skip_on_failure("sharing a parameter between groups"):
            self._add_other_sharings()
        chosen, snaps = self._archive.best(), list[Snap]()
        with skip_on_failure("testing a formula's simple numbers"):
            chosen, snaps = self._with_tested_snaps(chosen)
        return chosen.formula, self._results(chosen, snaps)

    def _no_fit(self, best: Candidate) -> InputError:
        if best.loss < math.inf and (violation := self._structure.violation(best.formula)):
            return InputError(
                f"no fit was found that can be proved to keep to {violation}. Check that the rows "
                "keep to it, in every group, and that any template can"
            )
        holes = "no way to fill the holes was found: " if best.formula.trees else ""
        domain = "" if self._likelihood.is_least_squares else ", within the domain of the loss"
        return InputError(holes + _NOT_FINITE + domain)

    def _add(self, candidates: Sequence[Candidate]) -> None:
        """Add the candidates after tidying. A candidate whose tidying fails is added as it is."""
        with skip_on_failure("tidying a formula"):
            return self._add_tidied(candidates)
        if len(candidates) > 1:
            for candidate in candidates:
                self._add([candidate])
        else:
            with skip_on_failure("scoring a formula"):
                self._add_as_found(candidates)

    def _add_as_found(self, candidates: Sequence[Candidate]) -> None:
        formulas = [self._fitter.on_all_groups(c.formula, self._is_late) for c in candidates]
        self._add_scored(formulas, formulas, self._is_long)

    def _add_tidied(self, candidates: Sequence[Candidate]) -> None:
        """Add each candidate in its familiar form, with any unsupported simple numbers refitted."""
        waiting = [(candidate, self._presenter.forms(candidate)) for candidate in candidates]
        # A sample may take the parameters to where the formula is undefined on some other row.
        for is_on_sample in dict.fromkeys([self._is_long, False]):
            for turn in range(2):
                tried = [(candidate, forms) for candidate, forms in waiting if turn < len(forms)]
                done = [*compress(tried, self._add_forms(tried, turn, is_on_sample))]
                waiting = [pair for pair in waiting if pair not in done]
        if self._spec.constraints:
            # A refit or a rewriting may have cost a formula its proof.
            self._add_as_found([candidate for candidate, _ in waiting])

    def _add_forms(
        self, tried: list[tuple[Candidate, list[Formula]]], turn: int, is_on_sample: bool
    ) -> list[bool]:
        """Fit and add each candidate's form at index `turn`, and return whether each is usable."""
        structure = self._structure
        fitter = self._fitter if is_on_sample else self._whole_fitter
        formulas = [forms[turn] for _, forms in tried]
        formulas = [
            self._on_all_groups.get(f) or fitter.on_all_groups(f, self._is_late) for f in formulas
        ]
        if not (self._is_same or self._is_hurried()):
            fits = zip(formulas, fitter.fit_each(formulas), strict=True)
            formulas = [fit.formula if fit else formula for formula, fit in fits]
        tester = fitter if structure.has_groups else self._working
        shortest, tidied, snaps = [], [], []
        for (candidate, forms), formula in zip(tried, formulas, strict=True):
            # The shortest form is described, so that familiarity has no part in the choice.
            shortest.append(forms[-1] if len(forms) > 1 and not structure.has_groups else formula)
            tidied.append(structure.tidied(formula))
            is_exact = candidate.loss <= self._working.likelihood.exact_loss
            is_skipped = is_exact or self._is_hurried()
            snaps.append([] if is_skipped else snaps_in(tidied[-1], structure, tester.solver))
        final = self._refit_doubtful(fitter, tidied, snaps)
        shortest = [s if f is t else f for f, t, s in zip(final, tidied, shortest, strict=True)]
        return self._add_scored(final, shortest, is_on_sample)

    def _score(self, formulas: list[Formula]) -> list[Fit | None]:
        """Score formulas on all rows with NumPy, unless they go against a constraint."""
        admitted = (formula for formula in formulas if not self._structure.violation(formula))
        in_columns = {formula: self._variables.formula_to_user(formula) for formula in admitted}
        shared = [formula.program for formula in in_columns.values() if not formula.varies.any()]
        self._verifier.evaluate_all(shared, self._spec.tuning.threads)

        def fit_of(formula: Formula) -> Fit | None:
            converted = in_columns.get(formula)
            score = converted and self._verifier.with_values(converted).score(converted.program)
            if not score:
                return None
            if not formula.varies.any():
                return Fit(formula, score.loss)
            solution = Solution(formula, self._likelihood.excess_of(score.loss))
            return price_groups(self._fitter.solver, solution)

        return [*map(fit_of, formulas)]

    def _add_scored(
        self, formulas: list[Formula], shortest: list[Formula], is_from_sample: bool
    ) -> list[bool]:
        fits = self._score(formulas)
        for fit, described_as in zip(fits, shortest, strict=True):
            if fit:
                self._described[self._archive.add(fit, described_as)] = described_as
                if is_from_sample and fit.loss > self._likelihood.rounding_loss:
                    self._from_sample.add(fit.formula)
                else:
                    self._from_sample.discard(fit.formula)
        return [*map(bool, fits)]

    def _repair(self, formula: Formula) -> None:
        """Refit a formula under the monotonicity and bounds that its free fit breaks."""
        fit = None if formula.varies.any() else self._fitter.fit_closely(formula)
        if not fit or not fit.formula.template.parameters:
            return
        formula, structure = fit.formula, self._structure
        if not (violation := structure.violation(formula)):
            self._add_scored([formula], [formula], self._is_long)
            return
        in_columns = self._variables.formula_to_user(formula)
        values = fit_within_shape(
            in_columns, self._sample, self._spec.shape, self._variables.user_ranges
        )
        if values is not None:
            mended = in_columns.with_values(values[None])
            if in_columns is not formula:
                mended = structure.assembled([mended.marked])
            mended = structure.tidied(mended)
            self._repairs[mended] = violation
            self._add_scored([mended], [mended], False)

    def _refit_contenders(self) -> None:
        """While time lasts, fit to all rows the best candidate and its nearest simpler rival.

        A rival that wins meets its own rival in turn. A longer formula's gain shows in the sample.
        """
        archive, beaten = self._archive, None
        while not self._is_late() and (best := self._best_on_all_rows()) != beaten:
            beaten = best
            rivals = [
                rival
                for rival in archive.by_size.values()
                if rival.formula in self._from_sample
                and archive.cost_of(rival) < archive.cost_of(best)
                and self._may_win(rival.formula, rival.description_length)
            ]
            if rivals and not self._is_late():
                self._fit_to_all_rows(min(rivals, key=lambda rival: rival.description_length))

    def _best_on_all_rows(self) -> Candidate:
        best = self._archive.best()
        if best.formula in self._from_sample and best.formula.trees:
            self._fit_to_all_rows(best)
        return self._archive.best()

    def _may_win(self, formula: Formula, length: float) -> bool:
        """Return whether a fit to all rows might bring the formula's description below the best.

        Such a fit gains half a chi-squared variable, times the rows per row of the sample.
        """
        parameters = formula.template.parameters
        gain = (math.sqrt(parameters) + _STANDARD_DEVIATIONS) ** 2 / 2 / self._sample_share
        return bool(parameters) and length - gain < self._archive.best().description_length

    def _fit_to_all_rows(self, candidate: Candidate) -> None:
        if fit := self._whole_fitter.fit([candidate.formula])[0]:
            formula = self._structure.tidied(fit.formula)
            self._add_scored([formula], [self._described[candidate]], False)

    def _add_linear_model(self) -> None:
        likelihood = self._likelihood
        if self._archive.best().loss <= likelihood.exact_loss or self._structure.has_groups:
            return
        for model in best_linear_models(likelihood, self._spec, self._variables, self._is_late):
            formula = self._structure.formula_of([model.form])
            if not formula or not (fit := self._linear_fit(self._fitter, formula, model)):
                continue
            if self._is_long and not model.is_shrunk:
                length = model.cost + likelihood.negative_log_likelihood(fit.loss)
                if self._may_win(fit.formula, length) and not self._is_late():
                    fit = self._linear_fit(self._whole_fitter, fit.formula, model) or fit
                else:
                    self._from_sample.add(fit.formula)
            self._archive.add_at_cost(fit, model.cost)
            return

    def _add_other_sharings(self) -> None:
        """Add the choice with one more parameter shared or free, for each that is in doubt."""
        best = self._archive.best()
        if not self._structure.has_groups or best.loss <= self._likelihood.exact_loss:
            return
        fit = Fit(best.formula, best.loss, best.group_cost)
        for other in other_sharings(self._fitter.solver, fit, RIVAL_REACH, self._is_hurried):
            self._add_scored([other.formula], [other.formula], False)

    def _linear_fit(
        self, fitter: FormulaFitter, formula: Formula, model: LinearModel
    ) -> Fit | None:
        if not model.is_shrunk and (fit := fitter.fit_closely(formula)):
            formula = fit.formula
        return self._score([self._structure.tidied(formula)])[0]

    def _fitter_of(self, formula: Formula) -> FormulaFitter:
        return self._fitter if formula in self._from_sample else self._whole_fitter

    def _is_hurried(self) -> bool:
        """Return whether time is up, and a fit to all groups would be slow."""
        return self._structure.has_groups and not self._is_same and self._is_late()

    def _snaps(self, formula: Formula) -> list[Snap]:
        solver = self._fitter_of(formula).solver
        return [] if self._is_hurried() else snaps_in(formula, self._structure, solver)

    def _with_tested_snaps(self, chosen: Candidate) -> tuple[Candidate, list[Snap]]:
        """Test the choice's simple numbers again, since all rows may reject more than a sample."""
        if chosen.loss <= self._likelihood.exact_loss or chosen not in self._described:
            return chosen, []
        formula, snaps = chosen.formula, self._snaps(chosen.formula)
        if any(map(self._is_doubtful, snaps)):
            freed = self._refit_doubtful(self._fitter_of(formula), [formula], [snaps])
            self._add_scored(freed, freed, formula in self._from_sample)
            if (new_choice := self._archive.best()) != chosen:
                return new_choice, self._snaps(new_choice.formula)
        return chosen, snaps

    def _is_doubtful(self, snap: Snap) -> bool:
        return not (snap.is_supported and self._spec.form.snap)

    def _refit_doubtful(
        self, fitter: FormulaFitter, formulas: list[Formula], snaps: list[list[Snap]]
    ) -> list[Formula]:
        """Fit the doubtful numbers of each formula."""
        freed = {}
        for formula, its_snaps in zip(formulas, snaps, strict=True):
            if doubtful := [snap for snap in its_snaps if self._is_doubtful(snap)]:
                freed[formula] = released(formula, self._structure, doubtful)
        fits = zip(freed, fitter.fit_each([*freed.values()]), strict=True)
        refitted = {formula: self._structure.tidied(fit.formula) for formula, fit in fits if fit}
        return [refitted.get(formula, formula) for formula in formulas]

    def _converge(self, formula: Formula) -> tuple[Formula, bool]:
        """Fit a choice with a template or groups to the end, and return whether it converged."""
        if formula in self._repairs or not (self._spec.form.template or self._structure.has_groups):
            return formula, True
        if self._on_all_groups and formula.varies.all() and self._is_late():
            return formula, True
        with skip_on_failure("fitting a formula to all rows"):
            solution = self._whole_fitter.solver.solve(formula, FULLY, self._is_late)
            if solution.excess < math.inf and not self._structure.violation(solution.formula):
                return solution.formula, solution.has_converged
        return formula, True

    def _alternatives(self, chosen: Candidate) -> list[Candidate]:
        distinct = Distinct(self._fitter.solver, chosen.loss)
        rivals = (c for c in self._archive.rivals() if chosen.has_pole or not c.has_pole)
        with skip_on_failure("comparing the alternatives"):
            return [*islice(filter(distinct.is_new, [chosen, *rivals]), MOST_ALTERNATIVES)]
        return [chosen]

    def _results(self, chosen: Candidate, snaps: list[Snap]) -> Results:
        structure, archive, rows = self._structure, self._archive, self._likelihood.all_rows
        recorder = Recorder(structure, self._verifier, self._sample)
        formula, has_converged = self._converge(chosen.formula)
        likely, front = self._alternatives(chosen), archive.supported_front()
        formulas = {c: c.formula for c in (chosen, *front, *likely)} | {chosen: formula}
        recorder.name({formula: member.loss for member, formula in formulas.items()})
        records = {chosen: recorder.record(formula, self._share_of(formula), is_chosen=True)}
        for member in [*formulas][1:]:
            with skip_on_failure("finishing a formula"):
                records[member] = recorder.record(member.formula, self._share_of(member.formula))
        record, doubts, remarks = records[chosen], [], []
        if self._spec.form.is_fixed and record.estimates and record.estimates.are_determined.all():
            assert isinstance(structure, TemplateStructure)
            with skip_on_failure("looking for the template's twins"):
                twin, remark = in_their_roles(formula, rows.X, structure)
                if twin is not formula and not structure.violation(twin):
                    formula, records[chosen] = twin, recorder.record(twin, 1.0, is_chosen=True)
                record, remarks = records[chosen], [remark]
        if self._spec.form.template or structure.has_groups:
            doubts = doubts_about(record, formula, self._likelihood, self._spec, has_converged)
        if violation := self._repairs.get(formula):
            doubts.insert(0, _REPAIRED.format(violation))
        poles = None
        if self._spec.domain.mode == "auto" and formula.trees:
            model = model_formula(formula, structure, rows)
            poles = archive.lengths.poles.singularities(model, record.loss)
        # Two candidates may give one record, which then keeps the shorter description.
        lengths = {records[c]: c.description_length for c in reversed(likely) if c in records}
        alternatives = with_probabilities(dict(reversed(lengths.items())))
        members = [records[member] for member in (chosen, *front) if member in records]
        shown, record = among_alternatives(dict.fromkeys(members), record, alternatives)
        remarks += structure.hole_texts(formula, record.digits)
        return Results(shown, record, self._likelihood, snaps, alternatives, poles, doubts, remarks)

    def _share_of(self, formula: Formula) -> float:
        return self._sample_share if formula in self._from_sample else 1.0
