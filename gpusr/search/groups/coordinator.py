"""The default search on rows in groups. The kernels give each group constants of its own."""

from collections.abc import Sequence

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import whole_groups
from gpusr.refine.constants.group_pipeline import GroupPipeline
from gpusr.search.budget import Budget
from gpusr.search.islands.form_coordinator import FormCoordinator
from gpusr.search.islands.layout import child_bytes
from gpusr.search.islands.run_rows import islands_rows
from gpusr.search.islands.worker import Problem
from gpusr.search.seeds import Seeds
from gpusr.spec.search_spec import SearchSpec

# The solver's work after each proposal, and at the end.
_WORK, _LAST_WORK = 4e7, 2e8
_FIRST_NOISE_REVIEW = 24
# A child takes so many times as long as on one table, and so does a row at the end.
_CHILD_COST, _ROW_COST = 2.5, 25


class GroupCoordinator(FormCoordinator):
    pipeline: GroupPipeline
    state_version = 1
    _patience = 48

    def __init__(
        self, data: Dataset, backend: Backend | Cluster, spec: SearchSpec, started: float
    ) -> None:
        super().__init__(spec, _FIRST_NOISE_REVIEW)
        weighted = data.weighted_rows()
        variables = spec.variables(weighted)
        variables.check(data, spec.tuning.dtype)
        each, rows = child_bytes(spec, len(weighted)), _ROW_COST * len(weighted)
        self.budget = Budget.for_islands(spec, backend, rows, started, each, _CHILD_COST)
        working = whole_groups(weighted, self.budget.working_rows, self._rng)
        self.pipeline = GroupPipeline(weighted, working, spec, variables)
        children = self.budget.population_size
        main_rows = islands_rows(working, variables.search_values(working.X))
        problem = Problem(spec, main_rows, variables.search_ranges, children)
        self._make_worker(backend, problem)
        self._seeds = Seeds(spec, data.variables, variables)

    def _send_front(self) -> None:
        programs = (self._seeds.immigrant(each.typical) for each in self.pipeline.front()[1:])
        self._worker.receive([*filter(None, programs)])

    def start_from(self, earlier: Sequence[str]) -> None:
        guesses = self._seeds.guesses(earlier)
        for guess in guesses:
            self.pipeline.add_guess(guess.formula)
        self.pipeline.improve(_WORK * len(guesses), self.budget.out_of_time)
        self._start_worker()
        self._worker.receive([guess.seed for guess in guesses])

    def generation(self, count: int) -> int:
        report, pipeline = self._worker.advance(count, False), self.pipeline
        self._generation += 1
        if report.proposals is not None:
            pipeline.add_proposals(report.proposals)
            if self._spec.tuning.uses("pursuit") and self._generation >= _FIRST_NOISE_REVIEW:
                pipeline.pursue(self.budget.out_of_time)
            pipeline.improve(_WORK, self.budget.out_of_time)
            if self._generation >= self._next_review and pipeline.review_noise():
                self._restart()
            if (length := pipeline.best().length) < self._best_length - 1:
                self._best_length, self._best_since = length, self._generation
                self._send_front()
        return report.evaluations

    def conclude(self) -> None:
        pipeline, is_late = self.pipeline, self.budget.out_of_time_to_simplify
        pipeline.add_proposals(self._worker.last_proposals())
        pipeline.improve(_LAST_WORK, is_late, from_best=True)
        if not is_late() and pipeline.review_noise():
            pipeline.improve(_WORK, is_late, from_best=True)
