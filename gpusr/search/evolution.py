"""A population that stays on its back end from generation to generation."""

from collections.abc import Sequence

import numpy as np

from gpusr.backends.base import Kernel
from gpusr.backends.signatures import STATISTICS
from gpusr.evaluation.scorer import Results, Scorer
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Tensors, program_bytes
from gpusr.grammar import EDIT_COST, Grammar
from gpusr.options import Options, size_limit
from gpusr.rules import Rules
from gpusr.search.champions import Champion, find_champions
from gpusr.search.multiple import MultipleScorer
from gpusr.search.snapshot import State

_TOURNAMENT_SIZE = 5
_CROSSOVER_PROBABILITY = 0.5
_INITIAL_SIZE = 15
_ELITE_SHARE = 0.1


def member_bytes(width: int) -> int:
    """A program, its child and its scores."""
    return 2 * program_bytes(width) + 8 * len(STATISTICS) + 1


class Evolution:
    def __init__(
        self,
        scorer: Scorer | MultipleScorer,
        options: Options,
        variables: int,
        size: int,
        seed: int,
        ranges: Floats | None = None,
        kernels: Sequence[Kernel] = (),
    ) -> None:
        """Programs must be defined throughout the variables' `ranges`, if there are any.

        The check of memory counts the search's `kernels` too.
        """
        self._scorer, self._seed = scorer, seed
        self._backend = backend = scorer.backend
        self._grammar = Grammar(backend, Rules.of(options), variables)
        self._offsets = scorer.table.offsets(range(variables))
        self._ranges = None if ranges is None else backend.upload(np.ascontiguousarray(ranges))
        needed = size * member_bytes(size_limit(options))
        backend.require(needed, "lower population_size or max_size", kernels)
        self._results = Results.empty(backend.xp, size)
        self._programs = Tensors.empty(backend.xp, size, size_limit(options))
        self._children = Tensors.empty(backend.xp, size, size_limit(options))
        self._grammar.generate(self._programs, 1, min(size_limit(options), _INITIAL_SIZE), seed)

    def plant(self, programs: Sequence[Program]) -> None:
        """In place of the first programs."""
        planted = programs[: len(self._programs)]
        tensors = self._grammar.alphabet.pack(planted, self._programs.width)
        self._backend.write(self._programs, tensors)

    def state(self, scored: int) -> State:
        losses = np.full(len(self._programs), np.inf)
        losses[:scored] = self._backend.download(self._results["loss"][:scored])
        programs = self._programs.map(self._backend.download)
        return {"losses": losses, "programs": self._grammar.alphabet.stored(programs)}

    def restore(self, state: State) -> None:
        grammar, width = self._grammar, self._programs.width
        variables = grammar.arguments["variables"]
        stored = grammar.alphabet.restored(state["programs"], width, variables)
        self._backend.write(self._programs, stored)
        self._results["loss"][:] = self._backend.upload(state["losses"])

    def programs_at_once(self) -> int:
        return self._scorer.programs_at_once(self._programs.width)

    def score(self, first: int, stop: int) -> None:
        programs = self._programs[first:stop]
        self._scorer.score(programs, self._offsets, self._results, first, self._ranges)

    def wait(self) -> None:
        self._backend.download(self._results["loss"][:1])

    def champions(self, scored: int) -> list[Champion]:
        """Among the first `scored` programs, those that beat all smaller ones, best first."""
        programs, losses = self._programs, self._results["loss"]
        costs = self._grammar.arguments["rules"], programs.opcodes
        return find_champions(
            self._backend, programs.lengths, losses, scored, programs.width, *costs
        )

    def programs(self, indices: Sequence[int]) -> list[Program]:
        return self._grammar.alphabet.programs(self._backend.fetch(self._programs, indices))

    def breed(self, champions: list[Champion], generation: int) -> None:
        """Replace the population. The best champions pass unchanged."""
        size, width = len(self._programs), self._programs.width
        elites = [champion.index for champion in champions[: max(1, int(size * _ELITE_SHARE))]]
        self._backend.launch(
            "breed",
            size,
            None,
            EDIT_COST * width,
            **vars(self._children),
            **{f"parent_{name}": array for name, array in vars(self._programs).items()},
            **self._grammar.arguments,
            width=width,
            parents=size,
            losses=self._results["loss"],
            elites=self._backend.upload(np.array(elites, np.int64)),
            elite_count=len(elites),
            tournament_size=_TOURNAMENT_SIZE,
            crossover_probability=_CROSSOVER_PROBABILITY,
            seed=self._seed,
            generation=generation,
        )
        self._programs, self._children = self._children, self._programs
