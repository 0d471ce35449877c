"""Fits constants under a `RowLoss`. The kernel's least squares give a start."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template
from gpusr.refine.constants.loss_solver import BRIEFLY, CLOSELY, LossEffort, LossSolver
from gpusr.refine.constants.solver import Solution
from gpusr.refine.refitting import Fit, Refitter
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

# They are ranked by log likelihood, less this for each node.
_MINIMISED, _NODE_PRICE = 2, 3.0
# The most rows that the steps of a close fit may take in all.
_CLOSE_ROWS = 500_000


class LossRefitter(Refitter):
    _objective: LossObjective

    def __init__(self, objective: Objective, spec: SearchSpec, variables: VariableMap) -> None:
        super().__init__(objective, spec, variables)
        assert isinstance(objective, LossObjective)
        rows = objective.all_rows
        self._solver = LossSolver(Dataset(self._X, rows.y, rows.weights, None), objective.row_loss)

    def _scored(self, program: ShiftedProgram) -> Fit:
        return program, self._objective.loss(evaluate(program, self._X))

    def fit(
        self,
        programs: Sequence[ShiftedProgram],
        cutoffs: Sequence[float] | None = None,
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> list[Fit | None]:
        """Steps on the true loss are slow, so only the most promising few get them."""
        starts = super().fit(programs, None, is_fixed)
        fits = [
            min(map(self._scored, dict.fromkeys([program, *(start or ())[:1]])), key=itemgetter(1))
            for program, start in zip(programs, starts, strict=True)
        ]
        prices = [self._objective.misfit(loss) + _NODE_PRICE * len(each) for each, loss in fits]
        for place in np.argsort(prices, kind="stable")[:_MINIMISED].tolist():
            cutoff = cutoffs[place] if cutoffs else math.inf
            fits[place] = self._minimised(fits[place], BRIEFLY, cutoff, is_fixed)
        return [*map(self._if_usable, fits)]

    def fit_each(self, programs: Sequence[ShiftedProgram]) -> list[Fit | None]:
        return [self.fit([each])[0] for each in programs]

    def fit_closely(self, program: ShiftedProgram) -> Fit | None:
        trials = min(max(_CLOSE_ROWS // len(self._X), BRIEFLY.trials), CLOSELY.trials)
        effort = replace(CLOSELY, trials=trials)
        return self._if_usable(self._minimised(self._scored(program), effort))

    def _if_usable(self, fit: Fit) -> Fit | None:
        domain = self._constraints.domain(self._variables.shifted_ranges)
        return fit if fit[1] < math.inf and is_defined(fit[0], domain) else None

    def _minimised(
        self,
        fit: Fit,
        effort: LossEffort,
        cutoff: float = math.inf,
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> Fit:
        objective, (program, loss) = self._objective, fit
        places = [
            [place]
            for place, (name, value) in enumerate(program)
            if name == "constant" and simple_cost(value) is None and not is_fixed(value)
        ]
        if not (places and self._iterations and objective.rounding_loss < loss < math.inf):
            return fit
        template = Template.of(program, self._X.shape[1], places)
        values = np.array([[program[place].operand for (place,) in places]])
        shared = np.zeros(len(places), np.bool_)
        start = Solution(template, values, shared, None, objective.excess_of(loss))
        found = self._solver.solve(start, effort, objective.misfit_of, objective.excess_of(cutoff))
        return ShiftedProgram(template.filled(found.values[0])), objective.loss_of(found.squares)
