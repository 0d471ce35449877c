"""Matching pursuit: builds a sum one part at a time, and refits all constants after each."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.algebra import Sum, number, power, times, total
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.refitting import Refitter
from gpusr.refine.starts import Axis, Peak, Pole, Wave

# Parts are taken along so many columns, which are chosen from up to the second number.
_FEW_COLUMNS, _MOST_COLUMNS = 3, 64
_FREQUENCIES, _MOST_PARTS, _LARGEST_BASE, _REFITTED = 3, 8, 20, 2
# Waves and peaks can approach any curve, but badly for their size. So a sum goes on only while its
# loss is within this factor of the front's. Along one column, it is quick and may lag further.
_SLACK, _SLACK_IN_ONE_COLUMN = 1.02, 1.5
# What a part must promise, in log likelihood, to be fitted.
_LEAST_GAIN = 10
# It keeps a start off the simple numbers, which a fit leaves as they are.
_NUDGE = 1 + 1e-9
_BELLS = ("gaussian", "lorentzian")
_KINDS = ("wave", "pole", *_BELLS)

_Start = Wave | Peak | Pole


class _Column(NamedTuple):
    form: Sum
    values: Floats
    axis: Axis


def base_in(archive: Archive) -> Candidate:
    """The best short formula. A long one has already bent to meet what it lacks."""
    short = (each for each in archive.front() if each.size <= _LARGEST_BASE)
    return min(short, key=lambda each: each.description_length)


class Pursuit:
    def __init__(
        self, archive: Archive, refitter: Refitter, variables: VariableMap, has_intercept: bool
    ) -> None:
        self._archive, self._refitter, self._objective = archive, refitter, archive.objective
        self._variables, self._has_intercept = variables, has_intercept
        self._X = variables.shifted_values(self._objective.data.X)

    def new_sums(self, must_stop: Callable[[], bool]) -> Iterator[Candidate]:
        """If the columns are few, a sum for each kind of part."""
        for kind in _KINDS if self._objective.data.X.shape[1] <= _FEW_COLUMNS else ():
            yield from self._sums(self._archive.by_size[1], self._columns, [kind], must_stop)

    def extensions(self, base: Candidate, must_stop: Callable[[], bool]) -> Iterator[Candidate]:
        """The base with parts of any kind."""
        columns = self._columns
        if len(columns) > _FEW_COLUMNS and not must_stop():
            columns = self._most_promising(columns, self._residuals(base)[1])
        yield from self._sums(base, columns, _KINDS, must_stop)

    def _residuals(self, candidate: Candidate) -> tuple[float, Floats]:
        """Their mean, and the rest in units of the loss."""
        residuals = self._objective.data.y - evaluate(candidate.program, self._X)
        mean = float(self._objective.shares @ residuals)
        return mean, (residuals - mean) / candidate.loss

    @staticmethod
    def _most_promising(columns: list[_Column], residuals: Floats) -> list[_Column]:
        def gain(column: _Column) -> float:
            axis = column.axis
            starts: list[_Start] = [*axis.waves(residuals, 1), *axis.peaks(residuals)]
            return max((each.gain for each in starts + axis.poles(residuals)), default=0)

        return sorted(columns, key=gain)[-_FEW_COLUMNS:]

    @cached_property
    def _columns(self) -> list[_Column]:
        """In a wide table, they are those that the front uses."""
        objective, count = self._objective, self._objective.data.X.shape[1]
        values, forms = self._variables.linear_columns(objective.data.X, self._has_intercept)
        used = self._variables.columns_in(each.program for each in self._archive.front())
        return [
            _Column(forms[i], values[:, i], Axis(values[:, i], objective.shares))
            for i in (range(count) if count <= _MOST_COLUMNS else used[:_MOST_COLUMNS])
        ]

    def _sums(
        self,
        current: Candidate,
        columns: list[_Column],
        kinds: Sequence[str],
        must_stop: Callable[[], bool],
    ) -> Iterator[Candidate]:
        slack = _SLACK if len(columns) > 1 else _SLACK_IN_ONE_COLUMN
        for _ in range(_MOST_PARTS):
            if must_stop() or current.loss <= self._objective.exact_loss:
                return
            found = [self._archive.add(*fit) for fit in self._extended(current, columns, kinds)]
            best = min([current, *found], key=lambda each: each.description_length)
            if best is current or best.loss > slack * self._archive.least_loss(best.size):
                return
            yield (current := best)

    def _extended(
        self, current: Candidate, columns: list[_Column], kinds: Sequence[str]
    ) -> list[tuple[ShiftedProgram, float]]:
        refitter, programs = self._refitter, []
        with suppress(ArithmeticError, np.linalg.LinAlgError):
            mean, residuals = self._residuals(current)
            offset = number((mean + current.loss * (_NUDGE - 1)) * self._has_intercept)
            base = total((refitter.form_of(current.program), offset))
            for part in self._parts(residuals, columns, kinds):
                programs.append(refitter.program_of(total((base, times(part, current.loss)))))
        # A start may be further from its end than one fit goes.
        once = sorted(filter(None, refitter.fit([*filter(None, programs)])), key=itemgetter(1))
        again = refitter.fit([program for program, _ in once[:_REFITTED]])
        return [*filter(None, again), *once[_REFITTED:]]

    def _parts(
        self, residuals: Floats, columns: list[_Column], kinds: Sequence[str]
    ) -> Iterator[Sum]:
        """The residuals have a mean square of 1, so that gains are shares of it."""
        least = -math.expm1(-2 * _LEAST_GAIN / self._objective.effective_rows)

        def best(find: Callable[[Axis], Sequence[_Start]], count: int) -> list[list[Sum]]:
            found = [(start, each.form) for each in columns for start in find(each.axis)]
            found.sort(key=lambda pair: -pair[0].gain)
            return [
                type(start)(*(_NUDGE * each for each in start)).forms(x)
                for start, x in found[:count]
                if start.gain > max(least, found[0][0].gain / 2)
            ]

        if "wave" in kinds:
            for (wave,) in best(lambda axis: axis.waves(residuals, _FREQUENCIES), _FREQUENCIES):
                yield wave
        if "pole" in kinds:
            yield from (pole for (pole,) in best(lambda axis: axis.poles(residuals), 1))
        if {*_BELLS} & {*kinds}:
            for shapes in best(lambda axis: axis.peaks(residuals), 1):
                yield from (f for f, kind in zip(shapes, _BELLS, strict=True) if kind in kinds)
        for column in columns:
            yield from self._trends(residuals, column, least)

    def _trends(self, residuals: Floats, column: _Column, least: float) -> Iterator[Sum]:
        """A line, and a parabola."""
        size, roots = float(np.abs(column.values).max()) or 1.0, np.sqrt(self._objective.shares)
        for degree in (1, 2):
            design = np.vander(column.values / size, degree + 1, increasing=True) * roots[:, None]
            slopes = np.linalg.lstsq(design, residuals * roots)[0]
            if np.square(design @ slopes).sum() > least:
                x = times(column.form, 1 / size)
                terms = (times(power(x, k), c) for k, c in enumerate(slopes.tolist()) if k)
                yield total((*terms, number(slopes[0] * self._has_intercept)))
