"""The float64 end of the default search: from the islands' champions to the models handed over."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from gpusr.evaluation.dataset import Dataset
from gpusr.expression.algebra import Sum, Term, normal_form
from gpusr.expression.program import Program
from gpusr.model.storage import Record
from gpusr.options import Options
from gpusr.rules import RuledSpeller
from gpusr.search.candidates import Candidate, Candidates
from gpusr.search.description import Description
from gpusr.search.ingredients import uses
from gpusr.search.neighbours import all_snapped, compacted
from gpusr.search.polish import Polisher
from gpusr.search.presentation import Presenter, tidied
from gpusr.search.snapshot import State, restored_programs, stored_programs
from gpusr.search.variables import Variables
from gpusr.search.verification import Verifier

# A formula is fitted to the end only if its error may come within this factor of the front's.
_SLACK = 1.2
# The share of a formula's own description that polishing may be hoped to save.
_HOPED_SAVING = 0.6
# How far rounding may have moved the coefficients of a solved formula.
_SOLVED_TOLERANCE = 1e-8
_MAX_RIVALS = 8


class Finish:
    def __init__(
        self, data: Dataset, working: Dataset, options: Options, variables: Variables
    ) -> None:
        """Candidates are compared on the `working` rows, and settled on all of the data."""
        self._data, self._options, self._variables = data, options, variables
        self._is_sampled = working is not data
        self._verifier = Verifier(working, options)
        self._candidates = self._started(working, self._verifier)
        self._polisher = Polisher(self._candidates)
        self._speller = RuledSpeller(self._verifier.rules, for_search=True)
        self._promising: list[Candidate] = []
        self._polishes = uses("polish")

    def _started(self, data: Dataset, verifier: Verifier) -> Candidates:
        description = Description.of(verifier, len(data.variables))
        candidates = Candidates(data, self._options, self._variables, description)
        mean = verifier.constant_model()
        candidates.add(mean.program, mean.rmse)
        return candidates

    @property
    def trials(self) -> int:
        return self._polisher.trials

    def best(self) -> Candidate:
        return self._candidates.best()

    def relative_error(self) -> float:
        """Of the best candidate, and zero if it is exact."""
        rmse, description = self.best().rmse, self._candidates.description
        return rmse / description.deviation if rmse > description.exact_rmse else 0.0

    def most_accurate(self) -> Record:
        last = self._candidates.front()[-1]
        return self._verifier.record(self._variables.in_columns(last.program), last.rmse)

    def finds(self) -> list[Program]:
        return [self._variables.in_columns(each.program) for each in self._candidates.front()]

    def state(self) -> State:
        return {
            "candidates": [each.stored() for each in self._candidates.by_size.values()],
            "promising": [each.stored() for each in self._promising],
            "finished": stored_programs(self._polisher.finished),
            "trials": self._polisher.trials,
        }

    def restore(self, state: State) -> None:
        candidates = map(Candidate.restored, state["candidates"])
        self._candidates.by_size = {each.size: each for each in candidates}
        self._promising = [Candidate.restored(each) for each in state["promising"]]
        self._polisher.finished = set(restored_programs(state["finished"]))
        self._polisher.trials = state["trials"]

    def take_guess(self, formula: Program) -> None:
        """Over the user's columns. Its simple numbers are held here, and freed on the islands."""
        with suppress(ArithmeticError):
            form = normal_form(formula, self._variables.finished_forms)
            self._take_forms([form] if form.terms else [])

    def take(self, formulas: Sequence[Program], originals: Sequence[Program | None]) -> None:
        """Formulas over the search's variables. An original stands in for one that cannot."""
        candidates = self._candidates
        programs = [self._normalised(formula) for formula in formulas]
        unique = [program for program in dict.fromkeys(programs) if program]
        bars = (_SLACK * candidates.rmse_at(len(program)) for program in unique)
        results = dict(zip(unique, candidates.fit(unique, bars), strict=True))
        found = [candidates.add(*result) for result in results.values() if result]
        for program, original in zip(programs, originals, strict=True):
            if original and not (program and results[program]):
                formula = self._variables.formula(original)
                if record := formula and self._verifier.verify(formula):
                    found.append(candidates.add(record.program, record.rmse))
        self._promising += found

    def take_form(self, form: Sum) -> None:
        """An expanded formula, which is often too long and has too loose bounds as it stands."""
        form = all_snapped(form, _SOLVED_TOLERANCE)
        forms = (form, compacted(form, lambda each: len(self._speller.spell(each, 0, False)[0])))
        self._take_forms(forms)

    def _take_forms(self, forms: Iterable[Sum]) -> None:
        programs = list(filter(None, map(self._candidates.spelled, forms)))
        results = self._candidates.fit(programs, [math.inf] * len(programs))
        self._promising += [self._candidates.add(*result) for result in results if result]

    def _normalised(self, formula: Program) -> Program | None:
        with suppress(ArithmeticError):
            form = normal_form(formula, self._variables.to_finished)
            return self._candidates.spelled(form) if form.terms else None
        return None

    def _hope(self, candidate: Candidate) -> float:
        """The description length that polishing may bring it to."""
        description = self._candidates.description
        misfit = -description.rows * description.saved_per_row(candidate.rmse)
        return misfit + (1 - _HOPED_SAVING) * (candidate.nats - misfit)

    def polish(self, must_stop: Callable[[], bool]) -> None:
        """Work on the best candidate, then on those that may yet overtake it."""
        while self._polishes and not must_stop():
            best = self.best()
            rivals = [each for each in self._promising if self._hope(each) < best.nats]
            self._promising = sorted(rivals, key=lambda each: each.nats, reverse=True)[
                -_MAX_RIVALS:
            ]
            if not self._polisher.is_finished(best):
                self._polisher.polish(best, must_stop)
            elif self._promising:
                self._polisher.polish(self._promising.pop(), must_stop)
            else:
                return

    def polish_front(self, must_stop: Callable[[], bool]) -> None:
        self.polish(must_stop)
        for candidate in self._candidates.front() if self._polishes else ():
            self._polisher.polish(candidate, must_stop)
        self.polish(must_stop)

    def immigrants(self, sent: set[Program]) -> list[Program]:
        """The front in the search's variables, without its coefficients and what was `sent`."""
        programs = []
        for candidate in self._candidates.front():
            if candidate.program not in sent:
                sent.add(candidate.program)
                with suppress(ArithmeticError):
                    form = normal_form(candidate.program, self._variables.from_finished)
                    if self._options.scaling != "none":
                        form = Sum(tuple(Term(term.factors, 1.0) for term in form.terms))
                    programs.append(self._speller.spell(form, 0, False)[0])
        return programs

    def holds_on_all_rows(self) -> bool:
        """Whether the best candidate is about as accurate there as on the working rows."""
        if not self._is_sampled:
            return True
        best = self.best()
        record = Verifier(self._data, self._options).measure(
            self._variables.in_columns(best.program)
        )
        return bool(
            record and record.rmse <= 2 * max(best.rmse, self._candidates.description.exact_rmse)
        )

    def settle(self, out_of_time: Callable[[], bool]) -> tuple[list[Record], Record]:
        """The front and the answer, on all rows. The best come first, while time lasts."""
        verifier = Verifier(self._data, self._options) if self._is_sampled else self._verifier
        settled = self._started(self._data, verifier)
        records = {settled.best(): verifier.constant_model()}
        presenter = Presenter(self._candidates)
        for candidate in sorted(self._candidates.front(), key=lambda each: each.nats):
            if self._is_sampled and len(records) > 1 and out_of_time():
                break
            spellings = presenter.spellings(candidate)
            for program in spellings:
                if self._is_sampled and (refitted := settled.fit([program], [math.inf])[0]):
                    program = refitted[0]
                # How a formula is written has no part in the choice.
                judged_as = spellings[-1] if len(spellings) > 1 else program
                program = tidied(program, verifier.rules)
                if record := verifier.measure(self._variables.in_columns(program)):
                    record = verifier.with_display_digits(record)
                    records[settled.add(program, record.rmse, judged_as)] = record
                    break
        front = settled.front()
        answer = front[settled.description.answer([each.nats for each in front])]
        return [records[each] for each in front], records[answer]
