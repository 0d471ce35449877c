"""Finds the noise along with the formula, by iteratively reweighted least squares.

Each formula is judged under the noise that suits it best. The one with the shortest description,
of itself and of the targets, sets the weights by which all others are fitted.
"""

import math
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.program import Program, restored_programs, stored_programs
from gpusr.expression.reference import evaluate
from gpusr.refine.description import DescriptionLength, Evidence, formula_cost
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.peaks import with_a_peak
from gpusr.refine.refitting import Refitter
from gpusr.spec.noise import MATERIAL_DISTANCE, Noise, NoiseEstimator
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_ROUNDS = 4
_LEAST_GAIN = 0.5
_LINEAR_NODES = ("constant", "variable", "add", "sub", "mul", "div", "neg")
_REMEMBERED = 64
_MOST_NOMINEES, _MOST_CONTENDERS = 8, 2


class Hypothesis(NamedTuple):
    length: float
    program: ShiftedProgram
    noise: Noise


def _leaves(program: Program) -> Program:
    return tuple(node for node in program if node.name in ("constant", "variable"))


def _length(hypothesis: Hypothesis) -> float:
    return hypothesis.length


class Reweighter:
    def __init__(self, rows: Dataset, spec: SearchSpec, variables: VariableMap) -> None:
        self._rows, self._spec, self._variables = rows, spec, variables
        self._values = variables.shifted_values(rows.X)
        self._evidence = 1.0
        self.best = Hypothesis(math.inf, ShiftedProgram(()), Noise.even(len(rows)))
        self.adopted = self.best
        """The formula whose noise is assumed. It is empty at first, and the noise even."""
        self._nominees = deque[ShiftedProgram](maxlen=_MOST_NOMINEES)
        # A leader often stands from one review to the next.
        self._remembered = lru_cache(_REMEMBERED)(self._new_hypothesis)
        self._refitted = lru_cache(_REMEMBERED)(self._under_own_noise)

    @cached_property
    def _estimator(self) -> NoiseEstimator:
        return NoiseEstimator(self._spec.loss, self._rows)

    @property
    def has_reviewed(self) -> bool:
        return bool(self.best.program)

    def _judged(self, program: ShiftedProgram) -> Hypothesis | None:
        return self._remembered(program, self._evidence)

    def _new_hypothesis(self, program: ShiftedProgram, share: float) -> Hypothesis | None:
        if not (noise := self._estimator.estimate(evaluate(program, self._values), share)):
            return None
        rows, columns = self._rows.X.shape
        evidence = Evidence(rows * share, columns, noise.gain, noise.is_relative)
        # The linear model will compete in the end without paying for its operators.
        paid = _leaves(program) if self._is_linear(program) else program
        cost = formula_cost(paid, self._spec.constraints, evidence)
        return Hypothesis(cost + noise.length, program, noise)

    def _is_linear(self, program: ShiftedProgram) -> bool:
        if any(node.name not in _LINEAR_NODES for node in program):
            return False
        with suppress(ArithmeticError):
            terms = self._variables.shifted_form(program).terms
            return all(
                [(a.name, power) for a, power in t.factors] == [("variable", 1)] for t in terms
            )
        return False

    def _with_precision(self, hypothesis: Hypothesis) -> Hypothesis:
        """With the cost of the precision that its constants need, which takes longer to find."""
        objective = Objective(self._rows, hypothesis.noise, self._evidence)
        program = hypothesis.program
        with np.errstate(all="ignore"):
            loss = objective.loss(
                evaluate(program, self._variables.shifted_values(objective.data.X))
            )
        lengths = DescriptionLength(objective, self._spec.constraints, self._variables)
        cost = lengths.pole_cost(program, loss)
        cost += lengths.precision_cost(program, loss, has_pole=cost > 0)
        return hypothesis._replace(length=hypothesis.length + cost)

    def nominate(self, programs: Iterable[ShiftedProgram]) -> None:
        """Keep the latest programs for the next review."""
        self._nominees.extend(programs)

    def review(
        self, leaders: Iterable[ShiftedProgram], others: Iterable[ShiftedProgram], evidence: float
    ) -> bool:
        """Refit the leaders and the best of the rest, each under its own noise.

        It returns whether another noise is adopted.
        """
        rest = [*others, *self._nominees]
        self._nominees.clear()
        if evidence != self._evidence:
            rest += filter(None, [self.best.program])
            self._evidence, self.best = evidence, self.best._replace(length=math.inf)
        judged = sorted(filter(None, map(self._judged, dict.fromkeys(rest))), key=_length)
        earlier = self.best
        for hypothesis in (*map(self._judged, leaders), *judged[:_MOST_CONTENDERS]):
            self._improve(hypothesis)
        if self.best is not earlier and self.best.noise.outliers.any():
            self._try_peaks(self.best)
        if is_new := self.best.noise.distance(self.adopted.noise) > MATERIAL_DISTANCE:
            self.adopted = self.best
        return is_new

    def _improve(self, current: Hypothesis | None) -> None:
        """Refit and reweight in turn, while that may lead to a new best."""
        if not current:
            return
        for _ in range(_ROUNDS):
            refitted = self._refitted(current.program, self._evidence) or current
            gain, current = current.length - refitted.length, min(current, refitted, key=_length)
            if gain < max(_LEAST_GAIN, (current.length - self.best.length) / _ROUNDS):
                break
        if current.length < self.best.length and self._keeps_shape(current.program):
            self.best = min(self.best, self._with_precision(current), key=_length)

    def _keeps_shape(self, program: ShiftedProgram) -> bool:
        """A formula that cannot be the answer must not say what the answer's noise is."""
        formula, constraints = self._variables.shifted_to_user(program), self._spec.constraints
        return not shape_breach(formula, constraints, self._variables.user_ranges)

    def _under_own_noise(self, program: ShiftedProgram, share: float) -> Hypothesis | None:
        judged = self._remembered(program, share)
        return judged and self._fitted(program, self._refitter(judged.noise))

    def _try_peaks(self, plain: Hypothesis) -> None:
        errors, noise = self._rows.y - evaluate(plain.program, self._values), plain.noise
        with suppress(ArithmeticError), np.errstate(all="ignore"):
            for program, run in with_a_peak(plain.program, self._values, errors, noise.outliers):
                refitter = self._refitter(noise.with_rows_back(run))
                if allowed := refitter.program_of(refitter.form_of(program)):
                    self._improve(self._fitted(allowed, refitter))

    def _refitter(self, noise: Noise) -> Refitter:
        return Refitter(Objective(self._rows, noise), self._spec, self._variables)

    def _fitted(self, program: ShiftedProgram, refitter: Refitter) -> Hypothesis | None:
        found = refitter.fit([program])[0]
        return self._judged(found[0]) if found else None

    def state(self) -> list[Any]:
        return stored_programs([self.best.program, self.adopted.program, *self._nominees])

    def restore(self, state: list[Any]) -> None:
        best, adopted, *nominees = restored_programs(state)
        if judged := best and self._judged(best):
            self.best = self._with_precision(judged)
        self.adopted = (adopted and self._judged(adopted)) or self.adopted
        self.nominate(nominees)
