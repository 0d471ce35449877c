"""The one way from a program that a search has found to a model, for both strategies.

A program is rewritten in the user's columns, scaled, scored in float64 and offered to the archive.
At the end, the archive's front is scored on all rows, and one member is chosen. The default search
adds the stages in refinement.py.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.data.variables import SearchProgram, ShiftedProgram, UserProgram, VariableMap
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import constant
from gpusr.model.record import Record
from gpusr.refine.archive import Archive, Candidate, LossArchive
from gpusr.refine.failures import dispensable
from gpusr.refine.poles import Singularity
from gpusr.refine.snapping import Snap
from gpusr.refine.verification import Verifier
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.structure import SCALING_NODES

SAMPLE_ROWS = 32_768
"""A fit to so many of a long table's rows leaves about 0.002% more loss for each constant."""


@dataclass(frozen=True)
class Results:
    front: list[Record]
    chosen: Record
    objective: Objective
    """The noise that was assumed, on all rows."""
    snaps: list[Snap] = field(default_factory=list)
    """The numbers in the chosen formula that were moved to simple ones."""
    near_ties: list[Record] = field(default_factory=list)
    singularities: list[Singularity] | None = None
    """Where the chosen formula may be undefined, if a pole was admitted."""
    doubts: list[str] = field(default_factory=list)
    """About the chosen formula's constants."""
    holes: list[str] = field(default_factory=list)
    """What fills each hole of a template in the chosen formula."""


def front_through(records: Iterable[Record], chosen: Record) -> list[Record]:
    """By complexity, each with a lower loss than the last, and with the chosen one among them."""
    front: list[Record] = []
    for each in sorted(records, key=lambda r: (r.complexity, r is not chosen, r.loss)):
        is_next = not front or (
            each.complexity > front[-1].complexity and each.loss < front[-1].loss
        )
        if each is chosen or (
            is_next and (each.loss > chosen.loss or each.complexity > chosen.complexity)
        ):
            front.append(each)
    return front


class Pipeline:
    _archive_type: type[Archive] = LossArchive

    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        """Candidates are compared on the `working` rows, which may be a sample of the data."""
        self._data, self._spec, self._variables = data, spec, variables
        self._working, self._is_sampled = working, working is not data
        self._start(self._first_objective())

    def _first_objective(self) -> Objective:
        return Objective(self._working)

    def _start(self, objective: Objective) -> None:
        """Begin with an archive that holds only the best constant."""
        self.objective, self._verifier = objective, Verifier(objective)
        self.archive = self._new_archive(self._verifier)
        self._recorded: tuple[Candidate, Record] | None = None

    def _new_archive(self, verifier: Verifier) -> Archive:
        archive = self._archive_type(verifier.objective, self._spec.constraints, self._variables)
        objective, constraints = verifier.objective, self._spec.constraints
        # Zero is the only constant that has every unit.
        has_unit = (
            constraints.units
            and constraints.has_pure_constants
            and constraints.units.dimensions[-1]
        )
        value = 0.0 if has_unit else objective.constant_within(*constraints.shape.bounds)
        archive.add(ShiftedProgram((constant(value),)), objective.loss(value))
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
            is_checked = self._spec.constraints.interval_arithmetic
            domain = self._variables.user_ranges if is_checked else None
            if len(merged) <= limit and is_defined(merged, domain):
                return merged
        return literal if len(literal) <= limit else None

    def most_accurate(self) -> Record:
        """The last member of the front so far, with its errors on the working rows."""
        last = self.archive.front()[-1]
        if not (self._recorded and self._recorded[0] is last):
            self._recorded = last, self._record(last, self._verifier)
        return self._recorded[1]

    def front_programs(self) -> list[UserProgram]:
        return [self._variables.shifted_to_user(each.program) for each in self.archive.front()]

    def _record(self, candidate: Candidate, verifier: Verifier) -> Record:
        program = self._variables.shifted_to_user(candidate.program)
        return verifier.record(program, candidate.loss, candidate.size - len(program))

    def _records(
        self, front: list[Candidate], chosen: Candidate, verifier: Verifier, sample: Objective
    ) -> dict[Candidate, Record]:
        """The `sample` of the verifier's rows decides the digits of all but the chosen one."""
        others, records = Verifier(sample), {each: self._record(each, verifier) for each in front}
        for each, record in records.items():
            with dispensable("rounding a formula for display"):
                records[each] = (verifier if each is chosen else others).with_display_digits(record)
        return records

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        """The front on all rows, and its most accurate member."""
        front = self.archive.front()
        chosen = front[-1]
        records = self._records(front, chosen, self._verifier, self._sample_of(self.objective))
        return Results([*records.values()], records[chosen], self.objective)

    def _sample_of(self, objective: Objective) -> Objective:
        """The same model of the noise on a large sample of its rows, or itself if they are few."""
        if len(objective.data) <= SAMPLE_ROWS:
            return objective
        places = np.arange(len(objective.all_rows))[objective.kept]
        rows = replace(objective.data, positions=places)
        rows = representative(rows, SAMPLE_ROWS, np.random.default_rng(0))
        return type(objective)(rows, objective.noise.of_rows(rows.positions), objective.evidence)
