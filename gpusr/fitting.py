"""One fit from start to finish, for the estimator, the command line and batches."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from threadpoolctl import ThreadpoolController

from gpusr.backends.base import Backend
from gpusr.errors import InputError
from gpusr.evaluation.dataset import Dataset
from gpusr.expression.printing import to_text
from gpusr.model.front import Front
from gpusr.model.model import Model, described
from gpusr.options import Options
from gpusr.progress import shown
from gpusr.search.checkpoint import Checkpoint
from gpusr.search.run import Search
from gpusr.search.snapshot import Snapshot
from gpusr.streams import notify

_THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Outcome:
    model: Model
    front: Front
    history: list[dict[str, Any]]
    backend: Backend
    population_size: int
    names: tuple[str, ...] | None
    interrupted: bool
    snapshot: Snapshot | None
    compile_seconds: float


@dataclass(frozen=True, kw_only=True)
class Control:
    """What steers one fit, besides its options."""

    callback: Callable[[dict[str, Any]], Any] | None = None
    is_interrupted: Callable[[], bool] = bool
    """Asked after each generation. Unlike a KeyboardInterrupt, it leaves a whole checkpoint."""
    checkpoint: str | os.PathLike[str] | None = None
    earlier: Snapshot | None = None
    """A search to add to."""
    kept_population: float = 0
    """The outcome has a snapshot if this is not 0, and a whole one up to this population."""
    on_failure: Callable[[Outcome], None] | None = None
    """Gets the best models so far, before an exception goes on."""


def fit(
    X: Any, y: Any, sample_weight: Any, options: Options, control: Control | None = None
) -> Outcome:
    """Ctrl-C ends the search, and the models found so far are the outcome."""
    started = time.monotonic()
    # BLAS's threads would compete with the kernels', and change the order of its sums.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        data = Dataset.read(X, y, sample_weight)
        target = getattr(y, "name", None)
        target = target if isinstance(target, str) else None
        outcome = _Fit(data, target, options, control or Control(), started).run()
    outcome.backend.release_memory()
    return outcome


def _after_polish(snapshot: Snapshot, front: Front) -> Snapshot:
    """Its state dates from before the last polish, and another search should start after it."""
    return replace(snapshot, formulas=[model.formula for model in front])


class _Fit:
    def __init__(
        self, data: Dataset, target: str | None, options: Options, control: Control, started: float
    ) -> None:
        self._data, self._target, self._options, self._control = data, target, options, control
        self._checkpoint = None if control.checkpoint is None else Checkpoint(control.checkpoint)
        self._last: Snapshot | None = None
        if control.kept_population or self._checkpoint:
            # A snapshot needs it, and now it comes out of the time limit rather than after it.
            _ = data.digest
        stored = self._stored()
        earlier = control.earlier or stored
        is_additional = control.earlier is not None
        self._search = Search(data, options, started, earlier, is_additional=is_additional)

    def _stored(self) -> Snapshot | None:
        if not self._checkpoint or not (stored := self._checkpoint.read()):
            return None
        path = self._checkpoint.path
        earlier = self._control.earlier
        if earlier and (earlier.identity, earlier.seed) == (stored.identity, stored.seed):
            return None
        if differences := stored.differences(self._data, self._options):
            raise InputError(
                f"{path} is the checkpoint of another fit, which differs in its "
                f"{', '.join(differences)}: undo that change, or name another file"
            )
        if self._options.verbose and not earlier:
            notify(f"Resuming from generation {len(stored.history):,} of {path}")
        return stored

    def run(self) -> Outcome:
        try:
            self._evolve()
            return self._finish(self._control.is_interrupted())
        except KeyboardInterrupt:
            return self._finish(interrupted=True)
        except BaseException:
            if self._control.on_failure:
                # The first exception is the one to report, whatever it has left broken.
                with suppress(Exception):
                    self._control.on_failure(self._outcome(interrupted=True))
            raise

    def _evolve(self) -> None:
        search, control = self._search, self._control
        generations: Any = search.generations()
        if self._options.verbose:
            rows, columns = self._data.X.shape
            heading = f"Fitting {rows:,} rows of {columns} feature(s) on {search.backend.name}"
            generations = shown(generations, f"{heading} ({search.backend.describe()})")
        with closing(generations):
            for progress in generations:
                if self._checkpoint:
                    self._checkpoint.write_if_due(search)
                if control.is_interrupted():
                    break
                if control.callback:
                    formula = to_text(progress.best.program, self._data.variables)
                    if control.callback(progress.row() | {"formula": formula}):
                        break
        if self._checkpoint or search.population_size <= control.kept_population:
            self._last = search.snapshot(whole=True)

    def _finish(self, interrupted: bool) -> Outcome:
        outcome = self._outcome(interrupted)
        if self._checkpoint and self._last:
            self._checkpoint.write(_after_polish(self._last, outcome.front))
        return outcome

    def _outcome(self, interrupted: bool) -> Outcome:
        search, data = self._search, self._data
        if interrupted:
            search.hurry()
        records, chosen = search.results()
        front = Front(described(records, data, self._target))
        snapshot = None
        if kept := self._control.kept_population:
            whole = self._last if search.population_size <= kept else None
            snapshot = _after_polish(whole or search.snapshot(whole=False), front)
        return Outcome(
            front[records.index(chosen)],
            front,
            search.history,
            search.backend,
            search.population_size,
            data.names,
            interrupted,
            snapshot,
            search.compile_seconds,
        )
