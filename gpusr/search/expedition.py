"""One start of the search: a view of the target, some rows, and islands that evolve on them."""

import math
from collections.abc import Sequence

from gpusr.evaluation.regression import Terms
from gpusr.expression.program import Program, round_constants
from gpusr.search.champions import Champion
from gpusr.search.islands import Islands
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State, restored_programs, stored_programs
from gpusr.search.views import View

# A loss must fall to this share of the last one for the search to count as moving.
_PROGRESS = 0.8
# A loss this low may be an exact law, and is looked at without delay.
_NEAR_EXACT, _SUDDEN_FALL = 1e-7, 0.01
# What a champion must save for each node more than the one before, in nats.
_NATS_PER_NODE = 1.0


class Expedition:
    def __init__(
        self, view: View, terms: Terms, islands: Islands, rows: int, patience: float
    ) -> None:
        """It is over once `patience` generations, or half of its age, pass without progress."""
        self._view, self._terms, self._islands = view, terms, islands
        self.rows, self._patience = rows, patience
        self.age = self._age_at_progress = 0
        self._loss = self._loss_at_progress = self._loss_at_harvest = math.inf
        self._champions: list[Champion] = []
        self._harvested: set[Program] = set()

    def advance(self, count: int, slices: Slices, immigrants: Sequence[Program] = ()) -> int:
        """One generation of up to `count` children. Returns how many the time allowed."""
        self._islands.vary(count, [p for p in immigrants if len(p) <= self._terms.size_limit])
        fitted, self._champions = slices.run(self._islands, count, self._islands.admit)
        self._loss = self._champions[0].loss if self._champions else math.inf
        self.age += 1
        if self._loss < _PROGRESS * self._loss_at_progress:
            self._loss_at_progress, self._age_at_progress = self._loss, self.age
        return fitted

    def state(self) -> State:
        return {
            "ages": [self.age, self._age_at_progress],
            "losses": [self._loss, self._loss_at_progress, self._loss_at_harvest],
            "harvested": stored_programs(self._harvested),
            "islands": self._islands.state(),
        }

    def restore(self, state: State) -> None:
        self.age, self._age_at_progress = state["ages"]
        self._loss, self._loss_at_progress, self._loss_at_harvest = state["losses"]
        self._harvested = set(restored_programs(state["harvested"]))
        self._islands.restore(state["islands"])
        self._champions = self._islands.champions()

    @property
    def is_over(self) -> bool:
        return self.age - self._age_at_progress >= max(self._patience, self._age_at_progress / 2)

    @property
    def has_news(self) -> bool:
        return self._loss < min(_NEAR_EXACT, _SUDDEN_FALL * self._loss_at_harvest)

    def harvest(self) -> tuple[list[Program], list[Program | None]]:
        """Formulas for y from the new champions, and for each its original, if that is one too."""
        formulas: list[Program] = []
        originals: list[Program | None] = []
        programs: list[Program] = [()] * (self._terms.model == "product_of_powers")
        for program in programs + self._islands.programs([c.index for c in self._worthwhile()]):
            if (key := round_constants(program, 3)) not in self._harvested:
                self._harvested.add(key)
                found = self._view.formulas(program, self._terms)
                formulas += found
                originals += [program if type(self._view) is View else None] * len(found)
        self._loss_at_harvest = self._loss
        return formulas, originals

    def _worthwhile(self) -> list[Champion]:
        kept: list[Champion] = []
        for champion in reversed(self._champions):
            saved = self.rows / 2 * math.log(kept[-1].loss / champion.loss) if kept else math.inf
            if not kept or saved > _NATS_PER_NODE * (champion.size - kept[-1].size):
                kept.append(champion)
        return kept
