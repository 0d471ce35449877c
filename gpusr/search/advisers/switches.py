"""Find where along a column one law gives way to another, so that the step can be a variable.

Smooth models are fitted on both sides of every gap between rows, from running sums.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.algebra import (
    Sum,
    all_or_none,
    attempt,
    multiplied_out,
    normal_form,
    times,
    total,
)
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node, joined, restored_programs, scaled, stored_programs
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.fitting.thresholds import step_arguments
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.free import FreeStructure
from gpusr.search.advisers.base import Adviser, Basis, Occasion, as_variables, partial_residuals
from gpusr.search.islands.proposals import Variables

_DEGREE, _MOST_COLUMNS, _PAIRED_COLUMNS, _MOST_ROWS = 3, 6, 4, 512
_ROWS_PER_TERM, _RIDGE = 4, 1e-12
# A step must gain this much in log likelihood, beyond 1 for each further term.
_LEAST_GAIN = 5.0
# So many of the best formula's own steps become variables.
_KEPT_STEPS = 3
# The fit of a change of scale or slope starts from this.
_FIRST_CHANGE = 0.01


def _explained_squares(design: Floats, target: Floats) -> Floats:
    """Return the squares that least squares explain in the first row, the first two, and so on."""
    grams = np.cumsum(design[:, :, None] * design[:, None], axis=0)
    moments = np.cumsum(design * target[:, None], axis=0)
    grams += _RIDGE * np.trace(grams[-1]) * np.eye(design.shape[1])
    return np.asarray((np.linalg.solve(grams, moments[..., None])[..., 0] * moments).sum(axis=1))


def _rescale(values: Floats) -> Floats:
    """Rescale the values to run from -1 to 1 along the first axis."""
    return np.asarray(np.nan_to_num(2 * (values - values.min(axis=0)) / np.ptp(values, axis=0) - 1))


def _best_threshold(
    x: Floats, others: Floats, target: Floats, roots: Floats
) -> tuple[float, float]:
    """Return the gain in log likelihood from the best threshold on x, and that threshold."""
    order, terms = np.argsort(x), max(len(x) // (2 * _ROWS_PER_TERM), 1)
    x, target = x[order], (target * roots)[order]
    design = np.hstack([legvander(_rescale(x), _DEGREE), others[order]])[:, :terms]
    design *= roots[order, None]
    below, above = (
        _explained_squares(design, target),
        _explained_squares(design[::-1], target[::-1])[::-1],
    )
    whole, terms = target @ target, design.shape[1]
    left = np.maximum(whole - below[:-1] - above[1:], _RIDGE * whole)
    left[x[:-1] == x[1:]] = left[:terms] = left[-terms:] = np.inf
    best = int(left.argmin())
    gain = len(x) / 2 * np.log((whole - below[-1]) / left[best]) - terms
    return float(np.nan_to_num(gain)), float(x[best : best + 2].mean())


def _candidates(columns: Sequence[SearchProgram]) -> list[SearchProgram]:
    """Return the columns, and if they are few also their products, ratios and differences."""
    pairs = combinations(columns if len(columns) <= _PAIRED_COLUMNS else (), 2)
    combined = [joined(pair, name) for pair in pairs for name in ("mul", "div", "sub")]
    return [*columns, *map(SearchProgram, combined)]


def _best_step(
    candidates: Sequence[SearchProgram], rows: Dataset, outputs: Floats
) -> SearchProgram | None:
    """Return the step of a candidate that best explains the residuals, if it is a clear one."""
    taken = slice(None, None, len(rows) // _MOST_ROWS + 1)
    if not rows.weights[taken].any():
        return None
    rows, outputs = rows[taken], outputs[taken]
    with np.errstate(all="ignore"):
        residuals = rows.y - outputs
        target, roots = residuals / np.abs(residuals).max(), np.sqrt(rows.weights)
        if len(rows) < _ROWS_PER_TERM or not np.isfinite(target).all():
            return None
        relevance = np.abs((target - target.mean()) @ (np.median(rows.X, axis=0) < rows.X))
        columns = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]
        others = _rescale(np.column_stack([outputs, rows.X[:, columns]]))
        best, step = _LEAST_GAIN, None
        for candidate in candidates:
            x = evaluate(candidate, rows.X)
            if np.isfinite(np.ptp(x)):
                gain, place = _best_threshold(x, others, target, roots)
                if gain > best + (_LEAST_GAIN if len(candidate) > 1 else 0):
                    best, step = gain, SearchProgram((*scaled(candidate, 1, -place), Node("step")))
    return step


def _distinct_on(
    steps: Sequence[SearchProgram], known: Sequence[SearchProgram], X: Floats
) -> tuple[SearchProgram, ...]:
    """Drop steps that split the rows identically. Return `known` if no split is new."""

    def by_sides(programs: Sequence[SearchProgram]) -> dict[bytes, SearchProgram]:
        values = (evaluate(program, X) for program in programs)
        pairs = zip(values, programs, strict=True)
        return {(v == v[0]).tobytes(): step for v, step in reversed([*pairs]) if np.ptp(v) > 0}

    new = by_sides(steps)
    return tuple(known) if new.keys() <= by_sides(known).keys() else tuple(new.values())


def _with_step(form: Sum, step: Sum, variables: Sequence[Sum], jump: float) -> Iterator[Sum]:
    """Yield the form with a jump, and with also a change of scale or of slope beyond the step."""
    with_jump = total((form, times(step, Fitted(jump))))
    yield with_jump
    for part in (Sum(form.terms), *variables):
        yield total((with_jump, times(multiplied_out(step, part), Fitted(_FIRST_CHANGE))))


class Thresholds(Adviser):
    """`Thresholds` finds a step in the residuals, and makes it a variable or a part of a hole."""

    ingredient = "switches"
    _steps: Variables = ()
    _earlier: Basis | None = None

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        return bool(structure.arities) and "step" in structure.spec.syntax.operators

    def is_due(self, occasion: Occasion, age: float) -> bool:
        return occasion in (Occasion.START, Occasion.REVIEW)

    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        """Offer a hole's step within a formula, since the islands see only its arguments."""
        if not (self._spec.form.template and self._is_unsolved()):
            return False
        archive = self._pipeline.archive
        for formula in dict.fromkeys(c.formula for c in (*archive.front()[:2], archive.best())):
            self._pipeline.add(all_or_none(self._with_steps(formula)))
        return True

    def _with_steps(self, formula: Formula) -> Iterator[Formula | None]:
        structure, forms = self._structure, self._structure.normal_forms(formula.bodies)
        by_tree = partial_residuals(formula, structure, self._pipeline.likelihood)
        for tree, partial in by_tree.items():
            variables = structure.tree_variables[tree]
            candidates = _candidates(as_variables(range(len(variables))))
            if step := _best_step(candidates, partial.rows(), partial.outputs):
                jump = root_mean_square(partial.residuals, partial.shares)
                for form in _with_step(forms[tree], normal_form(step, variables), variables, jump):
                    yield structure.with_tree(formula, forms, tree, form)

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        pipeline, structure = self._pipeline, self._structure
        is_new = bool(self._earlier and self._earlier.factor != earlier.factor)
        self._earlier = earlier
        if isinstance(structure, FreeStructure) and (is_due or is_new) and self._is_unsolved():
            arguments = step_arguments(pipeline.archive.best().formula.typical)[:_KEPT_STEPS]
            programs = [(*argument, Node("step")) for argument in arguments]
            bare = (attempt(structure.without_coefficients, program) for program in programs)
            ranges = structure.variables.search_ranges
            steps = [step for step in bare if step and is_defined(step, ranges)]
            likelihood, kept = pipeline.likelihood, pipeline.likelihood.kept
            rows = Dataset(self._rows.X[kept], likelihood.data.y, likelihood.weights, None)
            if new := _best_step(_candidates(earlier.variables), rows, pipeline.outputs()[kept]):
                steps.append(new)
            self._steps = _distinct_on(steps, () if is_new else self._steps, self._rows.X)
        return earlier._replace(variables=earlier.variables + self._steps)

    def state(self) -> list[Any]:
        return stored_programs(self._steps)

    def restore(self, state: list[Any]) -> None:
        self._steps = tuple(restored_programs(state))
