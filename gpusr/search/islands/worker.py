"""The work of the default search on one device. Only host data goes in or comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpusr.backends.base import Backend, Kernel
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import relative_factors
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.intervals import bounds_of_all
from gpusr.evaluation.scratch import Scratch
from gpusr.evaluation.views import Views
from gpusr.expression.operators import RARE_OPERATORS
from gpusr.expression.program import renumbered, restored_programs, stored_programs, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.refinement import Proposal
from gpusr.search.grammar import Grammar
from gpusr.search.islands.layout import Layout
from gpusr.search.islands.library import Library
from gpusr.search.islands.population import Islands, Tables
from gpusr.search.islands.proposals import Proposer
from gpusr.search.islands.run_rows import reweighted
from gpusr.search.islands.targets import Targets, transforms_for
from gpusr.search.islands.variable_choice import Variables
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State
from gpusr.spec.noise import Noise
from gpusr.spec.search_spec import SearchSpec


@dataclass(frozen=True)
class Problem:
    spec: SearchSpec
    rows: Dataset
    """The working rows, with the search's variables."""
    ranges: Floats
    children: int
    counts: Floats | None = None
    """Under the Poisson loss, what the working targets come from."""


class Report(NamedTuple):
    evaluations: int
    proposals: list[Proposal] | None
    """None unless they were due."""


class IslandWorker:
    def __init__(
        self, backend: Backend, problem: Problem, out_of_time: Callable[[], bool] = bool
    ) -> None:
        """It refuses to start if its population does not fit on the device."""
        spec, rows = problem.spec, problem.rows
        self._backend, self._spec = backend, spec
        self._kinds, self._choices = transforms_for(rows, spec)
        self._layout = Layout(problem.children, len(self._kinds), len(rows), bool(self._choices))
        kernels, dtype = self.kernels(spec, backend), spec.tuning.dtype
        planned = self._layout.bytes(spec.constraints.size_limit) + rows.X.size * dtype.itemsize
        backend.require(planned, "lower population_size or max_size", kernels)
        self._scratch = Scratch(backend, dtype, planned + backend.launch_bytes(kernels))
        self._islands, self._slices = Islands(backend, spec, self._layout), Slices(out_of_time)
        self._problem = problem
        self._variables: Variables = ()

    @staticmethod
    def kernels(spec: SearchSpec, backend: Backend) -> list[Kernel]:
        """All that it will launch, with the slowest to compile first."""
        tiling = backend.fitting_tiling(1, spec.tuning.dtype)
        others = ("vary", "claim", "compete", "admit", "review")
        return [("fit", tiling), ("extend", tiling), *((name, None) for name in others)]

    def _tables(self, targets: Targets) -> Tables:
        views = Views(
            self._backend, targets.samples, self._spec.constraints.alphabet, self._scratch
        )
        records = views.records([each.terms for each in targets.targets])
        return Tables(views, records, len(targets.targets))

    def _set_variables(self, variables: Variables) -> None:
        spec, rows, constraints = self._spec, self._problem.rows, self._spec.constraints
        self._variables, self._library = variables, None
        self._rows = replace(rows, X=np.column_stack([evaluate(v, rows.X) for v in variables]))
        self._places = {int(v[0].operand): i for i, v in enumerate(variables) if len(v) == 1}
        ranges = bounds_of_all(variables, self._problem.ranges)
        self._grammar = Grammar(self._backend, constraints, len(ranges), RARE_OPERATORS)
        self._ranges = self._backend.upload(ranges)
        if self._layout.restarts and spec.tuning.uses("extension"):
            rng = np.random.default_rng(0)
            self._library = Library(self._rows.X, constraints, constraints.domain(ranges), rng)

    def start(self, noise: Noise, seed: int, variables: Variables) -> None:
        """Start all islands afresh, under this noise."""
        if variables != self._variables:
            self._set_variables(variables)
        backend, rng = self._backend, np.random.default_rng(seed)
        self._immigrants: list[SearchProgram] = []
        counts = None
        if self._problem.counts is not None:
            # A count's variance is its mean, which is also the weight of its logarithm.
            counts = reweighted(
                self._rows, relative_factors(np.sqrt(noise.factors)), self._problem.counts
            )
        mains = restarts = Targets(self._spec, self._kinds, counts).for_mains(self._rows, noise)
        tables, library = [self._tables(mains)] * 2, None
        if self._layout.restarts:
            tile_rows = backend.fitting_tiling(1, self._spec.tuning.dtype).tile_rows
            restarts = Targets(self._spec, self._kinds, counts)
            tables[1] = self._tables(restarts.for_restarts(self._rows, noise, tile_rows, rng))
        if self._library:
            X = np.vstack([sample.features for sample in restarts.samples])
            library = self._library.arguments(backend, tables[1].views.tiling, X)
        self._islands.start(
            self._grammar, self._ranges, (tables[0], tables[1]), library, self._choices, rng
        )
        self._proposer = Proposer(
            self._islands, self._layout, mains.targets, restarts.targets, variables
        )

    def receive(self, immigrants: Sequence[SearchProgram]) -> None:
        """They join the main run over the next generations, if it has their variables."""
        limit, places = self._spec.constraints.size_limit, self._places
        usable = (p for p in immigrants if len(p) <= limit and {*variables_in(p)} <= places.keys())
        self._immigrants += [SearchProgram(renumbered(program, places)) for program in usable]

    def advance(self, count: int, is_rough: bool) -> Report:
        """Make and fit up to `count` children, as many as the time allows."""
        self._islands.begin(count, is_rough, self._immigrants)
        scored, loss = self._slices.run(self._islands, count, self._islands.finish)
        return Report(scored, self._proposer.after_generation(loss))

    def last_proposals(self) -> list[Proposal]:
        return self._proposer.proposals(is_last=True)

    def state(self) -> State:
        return {
            "immigrants": stored_programs(self._immigrants),
            "islands": self._islands.state(),
            "proposer": self._proposer.state(),
        }

    def restore(self, state: State) -> None:
        """It follows a `start` with the same arguments."""
        self._immigrants = restored_programs(state["immigrants"])
        self._islands.restore(state["islands"])
        self._proposer.restore(state["proposer"])
