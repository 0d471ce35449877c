"""This module checks measured series: states at times, in one or many runs, with any inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.signatures import MAX_STATES
from gpusr.data.arrays import to_host
from gpusr.data.dataset import as_frame, as_matrix, column_names, finite_floats
from gpusr.data.labels import Codes, factorised
from gpusr.data.statistics import rounding_error
from gpusr.data.times import Clock, holds_times, read_times
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names

LEAST_ROWS = 5
# Errors may take an amount below zero by this share of its greatest value.
_BELOW_ZERO = 0.1


def last_inputs(inputs: Floats) -> Floats:
    """Return the inputs just before each row but the first.

    An input that mostly stays as it is from row to row is a setting, which holds until the next
    row. Any other changes linearly.
    """
    are_held = 2 * (np.diff(inputs, axis=0) == 0).sum(axis=0) >= len(inputs)
    return np.where(are_held, inputs[:-1], inputs[1:])


@dataclass(frozen=True)
class Names:
    """`Names` says what a system's variables are called."""

    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    time: str = "t"
    order: int = 1
    uses_time: bool = False
    """Whether the time is a variable too, after the inputs."""
    clock: Clock | None = None

    @property
    def integrated(self) -> tuple[str, ...]:
        """The states, and then in a system of second order their rates."""
        return tuple(name + "'" * k for k in range(self.order) for name in self.states)

    @property
    def derivatives(self) -> tuple[str, ...]:
        return tuple(name + "'" * self.order for name in self.states)

    @property
    def variables(self) -> tuple[str, ...]:
        return *self.integrated, *self.inputs, *([self.time] if self.uses_time else [])


@dataclass(frozen=True)
class Series:
    """A `Series` has its rows in the order of their runs."""

    names: Names
    times: Floats
    values: Floats
    """The values of `names.integrated`, [rows, those], with NaN where one was not measured."""
    inputs: Floats
    """The values of the other variables, without gaps."""
    runs: Codes
    run_labels: tuple[str, ...]
    is_exact: NDArray[np.bool_]
    """Whether each value is an initial state that the user has fixed."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> "Series":
        arrays = "times", "values", "inputs", "runs", "is_exact"
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    @cached_property
    def are_linked(self) -> NDArray[np.bool_]:
        """Whether each row but the last is in the same run as the next."""
        return np.asarray(np.diff(self.runs) == 0)

    @cached_property
    def lengths(self) -> Floats:
        """The time from each row to the next, which is zero between runs."""
        return np.asarray(np.diff(self.times) * self.are_linked)

    @cached_property
    def firsts(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.r_[True, ~self.are_linked])

    @cached_property
    def run_rows(self) -> list[slice]:
        return [*map(slice, self.firsts, [*self.firsts[1:], len(self)])]

    @cached_property
    def is_measured(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.values) & ~self.is_exact)

    @cached_property
    def is_observed(self) -> NDArray[np.bool_]:
        """Whether each state was measured in any row."""
        return np.asarray(self.is_measured[:, : len(self.names.states)].any(axis=0))

    @cached_property
    def rounding_errors(self) -> Floats:
        """The RMS error that comes from rounding each state to the decimals that it has."""
        columns = (
            column[known] for column, known in zip(self.values.T, self.is_measured.T, strict=True)
        )
        return np.array([rounding_error(column) if len(column) else 0.0 for column in columns])

    @cached_property
    def are_amounts(self) -> NDArray[np.bool_]:
        """Whether each state can be taken as never negative, but for its errors."""
        values = np.nan_to_num(self.values)
        is_state = np.arange(values.shape[1]) < len(self.names.states)
        return np.asarray(is_state & (values.min(axis=0) >= -_BELOW_ZERO * values.max(axis=0)))

    @cached_property
    def last_inputs(self) -> Floats:
        """The inputs at the end of each interval."""
        return last_inputs(self.inputs)

    def interpolated(self, columns: Floats) -> Floats:
        """Return the columns with lines across their gaps. A run without any value keeps NaN."""
        columns = columns.copy()
        for rows in self.run_rows if np.isnan(columns).any() else ():
            times = self.times[rows]
            for column in columns[rows].T:
                if (known := ~np.isnan(column)).any():
                    column[:] = np.interp(times, times[known], column[known])
        return columns


def named_columns(X: Any, what: str, prefix: str) -> tuple[tuple[str, ...], Floats]:
    """Return the names and the numbers of a table, a mapping or a single column, with any gaps."""
    if isinstance(X, Mapping):
        import pandas as pd

        X = pd.DataFrame(dict(X))
    X = as_frame(X.to_frame() if hasattr(X, "to_frame") else X)
    names, cells = column_names(X), to_host(X, what)
    cells = as_matrix(cells[:, None] if cells.ndim == 1 else cells)
    names = names or tuple(f"{prefix}{column}" for column in range(cells.shape[1]))
    return names, finite_floats(cells, what, names, may_have_gaps=True)


def counted_times(t: Any, name: str, clock: Clock | None = None) -> tuple[Floats, Clock | None]:
    """Return the times as numbers, and the clock that counts them if they are dates."""
    cells = to_host(t, "t")
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if cells.ndim != 1:
        raise InputError(f"t must be one time for each row, not of shape {cells.shape}")
    if holds_times(cells):
        times = read_times(cells, name)
        clock = clock or Clock.of(times)
        cells = clock.counts(times, name)
    return finite_floats(cells, "t"), clock


def check_increase(times: Floats, runs: Codes, rows: Any, advice: str) -> None:
    for place in np.flatnonzero((np.diff(times) <= 0) & (np.diff(runs) == 0))[:1]:
        raise InputError(
            f"the times must increase within a run, but row {rows[place + 1]} has "
            f"{times[place + 1]:.12g} after {times[place]:.12g}: {advice}"
        )


def _runs(runs: Any, rows: int) -> tuple[tuple[str, ...], Codes]:
    """Return the runs' labels in the order in which they appear, and each row's run."""
    if runs is None:
        return (), np.zeros(rows, np.intp)
    if (cells := to_host(runs, "runs")).ndim != 1:
        raise InputError(f"runs must be one label for each row, not of shape {cells.shape}")
    labels, codes = factorised(cells)
    if "" in labels:
        raise InputError(f"runs at row {(codes == labels.index('')).argmax()} has no label")
    order = np.argsort(np.unique(codes, return_index=True)[1])
    return tuple(labels[code] for code in order), np.argsort(order)[codes]


def read_series(X: Any, t: Any, runs: Any, inputs: Any, order: int, numbers: Any = None) -> Series:
    """Check a user's arrays. `numbers` has each row's number for messages, by default from 0."""
    states, values = named_columns(X, "X", "x")
    time = name if isinstance(name := getattr(t, "name", None), str) else "t"
    times, clock = counted_times(t, time)
    labels, codes = _runs(runs, len(values))
    given, driving = ((), values[:, :0]) if inputs is None else named_columns(inputs, "inputs", "u")
    for what, array in {"t": times, "runs": codes, "inputs": driving}.items():
        if len(array) != len(values):
            raise InputError(
                f"lengths differ: X has {len(values)} rows, but {what} has {len(array)}"
            )
    if not states:
        raise InputError("X has no column, so there is no state")
    values = np.hstack([values, np.full((len(values), len(states) * (order - 1)), np.nan)])
    names = Names(states, given, time, order, clock=clock)
    series = Series(names, times, values, driving, codes, labels, np.zeros(values.shape, np.bool_))
    series = series[rows := np.argsort(codes, kind="stable")]
    advice = "sort the rows, name the runs, or average any replicates"
    check_increase(series.times, series.runs, rows if numbers is None else numbers[rows], advice)
    _check_counts(series)
    driving = series.interpolated(series.inputs)
    for row, column in np.argwhere(np.isnan(driving))[:1]:
        raise InputError(f"the input {given[column]!r} has no value{_in_run(series, row)}")
    return replace(series, inputs=driving)


def _in_run(series: Series, row: int) -> str:
    return f" in run {series.run_labels[series.runs[row]]!r}" if series.run_labels else ""


def _check_counts(series: Series) -> None:
    order = series.names.order
    for name, count in zip(series.names.states, series.is_measured.sum(axis=0), strict=False):
        if count < LEAST_ROWS:
            raise InputError(
                f"too few rows: {name!r} has {count} value(s), and a state needs {LEAST_ROWS}"
            )
    for rows in series.run_rows:
        if (count := series.is_measured[rows].any(axis=1).sum()) <= order:
            raise InputError(
                f"too few rows{_in_run(series, rows.start)}: a run needs {order + 1} with a value, "
                f"and this has {count}"
            )


def with_variables(series: Series, states: Sequence[str], uses_time: bool) -> Series:
    """Return the series with these states, of which any new ones were not observed.

    An input that is the time, by its name and its values, becomes the time.
    """
    given = series.names.inputs
    kept = [
        k
        for k, u in enumerate(series.inputs.T)
        if given[k] != series.names.time or (u != series.times).any()
    ]
    uses_time, inputs = uses_time or len(kept) < len(given), series.inputs[:, kept]
    names = replace(
        series.names, states=(*states,), inputs=(*(given[k] for k in kept),), uses_time=uses_time
    )
    if len(checked_names(names.variables)[: len(names.integrated)]) > MAX_STATES:
        most = MAX_STATES // names.order
        raise InputError(f"there are {len(states)} states, and the limit is {most}")
    known = dict(zip(series.names.integrated, series.values.T, strict=True))
    unknown = np.full(len(series), np.nan)
    values = np.column_stack([known.get(name, unknown) for name in names.integrated])
    inputs = np.column_stack([inputs, series.times]) if uses_time else inputs
    is_exact = np.zeros(values.shape, np.bool_)
    return replace(series, names=names, values=values, inputs=inputs, is_exact=is_exact)


def with_initial(series: Series, initial: Mapping[str, float | Sequence[float]]) -> Series:
    """Fix some states at the first time of each run, to one number or to one for each run."""
    values, is_exact, states = series.values.copy(), series.is_exact.copy(), series.names.integrated
    for name, given in initial.items():
        if name not in states:
            raise InputError(f"initial: {unknown_name('state', name, states)}")
        numbers = finite_floats(np.atleast_1d(to_host(given, "initial")), f"initial: {name!r}")
        if numbers.shape not in ((1,), series.firsts.shape):
            raise InputError(
                f"initial: {name!r} needs one number, or one for each of {len(series.firsts)} runs"
            )
        cells = series.firsts, states.index(name)
        values[cells], is_exact[cells] = numbers, True
    return replace(series, values=values, is_exact=is_exact)
