"""This module integrates a system of differential equations with SciPy, stiff or not."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpusr.data.series import Names, last_inputs
from gpusr.expression.operators import Operator
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold

Inputs = Callable[[float], Any]
"""A function that gives the values of the inputs at a time."""

TOLERANCE = 1e-10
# At a pole the steps shrink without end. This many slopes must advance the time by this share.
_PATIENCE, _LEAST_PROGRESS = 5000, 1e-7


class _Undefined(Exception):
    """The solution has left the formulas' domain, or has blown up."""


def _function(program: Program) -> Callable[[Floats], Any]:
    """Return the program as nested functions of one row, which are quicker than `evaluate`."""

    def apply(operator: Operator, parts: list[Any]) -> Any:
        function, first, last = partial(operator.numpy, np), parts[0], parts[-1]
        if operator.arity == 1:
            return lambda row: function(first(row))
        return lambda row: function(first(row), last(row))

    def number(value: float) -> Any:
        scalar = np.float64(value)
        return lambda _: scalar

    return fold(program, number, lambda index: lambda row: row[index], apply)


class Interpolation:
    """An `Interpolation` gives inputs that go from row to row as they do in a fit."""

    def __init__(self, times: Floats, values: Floats) -> None:
        ends = last_inputs(values)
        self._times, self._values, self._changes = times, values, ends - values[:-1]
        self.jumps = times[1:][(ends != values[1:]).any(axis=1)]
        """The times at which a setting changes."""

    def __call__(self, time: float) -> Any:
        times = self._times
        if not 0 <= (row := int(np.searchsorted(times, time, "right")) - 1) < len(times) - 1:
            return self._values[max(row, 0)]
        share = (time - times[row]) / (times[row + 1] - times[row])
        return self._values[row] + share * self._changes[row]


def _solved(solver: Any, times: Floats) -> Floats:
    """Run a solver to its end, and return the states at the times, or NaN after a failure."""
    states, done, calls, reached = np.full((len(times), solver.n), np.nan), 0, 0, 0.0
    with suppress(_Undefined):
        while solver.status == "running" and solver.step() is None:
            if (passed := int(np.searchsorted(times, solver.t, "right"))) > done:
                states[done:passed], done = solver.dense_output()(times[done:passed]).T, passed
            if solver.nfev > calls + _PATIENCE:
                if solver.t < reached * (1 + _LEAST_PROGRESS):
                    break
                calls, reached = solver.nfev, solver.t
    return states


def simulated(
    programs: Sequence[Program],
    names: Names,
    start: Floats,
    times: Floats,
    inputs: Inputs,
    scales: Floats,
    tolerance: float = TOLERANCE,
) -> Floats:
    """Return the integrated states at the times, with NaN from where the solution has ended.

    `start` belongs to the first time, and `scales` has the usual size of each state.
    """
    from scipy.integrate import LSODA

    functions, count = [*map(_function, programs)], len(names.states)
    row, integrated = np.zeros(len(names.variables)), len(start)
    driven = slice(integrated, integrated + len(names.inputs))

    def slopes(origin: float, last: float, elapsed: float, states: Floats) -> Any:
        row[-1] = origin + elapsed
        row[:integrated] = states
        if names.inputs:
            row[driven] = inputs(min(origin + elapsed, last))
        result = np.array([*states[count:], *(function(row) for function in functions)])
        if np.isfinite(result).all():
            return result
        # A step may overshoot zero, at which an amount under a root comes to rest.
        if (is_below := (states < 0) & (start >= 0)).any():
            result = slopes(origin, last, elapsed, np.where(is_below, 0, states))
            if (result[is_below] >= 0).all():
                return result
        raise _Undefined

    # A longer step could pass over a pulse in an input.
    longest = np.median(np.diff(times)) if names.inputs and len(times) > 1 else np.inf
    settings = {"rtol": tolerance, "atol": tolerance * scales / 1e3, "max_step": longest}
    jumps = inputs.jumps if isinstance(inputs, Interpolation) else times[:0]
    ends = np.union1d(times[[0, -1]], jumps.clip(times[0], times[-1]))
    grid = np.union1d(times, ends)
    states, places = np.full((len(grid), integrated), np.nan), np.searchsorted(grid, ends)
    states[0] = start
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for first, last in pairwise(places):
            if np.isnan(states[first]).any():
                break
            # Counting from a piece's own start keeps the digits that a late origin would take.
            elapsed = grid[first + 1 : last + 1] - grid[first]
            within = partial(slopes, grid[first], np.nextafter(grid[last], -np.inf))
            solver = LSODA(within, 0, states[first], elapsed[-1], **settings)
            states[first + 1 : last + 1] = _solved(solver, elapsed)
    return states[np.searchsorted(grid, times)]
