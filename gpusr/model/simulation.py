"""This module integrates a system of differential equations with SciPy, stiff or not."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpusr.data.series import Names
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


def interpolation(times: Floats, values: Floats) -> Inputs:
    """Return inputs that change linearly between the rows of `values`."""
    columns = np.ascontiguousarray(values.T)
    return lambda time: [np.interp(time, times, column) for column in columns]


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
    # Counting from the first time keeps the digits that a late origin would take.
    origin, elapsed = times[0], times - times[0]

    def slopes(time: float, states: Floats) -> Any:
        row[-1] = origin + time
        row[:integrated] = states
        if names.inputs:
            row[driven] = inputs(origin + time)
        result = np.array([*states[count:], *(function(row) for function in functions)])
        if not np.isfinite(result).all():
            raise _Undefined
        return result

    states, done = np.full((len(times), integrated), np.nan), 1
    states[0] = start
    if len(times) == 1:
        return states
    # A longer step could pass over a pulse in an input.
    longest = np.median(np.diff(times)) if names.inputs else np.inf
    settings = {"rtol": tolerance, "atol": tolerance * scales / 1e3, "max_step": longest}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        solver, calls, reached = LSODA(slopes, 0, start, elapsed[-1], **settings), 0, 0.0
        try:
            while solver.status == "running" and solver.step() is None:
                if (passed := int(np.searchsorted(elapsed, solver.t, "right"))) > done:
                    states[done:passed], done = (
                        solver.dense_output()(elapsed[done:passed]).T,
                        passed,
                    )
                if solver.nfev > calls + _PATIENCE:
                    if solver.t < reached * (1 + _LEAST_PROGRESS):
                        break
                    calls, reached = solver.nfev, solver.t
        except _Undefined:
            pass
    return states
