"""The `GpCoordinator` drives one worker of plain genetic programming, and checks its champions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpusr.backends.base import Backend
from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.refine.verification import Scored
from gpusr.search.budget import Budget
from gpusr.search.champions import Champion
from gpusr.search.gp.fitting_scorer import FittingScorer
from gpusr.search.gp.front import GpFront
from gpusr.search.gp.worker import GpWorker, member_bytes
from gpusr.search.guesses import read_guesses
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

# After an exact fit, so many generations may pass without finding a shorter one.
_PATIENCE = 20


class GpCoordinator:
    state_version = 1

    def __init__(self, data: Dataset, backend: Backend, spec: SearchSpec, started: float) -> None:
        weighted, width = data.weighted_rows(), spec.syntax.size_limit
        self._spec, variables = spec, spec.variables(weighted)
        variables.check(data, spec.tuning.dtype)
        features = variables.cast_values(data, spec.tuning.dtype)
        self.budget = Budget.for_gp(spec, backend, len(weighted), started, member_bytes(width))
        self.findings = GpFront(weighted, spec, variables)
        rows = replace(data, weights=data.fitting_weights(), sigma=None)
        size = self.budget.population_size
        self._worker = GpWorker(backend, rows, spec, variables, features, size)
        self._slices = Slices(self.budget.out_of_time)
        self._read_guesses = partial(read_guesses, spec, data.variables, variables)
        # Each evolved size has a loss that is worth a check in float64, and the last one checked.
        self._loss_to_beat = [math.inf] * (width + 1)
        self._last_checked = [math.inf] * (width + 1)
        # The search cannot see an error below its own dtype's rounding.
        resolution = 4 * float(np.finfo(spec.tuning.dtype).eps) * self._worker.scorer.loss_unit
        self._solved_loss = max(resolution, self.findings.likelihood.rounding_loss)
        self._champions: list[Champion] = []
        self._generation = self._scored = 0
        self._solved_size, self._solved_at = math.inf, math.inf

    def start_from(self, earlier: Sequence[str]) -> None:
        guesses = [*self._read_guesses(earlier)]
        self._worker.insert([guess.seed for guess in guesses])
        # Keijzer's guard on the variance may reject the guesses in the population.
        if self._spec.tuning.recipe == "keijzer":
            for guess in guesses:
                if guess.is_defined:
                    self._offer(guess.seed)

    def state(self) -> State:
        candidates = self.findings.by_size.values()
        return {
            "progress": [self._generation, self._scored, self._solved_size, self._solved_at],
            "losses": [[*self._loss_to_beat], [*self._last_checked]],
            "archive": stored_programs(candidate.program for candidate in candidates),
            "errors": [candidate.loss for candidate in candidates],
            "evolution": self._worker.state(self._scored),
        }

    def restore(self, state: State) -> None:
        self._generation, self._scored, self._solved_size, self._solved_at = state["progress"]
        self._loss_to_beat, self._last_checked = map(list, state["losses"])
        for program, loss in zip(restored_programs(state["archive"]), state["errors"], strict=True):
            self.findings.add(Scored(program, loss))
        self._worker.restore(state["evolution"])
        self._champions = self._worker.champions(self.budget.population_size)

    def generation(self, count: int) -> int:
        worker = self._worker
        if self._generation:
            worker.breed(self._champions, self._generation)
        self._scored, self._champions = self._slices.run(worker, count, worker.champions)
        self._check_champions()
        self._generation += 1
        front = self.findings.front
        sizes = [len(member.program) for member in front if member.loss <= self._solved_loss]
        if sizes and sizes[0] < self._solved_size:
            self._solved_size, self._solved_at = sizes[0], self._generation
        return self._scored

    def has_converged(self) -> bool:
        return self._solved_size == 1 or self._generation >= self._solved_at + _PATIENCE

    def conclude(self) -> None:
        """Do nothing, because every champion was checked as it came."""

    def _check_champions(self) -> None:
        """Offer each champion that may improve the front."""
        new = [
            champion
            for champion in self._champions
            if champion.loss != self._last_checked[champion.size]
            and champion.loss < self._loss_to_beat[champion.size]
        ]
        programs = self._worker.programs([champion.index for champion in new]) if new else []
        for champion, program in zip(new, programs, strict=True):
            if champion is not self._champions[0] and self.budget.out_of_time():
                return
            size, loss, error = champion.size, champion.loss, math.inf
            if candidate := self._offer(program):
                error = candidate.loss / self._worker.scorer.loss_unit
            self._last_checked[size] = loss
            # A program that only float32's rounding makes look good must not keep others out.
            self._loss_to_beat[size] = min(self._loss_to_beat[size], max(loss, error * error))

    def _offer(self, evolved: SearchProgram) -> Scored | None:
        scorer = self._worker.scorer
        if isinstance(scorer, FittingScorer) and self._spec.form.scaling == "multiple":
            formula = scorer.with_coefficients(evolved)
            return self.findings.add_evolved(formula, has_coefficients=True) if formula else None
        return self.findings.add_evolved(evolved)
