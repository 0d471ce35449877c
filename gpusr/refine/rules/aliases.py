"""This module folds a wave that is faster than the sampling back to its slowest alias."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gpusr.expression.formula import Formula
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.expression.traversal import subtree

_TOLERANCE = 1e-3


def _grid_step(column: Floats) -> float | None:
    """Return the step of the grid on which the values lie, if they do."""
    gaps = np.diff(np.unique(column))
    counts = gaps / gaps.min(initial=math.inf)
    is_grid = len(gaps) and np.abs(counts - counts.round()).max() < _TOLERANCE
    return float(gaps.sum() / counts.round().sum()) if is_grid else None


def _turns(argument: Template, row: Floats, column: int, step: float, values: Floats) -> Floats:
    """Return for each group how many turns the argument makes in a step along the column."""
    here = np.tile(row, (len(values), 1))
    there = here + step * (np.arange(len(row)) == column)
    return (argument.outputs(there, values) - argument.outputs(here, values)) / (2 * math.pi)


def slower_aliases(
    formula: Formula, X: Floats, starts: Mapping[str, float | None]
) -> Iterator[Formula]:
    """Yield starts for the formula with a wave slowed down, or moved towards the user's `starts`.

    An alias equals the formula on the rows, but may need another phase.
    """
    program, columns = formula.template.program, formula.template.columns
    waves = (at for at, (name, _) in enumerate(program) if name in ("sin", "cos"))
    for part in dict.fromkeys(subtree(program, at - 1) for at in waves):
        used = [index for index in variables_in(part) if index < columns]
        if len(used) != 1 or not (step := _grid_step(X[:, used[0]])):
            continue
        place = Template(part, columns), X[0], used[0], step
        turns = _turns(*place, formula.values)
        for parameter in (index - columns for index in variables_in(part) if index >= columns):
            values = formula.values.copy()
            start = starts.get(formula.names[parameter]) if parameter < len(formula.names) else None
            values[:, parameter] = start or values[:, parameter]
            slow = turns - (turns - (_turns(*place, values) if start else 0)).round()
            if (slow == turns).all():
                continue
            # The parameter is a frequency or a period, and is positive if it can be.
            for power, is_positive in ((1, True), (-1, True), (1, False), (-1, False)):
                moved = formula.values[:, parameter] * (slow / turns) ** power
                values[:, parameter] = np.abs(moved) if is_positive else moved
                if np.allclose(np.abs(_turns(*place, values)), np.abs(slow), _TOLERANCE, 0):
                    yield formula.with_values(values.copy())
