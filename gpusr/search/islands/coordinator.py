"""The default search on the host. It decides which run goes next, and refines what they find.

One main run lasts for the whole search, on all working rows. Beside it, short runs restart again
and again on a few rows, each under one target transform. Their best formulas join the main run.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusr.backends.base import Backend, Kernel
from gpusr.data.copies import without_copies
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, uniform
from gpusr.data.variables import SearchProgram, ShiftedProgram
from gpusr.expression.algebra import power, times
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.refine.noise_pipeline import NoisePipeline
from gpusr.search.budget import Budget
from gpusr.search.islands import rationals
from gpusr.search.islands.population import ISLAND_CHILDREN, island_bytes
from gpusr.search.islands.run_rows import restart_rows, reweighted
from gpusr.search.islands.worker import IslandWorker, RunSettings
from gpusr.search.seeds import Seeds
from gpusr.search.snapshot import State
from gpusr.search.transforms import (
    LogTransform,
    ReciprocalTransform,
    SquareTransform,
    TargetTransform,
)
from gpusr.spec.search_spec import SearchSpec

# For each kind of restart, its ingredient and its share of the work.
_RESTARTS = {
    LogTransform: ("products", 0.8),
    TargetTransform: ("restarts", 0.6),
    ReciprocalTransform: ("transforms", 0.2),
    SquareTransform: ("transforms", 0.2),
}
_MAIN_SHARE = 0.67
# Above this relative loss a restart's few rows tell little, so the main run gets more.
_ROUGH_LOSS, _ROUGH_SHARE = 0.1, 1.5
# Each restart draws its size limit from this range.
_RESTART_SIZES = (16, 36)
# The noise is first reviewed after this many generations, and then each time that they grow so.
_FIRST_REVIEW, _REVIEW_GROWTH = 64, 1.35
# With no limit, a choice that leaves only noise ends the search once it has stood this long.
_NOISE_PATIENCE = 300
# What a child costs besides its rows, in rows.
_OVERHEAD_ROWS = 64
# A slot's first run proposes formulas at these ages, so that easy laws are found at once.
_FIRST_PROPOSALS, _MAIN_PROPOSAL_INTERVAL = (1, 4), 32
# Solving gives expanded formulas, so the restarts first get their chance to find a shorter one.
_RATIONALS_AT = 256
# Simplification is rationed in fitted formulas, not in time, so that runs repeat.
_FIRST_TRIALS, _TRIALS_PER_GENERATION = 100, 2
_NEAR_EXACT, _NEAR_EXACT_TRIALS = 1e-6, 1000
_LAST_TRIALS = (200, 3000)
# After an exact fit, the generations that may pass without finding a shorter one.
_PATIENCE = 16
# The same for a fit that is as close as float32 can tell, as one to rounded data is.
_FLOAT32_LOSS, _FLOAT32_PATIENCE = 2.0**-21, 30 * _PATIENCE


@dataclass(eq=False)
class _Slot:
    """A place on a worker for one run after another, all under the same transform."""

    number: int
    worker: IslandWorker
    transform: type[TargetTransform]
    share: float
    is_running: bool = False
    starts: int = 0
    work: float = 0.0
    """The work so far, divided by the share. The slot with the least goes next."""
    origin: Any = None
    """The state of the random numbers from which its run was set up."""


class IslandCoordinator:
    def __init__(
        self, data: Dataset, spec: SearchSpec, backends: Sequence[Backend], started: float
    ) -> None:
        """Each back end gets a worker. The first one has the main run, and sizes the budget."""
        self._spec, self._rng = spec, np.random.default_rng(spec.tuning.seed)
        weighted = without_copies(data.weighted_rows())
        self._variables = variables = spec.variables(weighted)
        variables.checked_values(data, spec.tuning.dtype)
        child_bytes = island_bytes(ISLAND_CHILDREN, spec.constraints.size_limit) / ISLAND_CHILDREN
        self.budget = Budget.for_islands(spec, backends[0], len(weighted), started, child_bytes)
        working = representative(weighted, self.budget.working_rows, self._rng)
        self.pipeline = NoisePipeline(weighted, working, spec, variables)
        X, weights = variables.search_values(working.X), working.fitting_weights()
        self._rows = Dataset(X, working.y, weights, None)
        self._slots = self._make_slots(backends)
        self._main = self._slots[0]
        self._seeds = Seeds(spec, data.variables, variables)
        self._sent: set[ShiftedProgram] = set()
        self._immigrants: list[SearchProgram] = []
        self._generation = 0
        self._best_length, self._best_since = math.inf, 0
        self._next_review = _FIRST_REVIEW

    @staticmethod
    def kernels(data: Dataset, spec: SearchSpec, backend: Backend) -> list[Kernel]:
        return IslandWorker.kernels(data.X.shape[1], spec, backend)

    def _make_slots(self, backends: Sequence[Backend]) -> list[_Slot]:
        """The main run's slot, then those of the restarts, dealt out to the workers in turn."""
        spec, children = self._spec, self.budget.population_size
        kinds = [(TargetTransform, _MAIN_SHARE)] + [
            (transform, share)
            for transform, (ingredient, share) in _RESTARTS.items()
            if spec.tuning.uses(ingredient)
            and transform.suits(self._rows.y, spec.constraints.operators)
            and (transform is TargetTransform or spec.structure.has_slope)
        ]
        limit = spec.constraints.size_limit
        limits = [limit] + [min(limit, _RESTART_SIZES[1])] * (len(kinds) - 1)
        workers = []
        for first, backend in enumerate(backends):
            planned = sum(island_bytes(children, each) for each in limits[first :: len(backends)])
            planned += self._rows.X.size * spec.tuning.dtype.itemsize
            workers.append(
                IslandWorker(
                    backend, spec, self._variables, children, planned, self.budget.out_of_time
                )
            )
        return [_Slot(i, workers[i % len(workers)], *kind) for i, kind in enumerate(kinds)]

    def start_from(self, earlier: Sequence[str]) -> None:
        for guess in self._seeds.guesses(earlier):
            self.pipeline.add_guess(guess.formula)
            self._immigrants.append(guess.seed)

    def state(self) -> State:
        """The keys are part of the checkpoint's format, so they keep their names."""
        return {
            "random": self._rng.bit_generator.state,
            "progress": [self._generation, self._best_length, self._best_since],
            "next review": self._next_review,
            "sent": stored_programs(self._sent),
            "immigrants": stored_programs(self._immigrants),
            "finish": self.pipeline.state(),
            "tracks": [
                {
                    "counts": [slot.share, slot.starts, slot.work],
                    "origin": slot.origin,
                    "expedition": slot.worker.state(slot.number) if slot.is_running else None,
                }
                for slot in self._slots
            ],
        }

    def restore(self, state: State) -> None:
        self.pipeline.restore(state["finish"])
        self._next_review = state.get("next review", _FIRST_REVIEW)
        for slot, stored in zip(self._slots, state["tracks"], strict=True):
            if stored["expedition"]:
                self._rng.bit_generator.state = stored["origin"]
                self._start(slot, stored["expedition"])
            slot.share, slot.starts, slot.work = stored["counts"]
        self._rng.bit_generator.state = state["random"]
        self._generation, self._best_length, self._best_since = state["progress"]
        self._sent = set(restored_programs(state["sent"]))
        self._immigrants = restored_programs(state["immigrants"])

    def generation(self, count: int) -> int:
        slot = min(self._slots, key=lambda each: each.work)
        if not slot.is_running:
            self._start(slot)
        is_main, immigrants = slot is self._main, []
        if is_main:
            immigrants, self._immigrants = self._immigrants[:count], self._immigrants[count:]
        report = slot.worker.advance(slot.number, count, immigrants)
        slot.work += report.evaluations * (report.rows + _OVERHEAD_ROWS) / slot.share
        self._generation += 1
        is_over = report.has_stalled and not is_main
        is_due = slot.starts == 1 and report.age in _FIRST_PROPOSALS
        is_due |= is_main and report.age % _MAIN_PROPOSAL_INTERVAL == 0
        if is_over or is_due or report.may_be_exact:
            self.pipeline.add_proposals(slot.worker.proposals(slot.number))
            self._review(send=not is_main)
        if is_over:
            self._stop(slot)
        if self._generation == _RATIONALS_AT:
            self._try_rationals()
        if self._generation >= self._next_review or self._seems_exact_by_weight():
            self._review_noise()
        return report.evaluations

    def _seems_exact_by_weight(self) -> bool:
        """Whether the search is about to end on a fit that may meet only the largest targets."""
        is_due = self._generation - self._best_since == _PATIENCE - 1
        return is_due and not self.pipeline.relative_loss()

    def _review_noise(self) -> None:
        """Under another noise, all runs start afresh, and the main one from the refitted front."""
        self._next_review = max(math.ceil(self._generation * _REVIEW_GROWTH), _FIRST_REVIEW)
        if not self.budget.out_of_time() and self.pipeline.review_noise():
            for slot in self._slots:
                self._stop(slot)
            self._sent, self._immigrants, self._best_length = set(), [], math.inf
            self._review(send=True)

    def _stop(self, slot: _Slot) -> None:
        if slot.is_running:
            slot.worker.stop(slot.number)
        slot.is_running = False

    def _start(self, slot: _Slot, state: State | None = None) -> None:
        rng, is_main = self._rng, slot is self._main
        slot.origin = rng.bit_generator.state
        noise = self.pipeline.objective.noise
        limit, relative_above = self._spec.constraints.size_limit, math.inf
        if is_main:
            rows = reweighted(self._rows, noise.factors)
        else:
            limit = min(limit, int(rng.integers(*_RESTART_SIZES)))
            rows, relative_above = restart_rows(self._rows, noise, self._spec, rng)
        seed = int(rng.integers(2**63))
        settings = RunSettings(slot.transform, rows, limit, relative_above, seed, is_main)
        slot.worker.start(slot.number, settings, state)
        slot.is_running, slot.starts = True, slot.starts + 1

    def _try_rationals(self) -> None:
        """Test whether the target, or its square, is a ratio of polynomials."""
        if not self._spec.tuning.uses("rationals"):
            return
        sample = uniform(self._rows, rationals.ROWS, self._rng)
        largest = float(sample.y[np.abs(sample.y).argmax()])
        has_root = SquareTransform.suits(sample.y, self._spec.constraints.operators)
        for degree in (1, 2) if has_root else (1,):
            if self.pipeline.relative_loss() and not self.budget.out_of_time_to_simplify():
                with suppress(ArithmeticError), np.errstate(all="ignore"):
                    target, forms = (sample.y / largest) ** degree, self._variables.search_variables
                    if ratio := rationals.ratio_of_polynomials(sample.X, target, forms):
                        self.pipeline.add_expanded(times(power(ratio, 1 / degree), largest))
                        self._review(send=True)

    def _review(self, send: bool) -> None:
        """Simplify new candidates. With `send`, the main run gets the members that it lacks."""
        pipeline = self.pipeline
        allowance = _FIRST_TRIALS + _TRIALS_PER_GENERATION * self._generation
        if pipeline.relative_loss() < _NEAR_EXACT:
            allowance += _NEAR_EXACT_TRIALS
        pipeline.simplify_best(lambda: pipeline.trials > allowance or self.budget.out_of_time())
        if send:
            new = [c.program for c in pipeline.archive.front() if c.program not in self._sent]
            self._sent.update(new)
            self._immigrants += filter(None, map(self._seeds.immigrant, new))
        if (length := pipeline.archive.best().description_length) < self._best_length - 1:
            self._best_length, self._best_since = length, self._generation
        is_rough = pipeline.relative_loss() > _ROUGH_LOSS and self._generation > _FLOAT32_PATIENCE
        self._main.share = _ROUGH_SHARE if is_rough else _MAIN_SHARE

    def has_converged(self) -> bool:
        waited = self._generation - self._best_since
        if waited < _PATIENCE + self._best_since // 4 or waited % _PATIENCE:
            return False
        loss = self.pipeline.relative_loss()
        is_at_limit = loss < _FLOAT32_LOSS and waited > _FLOAT32_PATIENCE + 2 * self._best_since
        if loss == 0 or is_at_limit:
            return self.pipeline.holds_on_all_rows()
        has_stood = waited >= max(_NOISE_PATIENCE, 3 * self._best_since)
        has_stood &= not waited % (4 * _PATIENCE)
        return has_stood and not self._spec.limits.seconds and self.pipeline.leaves_only_noise()

    def conclude(self) -> None:
        pipeline, is_late = self.pipeline, self.budget.out_of_time_to_simplify
        for slot in self._slots:
            if slot.is_running and (slot is self._main or not is_late()):
                pipeline.add_proposals(slot.worker.proposals(slot.number))
        if self._generation < _RATIONALS_AT:
            self._try_rationals()
        pipeline.review_noise(pipeline.evidence_per_row(pipeline.objective))
        least, most = _LAST_TRIALS
        allowance = pipeline.trials + min(least + _TRIALS_PER_GENERATION * self._generation, most)
        pipeline.simplify_front(lambda: pipeline.trials > allowance or is_late())
        pipeline.review_noise(pipeline.objective.evidence)
