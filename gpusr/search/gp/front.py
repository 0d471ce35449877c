"""A `GpFront` holds the most accurate formula of each size from plain genetic programming."""

from collections.abc import Callable
from typing import cast

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, UserProgram, VariableMap
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, constant
from gpusr.expression.traversal import first_factor_size, subtree
from gpusr.model.record import Record
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.records import large_sample, with_estimates
from gpusr.refine.results import Results
from gpusr.refine.structures.free import evolved_in_columns
from gpusr.refine.verification import Scored, Verifier
from gpusr.spec.search_spec import SearchSpec

# A larger formula must beat a smaller one by more than rounding.
_MARGIN = 1 - 1e-9


def _mark_coefficients(program: Program, terms: float) -> Program:
    """Mark the intercept, and the coefficients of so many terms. The other numbers have evolved."""
    if program[-1].name in ("add", "sub"):
        last = subtree(program, len(program) - 2)
        is_intercept = last[-1].name == "constant"
        if is_intercept or terms > 1:
            first = _mark_coefficients(program[: -1 - len(last)], terms)
            return (*first, *_mark_coefficients(last, 1), program[-1])
    is_coefficient = program[0].name == "constant" and first_factor_size(program) == 1
    return (constant(Fitted(program[0].operand)), *program[1:]) if is_coefficient else program


class GpFront:
    """Programs get their scaling and a score in float64, and no other change."""

    def __init__(self, data: Dataset, spec: SearchSpec, variables: VariableMap) -> None:
        self._spec, self._variables, self.likelihood = spec, variables, spec.loss.on(data)
        self._verifier, self._progress = Verifier(self.likelihood), dict[Scored, Record]()
        self.by_size: dict[int, Scored] = {}
        self.add(self._verifier.constant_model())

    def add(self, scored: Scored) -> None:
        size = self._spec.syntax.complexity(scored.program)
        if size not in self.by_size or scored.loss < self.by_size[size].loss:
            self.by_size[size] = scored
            members = (member for _, member in sorted(self.by_size.items()))
            self.front = self.likelihood.front(members, self.likelihood.rounding_loss, _MARGIN)

    def add_evolved(
        self, evolved: SearchProgram, *, has_coefficients: bool = False
    ) -> Scored | None:
        """Offer a program with no change but scaling. Return None if it is unusable."""
        spec, verifier = self._spec, self._verifier
        program = evolved_in_columns(evolved, spec, self._variables, has_coefficients)
        if not program:
            return None
        if has_coefficients:
            scored = verifier.score(program)
        else:
            scored = verifier.scale_and_score(program, form=spec.form)
        if scored:
            self.add(scored)
        return scored

    def _record(self, member: Scored) -> Record:
        return self._verifier.record(member.program, self._spec.syntax.surcharge(member.program))

    def most_accurate(self) -> Record:
        if (last := self.front[-1]) not in self._progress:
            self._progress = {last: self._record(last)}
        return self._progress[last]

    def front_programs(self) -> list[UserProgram]:
        return [cast(UserProgram, member.program) for member in self.front]

    def results(self, is_late: Callable[[], bool]) -> Results:
        """Return the front, with its most accurate member as the choice."""
        of_sample, records = Verifier(large_sample(self.likelihood)), []
        for member in self.front:
            record, is_chosen = self._record(member), member is self.front[-1]
            with skip_on_failure("rounding a formula for display"):
                record = (self._verifier if is_chosen else of_sample).with_display_digits(record)
            terms, program = self._spec.form.free_coefficients, member.program
            if terms or len(program) == 1:
                program = _mark_coefficients(program, terms)
            formula = Formula.of(program, len(record.variables))
            records.append(with_estimates(record, formula, self.likelihood, is_chosen=is_chosen))
        return Results(records, records[-1], self.likelihood)
