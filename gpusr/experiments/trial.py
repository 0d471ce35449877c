"""Do one run, as a worker does. Nothing in this module touches a disk."""

import time
import traceback
import warnings
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Literal

import numpy as np

from gpusr.api.fitting import fit
from gpusr.api.notes import warn_if_far_worse
from gpusr.api.options import validated
from gpusr.api.resolving import label_columns, with_header_units, with_label_names
from gpusr.backends.cpu import CpuBackend
from gpusr.data.classes import read_classes, stored_labels, with_classes
from gpusr.data.dataset import Dataset
from gpusr.errors import BackendError, InputError, NoRoomError
from gpusr.experiments.baselines import fit_baseline
from gpusr.experiments.machine import hardware, versions
from gpusr.experiments.members import Measurer, member_of, members_of
from gpusr.experiments.problems import Problem, Rows
from gpusr.experiments.records import BY_FEATURE, History, Result, Run, RunRecord, options_for
from gpusr.experiments.systems import MeasuredSeries, fit_series, fit_several
from gpusr.expression.parsing import names_in
from gpusr.model.model import Model
from gpusr.model.system import SystemModel


@dataclass(frozen=True)
class Finished:
    record: RunRecord
    history: History | None = None
    model: Model | SystemModel | None = None
    lacked: Literal["backend", "memory"] | None = None
    """The resource that a failed run lacked, and that another worker may have."""


def _record(run: Run, **outcome: object) -> RunRecord:
    identity = {
        "problem": run.problem,
        "settings": run.settings,
        "seed": run.seed,
        "fold": run.fold,
    }
    return RunRecord.model_validate(identity | outcome)


def failure(run: Run, status: str, error: str) -> Finished:
    return Finished(_record(run, status=status, error=error))


def _baseline(run: Run, problem: Problem, threads: int) -> Finished:
    options = options_for(run.problem, run.settings)
    unused = {*problem.label_names.values()} - {*problem.labelled}
    train, test = (
        replace(rows, X=rows.X.drop(columns=[*unused]))
        for rows in (problem.train(run.seed, run.fold), problem.test(run.seed, run.fold))
    )
    if options.class_weight:
        classes, codes = read_classes(train.y)
        data = Dataset.read(np.zeros((len(codes), 1)), codes, train.weights)
        train = replace(train, weights=with_classes(data, classes, options.class_weight)[0].weights)
    kind = "classes" if options.classify else options.loss
    started = time.monotonic()
    name, labelled = run.settings["baseline"], [*problem.labelled]
    predict, classes = fit_baseline(name, kind, train, labelled, run.seed, threads)
    seconds = time.monotonic() - started
    measurer = Measurer(options, None if classes is None else stored_labels(classes))
    chosen = member_of(
        measurer.measures("train", train, predict) | measurer.measures("test", test, predict)
    )
    backend = CpuBackend(threads)
    result = Result(
        chosen=chosen,
        front=[],
        seconds=seconds,
        evaluations=0,
        generations=0,
        resolved={"backend": "cpu", "n_jobs": threads},
        versions=versions(backend) | {"scikit-learn": version("scikit-learn")},
        hardware=hardware(backend),
    )
    return Finished(_record(run, status="ok", result=result))


def _without_gaps(train: Rows, test: Rows, labelled: list[str]) -> tuple[Rows, Rows]:
    """Leave out the incomplete rows, and then any test row whose label the training rows lack."""
    train, test = (rows[rows.X.notna().all(axis=1).to_numpy()] for rows in (train, test))
    for name in {*labelled} & {*train.X}:
        test = test[test.X[name].isin(train.X[name]).to_numpy()]
    return train, test


def _of_system(run: Run, model: SystemModel, result: Result, history: History) -> Finished:
    return Finished(_record(run, status="ok", result=result), history, model)


def _search(run: Run, problem: Problem, threads: int) -> Finished:
    options = options_for(run.problem, run.settings)
    known = {
        *problem.variables,
        *names_in([options.template or ""] if "order" in run.problem else []),
    }
    by_feature = {
        option: {name: value for name, value in given.items() if name in known}
        for option in BY_FEATURE
        if (given := getattr(options, option))
    }
    options = validated(options, str, random_state=run.seed, n_jobs=threads, **by_feature)
    if isinstance(problem, MeasuredSeries):
        return _of_system(run, *fit_series(problem, options))
    if units := run.problem.get("units"):
        targets = run.problem.get("outputs", [run.problem["target"]])
        options = with_header_units(options, units, targets)
    train, test = problem.train(run.seed, run.fold), problem.test(run.seed, run.fold)
    started = time.monotonic()
    options = with_label_names(options, problem.label_names)
    # Another setting of the study may be the one that uses a column of labels.
    unused = [*{*problem.label_names.values()} - {*label_columns(options)}]
    train, test = (replace(rows, X=rows.X.drop(columns=unused)) for rows in (train, test))
    if not options.missing:
        train, test = _without_gaps(train, test, label_columns(options))
    if "outputs" in run.problem:
        return _of_system(run, *fit_several(train, test, options))
    details = train.sigma, train.censored, train.feature_sigma
    outcome = fit(train.X, train.y, train.weights, options, None, *details)
    seconds = time.monotonic() - started - outcome.compile_seconds
    if outcome.interrupted:
        return failure(run, "failed", "it was interrupted")
    front = members_of(outcome.front, options, test)
    last = outcome.history[-1]
    chosen = front[outcome.front.index(outcome.model)]
    notes = outcome.notes
    if chosen.test_rmse is not None and chosen.test_r2 is not None:
        warn_if_far_worse(outcome.model, chosen.test_rmse, chosen.test_r2)
    outliers = notes.outliers if train.positions is None else train.positions[notes.outliers]
    numbers = outliers + 1 if train.row_numbers is None else train.row_numbers[notes.outliers]
    result = Result(
        chosen=chosen,
        front=front,
        alternatives=members_of(outcome.model.alternatives, options, test),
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
        notes=notes.lines(outcome.model, numbers.tolist()),
        outliers=outliers.tolist(),
        reduced_chi2=notes.reduced_chi2(outcome.model),
    )
    history = History.model_validate({key: [row[key] for row in outcome.history] for key in last})
    return Finished(_record(run, status="ok", result=result), history, outcome.model)


def _outcome(run: Run, problem: Problem, threads: int) -> Finished:
    """Do the run. Any error becomes a failed result, so that the other runs go on."""
    try:
        return (_baseline if run.is_baseline else _search)(run, problem, threads)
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
