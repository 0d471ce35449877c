"""A `Task` runs one regression's search: it refines what a worker finds, and follows the noise.

All of this is serial, so it is rationed: by generations and not by time, so that runs repeat.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.backends.cpu import CpuBackend
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, whole_groups
from gpusr.expression.formula import Formula
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.residuals import evidence_per_row
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Basis, Occasion, as_variables
from gpusr.search.advisers.interactions import Interactions
from gpusr.search.advisers.named_curves import NamedCurves
from gpusr.search.advisers.pursuit import Pursuit
from gpusr.search.advisers.rationals import Rationals
from gpusr.search.advisers.screening import Screening
from gpusr.search.advisers.switches import Thresholds
from gpusr.search.advisers.units import UnitTurns
from gpusr.search.budget import Budget
from gpusr.search.guesses import read_guesses
from gpusr.search.islands.problem import problem_for
from gpusr.search.islands.remote import RemoteWorkers
from gpusr.search.islands.worker import IslandWorker
from gpusr.search.snapshot import State
from gpusr.search.starts import StartWorker

# Each adviser changes the basis that those before it have made.
_ADVISERS: tuple[type[Adviser], ...] = (
    NamedCurves,
    Interactions,
    Pursuit,
    Screening,
    Rationals,
    UnitTurns,
    Thresholds,
)

# Above this relative loss a fit is rough, once the search has had this many generations.
_ROUGH_LOSS, _ROUGH_AFTER = 0.1, 480
# The noise is first reviewed after this many generations, and then each time that they grow so.
_FIRST_REVIEW, _REVIEW_GROWTH = 64, 2.5
# Until this age, a fit that is close to every row spends no time on the noise.
_CLOSE_UNTIL = 512
# With no limit, a choice that leaves only noise ends the search once it has stood this long.
_NOISE_PATIENCE = 300
# Simplification may fit so many formulas in each generation, and from so many to so many at last.
_TRIALS_PER_GENERATION, _LEAST_LAST_TRIALS, _MOST_LAST_TRIALS = 0.1, 200, 3000
# Below this relative loss, simplification may fit so many more.
_NEAR_EXACT, _NEAR_EXACT_TRIALS = 1e-6, 1000
# After an exact fit, the search goes on for so many generations, and for 8 more for each node above
# 20, since a shorter form is then likely.
_PATIENCE, _PLAIN_SIZE, _PATIENCE_PER_NODE = 16, 20, 8
# A short fit that is as close as float32 can tell, as one to rounded data is, waits longer.
_FLOAT32_LOSS, _FLOAT32_PATIENCE, _FLOAT32_SIZE = 2.0**-21, 30 * _PATIENCE, 30


class Task:
    def __init__(
        self,
        data: Dataset,
        structure: Structure,
        backend: Backend | Cluster,
        budget: Budget,
        seed: int,
    ) -> None:
        self._structure, self._spec, self._budget = structure, structure.spec, budget
        self._rng = np.random.default_rng(seed)
        sample = whole_groups if structure.has_groups else representative
        working = sample(data, budget.working_rows, self._rng)
        self.pipeline = Pipeline(data, working, structure, budget.out_of_time_to_simplify)
        X, weights = structure.variables.search_values(working.X), working.fitting_weights()
        rows = Dataset(X, self.pipeline.likelihood.data.y, weights, None, groups=working.groups)
        self._worker, self._seen_rows = self._new_worker(backend, rows)
        kinds = (kind for kind in _ADVISERS if self._spec.tuning.uses(kind.ingredient))
        local = CpuBackend(self._spec.tuning.threads) if isinstance(backend, Cluster) else backend
        self._advisers = [
            kind(self.pipeline, rows, local) for kind in kinds if kind.suits(structure)
        ]
        self._sent: set[Formula] = set()
        self._generation, self._next_review = 0, _FIRST_REVIEW
        self._best_length, self._best_since, self._loss = math.inf, 0, 1.0

    def _new_worker(
        self, backend: Backend | Cluster, rows: Dataset
    ) -> tuple[IslandWorker | RemoteWorkers | StartWorker, np.ndarray]:
        """Return the worker, and which of the working rows it sees."""
        structure, budget, working = self._structure, self._budget, self.pipeline.working
        if not structure.arities:
            assert not isinstance(backend, Cluster)
            rows = replace(working, y=rows.y)
            return StartWorker(backend, structure, rows, self._rng), np.arange(len(rows))
        problem, seen = problem_for(structure, rows, working.y, budget.children, self._rng)
        if isinstance(backend, Cluster):
            return RemoteWorkers(backend, problem, budget), seen
        return IslandWorker(backend, problem, budget.out_of_time), seen

    @property
    def _age(self) -> float:
        return self._generation * self._budget.pace

    def _basis_from(self, due: Sequence[Adviser]) -> Basis:
        basis = Basis(as_variables(range(len(self._structure.variables))))
        for adviser in self._advisers:
            basis = adviser.basis(basis, adviser in due)
        return basis

    def _start_worker(self, basis: Basis, seed: int | None = None) -> None:
        self._basis = basis
        self._seed = int(self._rng.integers(2**63)) if seed is None else seed
        noise = self.pipeline.likelihood.noise.of_rows(self._seen_rows)
        self._worker.start(noise, self._seed, basis.variables, basis.factor)

    def start_from(self, earlier: Sequence[str]) -> None:
        """Take in the user's starts and guesses, and the formulas of an earlier search."""
        pipeline, structure = self.pipeline, self._structure
        columns = pipeline.data.variables
        guesses = [*read_guesses(self._spec, columns, structure.variables, earlier, structure)]
        for formula in [*structure.starts(), *(structure.from_user(g.formula) for g in guesses)]:
            pipeline.add([formula], closely=not structure.arities)
        due = [adviser for adviser in self._advisers if adviser.is_due(Occasion.START, 0)]
        for adviser in due:
            adviser.offer_formulas(self._budget.out_of_time)
        self._start_worker(self._basis_from(due))
        if self._basis.factor or self._spec.form.template:
            self._send_front()
        else:
            self._worker.receive([guess.seed for guess in guesses])

    def release(self) -> None:
        """Free the worker's memory for a successor. The task can still conclude."""
        vars(self).pop("_worker", None)

    def state(self) -> State:
        """Return the state. Remote islands are left out, and begin again from the front."""
        return {
            "random": self._rng.bit_generator.state,
            "progress": [self._generation, self._next_review, self._seed],
            "best": [self._best_length, self._best_since, self._loss],
            "sent": [formula.stored() for formula in self._sent],
            "pipeline": self.pipeline.state(),
            "advisers": [adviser.state() for adviser in self._advisers],
            "worker": None if isinstance(self._worker, RemoteWorkers) else self._worker.state(),
        }

    def restore(self, state: State) -> None:
        self.pipeline.restore(state["pipeline"])
        self._rng.bit_generator.state = state["random"]
        self._generation, self._next_review, seed = state["progress"]
        self._best_length, self._best_since, self._loss = state["best"]
        for adviser, adviser_state in zip(self._advisers, state["advisers"], strict=True):
            adviser.restore(adviser_state)
        self._start_worker(self._basis_from(()), seed)
        if state["worker"] and not isinstance(self._worker, RemoteWorkers):
            self._worker.restore(state["worker"])
            self._sent = {*map(Formula.restored, state["sent"])}
        else:
            self._send_front()

    def generation(self, count: int) -> int:
        report = self._worker.advance(count, self._loss > _ROUGH_LOSS and self._age > _ROUGH_AFTER)
        self._generation += 1
        if report.proposals is not None:
            self.pipeline.add_proposals(report.proposals)
            self._simplify()
            if self._age >= self._next_review:
                self._review(with_noise=self._age > _CLOSE_UNTIL or not self.pipeline.is_close())
        self._consult(Occasion.GENERATION)
        if not self._loss and self._generation - self._best_since == _PATIENCE - 1:
            # The search is about to end on a fit that may meet only the largest targets.
            self._review(with_noise=True)
        return report.evaluations

    def _review(self, *, with_noise: bool) -> None:
        self._next_review = max(math.ceil(self._age * _REVIEW_GROWTH), _FIRST_REVIEW)
        self._consult(Occasion.REVIEW, with_noise)

    def _consult(self, occasion: Occasion, with_noise: bool = False) -> None:
        """Ask the advisers that are due. With a new noise or basis, all islands start afresh."""
        due = [adviser for adviser in self._advisers if adviser.is_due(occasion, self._age)]
        if not (due or with_noise) or self._budget.out_of_time():
            return
        for adviser in due:
            if adviser.offer_formulas(self._budget.out_of_time):
                self._simplify()
        has_new_noise = with_noise and self.pipeline.review_noise()
        if has_new_noise:
            self._best_length = math.inf
        basis = self._basis_from(due)
        if basis != self._basis or has_new_noise:
            if not isinstance(self._worker, RemoteWorkers):
                # The search may end before the new islands have a front.
                self.pipeline.add_proposals(self._worker.last_proposals())
            self._start_worker(basis)
            self._sent = set()
            self._simplify()

    def _send_front(self) -> None:
        front = (c.formula for c in self.pipeline.archive.front() if c.loss < math.inf)
        new = [formula for formula in front if formula not in self._sent]
        self._sent.update(new)
        programs = (self._structure.to_search(formula, self._basis.meanings) for formula in new)
        if hasattr(self, "_worker"):
            self._worker.receive([*filter(None, programs)])

    def _trials(self, generations: int) -> float:
        is_near_exact = self.pipeline.archive.relative_loss() < _NEAR_EXACT
        return _TRIALS_PER_GENERATION * generations + (_NEAR_EXACT_TRIALS if is_near_exact else 0)

    def _stop_after(self, allowance: float, is_late: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: self.pipeline.trials >= allowance or is_late()

    def _simplify(self) -> None:
        """Simplify new candidates, and send the main islands the members of the front they lack."""
        pipeline, allowance = self.pipeline, self._trials(self._generation - _FIRST_REVIEW)
        pipeline.simplify_best(self._stop_after(allowance, self._budget.out_of_time))
        self._send_front()
        length = pipeline.archive.best().description_length
        if length < self._best_length - 1:
            self._best_length, self._best_since = length, self._generation
        self._loss = pipeline.archive.relative_loss()

    def has_converged(self) -> bool:
        """Return whether a fit is exact or leaves only noise, with little hope of a better one."""
        if isinstance(self._worker, StartWorker):
            return self._worker.has_converged()
        if any(adviser.leaves_nothing_to_search for adviser in self._advisers):
            return True
        waited, pace = self._generation - self._best_since, self._budget.pace
        if waited < _PATIENCE + self._best_since // 4 or waited % _PATIENCE:
            return False
        best, loss = self.pipeline.archive.best(), self.pipeline.archive.relative_loss()
        # The nodes of the user's template have no shorter form.
        size = sum(map(len, best.formula.trees)) if self._spec.form.template else best.size
        if waited * pace < _PATIENCE_PER_NODE * (size - _PLAIN_SIZE) or loss == math.inf:
            return False
        is_at_limit = loss < _FLOAT32_LOSS and waited > _FLOAT32_PATIENCE + 2 * self._best_since
        if loss == 0 or (is_at_limit and size <= _FLOAT32_SIZE):
            return self.pipeline.holds_on_all_rows()
        has_stood = waited >= max(_NOISE_PATIENCE / pace, 3 * self._best_since)
        has_stood &= not waited % (_PATIENCE * math.ceil(4 / pace))
        return has_stood and not self._spec.limits.seconds and self.pipeline.leaves_only_noise()

    def conclude(self) -> None:
        """Hand the pipeline whatever it still lacks. No generation follows."""
        pipeline, is_late = self.pipeline, self._budget.out_of_time_to_simplify
        if self._structure.has_groups:
            # Fitting the last proposals may take all the time that is left.
            allowance = pipeline.trials + _LEAST_LAST_TRIALS / 4
            pipeline.simplify_best(self._stop_after(allowance, is_late))
        if hasattr(self, "_worker"):
            pipeline.add_proposals(self._worker.last_proposals())
        if self._spec.form.template and pipeline.archive.best().loss < math.inf:
            pipeline.fit_closely(pipeline.archive.best().formula)
        # The reviews may take the time that is left, and an exact form would spare them.
        pipeline.simplify_best(self._stop_after(pipeline.trials + _LEAST_LAST_TRIALS, is_late))
        self._last_advice()
        if pipeline.review_noise(evidence_per_row(pipeline.archive, pipeline.likelihood)):
            self._last_advice()
        pipeline.review_dependence()
        allowance = min(_LEAST_LAST_TRIALS + self._trials(self._generation), _MOST_LAST_TRIALS)
        pipeline.simplify_front(self._stop_after(pipeline.trials + allowance, is_late))
        pipeline.review_noise(pipeline.likelihood.evidence)
        pipeline.review_levels()

    def _last_advice(self) -> None:
        for adviser in self._advisers:
            is_due = adviser.is_due(Occasion.END, self._age)
            is_due &= not (adviser.uses_the_backend and self._budget.out_of_time())
            if is_due and adviser.offer_formulas(self._budget.out_of_time_to_simplify):
                self._simplify()
