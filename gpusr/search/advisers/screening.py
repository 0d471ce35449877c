"""Rank the columns of a wide table by the evidence that the residuals depend on them.

A column may move their mean, alone or in a product with another, or their size. Ranks stand in
for all values, so that no scale or outlier matters.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.evaluation.forward_selection import forward_selection
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Basis, Occasion, as_variables

# A table is wide above the first number of columns. Its search begins with the second number.
_WIDE, _FIRST_COLUMNS = 32, 16
# Screening is blind to some laws, so the columns of a search that is stuck double, up to this.
_MOST_COLUMNS = 256
_CLEAR_EVIDENCE = 3.0
_MOST_ROWS, _SHORTLIST, _MOST_SELECTED = 1024, 256, 32
# So many multiplications may go into pairs, and the scores of so many pairs are held at once.
_PAIR_WORK, _PAIRS_AT_ONCE = 8e9, 2**20


def _standardise(values: NDArray[Any]) -> NDArray[Any]:
    """Standardise along the last axis. Constant values become zero."""
    values = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(values / np.maximum(values.std(axis=-1, keepdims=True), 1e-6))


def _ranks(values: Floats) -> NDArray[np.float32]:
    from scipy.stats import rankdata

    return np.asarray(rankdata(values, axis=-1), np.float32)


class Screen:
    def __init__(self, X: Floats) -> None:
        self._rows = slice(None, None, len(X) // _MOST_ROWS + 1)
        self._linear = _standardise(_ranks(np.ascontiguousarray(X[self._rows].T)))

    def evidence(self, residuals: Floats) -> Floats:
        """Return each column's gain in log likelihood, less the cost of choosing among so many."""
        linear = self._linear
        columns, rows = linear.shape
        features = np.vstack([linear, _standardise(linear * linear)])
        target = _standardise(_ranks(residuals[self._rows]))

        def gains(values: NDArray[Any]) -> Floats:
            return np.square(features @ _standardise(values), dtype=float) / (2 * rows)

        alone = gains(target)
        # Strong columns hide weak ones, and pairs.
        shortlist = np.argsort(-alone, kind="stable")[:_SHORTLIST]
        most = min(_MOST_SELECTED, rows // 4)
        chosen = shortlist[forward_selection(features[shortlist].T.astype(float), target, most)]
        basis = np.linalg.qr(features[chosen].T)[0]
        left = target - basis @ (target @ basis)
        by_mean, by_size = gains(left), gains(_ranks(np.abs(left)))
        by_mean[chosen] = rows
        single, by_size = (np.maximum(*gain.reshape(2, -1)) for gain in (by_mean, by_size))
        paired = self._in_pairs(_standardise(left), np.argsort(-np.maximum(single, by_size)))
        cost = math.log(columns)
        return np.asarray(np.maximum(np.maximum(single, by_size) - cost, paired - 2 * cost))

    def _in_pairs(self, target: NDArray[Any], order: NDArray[np.intp]) -> Floats:
        """Return each column's gain with its best partner: among the first, if there are many."""
        linear = self._linear[order]
        columns, rows = linear.shape
        best, step = np.zeros(columns), max(_PAIRS_AT_ONCE // columns, 1)
        for first in range(0, min(columns, math.ceil(_PAIR_WORK / linear.size)), step):
            block = slice(first, first + step)
            sums = np.abs((linear[block] * target) @ linear[first:].T)
            np.fill_diagonal(sums, 0)
            best[block] = np.maximum(best[block], sums.max(axis=1))
            best[first:] = np.maximum(best[first:], sums.max(axis=0))
        return np.square(best[np.argsort(order)]) / (2 * rows)


def next_columns(
    columns: list[int], evidence: Floats, used: list[int], is_stuck: bool
) -> list[int]:
    """Return the columns to search next, given those so far. The `used` ones must stay."""
    clear = np.flatnonzero(evidence > _CLEAR_EVIDENCE).tolist()
    has_news = bool({*clear} - {*columns})
    if columns and not (has_news or is_stuck):
        return columns
    count = max(len(columns) * (1 if has_news else 2), _FIRST_COLUMNS, len({*used, *clear}))
    evidence[columns] = evidence[columns].clip(min=0)
    evidence[used] = np.inf
    count = max(min(count, _MOST_COLUMNS), len(used))
    return sorted(np.argsort(-evidence, kind="stable")[:count].tolist())


class Screening(Adviser):
    """`Screening` gives the islands the columns of a wide table that seem to matter."""

    ingredient = "screening"

    def __init__(self, pipeline: Pipeline, rows: Dataset, backend: Backend) -> None:
        super().__init__(pipeline, rows, backend)
        self._screen, self._columns, self._last_loss = Screen(rows.X), list[int](), 1.0

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        """Return whether the table is wide, and there is no template to name the columns."""
        return not structure.spec.form.template and len(structure.variables) > _WIDE

    def is_due(self, occasion: Occasion, age: float) -> bool:
        is_partial = len(self._columns) < len(self._structure.variables)
        return occasion is Occasion.START or (occasion is Occasion.REVIEW and is_partial)

    def basis(self, earlier: Basis, is_due: bool) -> Basis:
        if is_due and (not self._columns or self._is_unsolved()):
            pipeline, archive = self._pipeline, self._pipeline.archive
            loss = archive.relative_loss()
            is_stuck = loss > self._last_loss / 2
            self._last_loss = loss
            # A guess keeps its columns at first, even if it is not on the front.
            members = archive.front() if self._columns else archive.by_size.values()
            programs = (self._structure.to_search(member.formula) for member in members)
            errors = np.nan_to_num(pipeline.fitter.solver.working_targets - pipeline.outputs())
            evidence = self._screen.evidence(errors * np.sqrt(pipeline.likelihood.noise.factors))
            used = variables_in(sum(filter(None, programs), ()))
            self._columns = next_columns(self._columns, evidence, used, is_stuck)
        return Basis(as_variables(self._columns))

    def state(self) -> list[Any]:
        return [self._columns, self._last_loss]

    def restore(self, state: list[Any]) -> None:
        self._columns, self._last_loss = state
