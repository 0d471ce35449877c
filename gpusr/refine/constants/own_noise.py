"""Fits a form's constants along with its noise, by iteratively reweighted least squares."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gpusr.data.dataset import Dataset
from gpusr.refine.constants.solver import Effort, Solution, Solver
from gpusr.spec.noise import Noise, NoiseEstimator
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_ROUNDS = 8
# Weights that differ by less than this, as a logarithm, are the same.
_SAME_WEIGHTS = 1e-5


class NoisyFit(NamedTuple):
    solution: Solution
    solver: Solver
    """It has the noise under which the solution was fitted."""
    length: float
    """That of the targets."""


class NoiseFitter:
    def __init__(self, rows: Dataset, spec: SearchSpec, floor: float | None = None) -> None:
        """If a `floor` is given, the noise has no other."""
        self._rows, self._spec = rows, spec
        self._estimator = NoiseEstimator(spec.loss, rows, floor)
        self.even = self._new_solver(None)

    def _new_solver(self, noise: Noise | None) -> Solver:
        spec = self._spec
        return Solver(Objective(self._rows, noise), spec.constraints.alphabet, spec.tuning.threads)

    def solver(self, noise: Noise) -> Solver:
        return self.even if noise.is_plain else self._new_solver(noise)

    def judged(self, solution: Solution) -> Noise | None:
        """The noise that it leaves, or None if it is not finite."""
        noise = self._estimator.estimate(self.even.outputs(solution))
        if noise and noise.is_relative and self._spec.loss.may_be_even and not noise.outliers.any():
            # Rounding is no noise.
            is_exact = self.even.is_exact(self.even.scored(solution, solution.values))
            return replace(Noise.even(len(self._rows)), length=noise.length) if is_exact else noise
        return noise

    def fitted(self, solution: Solution, effort: Effort) -> NoisyFit:
        """Refit it under the noise that it leaves, until that stands."""
        solver, noise = self.even, self.judged(solution)
        for _ in range(_ROUNDS):
            if not noise:
                break
            solver, earlier = self.solver(noise), noise
            solution = solver.solve(solution, effort)
            noise = self.judged(solution)
            if noise and noise.distance(earlier) < max(effort.tolerance, _SAME_WEIGHTS):
                break
        return NoisyFit(solution, solver, noise.length if noise else math.inf)

    def best(self, solutions: Iterable[Solution], effort: Effort, margin: float) -> NoisyFit:
        """The first of the refitted solutions that no other beats by the margin."""
        fits = [self.fitted(each, effort) for each in solutions]
        least = min(each.length for each in fits)
        return next((each for each in fits if each.length <= least + margin), fits[0])
