"""How formulas are described and chosen under a `RowLoss`."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.algebra import apply
from gpusr.expression.program import constant
from gpusr.expression.reference import Floats, evaluate
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.description import DescriptionLength
from gpusr.spec.constraints import Constraints
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective

# A gain is on few rows below this share of them. Each adds this to the log odds of their choice.
_FEW, _PER_ROW = 0.1, 2.0
_RIVALS = 3


class LinkedDescription(DescriptionLength):
    """A formula is described with its link where the two merge, and otherwise without."""

    _objective: LossObjective

    def __init__(
        self, objective: Objective, constraints: Constraints, variables: VariableMap
    ) -> None:
        super().__init__(objective, constraints, variables)
        self._builder = ConstrainedBuilder(constraints)

    def merged(self, program: ShiftedProgram) -> ShiftedProgram | None:
        """The whole prediction, if the link cancels some of the predictor's logarithms."""
        linked = self._objective.row_loss.linked(program)
        if linked == program or not (len(program) == 1 or any(n.name == "log" for n in program)):
            return None
        with suppress(ArithmeticError):
            form = apply(linked[-1].name, self._variables.shifted_form(program))
            merged = self._builder.build(form)[0] if form.terms else (constant(form.constant),)
            if len(merged) <= len(linked) and not self._constraints.violation(merged):
                return ShiftedProgram(merged)
        return None

    def of(self, program: ShiftedProgram, loss: float) -> float:
        merged = self.merged(program) if len(program) > 1 else None
        # A simple number in the predictor is none in the prediction.
        return super().of(merged if merged and len(merged) > 1 else program, loss)


class RowLossArchive(Archive):
    objective: LossObjective

    @cached_property
    def description_length(self) -> LinkedDescription:
        return LinkedDescription(self.objective, self._constraints, self._variables)

    def _excess(self, candidate: Candidate) -> Floats:
        row_loss, X = self.objective.row_loss, self.objective.all_rows.X
        program = self._variables.shifted_to_user(candidate.program)
        with np.errstate(all="ignore"):
            return row_loss.excess(evaluate(program, X)) * row_loss.shares

    def _rests_on_few_rows(self, larger: Candidate, smaller: Candidate) -> bool:
        """A gain on a few far-off rows counts only for the coincidence that it singles them out."""
        objective = self.objective
        gains, count = self._excess(smaller) - self._excess(larger), objective.observations
        copies = np.maximum(count * objective.row_loss.shares, 1)
        with np.errstate(all="ignore"):
            gains = gains.clip(0) / gains.max()
            rows = float(gains.sum() ** 2 / (gains**2 / copies).sum())
        if not rows < _FEW * count:
            return False
        costs = [c.description_length - objective.misfit(c.loss) for c in (larger, smaller)]
        return costs[0] - costs[1] > rows * (_PER_ROW + math.log(count / rows))

    def near_ties(self, chosen: Candidate) -> list[Candidate]:
        ties = super().near_ties(chosen)
        return [c for c in ties if c.size < chosen.size or not self._rests_on_few_rows(c, chosen)]

    def choice(self) -> Candidate:
        chosen, front = super().choice(), self.front()
        while chosen.loss > self.objective.exact_loss:
            smaller = sorted(front[: front.index(chosen)], key=lambda c: c.description_length)
            rival = next((c for c in smaller[:_RIVALS] if self._rests_on_few_rows(chosen, c)), None)
            if not rival:
                break
            chosen = rival
        return chosen
