"""The default search's pipeline under a `RowLoss`. Its working targets follow the best formula."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any, cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.data.statistics import root_mean_square
from gpusr.data.variables import ShiftedProgram, UserProgram, VariableMap
from gpusr.expression.algebra import Sum, number, times, total
from gpusr.expression.program import restored_programs, stored_programs, variables_in
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.model.record import Record
from gpusr.refine.archive import Candidate
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.loss_archive import RowLossArchive
from gpusr.refine.loss_refitting import LossRefitter
from gpusr.refine.pipeline import SAMPLE_ROWS, Results, front_through
from gpusr.refine.refinement import RefiningPipeline
from gpusr.refine.verification import Verifier
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Bernoulli, RowLoss
from gpusr.spec.search_spec import SearchSpec

# The islands start afresh once the best formula has moved by this share of the usual error.
_MATERIAL_MOVE = 0.15
# The dispersion depends on the best formula, and the choice of that on the dispersion.
_ROUNDS = 2
# A formula whose description is so much longer than the choice's will not be chosen.
_WITHIN_REACH = 8.0
# What a free slope or intercept must gain in log likelihood, and where its fit starts.
_SKEWED_GAIN, _LINKED_GAIN, _NUDGE = 0.3, 2.0, 1e-6


class LossPipeline(RefiningPipeline):
    _archive_type, _refitter_type = RowLossArchive, LossRefitter
    archive: RowLossArchive
    objective: LossObjective
    _refitter: LossRefitter

    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        assert spec.loss.by_row
        # It refuses a loss before the search. Classes need no check, and may be many.
        self._whole_loss = (
            None if working is data or spec.loss.by_row is Bernoulli else spec.loss.by_row(data)
        )
        self._row_loss = spec.loss.by_row(working)
        self._X, self._reference = variables.shifted_values(working.X), ShiftedProgram(())
        super().__init__(data, working, spec, variables)

    def _first_objective(self) -> Objective:
        return LossObjective(self._working, self._row_loss)

    def state(self) -> dict[str, Any]:
        return super().state() | {"reference": stored_programs([self._reference])}

    def restore(self, state: dict[str, Any]) -> None:
        if reference := restored_programs(state["reference"])[0]:
            self._refer_to(reference)
        super().restore(state)

    def _refer_to(self, reference: ShiftedProgram) -> None:
        trials, self._reference = self.trials, reference
        self._start(LossObjective(self._working, self._row_loss, evaluate(reference, self._X)))
        self._simplifier.trials = trials

    def _leader(self) -> Candidate:
        """The best formula that is no constant, since a constant shows the islands nothing."""
        front = self.archive.front()
        return min(front[1:] or front, key=lambda each: each.description_length)

    def _has_moved(self) -> bool:
        objective, leader = self.objective, self._leader()
        if not self._reference:
            return bool(variables_in(leader.program))
        moves = evaluate(leader.program, self._X) - evaluate(self._reference, self._X)
        return root_mean_square(moves, objective.shares) > _MATERIAL_MOVE * leader.loss

    def review_noise(self, evidence: float = 1.0) -> bool:
        """Take the working targets from the best formula, if that has moved. True if it has."""
        for done in range(_ROUNDS):
            if not (self.relative_loss() and self._has_moved()):
                return bool(done)
            front = [each.program for each in self.archive.front()]
            self._refer_to(self._leader().program)
            self._add_programs([*filter(variables_in, front)])
        return True

    def is_close(self) -> bool:
        """However close a fit is, the working targets need their review."""
        return False

    def evidence_per_row(self, objective: Objective) -> float:
        """The objective has worked that out from its dispersion."""
        return objective.evidence

    def _pursue_on_more_rows(self, must_stop: Callable[[], bool]) -> None:
        """That would be by least squares."""

    def _objective_on(self, rows: Dataset, loss: RowLoss) -> Objective:
        predictors = evaluate(self._variables.shifted_to_user(self._leader().program), rows.X)
        is_defined = loss.mean_excess(predictors) < np.inf
        return LossObjective(rows, loss, predictors if is_defined else None)

    def _objective_of_all_rows(self) -> Objective:
        loss = self._whole_loss or (Bernoulli(self._data) if self._is_sampled else self._row_loss)
        return self._objective_on(self._data, loss)

    def _sample_of(self, objective: Objective) -> Objective:
        assert self._spec.loss.by_row
        rows = representative(self._data, SAMPLE_ROWS, np.random.default_rng(0))
        if rows is self._data:
            return objective
        return self._objective_on(rows, self._spec.loss.by_row(rows))

    def _finalists(self) -> list[Candidate]:
        """The likely choice is fitted to the end, which a kink in the loss makes slow."""
        likely = self.archive.choice()
        if len(likely.program) > 1 and (found := self._refitter.fit_closely(likely.program)):
            likely = self.archive.add(*found)
        is_levelled = self._row_loss.is_skewed or self._row_loss.has_link
        limit = likely.description_length + _WITHIN_REACH
        return [
            self._levelled(each) if is_levelled and each.description_length < limit else each
            for each in map(self._with_free_factor, super()._finalists())
        ]

    def _with_free_factor(self, candidate: Candidate) -> Candidate:
        """An intercept that the link turns into a factor has no claim to be a simple number."""
        refitter, program = self._refitter, candidate.program
        if len(program) > 1 and self.archive.description_length.merged(program):
            terms, intercept = refitter.form_of(program)
            freed = intercept and refitter.program_of(Sum(terms, intercept * (1 + _NUDGE)))
            if freed and simple_cost(intercept) and (found := refitter.fit([freed])[0]):
                return replace(candidate, program=found[0], loss=found[1])
        return candidate

    def _levelled(self, candidate: Candidate) -> Candidate:
        """With a free slope or intercept, if it lacks one and its level is off.

        A skewed loss is given for the level that it sets, such as a quantile. Under a link,
        a slope of 1 is seldom more than chance.
        """
        refitter, structure, forms = self._refitter, self._spec.structure, []
        with suppress(ArithmeticError):
            form, step = refitter.form_of(candidate.program), _NUDGE * candidate.loss
            # Where the link cancels a logarithm, a slope would be a power.
            is_merged = self.archive.description_length.merged(candidate.program)
            forms += [times(form, 1 + _NUDGE)] * (structure.has_slope and not is_merged)
            forms += [total((form, number(step)))] * structure.has_intercept
        fits = filter(None, refitter.fit([*filter(None, map(refitter.program_of, forms))]))
        program, loss = min(fits, key=itemgetter(1), default=(candidate.program, candidate.loss))
        least = _SKEWED_GAIN if self._row_loss.is_skewed else _LINKED_GAIN
        if self.objective.misfit(candidate.loss) - self.objective.misfit(loss) < least:
            return candidate
        program, loss = refitter.fit_closely(program) or (program, loss)
        return replace(candidate, program=program, loss=loss)

    def _with_link(self, program: ShiftedProgram) -> UserProgram:
        linked = self._row_loss.linked(program)
        merged = self.archive.description_length.merged(program)
        if merged and np.allclose(evaluate(merged, self._X), evaluate(linked, self._X), 1e-12, 0):
            formula, ranges = self._variables.shifted_to_user(merged), self._variables.user_ranges
            linked = linked if shape_breach(formula, self._spec.constraints, ranges) else merged
        return self._variables.shifted_to_user(ShiftedProgram(linked))

    def front_programs(self) -> list[UserProgram]:
        return [self._with_link(each.program) for each in self.archive.front()]

    def _record(self, candidate: Candidate, verifier: Verifier) -> Record:
        record, objective = super()._record(candidate, verifier), verifier.objective
        assert isinstance(objective, LossObjective)
        mean = objective.row_loss.reported(evaluate(record.program, objective.all_rows.X))
        return replace(record, mean_loss=(objective.row_loss.name, mean))

    def most_accurate(self) -> Record:
        record = super().most_accurate()
        return replace(record, program=cast(UserProgram, self._row_loss.linked(record.program)))

    def _records(
        self, front: list[Candidate], chosen: Candidate, verifier: Verifier, sample: Objective
    ) -> dict[Candidate, Record]:
        records = super()._records(front, chosen, verifier, sample)
        return {c: replace(r, program=self._with_link(c.program)) for c, r in records.items()}

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        """A link may make a formula smaller, and so change the order of the front."""
        results = super().results(out_of_time)
        return replace(results, front=front_through(results.front, results.chosen))
