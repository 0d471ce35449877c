"""Scoring by the fitting kernel, for plain genetic programming.

It serves Keijzer's scaling by multiple regression, and the user's own operators.
"""

from dataclasses import replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.regression import WHOLE, Terms
from gpusr.evaluation.scorer import Results
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.tensors import Array, Tensors
from gpusr.options import Options
from gpusr.rules import Rules
from gpusr.search.variables import Variables
from gpusr.search.views import View

_TERMS = {
    "multiple": Terms("sum_of_terms"),
    # No program has room for a second coefficient at this cost.
    "linear": Terms("sum_of_terms", term_cost=MAX_SIZE),
    "none": WHOLE,
}


class MultipleScorer:
    """Stands in for a `Scorer`, but fills in only the losses."""

    def __init__(
        self, backend: Backend, data: Dataset, variables: Variables, options: Options
    ) -> None:
        self.backend, self._variables = backend, variables
        self._view = View(replace(data, X=variables.values(data.X)), options.fit_intercept)
        self._terms, alphabet = _TERMS[options.scaling], Rules.of(options).alphabet
        self._regression = self._view.regression(backend, options.dtype, self._terms, alphabet)
        self.table, self.loss_unit = self._regression.table, self._regression.unit

    def programs_at_once(self, width: int) -> int:
        return self._regression.programs_at_once(width, self._terms)

    def score(
        self, programs: Tensors, offsets: Array, results: Results, first: int, ranges: Array
    ) -> None:
        bodies = self._regression.bodies
        self._regression.fit(
            programs,
            self._terms,
            results["loss"][first : first + len(programs)],
            self.backend.xp.empty(len(programs), np.uint64),
            bounds=None if ranges is None else enclose(self.backend, programs, ranges, bodies),
        )

    def with_coefficients(self, evolved: Program) -> Program | None:
        """In the user's units."""
        for formula in self._view.formulas(evolved, self._terms):
            return self._variables.formula(formula, is_scaled=True)
        return None
