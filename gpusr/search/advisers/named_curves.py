"""Fit all named curves of the catalogue to the columns that matter, and offer the likeliest."""

import math
from collections.abc import Callable, Iterator
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import uniform
from gpusr.data.statistics import relative_factors
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.program import renumbered, scaled, variables_in
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.curves import fit_curves, starts_for
from gpusr.refine.pipeline import Pipeline, Proposal
from gpusr.refine.priors.catalogue import VARIABLES, named_curves
from gpusr.refine.priors.numbers import fitted_cost
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Occasion, largest_group
from gpusr.spec.likelihoods.links import Link

_MOST_ROWS = 128
# So many curves go on to the archive, and so many more wait in case they are alternatives.
_OFFERED, _WAITING = 6, 10


class _Table(NamedTuple):
    """A `_Table` is one choice of the search's variables and of the rows' weights."""

    variables: tuple[int, ...]
    weights: Floats


class NamedCurves(Adviser):
    ingredient, uses_the_backend = "catalogue", True

    def __init__(self, pipeline: Pipeline, rows: Dataset, backend: Backend) -> None:
        super().__init__(pipeline, rows, backend)
        self._last: list[Any] = []
        """The columns and the number of the noise for which the curves were last fitted."""

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        spec = structure.spec
        is_free = spec.form.has_slope and not (spec.form.template or spec.has_pure_constants)
        return is_free and spec.loss.link is not Link.LOGIT and spec.tuning.uses("constants")

    def is_due(self, occasion: Occasion, age: float) -> bool:
        return occasion in (Occasion.REVIEW, Occasion.END) and self._is_unsolved()

    def state(self) -> list[Any]:
        return self._last

    def restore(self, state: list[Any]) -> None:
        self._last = state

    def _columns(self) -> list[int]:
        """Return the columns of the best formula that has any."""
        of_variable, front = (
            self._structure.variables.shifted_columns,
            self._pipeline.archive.front(),
        )
        for candidate in sorted(front, key=lambda candidate: candidate.description_length):
            if used := variables_in(candidate.formula.typical):
                return sorted({of_variable[index] for index in used})
        return [0]

    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        pipeline, columns = self._pipeline, self._columns()
        if len(columns) > len(VARIABLES) or [columns, pipeline.noises] == self._last or must_stop():
            return False
        self._last = [columns, pipeline.noises]
        with np.errstate(all="ignore"):
            fits = self._fits(columns)
            programs = [*islice(filter(self._structure.from_search, fits), _OFFERED)]
            pipeline.keep_as_rivals(map(self._structure.from_search, islice(fits, _WAITING)))
        # The last proposals are those that a review of the noise remembers.
        pipeline.add_proposals([Proposal(program, None) for program in reversed(programs)])
        return True

    def _means(self) -> Dataset:
        """Return a sample of the rows, with the targets and weights for a curve of their mean."""
        likelihood = self._pipeline.likelihood
        rows, weights = likelihood.data, likelihood.weights
        y = rows.y
        if self._spec.loss.link is Link.LOG:
            assert likelihood.noise.predictors is not None
            y = likelihood.all_rows.y
            weights = weights * relative_factors(np.exp(likelihood.noise.predictors))
        X = self._structure.variables.search_values(rows.X)
        rows = Dataset(X, y, weights / weights.max(), None, groups=rows.groups)
        return uniform(largest_group(rows.weighted_rows()), _MOST_ROWS, np.random.default_rng(0))

    def _tables(self, rows: Dataset, columns: list[int]) -> list[_Table]:
        of_variable, weights = self._structure.variables.search_columns, [rows.weights]
        usable = [index for index, column in enumerate(of_variable) if column in columns]
        orders = permutations(usable, len(columns))
        choices = [c for c in orders if len({of_variable[index] for index in c}) == len(columns)]
        is_open = self._spec.loss.may_be_relative and not self._pipeline.noises
        if is_open and (rows.y.min() > 0 or rows.y.max() < 0):
            # The noise may yet turn out to be relative.
            weights.append(rows.weights * relative_factors(np.abs(rows.y)))
        return [_Table(variables, each) for variables in choices for each in weights]

    def _fits(self, columns: list[int]) -> Iterator[SearchProgram]:
        """Yield the fitted curves as predictors, the likeliest first."""
        rows, curves = self._means(), named_curves()
        tables, unit = self._tables(rows, columns), float(np.abs(rows.y).max()) or 1.0
        X = np.concatenate(
            [rows.X[:, [table.variables[0], table.variables[-1]]] for table in tables]
        )
        data = X.astype(self._spec.tuning.dtype), np.tile(rows.y / unit, len(tables))
        weights = np.concatenate([table.weights for table in tables])
        sizes = np.full(len(tables), len(rows))
        kernel = StartFitter(self._backend, (*data, weights), sizes, BUILT_IN)
        usable = [
            i for i, curve in enumerate(curves) if curve.arity == len(columns) and curve.weight
        ]
        on_table, of_curve = (grid.ravel() for grid in np.meshgrid(range(len(tables)), usable))
        starts = np.array([starts_for(part, rows.y) for part in np.split(X, len(tables))])
        values, errors = fit_curves(kernel, starts, of_curve, on_table)
        # An error becomes the scale of the noise at the weights' geometric mean.
        levels = np.array([np.log(t.weights / t.weights.mean()).mean() / 2 for t in tables])
        gains = np.log(rows.y.std() / unit / errors.clip(1e-6)) + levels[on_table]
        count = min(len(self._pipeline.likelihood.data), 4 * len(rows))
        lengths = [
            fitted_cost(gain, count, len(curves[index].parameters))
            - count * gain
            - math.log(curves[index].weight)
            for index, gain in zip(
                of_curve, np.nan_to_num(gains, nan=-np.inf).tolist(), strict=True
            )
        ]
        seen = set()
        for fit in np.argsort(lengths, kind="stable").tolist():
            if errors[fit] < math.inf and of_curve[fit] not in seen:
                seen.add(of_curve[fit])
                program = curves[of_curve[fit]].template.filled(values[fit].tolist())
                program = renumbered(program, dict(enumerate(tables[on_table[fit]].variables)))
                yield SearchProgram(self._spec.loss.link.removed(scaled(program, unit, 0)))
