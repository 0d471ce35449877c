"""The stages that the default search adds to the pipeline: refitting and simplification."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.expression.algebra import Sum
from gpusr.expression.printing import WRITTEN_WITH_SIGNS
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.dimensional_forms import without_inner_divisors
from gpusr.refine.failures import dispensable
from gpusr.refine.finishing import Finisher
from gpusr.refine.neighbours import all_snapped, compacted
from gpusr.refine.pipeline import Pipeline, Results
from gpusr.refine.pursuit import Pursuit, base_in
from gpusr.refine.refitting import Refitter
from gpusr.refine.residuals import are_noise
from gpusr.refine.simplification import Simplifier
from gpusr.refine.verification import Verifier
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

# A formula is fitted to the end only if its loss may come within this factor of the front's.
_SLACK = 1.2
# The share of a formula's own description length that simplifying may be hoped to save.
_HOPED_SAVING = 0.6
# How far rounding may have moved the coefficients of a solved formula.
_SOLVED_TOLERANCE = 1e-8
_MAX_RIVALS, _SMALL_ROWS = 8, 2048
_PURSUIT_ROWS, _PURSUIT_COLUMNS = 16_384, 3
# Each takes a column of memory.
_FINISHED_AT_ONCE = 12


class Proposal(NamedTuple):
    formula: SearchProgram
    """It predicts the target, and has its coefficients written out."""
    evolved: SearchProgram | None
    """The program that it came from, if that predicts the target after scaling too."""


class RefiningPipeline(Pipeline):
    _archive_type, _refitter_type = Archive, Refitter

    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        super().__init__(data, working, spec, variables)
        self._builder = ConstrainedBuilder(spec.constraints, for_search=True)
        self._faint_sums: list[Candidate] = []

    def _start(self, objective: Objective) -> None:
        super()._start(objective)
        self._refitter = self._refitter_type(objective, self._spec, self._variables)
        self._simplifier = Simplifier(self.archive, self._refitter, self._spec.structure.snap)
        self._promising: list[Candidate] = []

    @property
    def trials(self) -> float:
        """How many formulas simplification has fitted."""
        return self._simplifier.trials

    def relative_loss(self) -> float:
        """The best candidate's loss over that of the mean, or zero if it is exact."""
        loss, objective = self.archive.best().loss, self.objective
        return loss / objective.baseline_loss if loss > objective.exact_loss else 0.0

    def may_be_expanded(self) -> bool:
        """Whether the best formula repeats a column, and has no function but powers."""
        program = self._best_formula()
        uses = [node for node in program if node.name == "variable"]
        is_rational = all(n.name in ("constant", "variable", *WRITTEN_WITH_SIGNS) for n in program)
        return is_rational and len({*uses}) < len(uses)

    def state(self) -> dict[str, Any]:
        return {
            "candidates": [each.stored() for each in self.archive.by_size.values()],
            "promising": [each.stored() for each in self._promising],
            "faint_sums": [each.stored() for each in self._faint_sums],
            "finished": stored_programs(self._simplifier.visited),
            "trials": self._simplifier.trials,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.archive.restore(map(Candidate.restored, state["candidates"]))
        self._promising = [Candidate.restored(each) for each in state["promising"]]
        self._faint_sums = [Candidate.restored(each) for each in state["faint_sums"]]
        self._simplifier.visited = set(restored_programs(state["finished"]))
        self._simplifier.trials = state["trials"]

    def add_guess(self, guess: UserProgram) -> None:
        """Refit a guess. Its simple numbers stay fixed here, though the search may change them."""
        with suppress(ArithmeticError):
            if (form := self._variables.shifted_form(guess)).terms:
                self.add_forms([form])

    def add_proposals(self, proposals: Sequence[Proposal]) -> list[ShiftedProgram]:
        """Normalise and refit each formula. If that fails or gives a pole, add the evolved program.

        It returns the normalised formulas, as they were before the fit.
        """
        programs = [self._normalised(each.formula) for each in proposals]
        unique = [program for program in dict.fromkeys(programs) if program]
        cutoffs = [_SLACK * self.archive.least_loss(len(program)) for program in unique]
        results = dict(zip(unique, self._refitter.fit(unique, cutoffs), strict=True))
        added = {program: self.archive.add(*fit) for program, fit in results.items() if fit}
        self._promising += added.values()
        for program, (_, evolved) in zip(programs, proposals, strict=True):
            has_failed = not (program and program in added) or added[program].has_pole
            if evolved and has_failed and (new := self.add_evolved(evolved)):
                self._promising.append(new)
        return unique

    def add_expanded(self, form: Sum) -> None:
        """Add a form both as it is and factored, which is shorter and has tighter intervals."""
        form = all_snapped(form, _SOLVED_TOLERANCE)
        self.add_forms([form, compacted(form, lambda each: len(self._builder.build(each)[0]))])

    def pursue(self, must_stop: Callable[[], bool]) -> None:
        """Add sums of the waves, peaks, poles and trends that residuals show."""
        has_intercept = self._spec.structure.fit_intercept
        pursuit = Pursuit(self.archive, self._refitter, self._variables, has_intercept)
        with np.errstate(all="ignore"):
            self._promising += pursuit.new_sums(must_stop)
            self._promising += pursuit.extensions(base_in(self.archive), must_stop)
            rows, columns = self._data.X.shape
            is_long = rows > 2 * len(self._working) and columns <= _PURSUIT_COLUMNS
            if is_long and self.objective.noise.is_plain and not must_stop():
                self._pursue_on_more_rows(must_stop)

    def _pursue_on_more_rows(self, must_stop: Callable[[], bool]) -> None:
        """The working rows may hide a faint part. A sum that has one waits for the final choice."""
        objective = Objective(representative(self._data, _PURSUIT_ROWS, np.random.default_rng(0)))
        archive = self._new_archive(Verifier(objective))
        refitter, structure = Refitter(objective, self._spec, self._variables), self._spec.structure
        for fit in filter(None, refitter.fit([base_in(self.archive).program])):
            pursuit = Pursuit(archive, refitter, self._variables, structure.fit_intercept)
            if sums := [*pursuit.extensions(archive.add(*fit), must_stop)]:
                Simplifier(archive, refitter, structure.snap).simplify(sums[-1], must_stop)
                self._faint_sums.append(archive.best())

    def outputs(self) -> Floats:
        """Those of the best formula on the working rows."""
        return evaluate(self._best_formula(), self._working.X)

    def working_targets(self) -> Floats:
        targets = self.objective.noise.targets
        return self._working.y if targets is None else targets

    def residuals(self) -> Floats:
        """Those of the best formula on the working rows, each over the size of its noise."""
        errors = self.working_targets() - self.outputs()
        return np.nan_to_num(errors) * np.sqrt(self.objective.noise.factors)

    def add_forms(self, forms: Iterable[Sum]) -> None:
        self._add_programs(list(filter(None, map(self._refitter.program_of, forms))))

    def _add_programs(self, programs: list[ShiftedProgram]) -> None:
        results = self._refitter.fit(programs)
        self._promising += [self.archive.add(*result) for result in results if result]

    def _normalised(self, formula: SearchProgram) -> ShiftedProgram | None:
        with suppress(ArithmeticError):
            forms = [self._variables.search_to_shifted_form(formula)]
            if self._spec.constraints.units:
                forms.append(without_inner_divisors(forms[0]))
            programs = (self._refitter.program_of(each) for each in forms if each.terms)
            return min(filter(None, programs), key=len, default=None)
        return None

    def _hoped_length(self, candidate: Candidate) -> float:
        """The description length that simplifying may bring the candidate to."""
        misfit = self.objective.misfit(candidate.loss)
        return misfit + (1 - _HOPED_SAVING) * (candidate.description_length - misfit)

    def simplify_best(self, must_stop: Callable[[], bool]) -> None:
        """Simplify the best candidate, and then those that may yet overtake it."""
        while self._spec.tuning.uses("polish") and not must_stop():
            best = self.archive.best()
            rivals = [c for c in self._promising if self._hoped_length(c) < best.description_length]
            rivals.sort(key=lambda each: each.description_length, reverse=True)
            self._promising = rivals[-_MAX_RIVALS:]
            if not self._simplifier.has_visited(best):
                self._simplifier.simplify(best, must_stop)
            elif self._promising:
                self._simplifier.simplify(self._promising.pop(), must_stop)
            else:
                return

    def simplify_front(self, must_stop: Callable[[], bool]) -> None:
        if self._spec.tuning.uses("polish"):
            self.simplify_best(must_stop)
            for candidate in self.archive.front():
                self._simplifier.simplify(candidate, must_stop)
            self.simplify_best(must_stop)

    def leaves_only_noise(self) -> bool:
        """It is asked only of a small table, which the search sees whole."""
        is_small = len(self._data) <= _SMALL_ROWS
        return is_small and are_noise(self.objective, self._best_formula())

    def _best_formula(self) -> UserProgram:
        return self._variables.shifted_to_user(self.archive.best().program)

    def _finalists(self) -> list[Candidate]:
        best, *others = sorted(self.archive.front(), key=lambda each: each.description_length)
        return [best, *self._faint_sums, *others]

    def _objective_of_all_rows(self) -> Objective:
        return Objective(self._data) if self._is_sampled else self.objective

    def holds_on_all_rows(self) -> bool:
        """Whether the best candidate is about as accurate on all rows as on the working ones."""
        if not self._is_sampled:
            return True
        objective = self._objective_of_all_rows()
        scored = Verifier(objective).score(self._best_formula())
        limit = 2 * max(self.relative_loss() * objective.baseline_loss, objective.exact_loss)
        return bool(scored and scored.loss <= limit)

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        return self._finished(self._objective_of_all_rows(), out_of_time)

    def _finished(self, objective: Objective, out_of_time: Callable[[], bool]) -> Results:
        """The best candidates are finished first, while time lasts."""
        archive = self._new_archive(Verifier(objective))
        sample = self._sample_of(objective)
        finisher = Finisher(
            self.objective, self._refitter, sample, archive, self._spec, self._variables
        )
        finalists = self._finalists()
        count = 1 if self._spec.limits.seconds or out_of_time() else _FINISHED_AT_ONCE
        while finalists and not (self._is_sampled and len(archive.by_size) > 1 and out_of_time()):
            finisher.add(finalists[:count])
            finalists, count = finalists[count:], _FINISHED_AT_ONCE
        with dispensable("fitting a formula to all rows"):
            finisher.refit_contenders(out_of_time)
        with dispensable("fitting the linear model"):
            finisher.add_linear_model(out_of_time)
        chosen, snaps = finisher.choice()
        records = self._records(archive.front(), chosen, finisher.verifier, sample)
        records = {c: replace(r, fitted_share=finisher.fitted_share(c)) for c, r in records.items()}
        ties = [records[each] for each in archive.near_ties(chosen)]
        record, poles = records[chosen], archive.description_length.poles
        may_have_pole = self._spec.constraints.interval_arithmetic == "auto"
        found = poles.singularities(record.program, record.loss) if may_have_pole else None
        return Results([*records.values()], record, objective, snaps, ties, found)
