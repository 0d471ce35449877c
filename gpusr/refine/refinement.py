"""The stages that the default search adds to the pipeline: refitting and simplification."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.expression.algebra import Sum
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.neighbours import all_snapped, compacted
from gpusr.refine.pipeline import FinalForm, Pipeline
from gpusr.refine.presentation import Presenter
from gpusr.refine.refitting import Refitter
from gpusr.refine.simplification import Simplifier
from gpusr.refine.verification import Verifier
from gpusr.spec.search_spec import SearchSpec

# A formula is fitted to the end only if its loss may come within this factor of the front's.
_SLACK = 1.2
# The share of a formula's own description length that simplifying may be hoped to save.
_HOPED_SAVING = 0.6
# How far rounding may have moved the coefficients of a solved formula.
_SOLVED_TOLERANCE = 1e-8
_MAX_RIVALS = 8


class Proposal(NamedTuple):
    formula: SearchProgram
    """It predicts the target, and has its coefficients written out."""
    evolved: SearchProgram | None
    """The program that it came from, if that predicts the target after scaling too."""


class RefiningPipeline(Pipeline):
    _archive_type = Archive

    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        super().__init__(data, working, spec, variables)
        self._refitter = Refitter(self.objective, spec, variables)
        self._simplifier = Simplifier(self.archive, self._refitter)
        self._builder = ConstrainedBuilder(spec.constraints, for_search=True)
        self._promising: list[Candidate] = []

    @property
    def trials(self) -> int:
        """How many formulas simplification has fitted."""
        return self._simplifier.trials

    def relative_loss(self) -> float:
        """The best candidate's loss over that of the mean, or zero if it is exact."""
        loss, objective = self.archive.best().loss, self.objective
        return loss / objective.baseline_loss if loss > objective.exact_loss else 0.0

    def state(self) -> dict[str, Any]:
        return {
            "candidates": [each.stored() for each in self.archive.by_size.values()],
            "promising": [each.stored() for each in self._promising],
            "finished": stored_programs(self._simplifier.visited),
            "trials": self._simplifier.trials,
        }

    def restore(self, state: dict[str, Any]) -> None:
        candidates = map(Candidate.restored, state["candidates"])
        self.archive.by_size = {each.size: each for each in candidates}
        self._promising = [Candidate.restored(each) for each in state["promising"]]
        self._simplifier.visited = set(restored_programs(state["finished"]))
        self._simplifier.trials = state["trials"]

    def add_guess(self, guess: UserProgram) -> None:
        """Refit a guess. Its simple numbers stay fixed here, though the search may change them."""
        with suppress(ArithmeticError):
            if (form := self._variables.shifted_form(guess)).terms:
                self._add_forms([form])

    def add_proposals(self, proposals: Sequence[Proposal]) -> None:
        """Normalise and refit each formula. Where that fails, add its evolved program instead."""
        programs = [self._normalised(each.formula) for each in proposals]
        unique = [program for program in dict.fromkeys(programs) if program]
        cutoffs = [_SLACK * self.archive.least_loss(len(program)) for program in unique]
        results = dict(zip(unique, self._refitter.fit(unique, cutoffs), strict=True))
        self._promising += [self.archive.add(*result) for result in results.values() if result]
        for program, (_, evolved) in zip(programs, proposals, strict=True):
            if (
                evolved
                and not (program and results[program])
                and (new := self.add_evolved(evolved))
            ):
                self._promising.append(new)

    def add_expanded(self, form: Sum) -> None:
        """Add a form both as it is and factored, which is shorter and has tighter intervals."""
        form = all_snapped(form, _SOLVED_TOLERANCE)
        self._add_forms([form, compacted(form, lambda each: len(self._builder.build(each)[0]))])

    def _add_forms(self, forms: Iterable[Sum]) -> None:
        results = self._refitter.fit(list(filter(None, map(self._refitter.program_of, forms))))
        self._promising += [self.archive.add(*result) for result in results if result]

    def _normalised(self, formula: SearchProgram) -> ShiftedProgram | None:
        with suppress(ArithmeticError):
            form = self._variables.search_to_shifted_form(formula)
            return self._refitter.program_of(form) if form.terms else None
        return None

    def _hoped_length(self, candidate: Candidate) -> float:
        """The description length that simplifying may bring the candidate to."""
        misfit = -len(self.objective.data) * self.objective.log_likelihood_gain(candidate.loss)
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

    def holds_on_all_rows(self) -> bool:
        """Whether the best candidate is about as accurate on all rows as on the working ones."""
        if not self._is_sampled:
            return True
        best = self.archive.best()
        scored = self._verifier_of_all_rows().score(self._variables.shifted_to_user(best.program))
        return bool(scored and scored.loss <= 2 * max(best.loss, self.objective.exact_loss))

    def _final_forms(self, verifier: Verifier) -> Callable[[Candidate], FinalForm | None]:
        """Each candidate is written in its familiar form, and refitted if there are more rows."""
        presenter = Presenter(self.objective, self._spec.constraints, self._refitter)
        refitter = None
        if self._is_sampled:
            refitter = Refitter(verifier.objective, self._spec, self._variables)

        def final_form(candidate: Candidate) -> FinalForm | None:
            forms = presenter.forms(candidate)
            for program in forms:
                if refitter and (refitted := refitter.fit([program])[0]):
                    program = refitted[0]
                tidied = presenter.tidied(program)
                if scored := verifier.score(self._variables.shifted_to_user(tidied)):
                    # The shortest form is described, so that looks have no part in the choice.
                    return tidied, scored.loss, forms[-1] if len(forms) > 1 else program
            return None

        return final_form
