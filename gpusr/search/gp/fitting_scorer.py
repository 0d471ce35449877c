"""This module scores plain genetic programming with the fitting kernel.

The kernel serves Keijzer's scaling by multiple regression, and the user's own operators.
"""

from dataclasses import replace

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, VariableMap
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.linear import SCALED, WHOLE, Terms
from gpusr.evaluation.scorer import Results
from gpusr.expression.tensors import Array, Tensors
from gpusr.search.transforms import TargetTransform
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.search_spec import SearchSpec

_TERMS = {"multiple": Terms("sum_of_terms"), "linear": SCALED, "none": WHOLE}


class FittingScorer:
    """A `FittingScorer` stands in for a `Scorer`, but fills in only the losses."""

    def __init__(
        self, backend: Backend, data: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        self.backend, self._terms = backend, _TERMS[spec.form.scaling]
        likelihood = Gaussian(replace(data, X=variables.search_values(data.X)))
        intercept, alphabet = spec.form.fit_intercept, spec.syntax.alphabet
        self._identity = TargetTransform(likelihood, intercept)
        features = likelihood.data.X.astype(spec.tuning.dtype)
        self._fitter = Fitter(backend, features, *self._identity.regression(self._terms), alphabet)
        self.loss_unit = self._fitter.unit

    def programs_at_once(self, width: int) -> int:
        return self._fitter.programs_at_once(width, self._terms)

    def score(
        self, programs: Tensors, offsets: Array, results: Results, first: int, ranges: Array
    ) -> None:
        bodies = self._fitter.bodies
        self._fitter.fit(
            programs,
            self._terms,
            results["loss"][first : first + len(programs)],
            bounds=None if ranges is None else enclose(self.backend, programs, ranges, bodies),
        )

    def with_coefficients(self, evolved: SearchProgram) -> SearchProgram | None:
        return next(iter(self._identity.formulas(evolved, self._terms)), None)
