"""A `Search` runs the loop of generations, for either strategy."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpusr.backends.base import Device
from gpusr.backends.choice import choose_backend
from gpusr.backends.cluster import Cluster
from gpusr.data.dataset import Dataset
from gpusr.errors import InputError, NoWorkersError
from gpusr.evaluation.fitter import Fitter
from gpusr.expression.printing import to_text
from gpusr.model.record import Record
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.kept_rows import profile_rows
from gpusr.refine.finishing.records import as_reported
from gpusr.refine.results import Results
from gpusr.search.budget import MAX_WORKING_ROWS
from gpusr.search.coordinator import Coordinator
from gpusr.search.gp.coordinator import GpCoordinator
from gpusr.search.gp.worker import GpWorker
from gpusr.search.islands.problem import with_dtype_for
from gpusr.search.islands.worker import IslandWorker
from gpusr.search.snapshot import Snapshot
from gpusr.spec.search_spec import SearchSpec

MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Progress:
    generation: int
    evaluations: int
    seconds: float
    share_used: float
    best: Record
    """The most accurate model so far."""

    def row(self) -> dict[str, Any]:
        work = {"generation": self.generation, "evaluations": self.evaluations}
        errors = {"mse": self.best.rmse * self.best.rmse, "r2": self.best.r2}
        if self.best.mean_loss:
            errors[self.best.mean_loss[0].replace(" ", "_")] = self.best.mean_loss[1]
        return {**work, "seconds": self.seconds, **errors, "size": self.best.size}


def _start_device(
    data: Dataset, spec: SearchSpec, resources: ExitStack, on_compiling: Callable[[], None]
) -> tuple[Device, Callable[[SearchSpec, float], Coordinator | GpCoordinator]]:
    """Return the device with its kernels ready, and a way to make the coordinator on it."""
    tuning = spec.tuning
    kernels_on = partial(IslandWorker.kernels, spec, min(len(data), MAX_WORKING_ROWS))
    if placement := tuning.placement:
        cluster = Cluster(resources, tuning.backend, **vars(placement))
        cluster.prepare(kernels_on)
        return cluster, partial(Coordinator, data, cluster)
    backend = choose_backend(tuning.backend, tuning.threads)
    if tuning.is_plain:
        backend.compile(GpWorker.kernels(data, spec, backend), tuning.threads, on_compiling)
        return backend, partial(GpCoordinator, data, backend)
    float64 = np.dtype(np.float64)
    kernels = Fitter.kernels(backend, float64) if spec.form.is_fixed else kernels_on(backend)
    backend.compile(kernels, tuning.threads, on_compiling)
    return backend, partial(Coordinator, data, backend)


class Search:
    def __init__(
        self,
        data: Dataset,
        spec: SearchSpec,
        started: float,
        earlier: Snapshot | None = None,
        *,
        is_additional: bool = False,
        on_compiling: Callable[[], None] = lambda: None,
        resources: ExitStack | None = None,
    ) -> None:
        """Count the `earlier` work towards the limits too, unless this search `is_additional`.

        Any workers last until the `resources` are closed.
        """
        if data.X.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"there are {data.X.shape[1]:,} features, and the limit is {MAX_COLUMNS:,}: "
                "choose fewer columns"
            )
        spec = with_dtype_for(data, spec)
        self._spec, tuning = spec, spec.tuning
        self._columns, self._rows = data.variables, data.weighted_rows()
        waiting_since = time.monotonic()
        resources = resources or ExitStack()
        self.backend, coordinator_on = _start_device(data, spec, resources, on_compiling)
        self.compile_seconds = time.monotonic() - waiting_since
        """The time to start the back end and compile, which no limit or reported time counts."""
        started += self.compile_seconds
        self.history: list[dict[str, Any]] = [*earlier.history] if earlier else []
        done = self.history[-1] if self.history else {}
        self._origin = started - done.get("seconds", 0)

        if earlier and earlier.history:
            tuning = replace(tuning, seed=earlier.seed, population_size=earlier.population_size)
        self._seed = tuning.seed
        spec = replace(spec, tuning=tuning)
        started = started if is_additional else self._origin
        self._coordinator = coordinator_on(spec, started)
        self._budget = self._coordinator.budget
        self._budget.spent = done.get("evaluations", 0)
        if is_additional:
            self._budget.evaluations += self._budget.spent
        self._resume(earlier)
        has_formulas = bool(earlier and earlier.formulas)
        self._may_be_over = bool(self.history) and has_formulas and not is_additional
        self._is_concluded = False

    def _resume(self, earlier: Snapshot | None) -> None:
        """Restore the earlier state, or else start from the earlier formulas."""
        version = self._coordinator.state_version
        if not (earlier and earlier.state and earlier.search_version == version):
            self._coordinator.start_from(earlier.formulas if earlier else [])
            return
        try:
            self._coordinator.restore(earlier.state)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the stored search is damaged ({error})") from None

    @property
    def population_size(self) -> int:
        return self._budget.population_size

    def generations(self) -> Iterator[Progress]:
        """Run to the end of the budget. The results are usable at any moment."""
        budget = self._budget
        while not (self._may_be_over and self._is_over()):
            left = budget.evaluations - budget.spent
            count = int(min(budget.population_size, left)) if left > 0 else budget.population_size
            try:
                budget.spent += self._coordinator.generation(count)
            except NoWorkersError as error:
                if not self.history:
                    raise
                warnings.warn(f"{error}, so the search ends with what it has", stacklevel=1)
                return
            self._may_be_over = True
            progress = self._progress(len(self.history) + 1)
            self.history.append(progress.row())
            yield progress

    def _is_over(self) -> bool:
        budget = self._budget
        is_spent = budget.spent >= budget.evaluations or budget.out_of_time()
        spec = self._spec
        may_end_early = spec.form.is_fixed or bool(spec.tolerance) or not spec.limits.has_work_limit
        return is_spent or (may_end_early and self._coordinator.has_converged())

    def _progress(self, generation: int) -> Progress:
        share, seconds = self._budget.share_used(), time.monotonic() - self._origin
        best = self._coordinator.findings.most_accurate()
        return Progress(generation, self._budget.spent, seconds, share, best)

    def snapshot(self, identity: dict[str, Any], *, whole: bool) -> Snapshot:
        """Take a snapshot. A `whole` one has the state too, so must fall between generations."""
        front = self._coordinator.findings.front_programs()
        return Snapshot(
            identity=identity,
            seed=self._seed,
            population_size=self.population_size,
            history=[*self.history],
            formulas=[to_text(program, self._columns) for program in front],
            state=self._coordinator.state() if whole else None,
            search_version=self._coordinator.state_version,
        )

    def hurry(self) -> None:
        self._budget.hurry()

    def results(self) -> Results:
        """Return the front, and its chosen member. No generation may follow."""
        if not self._is_concluded:
            self._is_concluded = True
            with skip_on_failure("the last simplification"):
                self._coordinator.conclude()
            if self.history:
                self.history[-1] = self._progress(len(self.history)).row()
        is_late = self._budget.is_past_deadline
        results = self._coordinator.findings.results(is_late)
        results = as_reported(results, results.with_its_effects(self._rows), self._spec, is_late)
        with skip_on_failure("keeping rows for the profile likelihood"), np.errstate(all="ignore"):
            results = replace(results, rows=profile_rows(results, self._spec))
        return results
