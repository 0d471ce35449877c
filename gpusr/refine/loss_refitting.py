"""Fits constants under a `RowLoss`. The kernel's least squares give a start."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template
from gpusr.refine.constants.loss_solver import QUICKLY, LossEffort, LossSolver
from gpusr.refine.constants.solver import Solution
from gpusr.refine.refitting import Refitter
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

Fit = tuple[ShiftedProgram, float]


class LossRefitter(Refitter):
    def __init__(self, objective: Objective, spec: SearchSpec, variables: VariableMap) -> None:
        super().__init__(objective, spec, variables)
        assert isinstance(objective, LossObjective)
        self._objective, rows = objective, objective.all_rows
        self._X = variables.shifted_values(rows.X)
        self._solver = LossSolver(Dataset(self._X, rows.y, rows.weights, None), objective.row_loss)

    def _nats(self, excess: float) -> float:
        return self._objective.misfit(self._objective.loss_of(excess))

    def fit(
        self,
        programs: Sequence[ShiftedProgram],
        cutoffs: Sequence[float] | None = None,
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> list[Fit | None]:
        starts, limits = (
            super().fit(programs, None, is_fixed),
            cutoffs or [math.inf] * len(programs),
        )
        return [
            self.minimised([program, *(start or ())[:1]], QUICKLY, cutoff, is_fixed)
            for program, start, cutoff in zip(programs, starts, limits, strict=True)
        ]

    def minimised(
        self,
        starts: Sequence[ShiftedProgram],
        effort: LossEffort,
        cutoff: float = math.inf,
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> Fit | None:
        """From the best of the starts, which differ only in their constants."""
        objective, row_loss = self._objective, self._objective.row_loss
        scored = ((row_loss.mean_excess(evaluate(each, self._X)), each) for each in {*starts})
        excess, program = min(scored)
        places = [
            [place]
            for place, (name, value) in enumerate(starts[0])
            if name == "constant" and simple_cost(value) is None and not is_fixed(value)
        ]
        if places and self._iterations and objective.loss_of(excess) > objective.rounding_loss:
            template = Template.of(program, self._X.shape[1], places)
            values = np.array([[program[place].operand for (place,) in places]])
            start = Solution(template, values, np.zeros(len(places), np.bool_), None, excess)
            found = self._solver.solve(start, effort, self._nats, objective.excess_of(cutoff))
            excess, program = found.squares, ShiftedProgram(template.filled(found.values[0]))
        domain = self._constraints.domain(self._variables.shifted_ranges)
        is_usable = excess < math.inf and is_defined(program, domain)
        return (program, objective.loss_of(excess)) if is_usable else None
