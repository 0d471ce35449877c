"""A `GpWorker` does plain genetic programming on one device, where its population stays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel
from gpusr.backends.signatures import STATISTICS
from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, VariableMap
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.recipe import scorer_for
from gpusr.evaluation.scorer import Results, Scorer
from gpusr.expression.tensors import Array, Tensors, program_bytes
from gpusr.search.breeding import Parents, breed
from gpusr.search.champions import Champion, find_champions
from gpusr.search.gp.fitting_scorer import FittingScorer
from gpusr.search.grammar import Grammar
from gpusr.search.selection import tournament
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

_TOURNAMENT_SIZE = 5
_CROSSOVER_PROBABILITY = 0.5
_INITIAL_SIZE = 15
_ELITE_SHARE = 0.1


def member_bytes(width: int) -> int:
    """Return the memory for a program, its scores, its child and the rows of that one's parents."""
    return 2 * program_bytes(width) + 8 * (len(STATISTICS) + 2) + 1


def scorer_kind(spec: SearchSpec) -> type[Scorer] | None:
    """Return the scorer that the spec calls for, or None if the fitting kernel must score."""
    if spec.form.scaling == "multiple" or spec.syntax.alphabet.defined:
        return None
    return scorer_for(spec.tuning.recipe, spec.form.fit_intercept)


class GpWorker:
    def __init__(
        self,
        backend: Backend,
        data: Dataset,
        spec: SearchSpec,
        variables: VariableMap,
        features: NDArray[Any],
        size: int,
    ) -> None:
        """Make a random population. `features` holds the search's variables, in its dtype."""
        self._backend, self._seed = backend, spec.tuning.seed
        self.scorer: Scorer | FittingScorer
        self._offsets: Array = None
        if kind := scorer_kind(spec):
            intercept, is_scaled = spec.form.fit_intercept, spec.form.has_slope
            self.scorer = kind(
                backend, data, features, fit_intercept=intercept, scaled_loss=is_scaled
            )
            self._offsets = self.scorer.table.offsets(range(len(variables)))
        else:
            self.scorer = FittingScorer(backend, data.weighted_rows(), spec, variables)
        self._grammar = Grammar(backend, spec.syntax, len(variables))
        self._ranges = spec.domain.required(backend.upload(variables.search_ranges))
        width, kernels = spec.syntax.size_limit, self.kernels(data, spec, backend)
        backend.require(size * member_bytes(width), "lower population_size or max_size", kernels)
        self._results = Results.empty(backend.xp, size)
        self._programs = Tensors.empty(backend.xp, size, width)
        self._children = Tensors.empty(backend.xp, size, width)
        self._grammar.generate(self._programs, 1, min(width, _INITIAL_SIZE), self._seed)

    @staticmethod
    def kernels(data: Dataset, spec: SearchSpec, backend: Backend) -> list[Kernel]:
        """Return every kernel that the worker launches, with the slowest to compile first."""
        if kind := scorer_kind(spec):
            scoring = kind.kernels(backend, data, spec.tuning.dtype)
        else:
            rows = int(np.count_nonzero(data.weights))
            scoring = Fitter.kernels(backend, spec.tuning.dtype, rows)
        others = ["generate", "tournament", "breed", "find_champions"]
        if spec.domain.mode:
            others.append("enclose")
        return [*scoring, *((name, None) for name in others)]

    def insert(self, seeds: Sequence[SearchProgram]) -> None:
        """Put the seeds in place of the first programs."""
        tensors = self._grammar.alphabet.pack(seeds[: len(self._programs)], self._programs.width)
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
        return self.scorer.programs_at_once(self._programs.width)

    def score(self, first: int, stop: int) -> None:
        programs = self._programs[first:stop]
        self.scorer.score(programs, self._offsets, self._results, first, self._ranges)

    def wait(self) -> None:
        self._backend.download(self._results["loss"][:1])

    def champions(self, scored: int) -> list[Champion]:
        """Return the programs that beat all smaller ones, best first, among the first `scored`."""
        programs, losses = self._programs, self._results["loss"]
        costs = self._grammar.arguments["constraints"], programs.opcodes
        return find_champions(
            self._backend, programs.lengths, losses, scored, programs.width, *costs
        )

    def programs(self, indices: Sequence[int]) -> list[SearchProgram]:
        fetched = self._backend.fetch(self._programs, indices)
        return list(map(SearchProgram, self._grammar.alphabet.programs(fetched)))

    def breed(self, champions: list[Champion], generation: int) -> None:
        """Replace the population. The best champions pass unchanged."""
        backend, programs, size = self._backend, self._programs, len(self._programs)
        elites = [champion.index for champion in champions[: max(1, int(size * _ELITE_SHARE))]]
        contest = self._results["loss"], programs.lengths, 2 * size, _TOURNAMENT_SIZE
        winners = tournament(backend, *contest, self._seed, 2 * generation)
        winners[: len(elites)] = backend.upload(np.array(elites, np.int64))
        breed(
            self._grammar,
            self._children,
            Parents(programs, winners[:size]),
            Parents(programs, winners[size:]),
            self._seed,
            2 * generation + 1,
            crossover_probability=_CROSSOVER_PROBABILITY,
            mutation_probability=1 - _CROSSOVER_PROBABILITY,
            elites=len(elites),
        )
        self._programs, self._children = self._children, self._programs
