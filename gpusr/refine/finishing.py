"""Takes candidates from the working rows to all rows, in the form in which they are handed over."""

from collections.abc import Callable

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.reference import evaluate
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.linear_model import linear_models
from gpusr.refine.loss_linear_model import loss_linear_models
from gpusr.refine.presentation import Presenter
from gpusr.refine.refitting import Refitter
from gpusr.refine.snapping import Snap, released, snaps_in
from gpusr.refine.verification import Scored, Verifier
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Bernoulli
from gpusr.spec.search_spec import SearchSpec

# Given this many rows for each of the linear model's nodes, its training loss can be trusted. It
# then gives way to a choice of under half its size whose loss is within this factor.
_ROWS_PER_NODE, _EQUAL_LOSS = 10, 1.01


class Finisher:
    def __init__(
        self,
        working: Objective,
        refitter: Refitter,
        archive: Archive,
        spec: SearchSpec,
        variables: VariableMap,
    ) -> None:
        """The `refitter` is that of the working rows. It fills the `archive`, on all rows."""
        self._working, self._archive, self._objective = working, archive, archive.objective
        self._spec, self._variables = spec, variables
        self._presenter = Presenter(working, spec.constraints, refitter)
        self._verifier = Verifier(self._objective)
        self._is_same = working is self._objective
        self._refitter = refitter
        if not self._is_same:
            self._refitter = type(refitter)(self._objective, spec, variables)
        self._described: dict[Candidate, ShiftedProgram] = {}
        self._linear: Candidate | None = None

    def add(self, candidate: Candidate) -> None:
        """Add it in its familiar form, and without the simple numbers that have no claim."""
        forms = self._presenter.forms(candidate)
        for program in forms:
            if not self._is_same:
                program = self._refitted(program)
            # The shortest form is described, so that looks have no part in the choice.
            described = forms[-1] if len(forms) > 1 else program
            program = self._presenter.tidied(program)
            if candidate.loss > self._working.exact_loss:
                program = self._unsnapped(program, self._snaps(program, self._working))
            if self._add(program, described):
                return
        if self._spec.constraints.shape:
            # A refit, or another way to write it, may have cost it its proof.
            self._add(candidate.program, candidate.program)

    def add_linear_model(self, is_late: Callable[[], bool]) -> None:
        archive, arguments = self._archive, (self._spec, self._variables)
        if archive.best().loss <= self._objective.exact_loss:
            return
        if isinstance(self._objective, LossObjective):
            models = loss_linear_models(self._objective, *arguments, is_late)
        else:
            models = linear_models(self._objective, *arguments)
        for model in models:
            if program := self._refitter.program_of(model.form):
                if not model.is_shrunk and (fitted := self._refitter.fit_closely(program)):
                    program = fitted[0]
                program = self._presenter.tidied(program)
                if scored := self._scored(program):
                    self._add_linear(program, scored.loss, model.cost)
                    return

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
        even = Objective(self._objective.data)
        values = evaluate(linear, self._variables.shifted_values(even.data.X))
        rivals = linear_models(even, self._spec, self._variables)
        return bool(rivals) and rivals[0].length < even.misfit(even.loss(values))

    def choice(self) -> tuple[Candidate, list[Snap]]:
        """The chosen candidate, and its simple numbers. All rows may reject more than a sample."""
        chosen = self._chosen()
        if chosen.loss <= self._objective.exact_loss or chosen not in self._described:
            return chosen, []
        snaps = self._snaps(chosen.program, self._objective)
        if (program := self._unsnapped(chosen.program, snaps)) != chosen.program:
            self._add(program, self._described[chosen])
            chosen = self._chosen()
            snaps = self._snaps(chosen.program, self._objective)
        return chosen, snaps

    def _chosen(self) -> Candidate:
        """No search found the linear model by luck, so it need not win decisively."""
        chosen, linear = self._archive.choice(), self._linear
        if linear and linear.description_length < chosen.description_length:
            return linear if linear in self._archive.front() else chosen
        return chosen

    def _scored(self, program: ShiftedProgram) -> Scored | None:
        formula = self._variables.shifted_to_user(program)
        return self._verifier.score(formula) if self._archive.admits(program) else None

    def _add(self, program: ShiftedProgram, described: ShiftedProgram) -> bool:
        if scored := self._scored(program):
            self._described[self._archive.add(program, scored.loss, described)] = described
        return bool(scored)

    def _snaps(self, program: ShiftedProgram, objective: Objective) -> list[Snap]:
        return snaps_in(program, self._variables.shifted_values(objective.data.X), objective)

    def _unsnapped(self, program: ShiftedProgram, snaps: list[Snap]) -> ShiftedProgram:
        doubtful = [each for each in snaps if not (each.is_supported and self._spec.structure.snap)]
        found = doubtful and self._refitter.fit([released(program, doubtful)])[0]
        return self._presenter.tidied(found[0]) if found else program

    def _refitted(self, program: ShiftedProgram) -> ShiftedProgram:
        found = self._refitter.fit([program])[0]
        return found[0] if found else program
