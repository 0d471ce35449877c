"""Islands of niches that stay on their back end: see cuda_kernels/core/niches.h."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusr.backends.base import EDIT_COST
from gpusr.backends.signatures import CLAIMS_PER_NICHE
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.linear import Terms
from gpusr.expression.tensors import Array, Tensors, program_bytes
from gpusr.search.champions import VACANT, Champion, find_champions
from gpusr.search.grammar import Grammar
from gpusr.search.snapshot import State
from gpusr.spec.tuning import Tuning

ISLAND_CHILDREN = 512
_KINDS = 8
_TOURNAMENT_SIZE = 4
_REPEAT_PROBABILITY = 0.25
_ITERATIONS = 5
_TOLERANCE = 1e-3


def island_bytes(children: int, size_limit: int) -> int:
    niches = max(children // ISLAND_CHILDREN, 1) * size_limit * _KINDS
    return (niches + children) * (program_bytes(size_limit) + 32) + niches * 8 * CLAIMS_PER_NICHE


class Islands:
    def __init__(
        self,
        fitter: Fitter,
        grammar: Grammar,
        terms: Terms,
        children: int,
        seed: int,
        ranges: Array,
        migration: float,
        tuning: Tuning,
    ) -> None:
        """Programs must be defined throughout the variables' `ranges`, if there are any.

        `migration` is the share of children whose parents come from the next island.
        """
        self._fitter, self._grammar, self._terms = fitter, grammar, terms
        self._seed, self._ranges, self._migration = seed, ranges, migration
        self._generation = 0
        self._backend = backend = fitter.backend
        self._islands = max(children // ISLAND_CHILDREN, 1)
        self._kinds = _KINDS if tuning.uses("niches") else 1
        self._iterations = _ITERATIONS if tuning.uses("constants") else 0
        self._drop_duplicates = tuning.uses("deduplication")
        self._niches = niches = self._islands * terms.size_limit * self._kinds
        members = np.arange(niches + children, dtype=np.int32)
        self._programs = Tensors.zeros(backend.xp, len(members), terms.size_limit)
        self._target_niches = backend.upload(members)
        self._sizes = backend.upload(members // self._kinds % terms.size_limit + 1)
        self._losses = backend.upload(np.full(len(members), np.inf))
        self._fingerprints = backend.xp.zeros(len(members), np.uint64)
        self._cutoffs = backend.xp.empty(children, np.float64)
        self._winners = backend.upload(np.full(niches, VACANT, np.uint64))
        self._claims = backend.upload(np.full(niches * CLAIMS_PER_NICHE, VACANT, np.uint64))

    def vary(self, count: int, immigrants: Sequence[SearchProgram]) -> None:
        """Make `count` children, of which the first are the immigrants."""
        width, given = self._programs.width, immigrants[:count]
        if given:
            tensors = self._grammar.alphabet.pack(given, width)
            self._backend.write(self._programs[self._niches :], tensors)
        self._generation += 1
        self._backend.launch(
            "vary",
            count,
            None,
            EDIT_COST * width,
            **vars(self._programs),
            **self._grammar.arguments,
            **self._terms.arguments,
            width=width,
            allowed=self._grammar.allowed,
            islands=self._islands,
            kinds=self._kinds,
            niches=self._niches,
            losses=self._losses,
            given=len(given),
            tournament_size=_TOURNAMENT_SIZE,
            repeat_probability=_REPEAT_PROBABILITY,
            migration=self._migration,
            seed=self._seed,
            generation=self._generation,
            sizes=self._sizes,
            target_niches=self._target_niches,
            cutoffs=self._cutoffs,
        )

    def programs_at_once(self) -> int:
        width = self._programs.width
        return self._fitter.programs_at_once(width, self._terms, self._iterations)

    def score(self, first: int, stop: int) -> None:
        """Fit the constants of these children."""
        members = slice(self._niches + first, self._niches + stop)
        self._fitter.fit(
            self._programs[members],
            self._terms,
            self._losses[members],
            self._fingerprints[members],
            iterations=self._iterations,
            tolerance=_TOLERANCE,
            cutoffs=self._cutoffs[first:stop],
        )

    def wait(self) -> None:
        self._backend.download(self._losses[:1])

    def admit(self, fitted: int) -> list[Champion]:
        """Let the first `fitted` children compete for niches, and return the champions."""
        launch, members = self._backend.launch, self._niches + fitted
        programs = {**vars(self._programs), "width": self._programs.width}
        state = {"losses": self._losses, "fingerprints": self._fingerprints, "claims": self._claims}
        contest: dict[str, Any] = {
            **state,
            "size_limit": self._terms.size_limit,
            "kinds": self._kinds,
            "target_niches": self._target_niches,
        }
        entry = {"niches": self._niches, "sizes": self._sizes, "cutoffs": self._cutoffs}
        domain = {"ranges": self._ranges, "bodies": self._fitter.bodies}
        launch("claim", members, None, EDIT_COST, **programs, **contest, **entry, **domain)
        winners, drop = self._winners, self._drop_duplicates
        launch(
            "compete", members, None, EDIT_COST, **contest, drop_duplicates=drop, winners=winners
        )
        launch("admit", self._niches, None, EDIT_COST, **programs, **state, winners=winners)
        return self.champions()

    def champions(self) -> list[Champion]:
        return find_champions(
            self._backend, self._sizes, self._losses, self._niches, self._terms.size_limit
        )

    def programs(self, indices: Sequence[int]) -> list[SearchProgram]:
        fetched = self._backend.fetch(self._programs, indices)
        return list(map(SearchProgram, self._grammar.alphabet.programs(fetched)))

    def state(self) -> State:
        """The programs, losses and fingerprints in the niches."""
        download, niches = self._backend.download, slice(self._niches)
        losses = download(self._losses[niches]).copy()
        programs = self._programs[niches].map(download)[losses < np.inf]
        return {
            "generation": self._generation,
            "losses": losses,
            "fingerprints": download(self._fingerprints[niches]).copy(),
            "programs": self._grammar.alphabet.stored(programs),
        }

    def restore(self, state: State) -> None:
        grammar, width = self._grammar, self._programs.width
        stored = grammar.alphabet.restored(state["programs"], width, grammar.arguments["variables"])
        whole = Tensors.zeros(np, self._niches, width)
        for name, array in vars(stored).items():
            getattr(whole, name)[state["losses"] < np.inf] = array
        self._backend.write(self._programs, whole)
        self._losses[: self._niches] = self._backend.upload(state["losses"])
        self._fingerprints[: self._niches] = self._backend.upload(state["fingerprints"])
        self._generation = state["generation"]
