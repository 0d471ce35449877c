"""This module holds a study's problem of measured series, and the runs with several formulas."""

import hashlib
import math
import time
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpusr.api.dynamics import fit_dynamics
from gpusr.api.options import Options
from gpusr.api.outputs import errors_of_outputs, fit_outputs
from gpusr.backends.base import Device
from gpusr.data.series import LEAST_ROWS, Series
from gpusr.errors import InputError
from gpusr.experiments.machine import hardware, versions
from gpusr.experiments.problems import Problem, Rows, as_key
from gpusr.experiments.records import History, Member, Result
from gpusr.experiments.schema import SeriesProblem
from gpusr.expression.reference import Floats
from gpusr.model.dynamics import DynamicsModel
from gpusr.model.simulation import Interpolation
from gpusr.model.system import SystemModel
from gpusr.tables.reading import Reading
from gpusr.tables.series import SeriesColumns, read_table_of_series

Fitted = tuple[SystemModel, Result, History]


class MeasuredSeries(Problem):
    """A `MeasuredSeries` is fitted on each run's start, and tested on a forecast of the rest."""

    def __init__(self, given: SeriesProblem, folder: Path) -> None:
        path = folder / Path(given.series).expanduser()
        columns = SeriesColumns(given.time, given.states, given.runs, given.inputs, given.exclude)
        settings = given.model_dump(include={field.name for field in fields(Reading)})
        try:
            reading = Reading(**settings, spelling=as_key)
            self.series, table = read_table_of_series(path, columns, given.order, reading)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        series, names = self.series, self.series.names
        self.variables, self.notices = (*names.variables, names.time), table.notices
        sizes = np.bincount(series.runs)[series.runs]
        places = np.arange(len(series)) - series.firsts[series.runs]
        self.is_training = places < np.maximum((1 - given.test_fraction) * sizes, LEAST_ROWS)
        numbers = np.column_stack([series.times, series.values, series.inputs, series.runs])
        self.definition = {
            "name": given.name or path.stem,
            "target": ", ".join(names.derivatives),
            "features": [*names.variables],
            "data": hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest(),
            **given.model_dump(mode="json", include={"order", "initial", "test_fraction"}),
            **({"units": table.units} if table.units else {}),
        }

    def _clean_training_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]:
        raise InputError("a series has no rows of features and targets")

    _test_rows = _clean_training_rows


def _forecast_errors(model: DynamicsModel, series: Series, is_test: Any) -> tuple[float, float]:
    """Return the RMS error and the R² on the test rows of simulations from the fitted starts."""
    runs = []
    for rows, label in zip(series.run_rows, series.run_labels or [None], strict=True):
        inputs = Interpolation(
            series.times[rows],
            series.inputs[rows][:, [*map(series.names.inputs.index, model.inputs)]],
        )
        runs.append(model.simulate(None, series.times[rows], inputs, run=label))
    columns = [model.states.index(name) for name in series.names.states]
    values = np.ma.masked_invalid(series.values[is_test, : len(columns)])
    misses = np.nan_to_num(np.vstack(runs)[is_test][:, columns] - values.filled(0), nan=np.inf)
    errors = np.ma.masked_array(misses * misses, values.mask).mean(axis=0).filled(0)
    return math.sqrt(errors.mean()), float(1 - errors.sum() / (values.var(axis=0).sum() or np.inf))


def _member(model: SystemModel, test: tuple[float, float] | None) -> Member:
    errors = dict(zip(("test_rmse", "test_r2"), test or (None, None), strict=True))
    trained = {"train_r2": model.r2, "train_rmse": math.sqrt(model.mse)}
    form = {"formula": model.formula, "display": "; ".join(model._lines()), "size": model.size}
    return Member.model_validate(form | trained | errors | {"probability": model.probability})


def _fitted(
    model: SystemModel,
    members: list[Member],
    parts: Any,
    backend: Device,
    since: float,
    notes: list[str],
) -> Fitted:
    """Return the result, whose history has one row: that of all the searches in `parts`."""
    seconds = time.monotonic() - since - sum(part.compile_seconds for part in parts)
    work = {k: sum(part.history[-1][k] for part in parts) for k in ("generation", "evaluations")}
    row = work | {"seconds": seconds, "mse": model.mse, "r2": model.r2, "size": model.size}
    result = Result(
        chosen=members[0],
        front=members[:1],
        alternatives=members,
        seconds=seconds,
        evaluations=work["evaluations"],
        generations=work["generation"],
        resolved={"backend": backend.name},
        versions=versions(backend),
        hardware=hardware(backend),
        notes=notes,
    )
    return model, result, History.model_validate({key: [value] for key, value in row.items()})


def fit_series(problem: MeasuredSeries, options: Options) -> Fitted:
    started, definition, is_test = time.monotonic(), problem.definition, ~problem.is_training
    options = replace(
        options, units=(definition.get("units", {}) | {**(options.units or {})}) or None
    )
    outcome = fit_dynamics(problem.series[problem.is_training], options, definition["initial"])
    if outcome.interrupted:
        raise InputError("it was interrupted")
    members = [
        _member(form, _forecast_errors(form, problem.series, is_test) if is_test.any() else None)
        for form in outcome.model.alternatives
    ]
    parts = outcome.searches.values()
    return _fitted(outcome.model, members, parts, outcome.backend, started, outcome.notes)


def fit_several(train: Rows, test: Rows, options: Options) -> Fitted:
    started, details = time.monotonic(), (train.sigma, train.censored, train.feature_sigma)
    outcomes = fit_outputs(train.X, train.y, train.weights, options, None, *details)
    if outcomes.interrupted:
        raise InputError("it was interrupted")
    members = [
        _member(
            form,
            errors_of_outputs(form, form.predict(test.X), test.y, test.weights)
            if len(test.y)
            else None,
        )
        for form in outcomes.model.alternatives
    ]
    parts, notes = [*outcomes.by_output.values()], outcomes.notes_with(train.row_numbers)
    return _fitted(outcomes.model, members, parts, parts[0].backend, started, notes)
