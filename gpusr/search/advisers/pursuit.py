"""Matching pursuit builds a sum one part at a time, and refits all constants after each."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusr.data.sampling import representative
from gpusr.data.statistics import root_mean_square
from gpusr.expression.algebra import Sum, all_or_none, number, power, times, total
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.simplifier import Simplifier
from gpusr.search.advisers.axis import Axis, Peak, Pole, Wave
from gpusr.search.advisers.base import Adviser, Occasion, PartialResiduals, partial_residuals

# Parts are taken along so many columns, which are chosen from up to the second number.
_FEW_COLUMNS, _MOST_COLUMNS = 3, 64
_FREQUENCIES, _MOST_PARTS, _LARGEST_BASE, _REFITTED = 3, 8, 20, 2
# Waves and peaks can approach any curve, but badly for their size. So a sum goes on only while its
# loss is within this factor of the front's. Along one column, it is quick and may lag further.
_SLACK, _SLACK_IN_ONE_COLUMN = 1.02, 1.5
# A part must promise this gain in log likelihood to be fitted.
_LEAST_GAIN = 10
# A long table is searched for faint parts on so many rows.
_MORE_ROWS = 16_384
_BELLS = ("gaussian", "lorentzian")
_KINDS = ("wave", "pole", *_BELLS)

_Start = Wave | Peak | Pole


class _Column(NamedTuple):
    form: Sum
    values: Floats
    axis: Axis


def _base_in(archive: Archive) -> Candidate:
    """Return the best short formula. A long one has already bent to meet what it lacks."""
    front = archive.front()
    short = (member for member in front if member.size < front[0].size + _LARGEST_BASE)
    return min(short, key=lambda member: member.description_length)


def _most_promising(columns: list[_Column], residuals: Floats) -> list[_Column]:
    def gain(column: _Column) -> float:
        axis = column.axis
        starts: list[_Start] = [*axis.waves(residuals, 1), *axis.peaks(residuals)]
        return max((start.gain for start in starts + axis.poles(residuals)), default=0)

    return sorted(columns, key=gain)[-_FEW_COLUMNS:]


def _trends(residuals: Floats, shares: Floats, column: _Column, least: float) -> Iterator[Sum]:
    """Yield a line and a parabola, if they explain enough."""
    size, roots = float(np.abs(column.values).max()) or 1.0, np.sqrt(shares)
    for degree in (1, 2):
        design = np.vander(column.values / size, degree + 1, increasing=True) * roots[:, None]
        slopes = np.linalg.lstsq(design, residuals * roots)[0]
        if np.square(design @ slopes).sum() > least:
            x = times(column.form, 1 / size)
            terms = (times(power(x, k), c) for k, c in enumerate(slopes.tolist()) if k)
            yield total((*terms, number(slopes[0])))


def _parts(
    residuals: Floats, shares: Floats, columns: list[_Column], kinds: Sequence[str], least: float
) -> Iterator[Sum]:
    """Yield parts to add. The residuals have a mean square of 1, so gains are shares of it."""

    def best(find: Callable[[Axis], Sequence[_Start]], count: int) -> list[list[Sum]]:
        starts = [(start, column.form) for column in columns for start in find(column.axis)]
        starts.sort(key=lambda pair: -pair[0].gain)
        limit = max(least, starts[0][0].gain / 2) if starts else least
        return [start.forms(x) for start, x in starts[:count] if start.gain > limit]

    if "wave" in kinds:
        for waves in best(lambda axis: axis.waves(residuals, _FREQUENCIES), _FREQUENCIES):
            yield from waves
    if "pole" in kinds:
        for poles in best(lambda axis: axis.poles(residuals), 1):
            yield from poles
    if {*_BELLS} & {*kinds}:
        for shapes in best(lambda axis: axis.peaks(residuals), 1):
            yield from (shape for shape, kind in zip(shapes, _BELLS, strict=True) if kind in kinds)
    for column in columns:
        yield from _trends(residuals, shares, column, least)


class _Sums:
    """`_Sums` adds parts to the formulas of one archive."""

    def __init__(
        self, archive: Archive, fitter: FormulaFitter, must_stop: Callable[[], bool]
    ) -> None:
        self._archive, self._fitter, self._must_stop = archive, fitter, must_stop
        self._structure, self._likelihood = archive.structure, archive.likelihood
        self._chosen: dict[int, list[_Column]] = {}

    def _columns(self, tree: int, partial: PartialResiduals, residuals: Floats) -> list[_Column]:
        """Return the tree's most promising variables. In a wide table, the front must use them."""
        structure = self._structure
        if tree in self._chosen and not structure.spec.form.template:
            return self._chosen[tree]
        indices = structure.linear_variables(tree)
        if len(indices) > _MOST_COLUMNS:
            used = variables_in(sum((c.formula.typical for c in self._archive.front()), ()))
            columns = sorted({structure.variables.shifted_columns[index] for index in used})
            indices = [indices[column] for column in columns[:_MOST_COLUMNS]]
        forms, X = structure.tree_variables[tree], partial.X
        chosen = [_Column(forms[i], X[:, i], Axis(X[:, i], partial.shares)) for i in indices]
        if len(chosen) > _FEW_COLUMNS:
            chosen = _most_promising(chosen, residuals)
        self._chosen[tree] = chosen
        return chosen

    def _extensions(self, formula: Formula, kinds: Sequence[str]) -> Iterator[Formula | None]:
        structure, forms = self._structure, self._structure.normal_forms(formula.bodies)
        least = -math.expm1(-2 * _LEAST_GAIN / self._likelihood.effective_rows)
        for tree, partial in partial_residuals(formula, structure, self._likelihood).items():
            mean = float(partial.shares @ partial.residuals)
            if not (scale := root_mean_square(partial.residuals, partial.shares)):
                continue
            residuals = (partial.residuals - mean) / scale
            columns = self._columns(tree, partial, residuals)
            for part in _parts(residuals, partial.shares, columns, kinds, least):
                terms, constant = total((forms[tree], times(part, scale), number(Fitted(mean))))
                if not structure.spec.form.fit_intercept:
                    constant = forms[tree].constant
                yield structure.with_tree(formula, forms, tree, Sum(terms, constant))

    def _fit_extensions(self, current: Candidate, kinds: Sequence[str]) -> list[Candidate]:
        formulas = [*filter(None, all_or_none(self._extensions(current.formula, kinds)))]
        cutoffs = [current.loss] * len(formulas) if self._structure.has_groups else None
        fits = self._fitter.fit(formulas, cutoffs, self._must_stop)
        once = sorted(filter(None, fits), key=lambda fit: fit.loss)
        # A start may be further from its end than one fit goes.
        again = self._fitter.fit_each([fit.formula for fit in once[:_REFITTED]])
        return [self._archive.add(fit) for fit in [*filter(None, again), *once[_REFITTED:]]]

    def from_base(self, current: Candidate, kinds: Sequence[str] = _KINDS) -> Iterator[Candidate]:
        """Yield the base with one more part each time, while that pays."""
        slack = _SLACK if sum(self._structure.arities) > 1 else _SLACK_IN_ONE_COLUMN
        for _ in range(_MOST_PARTS):
            if self._must_stop() or not self._likelihood.exact_loss < current.loss < math.inf:
                return
            candidates = [current, *self._fit_extensions(current, kinds)]
            best = min(candidates, key=lambda candidate: candidate.description_length)
            if best is current or best.loss > slack * self._archive.least_loss(best.size):
                return
            current = best
            yield current


class Pursuit(Adviser):
    """`Pursuit` adds sums of the waves, peaks, poles and trends that the residuals show."""

    ingredient = "pursuit"
    _has_run = False

    def is_due(self, occasion: Occasion, age: float) -> bool:
        return occasion is Occasion.REVIEW or (occasion is Occasion.END and not self._has_run)

    @np.errstate(all="ignore")
    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        self._has_run = True
        pipeline, archive = self._pipeline, self._pipeline.archive
        if not self._is_unsolved():
            return False
        sums = _Sums(archive, pipeline.fitter, must_stop)
        is_narrow = sum(self._structure.arities) <= _FEW_COLUMNS
        smallest = archive.by_size[min(archive.by_size)] if archive.by_size else archive.best()
        if is_narrow:
            for kind in _KINDS:
                pipeline.consider(sums.from_base(smallest, [kind]))
        pipeline.consider(sums.from_base(_base_in(archive)))
        is_long = len(pipeline.data) > 2 * len(pipeline.working) and not self._structure.has_groups
        is_plain = pipeline.likelihood.is_least_squares and pipeline.likelihood.noise.is_plain
        if is_narrow and is_long and is_plain and not must_stop():
            self._on_more_rows(must_stop)
        return True

    def _on_more_rows(self, must_stop: Callable[[], bool]) -> None:
        """Look for a part that the working rows hide, and keep its sum for the final choice."""
        pipeline, structure = self._pipeline, self._structure
        rows = representative(pipeline.data, _MORE_ROWS, np.random.default_rng(0))
        likelihood = self._spec.loss.on(rows)
        archive = Archive(likelihood, structure)
        fitter = FormulaFitter(likelihood, self._spec, structure.variables)
        for fit in filter(None, fitter.fit([_base_in(pipeline.archive).formula])):
            if longer := [*_Sums(archive, fitter, must_stop).from_base(archive.add(fit))]:
                Simplifier(archive, fitter).simplify(longer[-1], must_stop)
                pipeline.further_finalists.append(archive.best())

    def state(self) -> bool:
        return self._has_run

    def restore(self, state: bool) -> None:
        self._has_run = state
