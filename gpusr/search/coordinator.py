"""The `Coordinator` runs the default search: a task for each regression, on one budget.

The tasks start afresh from their formulas whenever the table's latent values have been revised.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import by_class
from gpusr.expression.printing import to_text
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.joint_choice import JointChoice
from gpusr.refine.results import Findings
from gpusr.refine.revising import Reviser
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.free import FreeStructure
from gpusr.refine.structures.template import TemplateStructure
from gpusr.refine.surrogates import Surrogates, with_tolerance
from gpusr.search.budget import Budget
from gpusr.search.islands.layout import child_bytes
from gpusr.search.snapshot import State
from gpusr.search.starts import starts_of_effects
from gpusr.search.task import Task
from gpusr.spec.search_spec import SearchSpec

_JOINT_ROWS = 8192
# With groups, and with holes, a child takes so many times as long, and so does a row at the end.
_GROUP_COSTS, _HOLE_COSTS = (2.5, 25), (1.5, 10)
_LATENT_ROW_COST = 10
# Latent values are first revised at this age, and then each time that the age grows so.
_FIRST_REVISION, _REVISION_GROWTH = 80, 2.5


class Coordinator:
    state_version = 6
    """The version of the state's layout. An older snapshot goes on from its formulas alone."""

    def __init__(
        self, data: Dataset, backend: Backend | Cluster, spec: SearchSpec, started: float
    ) -> None:
        self._backend, self._spec = backend, spec
        rows = spec.loss.family.distinct_rows(data.weighted_rows())
        rows = with_tolerance(rows, spec.tolerance) if spec.tolerance else rows
        self._reviser, measured = None, rows
        if Reviser.is_needed_for(rows):
            self._reviser = Reviser(rows, spec, starts_of_effects(rows, spec))
            rows, measured = self._reviser.rows, self._reviser.as_measured(self._reviser.rows)
        structure = self._structure_for(measured)
        if structure.arities:
            structure.variables.check(data, spec.tuning.dtype)
        tables = structure.tasks(rows)
        child_cost, row_cost = _HOLE_COSTS if spec.form.has_holes else (1, 1)
        if structure.has_groups:
            child_cost, row_cost = _GROUP_COSTS
        size = max(row_cost, _LATENT_ROW_COST if self._reviser else 1) * len(tables) * len(rows)
        if structure.arities:
            memory = child_bytes(spec, len(rows)) * (2 if spec.form.has_holes else 1)
            self.budget = Budget.for_islands(
                spec, backend, size, started, memory, child_cost, len(tables)
            )
        else:
            self.budget = Budget.for_template(spec, backend, size, started)
        self.budget.keep_back_for_groups(rows.group_count - 1)
        self._age, self._next_revision = 0.0, float(_FIRST_REVISION)
        self._take_up(rows, self._new_tasks(tables, structure))

    def _structure_for(self, rows: Dataset) -> Structure:
        return (TemplateStructure if self._spec.form.template else FreeStructure)(rows, self._spec)

    def _new_tasks(self, tables: list[Dataset], structure: Structure) -> list[Task]:
        seeds = enumerate(tables, self._spec.tuning.seed)
        return [Task(table, structure, self._backend, self.budget, seed) for seed, table in seeds]

    def _take_up(self, rows: Dataset, tasks: list[Task]) -> None:
        spec, pipelines = self._spec, [task.pipeline for task in tasks]
        findings: Findings = pipelines[0]
        if len(pipelines) > 1:
            working = by_class(rows, _JOINT_ROWS, np.random.default_rng(spec.tuning.seed))
            findings = JointChoice(rows, working, pipelines, lambda: self.budget.share_used() > 0.5)
        self._surrogates = Surrogates(pipelines[0], spec.tolerance) if spec.tolerance else None
        self._tasks, self.findings = tasks, self._surrogates or findings

    def _move_to(self, rows: Dataset, earlier: Sequence[str] | None) -> None:
        """Replace the task by one on revised rows. Until that has started, the old one stands."""
        assert self._reviser
        self._tasks[0].release()
        structure = self._structure_for(self._reviser.as_measured(rows))
        (task,) = self._new_tasks(structure.tasks(rows), structure)
        if earlier is not None:
            task.start_from(earlier)
        self._take_up(rows, [task])
        self._reviser.rows = rows

    def start_from(self, earlier: Sequence[str]) -> None:
        """Take in the user's guesses, and these formulas of an earlier search."""
        for task in self._tasks:
            task.start_from(earlier)

    def _revise(self, *, is_last: bool = False) -> bool:
        """Refit any latent values for the best formula, and return whether a new task has them."""
        pipeline, reviser = self._tasks[0].pipeline, self._reviser
        if not reviser or pipeline.archive.best().loss == math.inf:
            return False
        is_late = self.budget.is_past_deadline if is_last else self.budget.out_of_time
        revision = None
        with skip_on_failure("fitting the effects of labels, or the true features"):
            revision = reviser.revision(pipeline, is_late)
        if not (revision and (is_last or revision.is_material)):
            return False
        programs = [self._spec.loss.link.applied(revision.formula.typical)]
        programs += self.findings.front_programs()
        rows = revision.likelihood.all_rows
        self._move_to(rows, [to_text(program, rows.variables) for program in programs])
        return True

    def generation(self, count: int) -> int:
        """Score up to `count` new programs, and return how many the time allowed."""
        share, rest = divmod(count, len(self._tasks))
        scored = 0
        for place, task in enumerate(self._tasks):
            children = share + (place < rest)
            if len(self._tasks) == 1 or (children and not self.budget.out_of_time()):
                scored += task.generation(children)
        self._age += self.budget.pace
        if self._surrogates:
            self._surrogates.review(self.budget.out_of_time, self.budget.pace)
        is_open = self._reviser and not self.budget.out_of_time()
        if is_open and (self._age >= self._next_revision or self._tasks[0].has_converged()):
            self._next_revision = max(self._next_revision, self._age * _REVISION_GROWTH)
            self._revise()
        return scored

    def has_converged(self) -> bool:
        if self._surrogates and self._surrogates.has_converged():
            return True
        return all(task.has_converged() for task in self._tasks)

    def state(self) -> State:
        """Return all that the next generation depends on."""
        return {
            "tasks": [task.state() for task in self._tasks],
            "progress": [self._age, self._next_revision],
            "latent": self._reviser and self._reviser.state(),
            "surrogates": self._surrogates and self._surrogates.state(),
        }

    def restore(self, state: State) -> None:
        if self._reviser:
            self._age, self._next_revision = state["progress"]
            self._move_to(self._reviser.restored(state["latent"]), None)
        if self._surrogates:
            self._surrogates.restore(state["surrogates"])
        for task, task_state in zip(self._tasks, state["tasks"], strict=True):
            task.restore(task_state)

    def conclude(self) -> None:
        for task in self._tasks:
            if len(self._tasks) == 1 or not self.budget.is_past_deadline():
                task.conclude()
        if self._revise(is_last=True):
            self._tasks[0].conclude()
