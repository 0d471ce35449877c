"""Run one whole fit, for the estimators, the command line and batches."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from threadpoolctl import ThreadpoolController

from gpusr.api.identity import differences, identity_of
from gpusr.api.knowledge import with_knowledge
from gpusr.api.notes import Notes
from gpusr.api.options import Options
from gpusr.api.past_defaults import defaults_of, with_past_defaults
from gpusr.api.progress import with_progress
from gpusr.api.resolving import check_options, column_settings, given_with, spec_of
from gpusr.backends.base import Device
from gpusr.data.classes import read_classes, with_classes
from gpusr.data.dataset import Dataset
from gpusr.data.labelled_tables import read_labelled
from gpusr.data.labels import in_order, label_of
from gpusr.data.uncertain_cells import with_feature_errors, with_limits
from gpusr.errors import GapError, InputError, TextCellError
from gpusr.expression.printing import to_text
from gpusr.expression.tidying import with_plain_signs
from gpusr.io.streams import notify
from gpusr.model.front import Front
from gpusr.model.loading import model_of
from gpusr.model.model import Model, with_training
from gpusr.search.checkpoint import Checkpoint
from gpusr.search.loop import Search
from gpusr.search.snapshot import Snapshot
from gpusr.spec.likelihoods.censored import Censored

_THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Outcome:
    model: Model
    front: Front
    history: list[dict[str, Any]]
    backend: Device
    population_size: int
    names: tuple[str, ...] | None
    interrupted: bool
    snapshot: Snapshot | None
    compile_seconds: float
    notes: Notes
    rows: Dataset
    classes: Any = None
    """A classifier's labels, as an array of their own type."""


@dataclass(frozen=True, kw_only=True)
class Control:
    """A `Control` holds what steers one fit, besides its options."""

    callback: Callable[[dict[str, Any]], Any] | None = None
    is_interrupted: Callable[[], bool] = bool
    """The test for an interruption, which is made after each generation.

    Unlike a KeyboardInterrupt, it leaves a complete checkpoint.
    """
    checkpoint: str | os.PathLike[str] | None = None
    earlier: Snapshot | None = None
    """The earlier search that a warm start continues."""
    max_kept_population: float = 0
    """The largest population that the outcome's snapshot holds. With 0, there is no snapshot."""
    unnamed_width: int | None = None
    """The number of columns in the table's file, if it has no header. The models record it."""
    size: int | None = None
    """The greatest size of a member of the front that is to stand in for the chosen one."""
    on_failure: Callable[[Outcome], None] | None = None
    """The function that receives the best models so far, before an exception propagates."""
    only_proposes: bool = False
    """Whether the models are only proposals for a later choice, and so need no warnings."""


def one_blas_thread() -> Any:
    """Limit BLAS, whose threads would compete with the kernels' and reorder its sums."""
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


def fit(
    X: Any,
    y: Any,
    sample_weight: Any,
    options: Options,
    control: Control | None = None,
    sigma: Any = None,
    censored: Any = None,
    feature_sigma: Any = None,
) -> Outcome:
    """Search for a formula. After Ctrl-C, the outcome holds the models found so far."""
    started, control = time.monotonic(), control or Control()
    with one_blas_thread(), ExitStack() as resources:
        target = getattr(y, "name", None)
        target = target if isinstance(target, str) else None
        classes, y = read_classes(y) if options.classify else (None, y)
        checkpoint = None if control.checkpoint is None else Checkpoint(control.checkpoint)
        stored = checkpoint.read() if checkpoint else None
        columns = column_settings(options, 0 if classes is None else len(classes))
        if stored and defaults_of(stored.identity).get("keeps_indicators"):
            columns = replace(columns, may_have_effects=False)
        try:
            data = read_labelled(X, y, sample_weight, sigma, columns)
        except TextCellError as error:
            raise InputError(f"{error}. For labels, name it in groups or categorical") from None
        except GapError as error:
            raise InputError(f"{error}. To keep rows with gaps, set missing to 'fill'") from None
        data = with_feature_errors(with_limits(data, censored), feature_sigma)
        if classes is not None:
            data, classes = with_classes(data, classes, options.class_weight)
            # This call only warns of labels that differ in their spelling alone.
            in_order(target or "y", map(label_of, data.classes or ()))
        arguments = target, options, control, (checkpoint, stored), started, resources
        outcome = _Fit(data, classes, *arguments).run()
    outcome.backend.release_memory()
    if outcome.notes.is_chosen(outcome.model) and not control.only_proposes:
        outcome.notes.warn_of_near_tie()
        outcome.notes.warn_of_poles()
        outcome.notes.warn_of_doubts(is_template=options.template is not None)
    return outcome


def _with_front(snapshot: Snapshot, front: Front) -> Snapshot:
    """Return the snapshot with the final front's formulas, for a new search to start from."""
    records = (model._record for model in front)
    texts = (
        to_text(with_plain_signs(program) if record.name else program, record.variables)
        for record in records
        for program in (record.plain_program, *record.programs[1:])
    )
    return replace(snapshot, formulas=[*texts])


class _Fit:
    def __init__(
        self,
        data: Dataset,
        classes: Any,
        target: str | None,
        options: Options,
        control: Control,
        resumed: tuple[Checkpoint | None, Snapshot | None],
        started: float,
        resources: ExitStack,
    ) -> None:
        self._data, self._target = data, target
        self._options, self._control = options, control
        self._checkpoint, stored = resumed
        self._last: Snapshot | None = None
        self._classes = classes
        check_options(options, given_with(data), len(data.classes or ()))
        past = defaults_of(stored.identity) if stored else {}
        options = with_past_defaults(options, past)
        spec = spec_of(options)
        self._identity = {}
        if data.censored is not None:
            spec = replace(spec, loss=replace(spec.loss, family=Censored))
        if spec.tolerance:
            spec.tolerance.check(data)
        if spec.form.template:
            labelled = data.encoding.labels.keys() - data.encoding.effects if data.encoding else ()
            spec.form.template.check_no_labels(labelled)
            spec.form.template.check_spelling(data.variables, target)
        spec = with_knowledge(spec, options, data)
        if control.max_kept_population or control.earlier or self._checkpoint:
            # Hashing the data now counts it within the time limit.
            self._identity = identity_of(data, options, spec)
        self._spec = spec
        stored = self._snapshot_to_resume(stored)
        earlier = control.earlier
        if stored and past and not earlier:
            # The checkpoint keeps its old identity, so that the same call resumes it again.
            self._identity = stored.identity
        if earlier and differences(earlier, self._identity, replace(options, random_state=None)):
            earlier = replace(earlier, history=[], state=None)
        self._search = Search(
            data,
            spec,
            started,
            earlier or stored,
            is_additional=earlier is not None,
            on_compiling=self._announce_compiling,
            resources=resources,
        )

    def _announce_compiling(self) -> None:
        if self._options.verbose:
            notify("Compiling the GPU's kernels, which later fits reuse. The clock starts after.")

    def _snapshot(self, whole: bool = True) -> Snapshot:
        return self._search.snapshot(self._identity, whole=whole)

    def _snapshot_to_resume(self, stored: Snapshot | None) -> Snapshot | None:
        """Return the checkpoint's snapshot, and refuse one that belongs to another fit."""
        if not (self._checkpoint and stored):
            return None
        path = self._checkpoint.path
        earlier = self._control.earlier
        if earlier and (earlier.identity, earlier.seed) == (stored.identity, stored.seed):
            return None
        if changed := differences(stored, self._identity, self._options):
            raise InputError(
                f"{path} is the checkpoint of another fit, which differs in its "
                f"{', '.join(changed)}: undo that change, or name another file"
            )
        if self._options.verbose and not earlier:
            notify(f"Resuming from generation {len(stored.history):,} of {path}")
        return stored

    def run(self) -> Outcome:
        try:
            self._evolve()
            return self._conclude(self._control.is_interrupted())
        except KeyboardInterrupt:
            return self._conclude(interrupted=True)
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
            generations = with_progress(generations, f"{heading} ({search.backend.describe()})")
        with closing(generations):
            for progress in generations:
                if self._checkpoint:
                    self._checkpoint.write_if_due(self._snapshot)
                if control.is_interrupted():
                    break
                if control.callback:
                    formula = progress.best.text(partial(to_text, variables=self._data.variables))
                    if control.callback(progress.row() | {"formula": formula}):
                        break
        if self._checkpoint or search.population_size <= control.max_kept_population:
            self._last = self._snapshot()

    def _conclude(self, interrupted: bool) -> Outcome:
        outcome = self._outcome(interrupted)
        if self._checkpoint and self._last:
            self._checkpoint.write(_with_front(self._last, outcome.front))
        return outcome

    def _outcome(self, interrupted: bool) -> Outcome:
        search = self._search
        if interrupted:
            search.hurry()
        results = search.results()
        data = results.with_its_effects(self._data)
        records, chosen = results.front, results.chosen
        training = data.weighted_rows(), self._target, self._control.unnamed_width
        forms = [with_training(record, *training) for record in results.alternatives]
        forms = forms if results.alternatives[1:] or records[1:] else []
        trained = (with_training(record, *training) for record in records)
        front = Front(model_of(record.among(forms, results.rows)) for record in trained)
        snapshot = None
        if kept := self._control.max_kept_population:
            whole = self._last if search.population_size <= kept else None
            snapshot = _with_front(whole or self._snapshot(whole=False), front)
        return Outcome(
            front.up_to(size) if (size := self._control.size) else front[records.index(chosen)],
            front,
            search.history,
            search.backend,
            search.population_size,
            data.encoding.inputs if data.encoding and data.names else data.names,
            interrupted,
            snapshot,
            search.compile_seconds,
            Notes(results, data, self._spec),
            data,
            self._classes,
        )
