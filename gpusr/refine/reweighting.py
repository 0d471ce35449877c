"""Finds the noise along with the formula, by iteratively reweighted least squares.

Each formula is judged under the noise that suits it best. The one with the shortest description,
of itself and of the targets, sets the weights by which all others are fitted.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.expression.reference import evaluate
from gpusr.refine.description import DescriptionLength, Evidence, formula_cost
from gpusr.refine.peaks import with_a_peak
from gpusr.refine.refitting import Refitter
from gpusr.spec.noise import Noise, NoiseEstimator
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_ROUNDS = 4
_LEAST_GAIN = 0.5
_MOST_CONTENDERS = 2
# New weights are worth a new start if they differ from the old by about this factor, as a log.
_MATERIAL = 0.4


class Hypothesis(NamedTuple):
    length: float
    program: ShiftedProgram
    noise: Noise


class Reweighter:
    def __init__(self, rows: Dataset, spec: SearchSpec, variables: VariableMap) -> None:
        self._rows, self._spec, self._variables = rows, spec, variables
        self._estimator = NoiseEstimator(spec.loss, rows)
        self._values = variables.shifted_values(rows.X)
        self._evidence = 1.0
        self.best = Hypothesis(math.inf, ShiftedProgram(()), Noise.even(len(rows)))
        self.adopted = self.best
        """The formula whose noise is assumed. It is empty at first, and the noise even."""
        self._contenders: list[tuple[float, ShiftedProgram]] = []

    @property
    def has_reviewed(self) -> bool:
        return bool(self.best.program)

    def _judged(self, program: ShiftedProgram) -> Hypothesis | None:
        if not (noise := self._estimator.estimate(evaluate(program, self._values), self._evidence)):
            return None
        written, (rows, columns) = self._variables.shifted_to_user(program), self._rows.X.shape
        evidence = Evidence(rows * self._evidence, columns, noise.gain, noise.is_relative)
        cost = formula_cost(written, self._spec.constraints, evidence)
        return Hypothesis(cost + noise.length, program, noise)

    def _fully_judged(self, program: ShiftedProgram) -> Hypothesis | None:
        """With the precision that its constants need, which takes longer to find."""
        if not (judged := self._judged(program)):
            return None
        objective = Objective(self._rows, judged.noise, self._evidence)
        written = self._variables.shifted_to_user(program)
        with np.errstate(all="ignore"):
            loss = objective.loss(evaluate(written, objective.data.X))
        cost = DescriptionLength(objective, self._spec.constraints).precision_cost(written, loss)
        return judged._replace(length=judged.length + cost)

    def nominate(self, program: ShiftedProgram) -> None:
        """Keep the program for the next review, if it is among the best as it stands."""
        if judged := self._judged(program):
            self._contenders = sorted({*self._contenders, judged[:2]})[:_MOST_CONTENDERS]

    def review(self, programs: Iterable[ShiftedProgram], evidence: float = 1.0) -> bool:
        """Refit these and the nominees, each under its own noise. True if another is adopted."""
        contenders, self._contenders = [program for _, program in self._contenders], []
        if evidence != self._evidence:
            contenders += filter(None, [self.best.program])
            self._evidence, self.best = evidence, self.best._replace(length=math.inf)
        for program in dict.fromkeys([*programs, *contenders]):
            self._improve(self._fully_judged(program))
        if self.best.noise.outliers.any():
            self._try_peaks(self.best)
        if is_new := self.best.noise.distance(self.adopted.noise) > _MATERIAL:
            self.adopted = self.best
        return is_new

    def _improve(self, current: Hypothesis | None) -> None:
        for _ in range(_ROUNDS):
            if not current:
                return
            refitted = self._fitted(current.program, self._refitter(current.noise))
            self.best = min(self.best, current, refitted or current, key=lambda h: h.length)
            is_better = refitted and refitted.length < current.length - _LEAST_GAIN
            current = refitted if is_better else None

    def _try_peaks(self, plain: Hypothesis) -> None:
        errors, noise = self._rows.y - evaluate(plain.program, self._values), plain.noise
        with suppress(ArithmeticError), np.errstate(all="ignore"):
            for program, run in with_a_peak(plain.program, self._values, errors, noise.outliers):
                factors = noise.factors.copy()
                factors[run] = np.median(factors)
                refitter = self._refitter(replace(noise, factors=factors))
                if allowed := refitter.program_of(refitter.form_of(program)):
                    self._improve(self._fitted(allowed, refitter))

    def _refitter(self, noise: Noise) -> Refitter:
        return Refitter(Objective(self._rows, noise), self._spec, self._variables)

    def _fitted(self, program: ShiftedProgram, refitter: Refitter) -> Hypothesis | None:
        found = refitter.fit([program])[0]
        return self._fully_judged(found[0]) if found else None

    def state(self) -> dict[str, Any]:
        programs = [self.best.program, self.adopted.program, *(p for _, p in self._contenders)]
        return {"programs": stored_programs(programs)}

    def restore(self, state: dict[str, Any]) -> None:
        best, adopted, *contenders = restored_programs(state["programs"])
        self.best = (best and self._fully_judged(best)) or self.best
        self.adopted = (adopted and self._judged(adopted)) or self.adopted
        for program in contenders:
            self.nominate(program)
