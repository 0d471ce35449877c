"""The default search's pipeline, whose objective follows what is learnt about the noise."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, UserProgram, VariableMap
from gpusr.expression.algebra import Sum
from gpusr.expression.reference import evaluate
from gpusr.refine.archive import Candidate
from gpusr.refine.linear_model import linear_models
from gpusr.refine.pipeline import Results
from gpusr.refine.refinement import Proposal, RefiningPipeline
from gpusr.refine.refitting import Refitter
from gpusr.refine.residuals import (
    meets_every_row,
    share_under_correlation,
    share_under_weights,
)
from gpusr.refine.reweighting import Reweighter
from gpusr.refine.robust_starts import robust_starts
from gpusr.spec.clustering import remote_rows
from gpusr.spec.noise import Noise, NoiseEstimator
from gpusr.spec.objective import Objective, TransformedObjective
from gpusr.spec.search_spec import SearchSpec

_NOMINEES = 5
_CLOSE = 0.01


class NoisePipeline(RefiningPipeline):
    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        super().__init__(data, working, spec, variables)
        self._reweighter = Reweighter(working, spec, variables)

    def state(self) -> dict[str, Any]:
        return super().state() | {"noise": self._reweighter.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._reweighter.restore(state["noise"])
        self._start(Objective(self._working, self._reweighter.adopted.noise))
        super().restore(state)

    def add_proposals(self, proposals: Sequence[Proposal]) -> list[ShiftedProgram]:
        """Some also speak for another noise, with the constants of their own rows and weights."""
        programs = super().add_proposals(proposals)
        self._reweighter.nominate(programs[:1] + programs[1:][-_NOMINEES:])
        return programs

    def review_noise(self, evidence: float = 1.0) -> bool:
        """Work out the noise again. If it has changed, refit the front under it and return True."""
        reweighter, front = self._reweighter, [each.program for each in self.archive.front()]
        is_new, earlier = False, reweighter.best.program
        if not (self._spec.loss.is_fixed or self._is_exact()):
            # A short formula cannot bend to meet bad rows.
            leader = self.archive.best().program
            others = [*front[1:2], *self._without_a_term(leader)]
            starts = [] if reweighter.has_reviewed else self._first_programs()
            is_new = reweighter.review([leader, *starts], others, evidence)
        if is_new or evidence != self.objective.evidence:
            trials = self.trials
            self._start(Objective(self._working, reweighter.adopted.noise, evidence))
            self._simplifier.trials = trials
            programs = [reweighter.adopted.program, *front]
            self._add_programs(list(filter(None, dict.fromkeys(programs))))
        elif reweighter.best.program not in (earlier, *front):
            self._add_programs([reweighter.best.program])
        return is_new

    def _without_a_term(self, program: ShiftedProgram) -> list[ShiftedProgram]:
        """Any of its terms may be there only to meet bad rows, and so to hide them."""
        with suppress(ArithmeticError):
            terms, constant = self._refitter.form_of(program)
            forms = (Sum(terms[:i] + terms[i + 1 :], constant) for i in range(len(terms)))
            return list(filter(None, map(self._refitter.program_of, forms)))
        return []

    def _is_exact(self) -> bool:
        """Whether the best candidate meets every working row, however little that row weighs."""
        return not self.relative_loss() and meets_every_row(self._best_formula(), self._working)

    def is_close(self) -> bool:
        """Whether the best candidate is so near to every row that weights would change little."""
        is_near = self.relative_loss() < _CLOSE
        return is_near and meets_every_row(self._best_formula(), self._working, _CLOSE)

    def holds_on_all_rows(self) -> bool:
        """Weights from a formula that falls far short of one row let that row hide all others."""
        rows, is_relative = self.objective.data, self.objective.noise.is_relative
        is_hidden = is_relative and not meets_every_row(self._best_formula(), rows, _CLOSE)
        return not is_hidden and super().holds_on_all_rows()

    def _linear_model(self) -> dict[ShiftedProgram, float]:
        """The best one that the constraints allow, if any, with its cost."""
        for model in linear_models(self.objective, self._spec, self._variables):
            if program := self._refitter.program_of(model.form):
                return {program: model.cost}
        return {}

    def _first_programs(self) -> list[ShiftedProgram]:
        """Formulas that give a first idea of the noise, whatever the search has found."""
        programs: list[ShiftedProgram | None] = [*self._linear_model()]
        for program in robust_starts(self._working):
            with suppress(ArithmeticError):
                programs.append(self._refitter.program_of(self._variables.shifted_form(program)))
        return list(filter(None, programs))

    def evidence_per_row(self, objective: Objective) -> float:
        """What one of its rows counts for, given uneven weights and correlated errors."""
        if not self.relative_loss():
            return 1.0
        misfit, to_user = self.objective.misfit, self._variables.shifted_to_user
        costs = {c.program: c.description_length - misfit(c.loss) for c in self.archive.front()}
        costs |= self._linear_model()
        written = {to_user(each): cost for each, cost in costs.items()}
        shares = share_under_correlation, share_under_weights
        return min(share(objective, written) for share in shares)

    def _knows_noise(self) -> bool:
        return self._reweighter.has_reviewed and not self._is_exact()

    def _reference(self) -> ShiftedProgram:
        """The formula that shows the noise best."""
        return (self._reweighter.best if self._knows_noise() else self.archive.best()).program

    def _finalists(self) -> list[Candidate]:
        """Under strong relative noise, weights may misjudge the very formula that gave them."""
        finalists, program = super()._finalists(), self._reference()
        if self.objective.noise.is_relative and (fitted := self._refitter.fit([program])[0]):
            finalists.insert(1, self.archive.add(*fitted))
        return finalists

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        """If the choice disagrees with the reference on some outliers, it has the last word."""
        results = super().results(out_of_time)
        assumed = results.objective.noise.outliers
        if assumed.any() and not (self._is_sampled or out_of_time()):
            objective = self._objective_under(results.chosen.program)
            if (objective.noise.outliers != assumed).any() and objective.noise.outliers.any():
                return self._finished(objective, out_of_time)
        return results

    def _objective_of_all_rows(self) -> Objective:
        return self._objective_under(self._variables.shifted_to_user(self._reference()))

    def _with_remote_rows(self, formula: UserProgram, noise: Noise) -> UserProgram | None:
        """Refit it with its remote outliers, which it may have missed only by extrapolating."""
        if not (
            noise.outliers.any() and (rows := noise.outliers & remote_rows(self._data.X)).any()
        ):
            return None
        objective = Objective(self._data, noise.with_rows_back(rows))
        found = Refitter(objective, self._spec, self._variables).fit([formula])[0]
        return found and self._variables.shifted_to_user(found[0])

    def _objective_under(self, formula: UserProgram) -> Objective:
        """On all rows, with the noise that it shows, of the kind that the search has assumed."""
        data, loss, working = self._data, self._spec.loss, self.objective
        kind = self._reweighter.best.noise if self._knows_noise() else working.noise
        if kind.is_plain and working.noise.is_plain and not self._is_sampled:
            return working
        noise, evidence = None, working.evidence
        if not loss.is_fixed:
            predictions = evaluate(formula, data.X)
            estimator = NoiseEstimator(loss, data, kind.floor)
            noise = estimator.estimate(predictions, evidence)
            if noise and (refitted := self._with_remote_rows(formula, noise)):
                other = estimator.estimate(evaluate(refitted, data.X), evidence) or noise
                noise = min(noise, other, key=lambda each: each.length)
        kind_of = TransformedObjective if noise and noise.is_relative else Objective
        objective = kind_of(data, noise, evidence)
        if self._is_sampled:
            objective = objective.with_evidence(self.evidence_per_row(objective))
        return objective
