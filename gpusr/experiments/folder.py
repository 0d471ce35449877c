"""This module locks a result folder, and reads and stores its runs."""

import fcntl
import hashlib
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpusr.errors import InputError
from gpusr.experiments.records import (
    AnalysisRecord,
    DamagedError,
    History,
    Manifest,
    Run,
    RunRecord,
    Settings,
    comparable,
    read_json,
    value_text,
)
from gpusr.experiments.trial import Finished
from gpusr.model.loading import load
from gpusr.model.record import Record
from gpusr.model.system import SystemModel

BATCH, ANALYSIS = "batch.json", "analysis.json"
RESULTS, REPORT, FIGURES = "results.csv", "report.html", "figures"
_RUNS, _RECORD, _HISTORY, _MODEL = "runs", "run.json", "history.json", "model.json"
USE_ANOTHER = "Undo that change, or choose another --output"


@contextmanager
def claimed(folder: Path, marker: str) -> Iterator[None]:
    """Hold the folder for a study whose own file is `marker`. The lock dies with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another batch is running in {folder}") from None
        has_runs = any((folder / _RUNS).glob(f"*/{_RECORD}"))
        if not ((folder / marker).exists() or (marker == BATCH and has_runs)):
            for name in (BATCH, ANALYSIS, RESULTS, REPORT, FIGURES, _RUNS):
                if (folder / name).exists():
                    raise InputError(
                        f"{folder} holds {name}, which is not this study's. Choose another --output"
                    )
        yield


def _slug(name: str) -> str:
    """Return the name in a form that is safe within a file name on any system."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", name)[:50].strip(".-") or "x"


@dataclass(frozen=True)
class Stored:
    path: Path
    record: RunRecord

    def history(self) -> History:
        return History.read(self.path / _HISTORY)

    def formulas(self) -> Sequence[Record]:
        model = load(self.path / _MODEL)
        return model._record.outputs if isinstance(model, SystemModel) else [model._record]


def stored_runs(folder: Path) -> dict[str, Stored]:
    """Return the folder's runs by key, leaving out any run with a missing or damaged file."""
    stored: dict[str, Stored] = {}
    for path in sorted((folder / _RUNS).glob(f"*/{_RECORD}")):
        try:
            record = RunRecord.read(path)
            if record.result and not record.run.is_baseline:
                History.read(path.with_name(_HISTORY))
                read_json(path.with_name(_MODEL))
        except DamagedError as error:
            warnings.warn(f"{error}, so that run counts as not done", stacklevel=1)
            continue
        key = record.run.key
        if record.result or key not in stored:
            stored[key] = Stored(path.parent, record)
    return stored


def stored_features(folder: Path | None) -> dict[str, list[str]]:
    """Return the features of each table that the folder has results for, by the problem's name."""
    if folder is None:
        return {}
    problems = []
    for path in (folder / _RUNS).glob(f"*/{_RECORD}"):
        with suppress(DamagedError):
            problems.append(RunRecord.read(path).problem)
    with suppress(DamagedError):
        problems += AnalysisRecord.read(folder / ANALYSIS).definition["problems"]
    return {problem["name"]: problem.get("features", []) for problem in problems}


def stored_settings(folder: Path | None) -> list[Settings]:
    """Return the settings of each search that has a result in the folder."""
    stored = []
    for path in (folder / _RUNS).glob(f"*/{_RECORD}") if folder else ():
        with suppress(DamagedError):
            if (record := RunRecord.read(path)).result and not record.run.is_baseline:
                stored.append(record.settings)
    return stored


def store(folder: Path, finished: Finished) -> Stored:
    run = finished.record.run
    digest = hashlib.sha256(run.key.encode()).hexdigest()[:12]
    fold = "" if run.fold is None else f"-fold{run.fold}"
    path = folder / _RUNS / f"{_slug(run.problem['name'])}-seed{run.seed}{fold}-{digest}"
    path.mkdir(parents=True, exist_ok=True)
    if finished.model and finished.history:
        finished.model.save(path / _MODEL)
        finished.history.write(path / _HISTORY)
    # The record is written last, because it is what makes the run count.
    finished.record.write(path / _RECORD)
    return Stored(path, finished.record)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def change(key: str) -> str:
        before, after = value_text(old.get(key)), value_text(new.get(key))
        brief = max(len(before), len(after)) < 60
        return f"{key} was {before} and is now {after}" if brief else f"its {key} changed"

    return [change(key) for key in old | new if old.get(key) != new.get(key)]


def _why_unlisted(run: Run, manifest: Manifest) -> str:
    name = run.problem["name"]
    problem = next((p for p in manifest.problems if p["name"] == name), None)
    if problem is None:
        return f"problem {name!r} is no longer listed"
    if changes := differences(run.problem, problem):
        return f"in problem {name!r}, {'; '.join(changes)}"
    old = comparable(run.settings)
    changes = min((differences(old, comparable(new)) for new in manifest.settings), key=len)
    return "; ".join(changes) or f"seed {run.seed} is no longer listed"


def check_no_mixing(folder: Path, manifest: Manifest, stored: dict[str, Stored]) -> None:
    """Refuse a study that does not include every search in the folder. Baselines may change."""
    planned = {run.key for run in manifest.runs}
    for key, entry in stored.items():
        if entry.record.result and key not in planned and not entry.record.run.is_baseline:
            reason = _why_unlisted(entry.record.run, manifest)
            raise InputError(
                f"{folder} holds results of a different study: {reason}. {USE_ANOTHER}"
            )
