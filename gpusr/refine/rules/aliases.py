"""This module folds a wave that is faster than the sampling back to its slowest alias."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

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


class _Wave(NamedTuple):
    """A `_Wave` is the argument of a sine or cosine, on a row and on the next of its grid."""

    name: str
    argument: Template
    rows: Floats

    def angles(self, values: Floats) -> Floats:
        """Return the argument [2, groups], for the parameters' values in each group."""
        tables = (np.tile(row, (len(values), 1)) for row in self.rows)
        return np.array([self.argument.outputs(table, values) for table in tables])

    def turns(self, values: Floats) -> Floats:
        first, second = self.angles(values)
        return np.asarray((second - first) / math.tau)

    def in_phase(self, values: Floats, angles: Floats) -> Floats:
        """Return the values with the least phase that gives these angles on the first row."""
        columns = self.argument.columns
        for parameter in (i - columns for i in variables_in(self.argument.program) if i >= columns):
            trials = np.tile(values, (2, 1, 1))
            trials[:, :, parameter] = [[0], [1]]
            at_zero, at_one = map(self.angles, trials)
            slopes = at_one - at_zero
            if np.isfinite(slopes).all() and np.allclose(slopes[0], slopes[1], _TOLERANCE**2, 0):
                lacking = (angles - at_zero[0] + math.pi) % math.tau - math.pi
                trials[0, :, parameter] = lacking / slopes[0]
                return np.asarray(trials[0])
        return values.copy()


def _waves(formula: Formula, X: Floats) -> Iterator[_Wave]:
    """Yield the waves of one column whose values lie on a grid."""
    program, columns = formula.template.program, formula.template.columns
    for place, (name, _) in enumerate(program):
        if name in ("sin", "cos"):
            part = subtree(program, place - 1)
            used = [index for index in variables_in(part) if index < columns]
            if len(used) == 1 and (step := _grid_step(X[:, used[0]])):
                rows = np.tile(X[np.abs(X[:, used[0]]).argmin()], (2, 1))
                rows[1, used] += step
                yield _Wave(name, Template(part, columns), rows)


def slower_aliases(
    formula: Formula, X: Floats, starts: Mapping[str, float | None]
) -> Iterator[Formula]:
    """Yield starts for the formula with a wave slowed down, or moved towards the user's `starts`.

    An alias equals the formula on the rows, once its amplitudes are fitted again.
    """
    columns = formula.template.columns
    for wave in _waves(formula, X):
        turns, angles = wave.turns(formula.values), wave.angles(formula.values)[0]
        for parameter in (i - columns for i in variables_in(wave.argument.program) if i >= columns):
            values = formula.values.copy()
            start = starts.get(formula.names[parameter]) if parameter < len(formula.names) else None
            values[:, parameter] = start or values[:, parameter]
            aim = wave.turns(values) if start else 0
            same, mirror = (each - (each - aim).round() for each in (turns, -turns))
            slow = np.where(np.abs(mirror - aim) < np.abs(same - aim), mirror, same)
            # The parameter is a frequency or a period, and is positive if it can be.
            for is_positive, power in product((True, False), (1, -1)) if any(slow != turns) else ():
                moved = formula.values[:, parameter] * (slow / turns) ** power
                values[:, parameter] = np.abs(moved) if is_positive else moved
                ratios = wave.turns(values) / np.where(slow == same, slow, -slow)
                if np.allclose(np.abs(ratios), 1, _TOLERANCE):
                    mirrored = math.pi * (wave.name == "sin") - angles
                    in_phase = wave.in_phase(values, np.where(ratios > 0, angles, mirrored))
                    yield formula.with_values(in_phase)
