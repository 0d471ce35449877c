"""The one way from a program that a search has found to a model, for both strategies.

A program is rewritten in the user's columns, scaled, scored in float64 and offered to the archive.
At the end, the archive's front is scored on all rows, and one member is chosen. The default search
adds the stages in refinement.py.
"""

from collections.abc import Callable

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.operators import MAX_SIZE
from gpusr.model.storage import Record
from gpusr.refine.archive import Archive, Candidate, LossArchive
from gpusr.refine.verification import Verifier
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.structure import SCALING_NODES

FinalForm = tuple[ShiftedProgram, float, ShiftedProgram]
"""A program as it is handed over, its loss, and the form whose description length counts."""


class Pipeline:
    _archive_type: type[Archive] = LossArchive

    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        """Candidates are compared on the `working` rows, which may be a sample of the data."""
        self._data, self._spec, self._variables = data, spec, variables
        self._is_sampled = working is not data
        self._verifier = Verifier(spec.objective(working))
        self.objective = self._verifier.objective
        self.archive = self._new_archive(self._verifier)

    def _new_archive(self, verifier: Verifier) -> Archive:
        archive = self._archive_type(verifier.objective, self._spec.constraints, self._variables)
        archive.add(*verifier.constant_model())
        return archive

    def add_evolved(
        self, evolved: SearchProgram, *, has_coefficients: bool = False
    ) -> Candidate | None:
        """Offer the archive a program with no change but scaling. None means it is unusable."""
        if not (program := self._in_columns(evolved, has_coefficients)):
            return None
        if has_coefficients:
            scored = self._verifier.score(program)
        else:
            scored = self._verifier.scale_and_score(program, self._spec.structure)
        return self.archive.add(*scored) if scored else None

    def _in_columns(self, evolved: SearchProgram, has_coefficients: bool) -> UserProgram | None:
        """None if the conversions make the program too long to be parsed again."""
        structure, literal = self._spec.structure, self._variables.search_to_user(evolved)
        limit = MAX_SIZE if has_coefficients else MAX_SIZE - SCALING_NODES
        if len(literal) > len(evolved):
            merged = self._variables.search_to_user_merged(
                evolved,
                free_slope=structure.has_slope and not has_coefficients,
                free_intercept=structure.has_intercept and not has_coefficients,
            )
            # Merging changes the rounding, which may leave a function's domain at a range's end.
            domain = self._spec.constraints.domain(self._variables.user_ranges)
            if len(merged) <= limit and is_defined(merged, domain):
                return merged
        return literal if len(literal) <= limit else None

    def most_accurate(self) -> Record:
        """The last member of the front so far, with its errors on the working rows."""
        return self._record(self.archive.front()[-1], self._verifier)

    def front_programs(self) -> list[UserProgram]:
        return [self._variables.shifted_to_user(each.program) for each in self.archive.front()]

    def _record(self, candidate: Candidate, verifier: Verifier) -> Record:
        program = self._variables.shifted_to_user(candidate.program)
        return verifier.record(program, candidate.loss, candidate.size - len(program))

    def _verifier_of_all_rows(self) -> Verifier:
        return Verifier(self._spec.objective(self._data)) if self._is_sampled else self._verifier

    def _final_forms(self, verifier: Verifier) -> Callable[[Candidate], FinalForm | None]:
        """A function that prepares a candidate to be handed over. Here, each stays as it is."""
        return lambda candidate: (candidate.program, candidate.loss, candidate.program)

    def results(self, out_of_time: Callable[[], bool]) -> tuple[list[Record], Record]:
        """The front on all rows, and the chosen member. The best come first, while time lasts."""
        verifier = self._verifier_of_all_rows()
        archive, final_form = self._new_archive(verifier), self._final_forms(verifier)
        records = {archive.best(): self._record(archive.best(), verifier)}
        for candidate in sorted(self.archive.front(), key=lambda each: each.description_length):
            if self._is_sampled and len(records) > 1 and out_of_time():
                break
            if found := final_form(candidate):
                final = archive.add(*found)
                records[final] = verifier.with_display_digits(self._record(final, verifier))
        front = archive.front()
        chosen = front[-1] if self._spec.tuning.strategy == "gp" else archive.choice()
        return [records[each] for each in front], records[chosen]
