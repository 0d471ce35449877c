"""This module defines the results that a fit returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from gpusr.data.dataset import Dataset
from gpusr.data.labelled_tables import with_effects
from gpusr.data.variables import UserProgram
from gpusr.model.record import Record
from gpusr.model.rows import ProfileRows
from gpusr.refine.guards.poles import Singularity
from gpusr.spec.likelihoods.base import Likelihood


class Snap(NamedTuple):
    """A `Snap` is a simple number in a formula, which a fit to the data could move."""

    place: tuple[int, int]
    """The index of the number's tree, and of its node in that tree."""
    value: float
    estimate: float
    """The value that a fit would give the number."""
    is_supported: bool


@dataclass(frozen=True)
class Results:
    front: list[Record]
    chosen: Record
    likelihood: Likelihood
    """The likelihood of all rows, with the noise that was assumed."""
    snaps: list[Snap] = field(default_factory=list)
    """The numbers in the chosen formula that were moved to simple ones."""
    alternatives: list[Record] = field(default_factory=list)
    """The likely forms, from the chosen one on. If there are none, each form is taken as given."""
    singularities: list[Singularity] | None = None
    """The places where the chosen formula may be undefined, if a pole was admitted."""
    doubts: list[str] = field(default_factory=list)
    """The doubts about the chosen formula's parameters."""
    remarks: list[str] = field(default_factory=list)
    """Lines on the chosen formula, such as the text that fills each hole of a template."""
    rows: ProfileRows | None = None

    def with_its_effects(self, rows: Dataset) -> Dataset:
        """Return some of the user's rows, with the effects that were fitted for any labels."""
        encoding = self.likelihood.all_rows.encoding
        return with_effects(rows, encoding.effects) if encoding and encoding.effects else rows


class Findings(Protocol):
    """`Findings` hold a search's best formulas, and report them to the generation loop."""

    def most_accurate(self) -> Record: ...

    def front_programs(self) -> list[UserProgram]: ...

    def results(self, is_late: Callable[[], bool]) -> Results: ...


def among_alternatives(
    records: Iterable[Record], chosen: Record, alternatives: list[Record]
) -> tuple[list[Record], Record]:
    """Return the front and the choice, in which each record has its probability."""
    known = {form: form for form in alternatives}
    records = [known.get(r) or replace(r, probability=float(not known)) for r in records]
    chosen = records[records.index(chosen)]
    return front_through(records, chosen), chosen


def front_through(records: Iterable[Record], chosen: Record) -> list[Record]:
    """Return the front of the records by complexity and loss, with the chosen one always on it."""
    front: list[Record] = []
    for record in sorted(records, key=lambda r: (r.complexity, r is not chosen, r.loss)):
        last = front[-1] if front else None
        is_next = not last or (record.complexity > last.complexity and record.loss < last.loss)
        leaves_room = record.loss > chosen.loss or record.complexity > chosen.complexity
        if record is chosen or (is_next and leaves_room):
            front.append(record)
    return front
