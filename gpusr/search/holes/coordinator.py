"""The default search within a template: the islands evolve what fills its holes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.dataset import Dataset, widened
from gpusr.data.feature_scaling import is_too_coarse
from gpusr.data.sampling import representative, whole_groups
from gpusr.expression.holes import Filling
from gpusr.expression.operators import MAX_SIZE
from gpusr.refine.constants.hole_pipeline import HolePipeline
from gpusr.search.budget import Budget
from gpusr.search.holes.fillings import Fillings
from gpusr.search.islands.form_coordinator import FormCoordinator
from gpusr.search.islands.layout import child_bytes
from gpusr.search.islands.run_rows import islands_rows
from gpusr.search.islands.worker import Problem, Report
from gpusr.search.probes import Prober
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

# A child takes so many times as long as one with no template, and a row at the end.
_CHILD_COST, _ROW_COST = 1.5, 10
# Simplification is rationed in fitted fillings: for each generation, for each proposal that is near
# exact, and at the end.
_TRIALS_PER_GENERATION, _NEAR_EXACT_TRIALS, _LAST_TRIALS = 0.15, 150, 600
_NEAR_EXACT = 1e-7
# The noise is first reviewed after so many generations, or the second number if the fit is close.
_FIRST_REVIEW, _CLOSE_UNTIL, _CLOSE = 64, 512, 0.01
# Beyond this size or its inverse, a few products leave the range of float32.
_EXTREME = 1e8


def _suits_float32(rows: Dataset) -> bool:
    spans = [*rows.spans().tolist(), [rows.y.min(), rows.y.max()]]
    sizes = (max(-low, high) or 1 for low, high in spans)
    is_moderate = all(1 / _EXTREME < size < _EXTREME for size in sizes)
    return is_moderate and not any(is_too_coarse(*span) for span in spans)


def with_dtype_for(data: Dataset, spec: SearchSpec) -> SearchSpec:
    """A template sees the columns as they are, so extreme ones need float64."""
    if _suits_float32(data.weighted_rows()):
        return spec
    return replace(spec, tuning=replace(spec.tuning, dtype=np.dtype(np.float64)))


def _for_islands(spec: SearchSpec, exempt_nodes: int) -> SearchSpec:
    """Additions join the parts of a filling, so only the host can hold them to the constraints."""
    constraints = spec.constraints
    constraints = replace(
        constraints,
        size_limit=min(constraints.size_limit, MAX_SIZE - exempt_nodes),
        costs=tuple(each for each in constraints.costs if each[0] != "add"),
        nestings=tuple(each for each in constraints.nestings if each[0] != "add"),
    )
    return replace(spec, constraints=constraints, structure=replace(spec.structure, scaling="none"))


class HoleCoordinator(FormCoordinator):
    pipeline: HolePipeline
    state_version = 1
    _patience = 8

    def __init__(
        self, data: Dataset, backend: Backend | Cluster, spec: SearchSpec, started: float
    ) -> None:
        assert spec.structure.template
        super().__init__(spec, _FIRST_REVIEW)
        form = spec.structure.template.bound(data.variables, spec.constraints.operators)
        weighted = data.weighted_rows()
        ranges = widened(weighted.spans(), data.variables, dict(spec.constraints.feature_ranges))
        each, rows = 2 * child_bytes(spec, len(weighted)), _ROW_COST * len(weighted)
        self.budget = Budget.for_islands(spec, backend, rows, started, each, _CHILD_COST)
        sample = representative if data.groups is None else whole_groups
        working = sample(weighted, self.budget.working_rows, self._rng)
        self.pipeline = HolePipeline(weighted, working, form, spec, ranges)
        squared = self.pipeline.squared_rows
        self._fillings = Fillings(form, self.pipeline.forms, squared, spec, self._rng)
        layout = self._fillings.layout
        main_rows = islands_rows(squared, squared.X)
        problem = Problem(
            _for_islands(spec, layout.exempt_nodes),
            main_rows,
            ranges,
            self.budget.population_size,
            Prober.of(spec, ranges, range(len(ranges))) if data.groups is None else None,
            holes=layout,
        )
        self._make_worker(backend, problem)
        self._sent: set[Filling] = set()

    def _send_front(self) -> None:
        new = [each.filling for each in self.pipeline.front() if each.filling not in self._sent]
        self._sent.update(new)
        self._worker.receive([*filter(None, map(self._fillings.immigrant, new))])

    def start_from(self, earlier: Sequence[str]) -> None:
        """A whole formula does not say what its holes held, so earlier ones are of no use."""
        self._start_worker()

    def restore(self, state: State) -> None:
        super().restore(state)
        self._sent = {each.filling for each in self.pipeline.front()}

    def _take(self, report: Report) -> None:
        fillings = (self._fillings.filling_of(each.formula) for each in report.proposals or ())
        self.pipeline.add([*filter(None, fillings)])

    def generation(self, count: int) -> int:
        report, pipeline = self._worker.advance(count, False), self.pipeline
        self._generation += 1
        if report.proposals is not None:
            self._take(report)
            is_near = pipeline.relative_loss() < _NEAR_EXACT
            ration = _TRIALS_PER_GENERATION * (self._generation - _FIRST_REVIEW) - pipeline.trials
            pipeline.simplify(_NEAR_EXACT_TRIALS if is_near else ration, self.budget.out_of_time)
            is_close = pipeline.relative_loss() < _CLOSE and self._generation < _CLOSE_UNTIL
            is_due = self._generation >= self._next_review and (
                self._spec.loss.by_row or not is_close
            )
            if is_due and pipeline.review_noise():
                self._sent = set()
                self._restart()
            if (length := pipeline.least_length()) < self._best_length - 1:
                self._best_length, self._best_since = length, self._generation
            self._send_front()
        return report.evaluations

    def conclude(self) -> None:
        pipeline, is_late = self.pipeline, self.budget.out_of_time_to_simplify
        self._take(Report(0, self._worker.last_proposals()))
        pipeline.simplify(_LAST_TRIALS, is_late)
        if not is_late() and pipeline.review_noise():
            pipeline.simplify(_LAST_TRIALS, is_late)
