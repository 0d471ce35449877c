"""From the best of a template's many fits to its model: the noise, the sharing and the errors."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, whole_groups
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.model.record import Record
from gpusr.refine.constants.group_fits import separate, thoroughly
from gpusr.refine.constants.own_noise import NoiseFitter, NoisyFit
from gpusr.refine.constants.records import doubts, record_of, rough_record, with_evidence
from gpusr.refine.constants.sharing import on_more_groups, with_sharing
from gpusr.refine.constants.solver import FULLY, ROUGHLY, Effort, Solution
from gpusr.refine.pipeline import Results
from gpusr.spec.known_form import BoundForm
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_WORKING_ROWS = 4096
_TO_COMPARE = Effort(200, 0.01)
# Another fit must gain this much in log likelihood to displace that from the user's start.
MARGIN = 0.01
_RIVALS, _SAME, _WORSE = 2, 1e-4, 1.1
NOT_FINITE = (
    "the template is not finite on some row, for all values that were tried: look for "
    "a zero or a negative number in log, a power or a divisor, or give starts"
)


def is_worse_than_constant(record: Record, objective: Objective) -> bool:
    return record.loss > _WORSE * objective.baseline_loss + objective.exact_loss


class TemplatePipeline:
    def __init__(
        self, data: Dataset, form: BoundForm, spec: SearchSpec, rng: np.random.Generator
    ) -> None:
        sample = representative if data.groups is None else whole_groups
        self._data, self._form, self._spec = data, form, spec
        self._working = sample(data, _WORKING_ROWS, rng)
        self.squared_rows = data
        """The rows whose least squares the starts are fitted by."""
        self._fitter = NoiseFitter(self._working, spec)
        self.given: Floats | None = None
        """Where the user's own start has led."""
        self.champions: list[Floats] = []
        """The best values on the main table, and then under other weights or on other rows."""

    def _solution(self, values: Floats) -> Solution:
        rows = np.tile(values, (len(self._fitter.even.grouping), 1))
        return Solution(
            self._form.template, rows, np.zeros(len(values), np.bool_), self._form.ranges
        )

    def most_accurate(self) -> Record:
        values = self.champions[0] if self.champions else np.nan_to_num(self._form.starts)
        shown = cast(UserProgram, self._form.template.filled(values))
        return rough_record(self._solution(values), self._fitter.even, shown)

    def front_programs(self) -> list[UserProgram]:
        return []

    def _contenders(self) -> list[Solution]:
        """The user's, the main table's, and those others that suit some noise best."""

        def length(values: Floats) -> float:
            noise = self._fitter.judged(self._solution(values))
            return noise.length if noise else math.inf

        found = [] if self.given is None else [self.given]
        for values in self.champions[:1] + sorted(self.champions[1:], key=length)[:_RIVALS]:
            if not any(np.allclose(values, each, _SAME, 0) for each in found):
                found.append(values)
        return [*map(self._solution, found)]

    def _on_working_rows(self, contenders: list[Solution]) -> NoisyFit:
        fitter = self._fitter
        if self._data.groups is None:
            return fitter.best(contenders, _TO_COMPARE, MARGIN)
        starts = np.array([each.values[0] for each in contenders])
        fit = NoisyFit(contenders[0], fitter.even, math.inf)
        # The noise bears on the sharing, and the sharing on the noise.
        for _ in range(2):
            solver = fit.solver
            apart = thoroughly(solver, separate(solver, contenders[0], starts), starts[0])
            shared = with_sharing(solver, apart).solution
            if (fit := fitter.fitted(shared, ROUGHLY)).solver is solver:
                break
        return fit

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        contenders, fitter = self._contenders(), self._fitter
        fit = self._on_working_rows(contenders) if contenders else None
        if fit and self._working is not self._data:
            fitter = NoiseFitter(self._data, self._spec, fit.solver.objective.noise.floor)
            fit = fit._replace(solution=on_more_groups(fitter, fit.solution))
        fit = fit and fitter.fitted(fit.solution, replace(FULLY, must_stop=out_of_time))
        if not fit or fit.length == math.inf:
            raise InputError(NOT_FINITE)
        objective = with_evidence(fit.solution, fit.solver.objective)
        record = record_of(fit.solution, self._form.names, objective, self._spec)
        found = doubts(fit.solution, record, self._data)
        if is_worse_than_constant(record, objective):
            found.insert(0, "the template fits worse than the mean: check its form, or give starts")
        return Results([record], record, objective, doubts=found)
