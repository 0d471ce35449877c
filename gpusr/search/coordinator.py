"""The `Coordinator` runs the default search: a task for each regression, on one budget."""

from collections.abc import Sequence

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import by_class
from gpusr.refine.joint_choice import JointChoice
from gpusr.refine.results import Findings
from gpusr.refine.structures.free import FreeStructure
from gpusr.refine.structures.template import TemplateStructure
from gpusr.search.budget import Budget
from gpusr.search.islands.layout import child_bytes
from gpusr.search.snapshot import State
from gpusr.search.task import Task
from gpusr.spec.search_spec import SearchSpec

_JOINT_ROWS = 8192
# With groups, and with holes, a child takes so many times as long, and so does a row at the end.
_GROUP_COSTS, _HOLE_COSTS = (2.5, 25), (1.5, 10)


class Coordinator:
    state_version = 6
    """The version of the state's layout. An older snapshot goes on from its formulas alone."""

    def __init__(
        self, data: Dataset, backend: Backend | Cluster, spec: SearchSpec, started: float
    ) -> None:
        rows = spec.loss.family.distinct_rows(data.weighted_rows())
        structure = (TemplateStructure if spec.form.template else FreeStructure)(rows, spec)
        if structure.arities:
            structure.variables.check(data, spec.tuning.dtype)
        tasks = structure.tasks(rows)
        child_cost, row_cost = _HOLE_COSTS if spec.form.has_holes else (1, 1)
        if structure.has_groups:
            child_cost, row_cost = _GROUP_COSTS
        size = row_cost * len(tasks) * len(rows)
        if structure.arities:
            memory = child_bytes(spec, len(rows)) * (2 if spec.form.has_holes else 1)
            self.budget = Budget.for_islands(
                spec, backend, size, started, memory, child_cost, len(tasks)
            )
        else:
            self.budget = Budget.for_template(spec, backend, size, started)
        self.budget.keep_back_for_groups(rows.group_count - 1)
        seeds = enumerate(tasks, spec.tuning.seed)
        self._tasks = [Task(table, structure, backend, self.budget, seed) for seed, table in seeds]
        pipelines = [task.pipeline for task in self._tasks]
        self.findings: Findings = pipelines[0]
        if len(pipelines) > 1:
            working = by_class(rows, _JOINT_ROWS, np.random.default_rng(spec.tuning.seed))
            self.findings = JointChoice(
                rows, working, pipelines, lambda: self.budget.share_used() > 0.5
            )

    def start_from(self, earlier: Sequence[str]) -> None:
        """Take in the user's guesses, and these formulas of an earlier search."""
        for task in self._tasks:
            task.start_from(earlier)

    def generation(self, count: int) -> int:
        """Score up to `count` new programs, and return how many the time allowed."""
        share, rest = divmod(count, len(self._tasks))
        scored = 0
        for place, task in enumerate(self._tasks):
            children = share + (place < rest)
            if len(self._tasks) == 1 or (children and not self.budget.out_of_time()):
                scored += task.generation(children)
        return scored

    def has_converged(self) -> bool:
        return all(task.has_converged() for task in self._tasks)

    def state(self) -> State:
        """Return all that the next generation depends on."""
        return {"tasks": [task.state() for task in self._tasks]}

    def restore(self, state: State) -> None:
        for task, task_state in zip(self._tasks, state["tasks"], strict=True):
            task.restore(task_state)

    def conclude(self) -> None:
        for task in self._tasks:
            if len(self._tasks) == 1 or not self.budget.is_past_deadline():
                task.conclude()
