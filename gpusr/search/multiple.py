"""Keijzer's scaling by multiple regression, for plain genetic programming."""

from dataclasses import replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.regression import Terms
from gpusr.evaluation.scorer import Results
from gpusr.expression.program import Program
from gpusr.expression.tensors import Array, Tensors
from gpusr.options import Options
from gpusr.search.variables import Variables
from gpusr.search.views import View

_TERMS = Terms("sum_of_terms")


class MultipleScorer:
    """Stands in for a `Scorer`, but fills in only the losses."""

    def __init__(
        self, backend: Backend, data: Dataset, variables: Variables, options: Options
    ) -> None:
        self.backend, self._variables = backend, variables
        self._view = View(replace(data, X=variables.values(data.X)), options.fit_intercept)
        self._regression = self._view.regression(backend, options.dtype, _TERMS)
        self.table, self.loss_unit = self._regression.table, self._regression.unit

    def score(
        self, programs: Tensors, offsets: Array, results: Results, first: int, ranges: Array
    ) -> None:
        self._regression.fit(
            programs,
            _TERMS,
            results["loss"][first : first + len(programs)],
            self.backend.xp.empty(len(programs), np.uint64),
            bounds=None if ranges is None else enclose(self.backend, programs, ranges),
        )

    def with_coefficients(self, evolved: Program) -> Program | None:
        """In the user's units."""
        for formula in self._view.formulas(evolved, _TERMS):
            return self._variables.formula(formula, is_scaled=True)
        return None
