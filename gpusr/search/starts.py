"""Fit the user's template from many starts. A generation is one launch of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.backends.cpu import CpuBackend
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, uniform
from gpusr.data.statistics import relative_factors
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.program import constant, joined
from gpusr.expression.reference import Floats
from gpusr.refine.pipeline import Proposal
from gpusr.refine.residuals import are_noise
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.starts import Starts
from gpusr.refine.structures.template import TemplateStructure
from gpusr.search.advisers.base import largest_group
from gpusr.search.islands.worker import Report
from gpusr.search.snapshot import State
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.noise import relative_floors
from gpusr.spec.search_spec import SearchSpec

_SAMPLE_ROWS = 512
_ITERATIONS, _LINEAR_ITERATIONS, _TOLERANCE = 40, 2, 1e-9
# So many small samples, of so many rows for each parameter, may include one without an outlier.
_SMALL_SAMPLES, _ROWS_PER_PARAMETER = 6, 4
_MAIN_SHARE = 0.6
_PARENTS = 8
# Fits whose errors are this close are the same, but for a symmetry of the form.
_SAME = 1e-6
# So many starts must agree on a fit that leaves only noise.
_AGREEING = 8
# Any other fit must stand for so many generations, in which its error falls by less than this.
_PATIENCE, _GAIN = 12, 1e-3


class StartWorker:
    """A `StartWorker` stands in for the islands where a template has no holes."""

    def __init__(
        self, backend: Backend, structure: Structure, rows: Dataset, rng: np.random.Generator
    ) -> None:
        assert isinstance(structure, TemplateStructure)
        self._form, self._spec, self._rng = structure.form, structure.spec, rng
        self._has_groups = structure.has_groups
        # The largest group stands for all, if it can show the constants alone.
        group = largest_group(rows)
        source = group if len(group) > len(self._form.names) else rows
        self._rows = representative(source, _SAMPLE_ROWS, rng)
        self._starts = Starts(self._form, self._rows, rng)
        tables = self._tables()
        X, y, weights = map(np.concatenate, zip(*tables, strict=True))
        sizes = np.array([len(targets) for _, targets, _ in tables])
        self._fitter = StartFitter(backend, (X, y, weights), sizes, self._spec.syntax.alphabet)
        self._parents = [np.empty((0, 1 + len(self._form.names))) for _ in tables]
        """The best distinct fits to each table: their error, and then their values."""
        self._agreeing = self._waited = 0

    def start(self, *_: Any) -> None:
        """Go on as before, since the tables allow for any noise already."""

    def receive(self, immigrants: Sequence[SearchProgram]) -> None:
        """Ignore the immigrants, since the archive holds nothing better than the parents."""

    def _tables(self) -> list[tuple[Floats, Floats, Floats]]:
        """Return the rows, and in case of other noise also reweighted rows and small samples."""
        rows, loss = self._rows, self._spec.loss
        weights = rows.fitting_weights()
        tables = [(rows.X, rows.y, weights)]
        floors = relative_floors(rows.y) if loss.may_be_relative and rows.sigma is None else []
        if floors:
            tables.append((rows.X, rows.y, weights * relative_factors(np.hypot(rows.y, floors[0]))))
        count = _ROWS_PER_PARAMETER * len(self._form.names)
        may_mislead = loss.may_have_outliers or not loss.family.is_least_squares
        for _ in range(_SMALL_SAMPLES if may_mislead and 2 * count <= len(rows) else 0):
            few = uniform(rows, count, self._rng)
            tables.append((few.X, few.y, few.fitting_weights()))
        return tables

    def _fit(self, starts: Floats, tables: NDArray[Any]) -> Floats:
        """Fit the starts, and return each fit's error and then its values."""
        template, ranges = self._form.template, self._form.ranges
        are_linear = np.array(template.are_linear)
        if are_linear.any():
            # One step from zero solves these, whatever their scale.
            starts = np.where(are_linear, 0, starts)
            starts = starts if ranges is None else starts.clip(*ranges.T)
            effort = _LINEAR_ITERATIONS, _TOLERANCE
            starts, _ = self._fitter.fit(template, starts, tables, are_linear, ranges, *effort)
        everything, effort = np.ones_like(are_linear), (_ITERATIONS, _TOLERANCE)
        values, errors = self._fitter.fit(template, starts, tables, everything, ranges, *effort)
        return np.column_stack([errors, values])

    def _best_distinct(self, fits: Floats) -> Floats:
        fits = fits[np.isfinite(fits[:, 0])]
        fits = fits[np.argsort(fits[:, 0], kind="stable")]
        kinds = np.cumsum(np.diff(fits[:, 0], prepend=-np.inf) > _SAME * fits[:, 0])
        order = np.lexsort((self._form.distance_from_starts(fits[:, 1:]), kinds))
        return np.asarray(fits[order[np.unique(kinds, return_index=True)[1][:_PARENTS]]])

    def advance(self, count: int, is_rough: bool) -> Report:
        rng, others = self._rng, len(self._parents) - 1
        is_other = np.arange(count) >= _MAIN_SHARE * count
        tables = is_other * rng.integers(min(others, 1), others + 1, count)
        starts = np.empty((count, len(self._form.names)))
        for table, parents in enumerate(self._parents):
            is_on_table = tables == table
            known = np.vstack([parents, self._parents[0]])[:, 1:]
            starts[is_on_table] = self._starts.drawn(is_on_table.sum(), known)
        fits, before = self._fit(starts, tables), self._least_error()
        self._parents = [
            self._best_distinct(np.vstack([parents, fits[tables == table]]))
            for table, parents in enumerate(self._parents)
        ]
        least = self._least_error()
        self._waited = 0 if least < (1 - _GAIN) * before else self._waited + 1
        self._agreeing = int(((tables == 0) & (fits[:, 0] <= (1 + _SAME) * least)).sum())
        return Report(count, None if self._waited else self._proposals(self._parents[:1]))

    def _proposals(self, parents: list[Floats]) -> list[Proposal]:
        best = (fits[0, 1:].tolist() for fits in parents if len(fits))
        programs = (joined(((constant(value),) for value in values), "add") for values in best)
        return [Proposal(SearchProgram(program), None) for program in programs]

    def last_proposals(self) -> list[Proposal]:
        """Return each table's best fit. With groups, where a fit is slow, only the main table's."""
        return self._proposals(self._parents[:1] if self._has_groups else self._parents)

    def _least_error(self) -> float:
        return float(self._parents[0][:, 0].min(initial=np.inf))

    def has_converged(self) -> bool:
        if self._waited >= _PATIENCE:
            return True
        if self._agreeing < _AGREEING or not len(self._parents[0]):
            return False
        likelihood = Gaussian(self._rows)
        error, *values = self._parents[0][0]
        outputs = self._form.template.outputs(self._rows.X, np.array(values))
        return bool(error <= likelihood.exact_loss) or are_noise(likelihood, outputs)

    def state(self) -> State:
        return {"parents": self._parents, "progress": [self._agreeing, self._waited]}

    def restore(self, state: State) -> None:
        pairs = zip(state["parents"], self._parents, strict=True)
        self._parents = [np.vstack([empty, stored]) for stored, empty in pairs]
        self._agreeing, self._waited = state["progress"]


def starts_of_effects(rows: Dataset, spec: SearchSpec) -> dict[str, float]:
    """Fit one value for all labels of each column whose effects a template without holes names."""
    if not (rows.encoding and spec.form.template and spec.form.is_fixed):
        return {}
    if not (named := spec.form.template.columns_among([*rows.encoding.effects])):
        return {}
    # Once no column has its name, each is a parameter.
    names = tuple(f"{name}=" if name in named else name for name in rows.variables)
    structure = TemplateStructure(rows := replace(rows, names=names, groups=None), spec)
    backend, rng = CpuBackend(spec.tuning.threads), np.random.default_rng(spec.tuning.seed)
    worker = StartWorker(backend, structure, rows, rng)
    for _ in range(_PATIENCE // 4):
        worker.advance(_SAMPLE_ROWS, False)
    found = (structure.from_search(proposal.formula) for proposal in worker.last_proposals()[:1])
    best = next(filter(None, found), None)
    return {name: float(best.named[name]) if best else 1.0 for name in named}
