"""Takes candidates from the working rows to all rows, in the form in which they are handed over.

Every candidate is scored on all rows. On a long table it is fitted to a large sample, and to all
rows only if it may be chosen.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress

from gpusr.data.copies import effective_rows
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.program import constants_in
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.failures import dispensable
from gpusr.refine.linear_model import LinearModel, linear_models
from gpusr.refine.loss_linear_model import loss_linear_models
from gpusr.refine.presentation import Presenter
from gpusr.refine.refitting import Refitter
from gpusr.refine.snapping import Snap, released, snaps_in
from gpusr.refine.verification import Scored, Verifier
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Bernoulli
from gpusr.spec.search_spec import SearchSpec

# The standard deviations by which a sample's constants may be off by chance.
_DEVIATIONS = 2.5
# Given this many rows for each of the linear model's nodes, its training loss can be trusted. It
# then gives way to a choice of under half its size whose loss is within this factor.
_ROWS_PER_NODE, _EQUAL_LOSS = 10, 1.01


class Finisher:
    def __init__(
        self,
        working: Objective,
        refitter: Refitter,
        sample: Objective,
        archive: Archive,
        spec: SearchSpec,
        variables: VariableMap,
    ) -> None:
        """The `refitter` is that of the working rows. It fills the `archive`, on all rows.

        The `sample` is the archive's own objective, unless the table is long.
        """
        self._working, self._archive, self._objective = working, archive, archive.objective
        self._sample, self._spec, self._variables = sample, spec, variables
        self._presenter = Presenter(working, spec.constraints, refitter)
        self.verifier = Verifier(self._objective)
        self._is_same, self._is_long = working is self._objective, sample is not self._objective
        self._refitter = refitter if self._is_same else type(refitter)(sample, spec, variables)
        self._described: dict[Candidate, ShiftedProgram] = {}
        self._from_sample: set[ShiftedProgram] = set()
        """The programs whose constants all rows would still move."""
        self._linear: Candidate | None = None

    @cached_property
    def _whole_refitter(self) -> Refitter:
        if not self._is_long:
            return self._refitter
        return type(self._refitter)(self._objective, self._spec, self._variables)

    @cached_property
    def _sample_share(self) -> float:
        counts = self._sample.data.counts
        return 1.0 if counts is None else effective_rows(counts) / len(self._objective.data)

    def fitted_share(self, candidate: Candidate) -> float:
        """The share of the rows that its constants rest on."""
        return self._sample_share if candidate.program in self._from_sample else 1.0

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Add the candidates tidied. One for which that fails is added as it was found."""
        with dispensable("tidying a formula"):
            return self._add_tidied(candidates)
        if candidates[1:]:
            for each in candidates:
                self.add([each])
        else:
            with dispensable("scoring a formula"):
                self._add_all([candidates[0].program], [candidates[0].program], self._is_long)

    def _add_tidied(self, candidates: Sequence[Candidate]) -> None:
        """Add each in its familiar form, and without the simple numbers that have no claim."""
        waiting = [(each, self._presenter.forms(each)) for each in candidates]
        # A sample may take the constants to where the formula is undefined on some other row.
        for is_on_sample in dict.fromkeys([self._is_long, False]):
            for turn in range(2):
                tried = [(each, forms) for each, forms in waiting if turn < len(forms)]
                added = self._add_forms(tried, turn, is_on_sample) if tried else []
                done = [*compress(tried, added)]
                waiting = [each for each in waiting if each not in done]
        if self._spec.constraints.shape:
            # A refit, or another way to write it, may have cost it its proof.
            originals = [each.program for each, _ in waiting]
            self._add_all(originals, originals, self._is_long)

    def _add_forms(
        self, tried: list[tuple[Candidate, list[ShiftedProgram]]], turn: int, is_on_sample: bool
    ) -> list[bool]:
        """Fit and add this one of each candidate's forms. For each, whether it is usable."""
        refitter = self._refitter if is_on_sample else self._whole_refitter
        programs = [forms[turn] for _, forms in tried]
        if not self._is_same:
            fits = zip(programs, refitter.fit_each(programs), strict=True)
            programs = [fit[0] if fit else program for program, fit in fits]
        described, snaps, tidied = [], [], [*map(self._presenter.tidied, programs)]
        for (candidate, forms), program, tidier in zip(tried, programs, tidied, strict=True):
            # The shortest form is described, so that looks have no part in the choice.
            described.append(forms[-1] if forms[1:] else program)
            is_exact = candidate.loss <= self._working.exact_loss
            snaps.append([] if is_exact else self._snaps(tidier, self._working))
        return self._add_all(self._unsnapped(refitter, tidied, snaps), described, is_on_sample)

    def refit_contenders(self, is_late: Callable[[], bool]) -> None:
        """While time lasts, fit to all rows the best candidate and its nearest simpler rival.

        If that wins, it meets its own in turn. What a longer one adds would show in the sample.
        """
        archive, misfit, beaten = self._archive, self._objective.misfit, None
        while not is_late() and (best := self._best_on_all_rows()) != beaten:
            cost, beaten = best.description_length - misfit(best.loss), best
            rivals = [
                each
                for each in archive.by_size.values()
                if each.program in self._from_sample
                and each.description_length - misfit(each.loss) < cost
                and self._may_win(each.program, each.description_length)
            ]
            if rivals and not is_late():
                self._fit_to_all_rows(min(rivals, key=lambda each: each.description_length))

    def _best_on_all_rows(self) -> Candidate:
        if (best := self._archive.best()).program in self._from_sample:
            self._fit_to_all_rows(best)
        return self._archive.best()

    def _may_win(self, program: ShiftedProgram, length: float) -> bool:
        """Whether a fit to all rows might bring its description below the best.

        That gains half a chi-squared variable, times the rows that each of the sample's stands for.
        """
        fitted = sum(simple_cost(value) is None for value in constants_in(program))
        gain = (math.sqrt(fitted) + _DEVIATIONS) ** 2 / 2 / self._sample_share
        return bool(fitted) and length - gain < self._archive.best().description_length

    def _fit_to_all_rows(self, candidate: Candidate) -> None:
        if fit := self._whole_refitter.fit([candidate.program])[0]:
            self._add_all([self._presenter.tidied(fit[0])], [self._described[candidate]], False)

    def add_linear_model(self, is_late: Callable[[], bool]) -> None:
        archive, arguments = self._archive, (self._spec, self._variables)
        if archive.best().loss <= self._objective.exact_loss:
            return
        if isinstance(self._objective, LossObjective):
            models = loss_linear_models(self._objective, *arguments, is_late)
        else:
            models = linear_models(self._objective, *arguments)
        for model in models:
            program = self._refitter.program_of(model.form)
            if not (found := program and self._linear_fit(self._refitter, program, model)):
                continue
            if self._is_long and not model.is_shrunk:
                length = model.cost + self._objective.misfit(found[1])
                if self._may_win(found[0], length) and not is_late():
                    found = self._linear_fit(self._whole_refitter, found[0], model) or found
                else:
                    self._from_sample.add(found[0])
            self._add_linear(*found, model.cost)
            return

    def _linear_fit(
        self, refitter: Refitter, program: ShiftedProgram, model: LinearModel
    ) -> tuple[ShiftedProgram, float] | None:
        """The model's program with its last constants, and its loss on all rows."""
        if not model.is_shrunk and (fitted := refitter.fit_closely(program)):
            program = fitted[0]
        scored = self._scores([program := self._presenter.tidied(program)])[0]
        return scored and (program, scored.loss)

    def _add_linear(self, program: ShiftedProgram, loss: float, cost: float) -> None:
        """It pays for its symbols if a far shorter formula does as well, or the weights bend it."""
        chosen, linear = self._archive.choice(), self._archive.add(program, loss)
        is_long = 2 * chosen.size < linear.size <= self._objective.effective_rows / _ROWS_PER_NODE
        # The log loss of classes is too noisy for that to show that a formula does as well.
        is_long &= self._spec.loss.by_row is not Bernoulli
        is_equalled = is_long and chosen.loss < _EQUAL_LOSS * loss
        if not (is_equalled or self._depends_on_weights(program)):
            self._linear = self._archive.add_at_cost(program, loss, cost)

    def _depends_on_weights(self, linear: ShiftedProgram) -> bool:
        """Hausman's test: if the law is linear, even weights give much the same model."""
        if not self._objective.noise.is_relative:
            return False
        even = Objective(self._fitted_rows(linear).data)
        values = evaluate(linear, self._variables.shifted_values(even.data.X))
        rivals = linear_models(even, self._spec, self._variables)
        return bool(rivals) and rivals[0].length < even.misfit(even.loss(values))

    def choice(self) -> tuple[Candidate, list[Snap]]:
        """The chosen candidate, and its simple numbers. All rows may reject more than a sample."""
        with dispensable("testing a formula's simple numbers"):
            return self._with_tested_snaps(self._chosen())
        return self._chosen(), []

    def _with_tested_snaps(self, chosen: Candidate) -> tuple[Candidate, list[Snap]]:
        if chosen.loss <= self._objective.exact_loss or chosen not in self._described:
            return chosen, []
        is_partial = chosen.program in self._from_sample
        snaps = self._snaps(chosen.program, self._fitted_rows(chosen.program))
        if any(map(self._is_doubtful, snaps)):
            refitter = self._refitter if is_partial else self._whole_refitter
            programs = self._unsnapped(refitter, [chosen.program], [snaps])
            self._add_all(programs, [self._described[chosen]], is_partial)
            if (other := self._chosen()) != chosen:
                return other, self._snaps(other.program, self._fitted_rows(other.program))
        return chosen, snaps

    def _fitted_rows(self, program: ShiftedProgram) -> Objective:
        return self._sample if program in self._from_sample else self._objective

    def _chosen(self) -> Candidate:
        """No search found the linear model by luck, so it need not win decisively."""
        chosen, linear = self._archive.choice(), self._linear
        if linear and linear.description_length < chosen.description_length:
            return linear if linear in self._archive.front() else chosen
        return chosen

    def _scores(self, programs: list[ShiftedProgram]) -> list[Scored | None]:
        admitted = filter(self._archive.admits, programs)
        formulas = {each: self._variables.shifted_to_user(each) for each in admitted}
        self.verifier.evaluate_all([*formulas.values()], self._spec.tuning.threads)
        return [self.verifier.score(formulas[p]) if p in formulas else None for p in programs]

    def _add_all(
        self, programs: list[ShiftedProgram], described: list[ShiftedProgram], is_from_sample: bool
    ) -> list[bool]:
        """For each, whether it is usable."""
        scores = self._scores(programs)
        for program, form, scored in zip(programs, described, scores, strict=True):
            if scored:
                self._described[self._archive.add(program, scored.loss, form)] = form
                if is_from_sample and scored.loss > self._objective.rounding_loss:
                    self._from_sample.add(program)
                else:
                    self._from_sample.discard(program)
        return [*map(bool, scores)]

    def _snaps(self, program: ShiftedProgram, objective: Objective) -> list[Snap]:
        return snaps_in(program, self._variables.shifted_values(objective.data.X), objective)

    def _is_doubtful(self, snap: Snap) -> bool:
        return not (snap.is_supported and self._spec.structure.snap)

    def _unsnapped(
        self, refitter: Refitter, programs: list[ShiftedProgram], snaps: list[list[Snap]]
    ) -> list[ShiftedProgram]:
        """Each with its doubtful numbers fitted."""
        doubts = ([*filter(self._is_doubtful, own)] for own in snaps)
        freed = {p: released(p, own) for p, own in zip(programs, doubts, strict=True) if own}
        fits = zip(freed, refitter.fit_each([*freed.values()]), strict=True)
        found = {program: self._presenter.tidied(fit[0]) for program, fit in fits if fit}
        return [found.get(each, each) for each in programs]
