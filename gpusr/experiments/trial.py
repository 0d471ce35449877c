"""One run, as a worker does it. Nothing here touches a disk."""

import time
import traceback
import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpusr.api.fitting import fit
from gpusr.api.notes import warn_if_far_worse
from gpusr.api.options import Options, validated
from gpusr.api.resolving import label_columns, with_label_names
from gpusr.data.dataset import Dataset
from gpusr.errors import BackendError, InputError, NoRoomError
from gpusr.experiments.machine import hardware, versions
from gpusr.experiments.problems import Problem, Rows
from gpusr.experiments.records import History, Member, Result, Run, RunRecord
from gpusr.model.model import Model


@dataclass(frozen=True)
class Finished:
    record: RunRecord
    history: History | None = None
    model: Model | None = None
    lacked: Literal["backend", "memory"] | None = None
    """What a failed run needed, and another worker may have."""


def _record(run: Run, **outcome: object) -> RunRecord:
    identity = {"problem": run.problem, "settings": run.settings, "seed": run.seed}
    return RunRecord.model_validate(identity | outcome)


def failure(run: Run, status: str, error: str) -> Finished:
    return Finished(_record(run, status=status, error=error))


def _members(models: list[Model], test: Rows) -> list[Member]:
    held_out = (
        Dataset.read(np.zeros((len(test.y), 1)), test.y, test.weights) if len(test.y) else None
    )

    def member(model: Model) -> Member:
        rmse, r2 = held_out.errors_of(model.predict(test.X)) if held_out else (None, None)
        return Member(
            formula=model.formula,
            display=str(model),
            size=model.size,
            train_r2=model.r2,
            train_rmse=model._record.rmse,
            test_r2=r2,
            test_rmse=rmse,
        )

    return [member(model) for model in models]


def _search(run: Run, problem: Problem, threads: int) -> Finished:
    # One study's ranges serve all of its problems.
    given = run.settings["feature_ranges"] or {}
    ranges = {name: ends for name, ends in given.items() if name in problem.variables}
    options = validated(
        Options(**run.settings), random_state=run.seed, n_jobs=threads, feature_ranges=ranges
    )
    train, started = problem.train(run.seed), time.monotonic()
    options = with_label_names(options, problem.label_names)
    # Another setting of the study may be the one that uses a column of labels.
    X = train.X.drop(columns=[*{*problem.label_names.values()} - {*label_columns(options)}])
    outcome = fit(X, train.y, train.weights, options, sigma=train.sigma)
    seconds = time.monotonic() - started - outcome.compile_seconds
    if outcome.interrupted:
        return failure(run, "failed", "it was interrupted")
    front, last = _members(outcome.front, problem.test(run.seed)), outcome.history[-1]
    chosen, notes = front[outcome.front.index(outcome.model)], outcome.notes
    if chosen.test_rmse is not None and chosen.test_r2 is not None:
        warn_if_far_worse(outcome.model, chosen.test_rmse, chosen.test_r2)
    outliers = notes.outliers if train.positions is None else train.positions[notes.outliers]
    result = Result(
        chosen=chosen,
        front=front,
        seconds=seconds,
        evaluations=last["evaluations"],
        generations=last["generation"],
        resolved={
            "backend": outcome.backend.name,
            "n_jobs": threads,
            "population_size": outcome.population_size,
        },
        versions=versions(outcome.backend),
        hardware=hardware(outcome.backend),
        notes=notes.lines(outcome.model, (outliers + 1).tolist()),
        outliers=outliers.tolist(),
        reduced_chi2=notes.reduced_chi2(outcome.model),
    )
    history = History.model_validate({key: [row[key] for row in outcome.history] for key in last})
    return Finished(_record(run, status="ok", result=result), history, outcome.model)


def _outcome(run: Run, problem: Problem, threads: int) -> Finished:
    """Do the run. Any error becomes a failed result, so that the other runs go on."""
    try:
        return _search(run, problem, threads)
    except BackendError as error:
        return replace(failure(run, "failed", str(error)), lacked="backend")
    except NoRoomError as error:
        return replace(failure(run, "failed", str(error)), lacked="memory")
    except MemoryError:
        advice = "out of memory: lower population_size or max_size"
        return replace(failure(run, "failed", advice), lacked="memory")
    except InputError as error:
        return failure(run, "failed", str(error))
    except Exception as error:
        return failure(run, "failed", f"{error!r}\n{traceback.format_exc()}")


def attempt(run: Run, problem: Problem, threads: int, *, alone: bool = True) -> Finished:
    """Do the run. Its warnings are recorded only if it is `alone` in its process."""
    if not alone:
        return _outcome(run, problem, threads)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        finished = _outcome(run, problem, threads)
    finished.record.warnings = list(dict.fromkeys(str(warning.message) for warning in caught or ()))
    return finished
