"""Run one whole fit of several outputs: a search for each, from one budget."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpusr.api.by_output import fit_in_turn, options_by_output
from gpusr.api.fitting import Control, Outcome, fit
from gpusr.api.options import Options
from gpusr.api.resolving import known_form
from gpusr.api.support import DETAILS, check_support
from gpusr.data.arrays import to_host
from gpusr.data.dataset import Dataset, row_values
from gpusr.data.series import named_columns
from gpusr.errors import InputError
from gpusr.model.system import SystemModel
from gpusr.model.system_record import of_outputs
from gpusr.refine.fitting.shared_parameters import (
    fitted_together,
    side_by_side,
    with_distinct_names,
)
from gpusr.search.snapshot import Snapshot


@dataclass(frozen=True)
class Outcomes:
    model: SystemModel
    by_output: dict[str, Outcome]
    """Each output's own fit, before any parameters were shared."""
    shared: list[str]

    def notes_with(self, row_numbers: Any = None) -> list[str]:
        """Return each output's notes. Outliers get these numbers, or else their positions."""
        notes = []
        for name, outcome in self.by_output.items():
            rows = None if row_numbers is None else row_numbers[outcome.notes.outliers].tolist()
            lines = outcome.notes.lines(outcome.model, rows)
            outdated = outcome.notes.doubts if self.shared else []
            notes += [f"{name}: {line}" for line in lines if line not in outdated]
        return notes + [f"the outputs share {', '.join(self.shared)}"] * bool(self.shared)

    @property
    def interrupted(self) -> bool:
        return any(outcome.interrupted for outcome in self.by_output.values())


def has_several(y: Any) -> bool:
    shape = np.shape(y[0]) if isinstance(y, list | tuple) and y else getattr(y, "shape", ())[1:]
    return len(shape) == 1 and shape[0] > 1


def errors_of_outputs(
    model: SystemModel, predicted: Any, Y: Any, weights: Any
) -> tuple[float, float]:
    """Return the RMS error and the mean R² over the outputs, each on the rows that have it."""
    names, values = named_columns(Y, "y", "y")
    if {*model.outputs} <= {*names}:
        values = values[:, [*map(names.index, model.outputs)]]
    if values.shape != predicted.shape:
        raise InputError(f"y must be of shape {predicted.shape}, not {values.shape}")
    weights = (
        np.ones(len(values))
        if weights is None
        else row_values(weights, "sample_weight", len(values))
    )
    errors = []
    for y, column in zip(values.T, predicted.T, strict=True):
        rows = Dataset.read(np.zeros((len(y), 1)), np.nan_to_num(y), weights * ~np.isnan(y))
        errors.append(rows.errors_of(column))
    rmses, scores = np.transpose(errors)
    return math.hypot(*rmses) / math.sqrt(len(rmses)), float(scores.mean())


def _column(given: Any, what: str, place: int, names: tuple[str, ...], rows: int) -> Any:
    """Return one output's part of `sigma` or `censored`, which may be the same for all."""
    if hasattr(given, "keys") and {*names} & {*given.keys()}:
        return given.get(names[place])
    if given is None or np.isscalar(given):
        return given
    cells = to_host(given, what)
    if cells.shape[1:] == (len(names),):
        return cells[:, place]
    return cells[place].item() if cells.shape == (len(names),) != (rows,) else cells


def _system(
    outcomes: Mapping[str, Outcome], named: list[tuple[str, ...]], options: Options
) -> SystemModel:
    records = [outcome.model._record for outcome in outcomes.values()]
    have_errors = all(record.estimates and record.estimates.has_errors for record in records)
    if not any(named) or options.groups is not None or not have_errors:
        return SystemModel(of_outputs(records))
    records = with_distinct_names(records, named)
    if not _shared(named):
        return SystemModel(of_outputs(records, side_by_side(records)))
    tables = [outcome.rows for outcome in outcomes.values()]
    kept = [
        outcome.rows[
            np.delete(np.arange(len(outcome.rows)), outcome.notes.outliers)
        ].weighted_rows()
        for outcome in outcomes.values()
    ]
    records, joint = fitted_together(records, kept, options.parameter_ranges or {})
    errors = (record.errors_on(rows) for record, rows in zip(records, tables, strict=True))
    pairs = zip(records, errors, strict=True)
    records = [replace(r, rmse=rmse, r2=r2, weighted_error=None) for r, (rmse, r2) in pairs]
    model = SystemModel(of_outputs(records, joint))
    for doubt in model.parameters._doubts():
        warnings.warn(doubt, stacklevel=4)
    return model


def _shared(named: list[tuple[str, ...]]) -> list[str]:
    return [name for name, uses in Counter(sum(named, ())).items() if uses > 1]


def fit_outputs(
    X: Any,
    Y: Any,
    sample_weight: Any,
    options: Options,
    control: Control | None = None,
    sigma: Any = None,
    censored: Any = None,
    feature_sigma: Any = None,
    earlier: Mapping[str, Snapshot] | None = None,
) -> Outcomes:
    """Fit each column of Y on the rows where it has a value. `earlier` is for a warm start."""
    import pandas as pd

    names, values = named_columns(Y, "y", "y")
    split, common = options_by_output(options, names), control or Control()
    columns = [*map(str, getattr(X, "columns", ()))] or [f"x{i}" for i in range(np.shape(X)[-1])]
    forms = map(known_form, split.values())
    named = [form.parameter_names(columns) if form else () for form in forms]
    for name in {*names} & {*sum(named, ())} - {*(options.parameters or ())}:
        raise InputError(f"template: {name!r} is an output, so no formula can use it")
    shared, details = _shared(named), zip(DETAILS, (sigma, censored, feature_sigma), strict=True)
    given = [name for name, detail in details if detail is not None]
    for own in split.values():
        check_support(own, [*given, "outputs", *(["shared parameters"] if shared else [])])

    def search(name: str, own: Options) -> Outcome:
        place, callback, path = names.index(name), common.callback, common.checkpoint
        if (gaps := np.isnan(values[:, place])).all():
            raise InputError(f"the output {name!r} has no value")
        weights = sample_weight
        if gaps.any():
            weights = ~gaps * (
                1.0 if weights is None else row_values(weights, "sample_weight", len(gaps))
            )
        errors, limits = (
            _column(d, w, place, names, len(gaps))
            for d, w in ((sigma, "sigma"), (censored, "censored"))
        )
        steering = replace(
            common,
            callback=callback and (lambda row: callback(row | {"output": name})),
            checkpoint=path and Path(f"{path}.{place + 1}"),
            earlier=(earlier or {}).get(name),
            on_failure=None,
            only_proposes=bool(shared),
        )
        y = pd.Series(np.where(gaps, np.nanmean(values[:, place]), values[:, place]), name=name)
        return fit(X, y, weights, own, steering, errors, limits, feature_sigma)

    outcomes = fit_in_turn(split, options.max_time, search)
    return Outcomes(_system(outcomes, named, options), outcomes, shared)
