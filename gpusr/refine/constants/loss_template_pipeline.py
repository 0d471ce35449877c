"""A template under a `RowLoss`. Least squares on working targets give its starts and sharing."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates
from gpusr.model.record import Record
from gpusr.refine.constants.count_errors import as_counts, with_count_noise
from gpusr.refine.constants.loss_solver import QUICKLY, THOROUGHLY, LossEffort, LossSolver
from gpusr.refine.constants.own_noise import NoiseFitter
from gpusr.refine.constants.records import doubts, with_group_values
from gpusr.refine.constants.sharing import climbed, described, on_more_groups
from gpusr.refine.constants.solver import Solution
from gpusr.refine.constants.standard_errors import estimates_of
from gpusr.refine.constants.template_pipeline import (
    MARGIN,
    NOT_FINITE,
    TemplatePipeline,
    is_worse_than_constant,
)
from gpusr.refine.pipeline import Results
from gpusr.refine.verification import Verifier
from gpusr.spec.known_form import BoundForm
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Poisson
from gpusr.spec.search_spec import SearchSpec


class LossTemplatePipeline(TemplatePipeline):
    def __init__(
        self, data: Dataset, form: BoundForm, spec: SearchSpec, rng: np.random.Generator
    ) -> None:
        assert spec.loss.by_row
        self._rows, self._loss = data, spec.loss.by_row(data).for_templates(data)
        self._first, self._solver = LossObjective(data, self._loss), LossSolver(data, self._loss)
        super().__init__(self._first.data, form, spec, rng)

    def most_accurate(self) -> Record:
        record = super().most_accurate()
        outputs = record.outputs(self._rows.X)
        rmse, r2 = self._rows.errors_of(outputs)
        mean = self._loss.name, self._loss.reported(outputs)
        return replace(record, rmse=rmse, r2=r2, mean_loss=mean)

    def _minimised(
        self, start: Solution, effort: LossEffort, must_stop: Callable[[], bool]
    ) -> Solution:
        scored = self._solver.scored(replace(start, has_converged=False))
        return self._solver.solve(scored, effort, self._first.misfit_of, must_stop=must_stop)

    def _with_groups(self, contenders: list[Solution]) -> Solution:
        """The sharing is chosen again under the weights of its own fit."""
        solution = self._on_working_rows(contenders).solution
        if self._working is not self._data:
            solution = on_more_groups(NoiseFitter(self._data, self._spec), solution)
        if (solution := self._minimised(solution, QUICKLY, bool)).squares == math.inf:
            return solution
        working = LossObjective(self._rows, self._loss, self._solver.outputs(solution)).data
        solver = NoiseFitter(working, self._spec).even
        found = climbed(solver, described(solver, solver.scored(solution, solution.values)), {})
        return solution if (found.solution.varies == solution.varies).all() else found.solution

    def _best(self, out_of_time: Callable[[], bool]) -> Solution | None:
        starts = [] if self.given is None else [self.given, self._form.starts]
        contenders = [*map(self._solution, [*starts, *self.champions])]
        if not contenders or self._rows.groups is not None:
            return self._with_groups(self._contenders()) if contenders else None
        best, misfit = self._minimised(contenders[0], QUICKLY, bool), self._first.misfit_of
        for start in contenders[1:]:
            if best.squares < math.inf and out_of_time():
                break
            found = self._minimised(start, QUICKLY, bool)
            best = found if misfit(found.squares) < misfit(best.squares) - MARGIN else best
        return best

    def _estimates(self, solution: Solution, outputs: Floats) -> Estimates:
        known = solution.template, self._form.names, solution.values, solution.varies
        if not isinstance(self._loss, Poisson):
            return Estimates.without_errors(known[0].places, *known[1:])
        count = int(np.where(solution.varies, len(solution.values), 1).sum())
        rows, scatter = with_count_noise(self._rows, outputs, count)
        return as_counts(estimates_of(*known, Objective(rows), self._spec.loss), scatter)

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        best = self._best(out_of_time)
        solution = best and self._minimised(best, THOROUGHLY, out_of_time)
        if not solution or solution.squares == math.inf:
            raise InputError(f"{NOT_FINITE}, within the domain of the loss")
        outputs, loss = self._solver.outputs(solution), self._loss
        objective = LossObjective(self._rows, loss, outputs)
        program, wider = with_group_values(solution, self._rows)
        verifier = Verifier(LossObjective(wider, loss, outputs))
        surcharge = self._spec.constraints.surcharge(program)
        record = verifier.record(program, objective.loss(outputs), surcharge)
        record = replace(
            verifier.with_display_digits(record),
            mean_loss=(loss.name, loss.reported(outputs)),
            estimates=self._estimates(solution, outputs),
        )
        found = doubts(solution, record, self._rows)
        if isinstance(loss, Poisson) and outputs.min() < 0:
            found.insert(0, "the template is negative on some rows, which no mean of counts is")
        if is_worse_than_constant(record, objective):
            found.insert(
                0, "the template fits worse than a constant: check its form, or give starts"
            )
        return Results([record], record, objective, doubts=found)
