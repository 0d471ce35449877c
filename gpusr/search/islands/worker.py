"""An `IslandWorker` runs the default search on one device. Only host data goes in or comes out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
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
from gpusr.expression.program import (
    constant,
    renumbered,
    restored_programs,
    stored_programs,
    variables_in,
)
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.pipeline import Proposal
from gpusr.search.grammar import Grammar
from gpusr.search.islands.layout import Layout
from gpusr.search.islands.library import Library
from gpusr.search.islands.population import Islands, Tables
from gpusr.search.islands.problem import Problem
from gpusr.search.islands.proposals import NO_FACTOR, Proposer, Variables
from gpusr.search.islands.run_rows import reweighted
from gpusr.search.islands.targets import MAIN_PROBES, Targets, transforms_for
from gpusr.search.probes import Probes
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State
from gpusr.spec.likelihoods.base import Noise
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

# This factor mutes the weight of a row that must stay in its place, but have no say.
_MUTED = 1e-60


class Report(NamedTuple):
    evaluations: int
    proposals: list[Proposal] | None
    """The proposals, or None if they were not due."""


class IslandWorker:
    def __init__(
        self, backend: Backend, problem: Problem, out_of_time: Callable[[], bool] = bool
    ) -> None:
        """Allocate the islands, or refuse if the population does not fit on the device."""
        spec, rows = problem.spec, problem.rows
        self._backend, self._spec = backend, spec
        self._kinds, self._choices = transforms_for(rows, spec)
        self._layout = Layout(problem.children, len(self._kinds), len(rows), bool(self._choices))
        kernels, dtype = self.kernels(spec, len(rows), backend), spec.tuning.dtype
        holes = problem.holes
        exempt, filled_bytes = (holes.exempt_nodes, holes.child_bytes) if holes else (0, 0)
        planned = self._layout.bytes(spec.syntax.size_limit + exempt) + rows.X.size * dtype.itemsize
        planned += problem.children * filled_bytes
        backend.require(planned, "lower population_size or max_size", kernels)
        self._scratch = Scratch(backend, dtype, planned + backend.launch_bytes(kernels), branches=2)
        self._islands = Islands(backend, spec, self._layout, holes)
        self._slices = Slices(out_of_time)
        self._problem = problem
        self._variables: Variables = ()
        self._factor = NO_FACTOR

    @staticmethod
    def kernels(spec: SearchSpec, rows: int, backend: Backend) -> list[Kernel]:
        """Return the kernels for up to so many working rows, with the slowest to compile first."""
        short = backend.fitting_tiling(1, spec.tuning.dtype)
        long = backend.fitting_tiling(rows + 2 * MAIN_PROBES, spec.tuning.dtype)
        others = ["vary", "compete", "admit", "review"]
        if spec.form.has_holes:
            others += ["fill_holes", "keep_constants"]
        fitting: list[Kernel] = [("extend", short), ("fit", long), ("fit", short)]
        return [*fitting, *((name, None) for name in others)]

    def _tables(self, targets: Targets, *, of_restarts: bool) -> Tables:
        alphabet, samples = self._spec.syntax.alphabet, targets.samples
        branch = int(of_restarts)
        views = Views(self._backend, samples, alphabet, self._scratch, branch, of_restarts)
        records = views.records([target.terms for target in targets.targets])
        return Tables(views, records, len(targets.targets))

    def _values(self, programs: Sequence[SearchProgram], X: Floats) -> Floats:
        return np.column_stack([evaluate(program, X) for program in programs])

    def _in_groups(self, rows: Dataset, ranges: Floats) -> tuple[Dataset, Floats]:
        """Mute the rows where a repeating column is zero, which tell nothing of the groups."""
        is_usable = np.isfinite(rows.X).all(axis=1) & (rows.X[:, -1] != 0)
        stand_in = rows.X[is_usable.argmax()] if is_usable.any() else 1
        X = np.where(is_usable[:, None], rows.X, stand_in)
        rows = replace(rows, X=X, weights=rows.weights * np.where(is_usable, 1, _MUTED))
        return rows, np.where(np.isfinite(ranges), ranges, rows.spans()[:-1])

    def _set_variables(self, variables: Variables, factor: SearchProgram) -> None:
        spec, rows, syntax = self._spec, self._problem.rows, self._spec.syntax
        self._variables, self._factor, self._library = variables, factor, None
        programs = (*variables, factor) if factor else variables
        self._rows = replace(rows, X=self._values(programs, rows.X))
        self._places = {int(v[0].operand): i for i, v in enumerate(variables) if len(v) == 1}
        ranges, holes = bounds_of_all(variables, self._problem.ranges), self._problem.holes
        if factor:
            self._rows, ranges = self._in_groups(self._rows, ranges)
        count = max(holes.arities) if holes else len(ranges)
        if factor or holes:
            self._places = {index: index for index in range(count)}
        self._grammar = Grammar(self._backend, syntax, count, RARE_OPERATORS)
        self._ranges = self._backend.upload(ranges)
        if self._layout.restarts and spec.tuning.uses("extension") and not holes:
            X, rng = self._rows.X[:, :count], np.random.default_rng(0)
            self._library = Library(X, syntax, spec.domain.required(ranges), rng)

    def _probes(self, rng: np.random.Generator, pairs: int) -> Probes:
        assert self._problem.prober
        X, limits = self._problem.prober.drawn(self._problem.rows.X, pairs, rng)
        values = self._values(self._variables, X.reshape(2 * pairs, -1))
        return Probes(np.nan_to_num(values, posinf=0, neginf=0).reshape(pairs, 2, -1), limits)

    def start(
        self, noise: Noise, seed: int, variables: Variables, factor: SearchProgram = NO_FACTOR
    ) -> None:
        """Start all islands afresh, under this noise.

        With a `factor`, the variables are dimensionless groups, and immigrants are over those.
        """
        if (variables, factor) != (self._variables, self._factor):
            self._set_variables(variables, factor)
        backend, rng = self._backend, np.random.default_rng(seed)
        self._immigrants: list[SearchProgram] = []
        observed = None
        if self._spec.loss.link is Link.LOG and noise.predictors is not None:
            # The weight of a mean is that of its logarithm over its square.
            sizes = np.exp(
                (noise.predictors - np.log(noise.factors.clip(1e-300)) / 2).clip(-300, 300)
            )
            rows = replace(self._rows, X=self._rows.X[:, : len(variables)])
            observed = reweighted(rows, relative_factors(sizes), self._problem.observed)
        is_probed = self._problem.prober and factor in ((), (constant(1),))
        draw_probes = partial(self._probes, rng) if is_probed else None
        targets = partial(Targets, self._spec, self._kinds, observed, draw_probes, bool(factor))
        mains = restarts = targets().for_mains(self._rows, noise)
        main_tables = restart_tables = self._tables(mains, of_restarts=False)
        if self._layout.restarts:
            tile_rows = backend.fitting_tiling(1, self._spec.tuning.dtype).tile_rows
            restarts = targets().for_restarts(self._rows, noise, tile_rows, rng)
            restart_tables = self._tables(restarts, of_restarts=True)
        tables, library = (main_tables, restart_tables), None
        if self._library:
            X = np.vstack([sample.features for sample in restarts.samples])
            library = self._library.arguments(backend, restart_tables.views.tiling, X)
        self._islands.start(self._grammar, self._ranges, tables, library, self._choices, rng)
        meanings = None if self._problem.holes else variables
        self._proposer = Proposer(
            self._islands, self._layout, mains.targets, restarts.targets, meanings, factor
        )

    def receive(self, immigrants: Sequence[SearchProgram]) -> None:
        """Queue the immigrants for the main run, if it has their variables and room for them."""
        limit, places = self._islands.width, self._places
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
        """Restore the state, after a `start` with the same arguments."""
        self._immigrants = restored_programs(state["immigrants"])
        self._islands.restore(state["islands"])
        self._proposer.restore(state["proposer"])
