"""Fits the user's template from many starts. A generation is one launch of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, uniform
from gpusr.data.statistics import relative_factors
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.reference import Floats
from gpusr.refine.constants.loss_template_pipeline import LossTemplatePipeline
from gpusr.refine.constants.starts import Starts
from gpusr.refine.constants.template_pipeline import TemplatePipeline
from gpusr.refine.residuals import are_noise
from gpusr.search.budget import Budget
from gpusr.search.snapshot import State
from gpusr.spec.noise import relative_floors
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_SAMPLE_ROWS = 512
_ITERATIONS, _LINEAR_ITERATIONS, _TOLERANCE = 40, 2, 1e-9
# Small samples, of so many rows for each parameter, in the hope of one without an outlier.
_SMALL_SAMPLES, _ROWS_PER_PARAMETER = 6, 4
_MAIN_SHARE = 0.6
_PARENTS = 8
# Fits whose errors are this close are the same, but for a symmetry of the form.
_SAME = 1e-6
# So many starts must agree on a fit that leaves only noise. Any other must stand for longer.
_AGREEING, _PATIENCE, _GAIN = 8, 12, 1e-3


class TemplateCoordinator:
    state_version = 1

    def __init__(self, data: Dataset, backend: Backend, spec: SearchSpec, started: float) -> None:
        assert spec.structure.template
        self._form = form = spec.structure.template.bound(
            data.variables, spec.constraints.operators
        )
        self._spec, self._rng = spec, np.random.default_rng(spec.tuning.seed)
        weighted = data.weighted_rows()
        self.budget = Budget.for_template(spec, backend, len(weighted), started)
        kind = LossTemplatePipeline if spec.loss.by_row else TemplatePipeline
        self.pipeline = kind(weighted, form, spec, self._rng)
        main_rows = self._main_rows(self.pipeline.squared_rows)
        self._rows = representative(main_rows, _SAMPLE_ROWS, self._rng)
        self._starts, tables = Starts(form, self._rows, self._rng), self._tables()
        self._fitter = StartFitter(backend, tables, spec.constraints.alphabet)
        self._parents = [np.empty((0, 1 + len(form.names))) for _ in tables]
        """For each table, the best distinct fits: their error, and then their values."""
        self._agreeing = self._waited = 0

    def _main_rows(self, data: Dataset) -> Dataset:
        """Those of the largest group, if it can show the constants alone."""
        if data.groups is None:
            return data
        own = data[data.groups == np.bincount(data.groups).argmax()]
        return own if len(own) > len(self._form.names) else data

    def _tables(self) -> list[tuple[Floats, Floats, Floats]]:
        """The noise is not yet known, so some starts get other weights, or a few of the rows."""
        rows, loss = self._rows, self._spec.loss
        weights = rows.fitting_weights()
        tables = [(rows.X, rows.y, weights)]
        floors = relative_floors(rows.y) if loss.may_be_relative and rows.sigma is None else []
        for floor in floors[:1]:
            tables.append((rows.X, rows.y, weights * relative_factors(np.hypot(rows.y, floor))))
        count = _ROWS_PER_PARAMETER * len(self._form.names)
        may_mislead = loss.may_have_outliers or bool(loss.by_row)
        for _ in range(_SMALL_SAMPLES * (may_mislead and 2 * count <= len(rows))):
            few = uniform(rows, count, self._rng)
            tables.append((few.X, few.y, few.fitting_weights()))
        return tables

    def _fitted(self, starts: Floats, tables: NDArray[Any], is_linear_first: bool) -> Floats:
        """Each fit's error, and then its values."""
        template, ranges = self._form.template, self._form.ranges
        are_linear = np.array(template.are_linear)
        if is_linear_first and are_linear.any():
            # One step from zero solves these, whatever their scale.
            starts = np.where(are_linear, 0, starts)
            starts = starts if ranges is None else starts.clip(*ranges.T)
            effort = _LINEAR_ITERATIONS, _TOLERANCE
            starts, _ = self._fitter.fit(template, starts, tables, are_linear, ranges, *effort)
        everything, effort = np.ones_like(are_linear), (_ITERATIONS, _TOLERANCE)
        values, errors = self._fitter.fit(template, starts, tables, everything, ranges, *effort)
        return np.column_stack([errors, values])

    def start_from(self, earlier: Sequence[str]) -> None:
        """The user's own start is followed to its end, so that the parameters keep their roles."""
        if not np.isnan(given := self._form.starts).any():
            self.pipeline.given = self._fitted(given[None], np.zeros(1, np.intp), False)[0, 1:]

    def _distinct(self, fits: Floats) -> Floats:
        fits = fits[np.isfinite(fits[:, 0])]
        fits = fits[np.argsort(fits[:, 0], kind="stable")]
        kinds = np.cumsum(np.diff(fits[:, 0], prepend=-np.inf) > _SAME * fits[:, 0])
        order = np.lexsort((self._starts.oddness(fits[:, 1:]), kinds))
        return np.asarray(fits[order[np.unique(kinds, return_index=True)[1][:_PARENTS]]])

    def generation(self, count: int) -> int:
        rng, others = self._rng, len(self._parents) - 1
        is_other = np.arange(count) >= _MAIN_SHARE * count
        tables = is_other * rng.integers(min(others, 1), others + 1, count)
        starts = np.empty((count, len(self._form.names)))
        for table, parents in enumerate(self._parents):
            own = tables == table
            starts[own] = self._starts.drawn(
                own.sum(), np.vstack([parents, self._parents[0]])[:, 1:]
            )
        fits, before = self._fitted(starts, tables, True), self._least_error()
        self._parents = [
            self._distinct(np.vstack([parents, fits[tables == table]]))
            for table, parents in enumerate(self._parents)
        ]
        least = self._least_error()
        self._waited = 0 if least < (1 - _GAIN) * before else self._waited + 1
        self._agreeing = int(((tables == 0) & (fits[:, 0] <= (1 + _SAME) * least)).sum())
        self._hand_over()
        return count

    def _least_error(self) -> float:
        return float(self._parents[0][:, 0].min(initial=np.inf))

    def _hand_over(self) -> None:
        self.pipeline.champions = [each[0, 1:] for each in self._parents if len(each)]

    def has_converged(self) -> bool:
        if self._waited >= _PATIENCE:
            return True
        if self._agreeing < _AGREEING or not len(self._parents[0]):
            return False
        objective, (error, *values) = Objective(self._rows), self._parents[0][0]
        program = self._form.template.filled(np.array(values))
        return bool(error <= objective.exact_loss) or are_noise(objective, program)

    def state(self) -> State:
        progress = [self._agreeing, self._waited]
        return {
            "random": self._rng.bit_generator.state,
            "parents": self._parents,
            "progress": progress,
        }

    def restore(self, state: State) -> None:
        self.start_from(())
        self._rng.bit_generator.state = state["random"]
        pairs = zip(state["parents"], self._parents, strict=True)
        self._parents = [np.vstack([empty, stored]) for stored, empty in pairs]
        self._agreeing, self._waited = state["progress"]
        self._hand_over()

    def conclude(self) -> None:
        """Its pipeline has all champions already."""
