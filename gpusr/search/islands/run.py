"""One run: a population of islands that evolves on some rows, under one target transform."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusr.data.variables import SearchProgram
from gpusr.evaluation.linear import Terms
from gpusr.expression.program import Program, restored_programs, round_constants, stored_programs
from gpusr.refine.refinement import Proposal
from gpusr.search.champions import Champion
from gpusr.search.islands.population import Islands
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State
from gpusr.search.transforms import TargetTransform

# A loss must fall to this share of the last one to count as progress.
_PROGRESS = 0.8
# A loss this low, or one that has fallen this far at once, may belong to an exact law.
_NEAR_EXACT, _SUDDEN_FALL = 1e-7, 0.01
# The log likelihood that a champion must gain for each node that it has more than the one before.
_GAIN_PER_NODE = 1.0


class Report(NamedTuple):
    """What a run tells its coordinator after a generation."""

    evaluations: int
    rows: int
    age: int
    has_stalled: bool
    may_be_exact: bool


class Run:
    def __init__(
        self, transform: TargetTransform, terms: Terms, islands: Islands, rows: int, patience: float
    ) -> None:
        """It has stalled once `patience` generations, or a third of its age, bring no progress."""
        self._transform, self._terms, self._islands = transform, terms, islands
        self._rows, self._patience = rows, patience
        self._age = self._age_at_progress = 0
        self._loss = self._loss_at_progress = self._loss_at_proposal = math.inf
        self._champions: list[Champion] = []
        self._proposed: set[Program] = set()

    def advance(self, count: int, slices: Slices, immigrants: Sequence[SearchProgram]) -> Report:
        """Make and fit up to `count` children, as many as the time allows."""
        self._islands.vary(count, [p for p in immigrants if len(p) <= self._terms.size_limit])
        fitted, self._champions = slices.run(self._islands, count, self._islands.admit)
        self._loss = self._champions[0].loss if self._champions else math.inf
        self._age += 1
        if self._loss < _PROGRESS * self._loss_at_progress:
            self._loss_at_progress, self._age_at_progress = self._loss, self._age
        waited = self._age - self._age_at_progress
        has_stalled = waited >= max(self._patience, self._age_at_progress / 2)
        may_be_exact = self._loss < min(_NEAR_EXACT, _SUDDEN_FALL * self._loss_at_proposal)
        return Report(fitted, self._rows, self._age, has_stalled, may_be_exact)

    def state(self) -> State:
        return {
            "ages": [self._age, self._age_at_progress],
            "losses": [self._loss, self._loss_at_progress, self._loss_at_proposal],
            "harvested": stored_programs(self._proposed),
            "islands": self._islands.state(),
        }

    def restore(self, state: State) -> None:
        self._age, self._age_at_progress = state["ages"]
        self._loss, self._loss_at_progress, self._loss_at_proposal = state["losses"]
        self._proposed = set(restored_programs(state["harvested"]))
        self._islands.restore(state["islands"])
        self._champions = self._islands.champions()

    def proposals(self) -> list[Proposal]:
        """Formulas for the target, from the champions that have not been proposed before."""
        programs = self._islands.programs([each.index for each in self._worthwhile()])
        if self._terms.model == "product_of_powers":
            # The empty program stands for the powers of the variables alone.
            programs.insert(0, SearchProgram(()))
        is_identity, found = type(self._transform) is TargetTransform, []
        for program in programs:
            if (key := round_constants(program, 3)) not in self._proposed:
                self._proposed.add(key)
                formulas = self._transform.formulas(program, self._terms)
                found += [Proposal(each, program if is_identity else None) for each in formulas]
        self._loss_at_proposal = self._loss
        return found

    def _worthwhile(self) -> list[Champion]:
        """The champions that gain enough for their size, from the smallest up."""
        kept: list[Champion] = []
        for champion in reversed(self._champions):
            gain = self._rows / 2 * math.log(kept[-1].loss / champion.loss) if kept else math.inf
            if not kept or gain > _GAIN_PER_NODE * (champion.size - kept[-1].size):
                kept.append(champion)
        return kept
