"""This module leads from the programs that the islands propose to the models that a fit returns.

A proposal is brought to a normal form, refitted in float64 and offered to the archive, whose best
candidates are simplified. The likelihood follows what the best formula shows of the noise. At the
end, `WholeTable` takes the front to all rows.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.expression.reference import Floats
from gpusr.model.record import Record
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.levels import with_free_levels
from gpusr.refine.finishing.records import model_formula
from gpusr.refine.finishing.whole_table import WholeTable
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.fitting.sharing import Fit
from gpusr.refine.residuals import are_noise, meets_every_row, shared_errors
from gpusr.refine.results import Results
from gpusr.refine.reweighting import Reweighter
from gpusr.refine.rivals import Rivals
from gpusr.refine.rules.aliases import slower_aliases
from gpusr.refine.simplifier import Simplifier
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.free import evolved_in_columns
from gpusr.refine.verification import Verifier
from gpusr.spec.likelihoods.base import Likelihood, Noise

# A formula is fitted to the end only if its loss may come within this factor of the front's.
_SLACK = 1.2
# Simplifying is assumed to remove at most this share of a formula's cost.
_HOPED_SAVING = 0.6
# With groups, a proposal is fitted only if its description may come this close to its rival's.
_WITHIN_REACH = 8.0
_MOST_RIVALS, _MOST_EARLIER = 8, 32
# A rival that takes the lead at the end is simplified by so many trials.
_RIVAL_TRIALS = 100
# Residuals are tested for a pattern only in a table of up to this many rows.
_SMALL_ROWS = 2048
# Weights change little if each error is within this share of its target.
_CLOSE = 0.01
# Rounding may let the best of many fast aliases gain this much in log likelihood.
_EQUAL_FIT = 10


class Proposal(NamedTuple):
    formula: SearchProgram
    """A program that predicts the target, with its coefficients written out."""
    evolved: SearchProgram | None
    """The evolved program behind the formula, if that too predicts the target after scaling."""


class Pipeline:
    def __init__(
        self,
        data: Dataset,
        working: Dataset,
        structure: Structure,
        must_stop: Callable[[], bool] = bool,
    ) -> None:
        """Compare candidates on the `working` rows. Slow fits end once `must_stop` returns True."""
        self._must_stop = must_stop
        self.data, self.working, self.structure = data, working, structure
        self._spec, self._variables = structure.spec, structure.variables
        self._first = structure.spec.loss.on(working)
        self._table = WholeTable(data, working, self._first, structure)
        self._reweighter = Reweighter(self._first, structure)
        self.further_finalists: list[Candidate] = []
        """The candidates that have shown their worth on more than the working rows."""
        self._earlier_rivals = deque[Formula](maxlen=_MOST_EARLIER)
        """The formulas that may be alternatives, but are not fitted under the present noise."""
        self.noises = 0
        """The number of times that a new noise has been adopted."""
        self._start(self._first)

    def _start(self, likelihood: Likelihood) -> None:
        """Begin with an archive that holds only the formula that needs no search."""
        self.likelihood, self.archive = likelihood, Archive(likelihood, self.structure)
        self.fitter = FormulaFitter(likelihood, self._spec, self._variables)
        self._simplifier = Simplifier(self.archive, self.fitter)
        self._promising: list[Candidate] = []
        self._verifier = Verifier(likelihood)
        self._progress: dict[Candidate, Record] = {}
        if self.structure.arities and (self._spec.form.template or self.structure.has_groups):
            self.add([self.structure.first_formula(likelihood)])

    def state(self) -> dict[str, Any]:
        return {
            "noise": self._reweighter.state(),
            "archive": self.archive.state(),
            "promising": [candidate.stored() for candidate in self._promising],
            "further_finalists": [candidate.stored() for candidate in self.further_finalists],
            "earlier_rivals": [formula.stored() for formula in self._earlier_rivals],
            "visited": stored_programs(self._simplifier.visited),
            "trials": self.trials,
            "noises": self.noises,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._reweighter.restore(state["noise"])
        adopted = self._reweighter.adopted
        self._start(self._first.under(adopted.noise) if adopted else self._first)
        self.archive.restore(state["archive"])
        self._promising = [*map(Candidate.restored, state["promising"])]
        self.further_finalists = [*map(Candidate.restored, state["further_finalists"])]
        self._earlier_rivals.extend(map(Formula.restored, state["earlier_rivals"]))
        self._simplifier.visited = set(restored_programs(state["visited"]))
        self._simplifier.trials, self.noises = state["trials"], state["noises"]

    def add(self, formulas: Iterable[Formula | None], *, closely: bool = False) -> None:
        """Fit formulas, and offer them to the archive."""
        with skip_on_failure("fitting a formula"):
            unique = [*dict.fromkeys(filter(None, formulas))]
            for fit in filter(None, self.fitter.fit(unique)):
                closer = self.fitter.fit_closely(fit.formula) if closely else None
                self.consider([self.archive.add(closer or fit)])

    def fit_closely(self, formula: Formula) -> None:
        with skip_on_failure("fitting a formula"):
            if fit := self.fitter.fit_closely(formula):
                self.consider([self.archive.add(fit)])

    def consider(self, candidates: Iterable[Candidate]) -> None:
        """Keep candidates for simplification, which may yet make them the best."""
        self._promising += candidates

    def keep_as_rivals(self, formulas: Iterable[Formula | None]) -> None:
        """Keep formulas to be fitted at the end, in case they are alternatives."""
        self._earlier_rivals.extend(filter(None, formulas))

    def add_proposals(self, proposals: Sequence[Proposal]) -> None:
        """Normalise and refit each formula. If that fails or gives a pole, add the evolved one."""
        with skip_on_failure("fitting a formula"):
            formulas = [self.structure.from_search(proposal.formula) for proposal in proposals]
            unique = [*dict.fromkeys(filter(None, formulas))]
            cutoffs = [*map(self._cutoff, unique)]
            fits = zip(unique, self.fitter.fit(unique, cutoffs, self._must_stop), strict=True)
            added = {formula: self.archive.add(fit) for formula, fit in fits if fit}
            self.consider(added.values())
            for formula, (_, evolved) in zip(formulas, proposals, strict=True):
                if evolved and not (formula and formula in added and not added[formula].has_pole):
                    self._add_as_evolved(evolved)
            # A proposal that was fitted under its island's weights may suggest another noise.
            self._reweighter.nominate(unique)

    def _cutoff(self, formula: Formula) -> float:
        """Return the loss above which a proposal is not worth a fit to the end."""
        archive, cutoff = self.archive, _SLACK * self.archive.least_loss(len(formula))
        rivals = [candidate for size, candidate in archive.by_size.items() if size <= len(formula)]
        if not (self.structure.has_groups and formula.trees and rivals):
            return cutoff
        # The choice of the sharing is slow, so the description must be within reach too.
        rival = min(rivals, key=lambda candidate: candidate.description_length)
        length = archive.lengths.of(formula, rival.loss) + rival.group_cost * (1 - _HOPED_SAVING)
        spare = (rival.description_length + _WITHIN_REACH - length) / self.likelihood.effective_rows
        return min(cutoff, self.likelihood.loosened(rival.loss, min(spare, 1)))

    def _add_as_evolved(self, evolved: SearchProgram) -> None:
        if self._spec.form.template or self.structure.has_groups:
            return
        program = evolved_in_columns(evolved, self._spec, self._variables)
        if program and (scored := self._verifier.scale_and_score(program, self._spec.form)):
            formula = self.structure.assembled([with_parameters(scored.program)])
            self.consider([self.archive.add(Fit(formula, scored.loss))])

    @property
    def trials(self) -> float:
        return self._simplifier.trials

    def _hoped_length(self, candidate: Candidate) -> float:
        return candidate.description_length - _HOPED_SAVING * self.archive.cost_of(candidate)

    def simplify_best(self, must_stop: Callable[[], bool]) -> None:
        """Simplify the best candidate, and then those that may yet overtake it."""
        while self._spec.tuning.uses("polish") and not must_stop():
            best = self.archive.best()
            rivals = [c for c in self._promising if self._hoped_length(c) < best.description_length]
            self._promising = sorted(rivals, key=lambda c: -c.description_length)[-_MOST_RIVALS:]
            if not self._simplifier.has_visited(best):
                self._simplifier.simplify(best, must_stop)
            elif self._promising:
                self._simplifier.simplify(self._promising.pop(), must_stop)
            else:
                return

    def simplify_front(self, must_stop: Callable[[], bool]) -> None:
        self.simplify_best(must_stop)
        if self._spec.tuning.uses("polish"):
            for candidate in self.archive.front():
                self._simplifier.simplify(candidate, must_stop)
        self.simplify_best(must_stop)

    def outputs(self) -> Floats:
        """Return the best formula's outputs on the working rows."""
        return self.fitter.solver.outputs(self.archive.best().formula)

    def _is_near(self, rows: Any = slice(None)) -> bool:
        return meets_every_row(self.outputs()[rows], self.working.y[rows], _CLOSE)

    def _is_exact(self) -> bool:
        """Return whether the best candidate meets every working row, however little it weighs."""
        if self.archive.relative_loss():
            return False
        return not self._first.is_least_squares or meets_every_row(self.outputs(), self.working.y)

    def is_close(self) -> bool:
        """Return whether the best candidate is so near each row that weights would barely move."""
        has_low_loss = self._first.is_least_squares and self.archive.relative_loss() < _CLOSE
        return has_low_loss and self._is_near()

    def leaves_only_noise(self) -> bool:
        is_small = len(self.data) <= _SMALL_ROWS or self.structure.has_groups
        return is_small and are_noise(self.likelihood, self.outputs()[self.likelihood.kept])

    def holds_on_all_rows(self) -> bool:
        """Return whether the best candidate is about as accurate on all rows as on the sample."""
        likelihood, archive = self.likelihood, self.archive
        # Weights from a formula that falls far short of one row let that row hide all others.
        if likelihood.noise.is_relative and not self._is_near(likelihood.kept):
            return False
        if not self._table.is_sampled or self.structure.has_groups:
            return True
        whole = self._table.likelihood_for(archive, *self._reference())
        formula = self._variables.formula_to_user(archive.best().formula)
        limit = 2 * max(archive.relative_loss() * whole.baseline_loss, whole.exact_loss)
        scored = Verifier(whole).score(formula.program)
        return bool(scored and scored.loss <= limit)

    def review_levels(self) -> None:
        """Let the groups' noise differ. During a search, that would excuse a group's misfit."""
        if self.structure.has_groups and self._first.is_least_squares:
            self._reweighter.allow_levels()
            self.review_noise(self.likelihood.evidence)

    def review_noise(self, evidence: float = 1.0) -> bool:
        """Estimate the noise again. If it has changed, refit the front under it and return True."""
        if self._first.is_least_squares:
            return self._review_once(evidence)
        # The dispersion depends on the best formula, which depends in turn on the dispersion.
        if is_new := self._review_once(self.likelihood.evidence):
            self._review_once(self.likelihood.evidence)
        return is_new

    def _review_once(self, evidence: float) -> bool:
        reweighter, front = self._reweighter, [c.formula for c in self.archive.front()]
        leader, earlier, best = self._leader(), reweighter.best, None
        if leader.loss == math.inf or (self.structure.has_groups and self._must_stop()):
            return False
        is_settled = self.likelihood.shared_errors.are_numerical or self._is_exact()
        if not (self._spec.loss.is_squared or is_settled):
            best = reweighter.review(leader.formula, self.archive, evidence)
        if is_new := bool(best and self.likelihood.is_outdated_by(best.noise, leader.loss)):
            reweighter.adopted, self.noises = best, self.noises + 1
        if is_new or evidence != self.likelihood.evidence:
            adopted = reweighter.adopted
            likelihood = self._first.under(adopted and adopted.noise, evidence)
            self._refit_under(likelihood.sharing(self.likelihood.shared_errors))
            self.add([adopted and adopted.formula])
        elif best and best.formula not in (earlier and earlier.formula, *front):
            self.add([best.formula])
        return is_new

    def _refit_under(self, likelihood: Likelihood) -> None:
        trials, kept = self.trials, [c.formula for c in self.archive.front_and_best_refused()]
        self.keep_as_rivals(c.formula for c in reversed(self.archive.rivals()[:_MOST_RIVALS]))
        self._start(likelihood)
        self._simplifier.trials = trials
        self.add(kept)

    def review_dependence(self) -> None:
        """Find the errors that rows have in common, and judge the front again if there are any."""
        with skip_on_failure("testing whether the errors are independent"):
            likelihood, reweighter = self.likelihood, self._reweighter
            errors = shared_errors(self.archive, self._table.is_sampled)
            if errors == likelihood.shared_errors:
                return
            is_open = errors.are_numerical and not self._spec.loss.is_squared
            if is_open and (best := reweighter.review_under_numerical_error(self.archive)):
                reweighter.adopted, likelihood = (
                    best,
                    likelihood.under(best.noise, likelihood.evidence),
                )
            self._refit_under(likelihood.sharing(errors))

    def _leader(self) -> Candidate:
        """Return the best candidate, but prefer any formula to a constant under working targets."""
        front = self.archive.front()
        if self._first.is_least_squares or len(front[0].formula) > 1:
            return self.archive.best()
        return min(front[1:] or front, key=lambda c: c.description_length)

    def _reference(self) -> tuple[Formula, Noise]:
        """Return the formula that shows the noise best, and that noise."""
        best = self._reweighter.best
        if best and self._first.is_least_squares and not self._is_exact():
            return best.formula, best.noise
        return self._leader().formula, self.likelihood.noise

    @property
    def noise_floor(self) -> float:
        return self._reference()[1].floor

    def on_all_rows(self, formula: Formula, is_late: Callable[[], bool]) -> Formula:
        """Return a formula in the user's columns, with values for all of the table's groups."""
        return self._variables.formula_to_user(self._table.on_all_groups(formula, is_late))

    def most_accurate(self) -> Record:
        """Return the record of the front's last member, with the typical group's values."""
        if (last := self.archive.front()[-1]) not in self._progress:
            formula = self._variables.formula_to_user(last.formula)
            record = self._verifier.with_values(formula).record(formula.program)
            shown = UserProgram(ShiftedProgram(self._spec.loss.link.applied(formula.typical)))
            self._progress = {last: replace(record, program=shown)}
        return self._progress[last]

    def front_programs(self) -> list[UserProgram]:
        front = (c for c in self.archive.front() if c.loss < math.inf)
        formulas = (model_formula(c.formula, self.structure, self.working) for c in front)
        return [UserProgram(ShiftedProgram(formula.typical)) for formula in formulas]

    @np.errstate(all="ignore")
    def _tamest(self, candidate: Candidate) -> Candidate:
        """Return the candidate with each wave as slow as an equal fit allows."""
        template, likelihood = self._spec.form.template, self.likelihood
        nats, starts = likelihood.negative_log_likelihood, template.starts if template else {}
        for _ in range(len(candidate.formula.varies)):
            aliases = slower_aliases(candidate.formula, self.fitter.solver.X, starts)
            fits = filter(None, map(self.fitter.fit_closely, aliases))
            limit = nats(candidate.loss) + _EQUAL_FIT
            if not (fit := next((fit for fit in fits if nats(fit.loss) < limit), None)):
                break
            candidate = replace(candidate, formula=fit.formula, loss=fit.loss)
        return candidate

    def _finalists(self) -> list[Candidate]:
        """Return the candidates to take to all rows, the likeliest first."""
        if not self._first.is_least_squares:
            # A kink in the loss makes a close fit slow, so only the likely choice gets one.
            self.fit_closely(self.archive.best().formula)
        best, *others = sorted(self.archive.front(), key=lambda c: c.description_length)
        if self.likelihood.noise.is_relative:
            # Under strong relative noise, weights may misjudge the very formula that gave them.
            fits = filter(None, self.fitter.fit_each([self._reference()[0]]))
            others = [*map(self.archive.add, fits), *others]
        finalists = [*map(self._tamest, [best, *self.further_finalists, *others])]
        return with_free_levels(finalists, self.archive, self.fitter)

    def results(self, is_late: Callable[[], bool]) -> Results:
        allowance = self.trials + _RIVAL_TRIALS

        def simplify(leader: Candidate) -> None:
            if self._spec.tuning.uses("polish"):
                self._simplifier.simplify(leader, lambda: self.trials > allowance or is_late())

        rivals, others = Rivals(self.archive, self.fitter, is_late), []
        with skip_on_failure("looking for alternatives"):
            others = [*map(self._tamest, rivals.gathered(self._earlier_rivals, simplify))]
        finalists = self._finalists()
        seen = {candidate.formula.template for candidate in finalists}
        finalists += [other for other in others if other.formula.template not in seen]
        with skip_on_failure("sharing a named curve's parameters between groups"):
            finalists = rivals.with_usual_sharing(finalists)
        return self._table.results(
            self.archive, self.fitter, finalists, *self._reference(), is_late
        )
