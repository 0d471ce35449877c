"""The default search on the host. It refines what a worker's islands find, and follows the noise.

All of this is serial, so it is rationed: by generations and not by time, so that runs repeat.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.cluster import Cluster
from gpusr.data.copies import as_observations, without_copies
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative, uniform
from gpusr.data.variables import SearchProgram, ShiftedProgram, VariableMap
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.refine.loss_pipeline import LossPipeline
from gpusr.refine.noise_pipeline import NoisePipeline
from gpusr.refine.thresholds import step_arguments
from gpusr.search.budget import Budget
from gpusr.search.islands import rationals
from gpusr.search.islands.layout import child_bytes
from gpusr.search.islands.remote import worker_for
from gpusr.search.islands.run_rows import reweighted
from gpusr.search.islands.unit_turns import UnitTurns
from gpusr.search.islands.variable_choice import WIDE, ColumnChoice, as_variables
from gpusr.search.islands.worker import IslandWorker, Problem
from gpusr.search.probes import Prober
from gpusr.search.seeds import Seeds
from gpusr.search.snapshot import State
from gpusr.search.switches import best_switch, distinct_on, switching_candidates
from gpusr.spec.row_losses import Bernoulli, Poisson
from gpusr.spec.search_spec import SearchSpec

# Above this relative loss a fit is rough, once the search has had this many generations.
_ROUGH_LOSS, _ROUGH_AFTER = 0.1, 480
# The noise is first reviewed after this many generations, and then each time that they grow so.
_FIRST_REVIEW, _REVIEW_GROWTH = 64, 2.5
# Until then, a fit that is close to every row spends no time on the noise.
_CLOSE_UNTIL = 512
# The most that become variables, one at each review.
_SUBEXPRESSIONS = _STEPS = 3
# With no limit, a choice that leaves only noise ends the search once it has stood this long.
_NOISE_PATIENCE = 300
# Solving gives expanded formulas, so the restarts first get their chance to find a shorter one.
_RATIONALS_AT = 128
# Simplification is rationed in fitted formulas.
_TRIALS_PER_GENERATION = 0.1
_NEAR_EXACT, _NEAR_EXACT_TRIALS = 1e-6, 1000
_LAST_TRIALS = (200, 3000)
# After an exact fit, the generations that may pass without finding a shorter one.
_PATIENCE = 16
# A long one is more often a short one in disguise, so each node beyond so many adds generations.
_PLAIN_SIZE, _PATIENCE_PER_NODE = 20, 8
# The same for a fit that is as close as float32 can tell, as one to rounded data is.
# A formula with more nodes comes that close to any smooth law.
_FLOAT32_LOSS, _FLOAT32_PATIENCE, _FLOAT32_SIZE = 2.0**-21, 30 * _PATIENCE, 30
_CLASS_SIZE = 40


def _for_islands(spec: SearchSpec) -> SearchSpec:
    """Classes tell too little for a long formula to evolve. Only their linear model is long."""
    if spec.loss.by_row is not Bernoulli:
        return spec
    limit = min(spec.constraints.size_limit, _CLASS_SIZE)
    return replace(spec, constraints=replace(spec.constraints, size_limit=limit))


class IslandCoordinator:
    state_version = 3

    def __init__(
        self,
        data: Dataset,
        backend: Backend | Cluster,
        spec: SearchSpec,
        started: float,
        shared: tuple[Budget, VariableMap] | None = None,
    ) -> None:
        """If it is one of several searches, they have `shared` parts, and rows without copies."""
        self._spec, self._rng = spec, np.random.default_rng(spec.tuning.seed)
        weighted = data
        if not shared:
            weighted = (as_observations if spec.loss.by_row else without_copies)(
                data.weighted_rows()
            )
            variables, each = spec.variables(weighted), child_bytes(spec, len(weighted))
            variables.check(data, spec.tuning.dtype)
            shared = Budget.for_islands(spec, backend, len(weighted), started, each), variables
        self.budget, variables = shared
        self._variables = variables
        working = representative(weighted, self.budget.working_rows, self._rng)
        kind = LossPipeline if spec.loss.by_row else NoisePipeline
        self.pipeline: LossPipeline | NoisePipeline = kind(weighted, working, spec, variables)
        X, weights = variables.search_values(working.X), working.fitting_weights()
        self._rows = Dataset(X, self.pipeline.objective.data.y, weights, None)
        children = self.budget.children
        counts = working.y if spec.loss.by_row is Poisson else None
        prober = Prober.of(spec, variables.search_ranges, variables.search_columns)
        problem = Problem(
            _for_islands(spec), self._rows, variables.search_ranges, children, prober, counts
        )
        self._worker = worker_for(backend, problem, self.budget)
        self._seeds = Seeds(spec, data.variables, variables)
        self._sent: set[ShiftedProgram] = set()
        self._subexpressions: tuple[SearchProgram, ...] = ()
        self._origins: tuple[SearchProgram, ...] = ()
        self._steps: tuple[SearchProgram, ...] = ()
        self._turns = UnitTurns(working, self._rows.y, spec, variables)
        is_wide = len(variables) > WIDE and spec.tuning.uses("screening")
        self._columns = [] if is_wide else [*range(len(variables))]
        self._column_choice, self._screened_loss = ColumnChoice(X), 1.0
        self._generation, self._next_review, self._has_tried_rationals = 0, _FIRST_REVIEW, False
        self._best_length, self._best_since, self._loss = math.inf, 0, 1.0

    @property
    def _age(self) -> float:
        return self._generation * self.budget.pace

    def _start_worker(self, seed: int | None = None) -> None:
        self._seed = int(self._rng.integers(2**63)) if seed is None else seed
        noise = self.pipeline.objective.noise
        if reduction := self._turns.reduction:
            self._worker.start(noise, self._seed, reduction.groups + self._steps, reduction.factor)
        else:
            variables = as_variables(self._columns) + self._subexpressions + self._origins
            self._worker.start(noise, self._seed, variables + self._steps)

    def start_from(self, earlier: Sequence[str]) -> None:
        guesses = self._seeds.guesses(earlier)
        for guess in guesses:
            self.pipeline.add_guess(guess.formula)
        self.pipeline.add_forms(self._turns.products())
        self._choose_columns([guess.seed for guess in guesses])
        self._adopt_steps()
        self._start_worker()
        if self._turns.reduction:
            self._send_front()
        else:
            self._worker.receive([guess.seed for guess in guesses])

    def state(self) -> State:
        """The islands of remote workers stay there, and begin again from the front."""
        return {
            "random": self._rng.bit_generator.state,
            "progress": [self._generation, self._best_length, self._best_since, self._loss],
            "schedule": [self._next_review, self._has_tried_rationals],
            "sent": stored_programs(self._sent),
            "pipeline": self.pipeline.state(),
            "seed": self._seed,
            "columns": [self._columns, self._screened_loss],
            "subexpressions": stored_programs(self._subexpressions),
            "origins": stored_programs(self._origins),
            "steps": stored_programs(self._steps),
            "turns": self._turns.state(),
            "worker": self._worker.state() if isinstance(self._worker, IslandWorker) else None,
        }

    def restore(self, state: State) -> None:
        self.pipeline.restore(state["pipeline"])
        self._rng.bit_generator.state = state["random"]
        self._generation, self._best_length, self._best_since, self._loss = state["progress"]
        self._next_review, self._has_tried_rationals = state["schedule"]
        self._sent = set(restored_programs(state["sent"]))
        self._subexpressions = tuple(restored_programs(state["subexpressions"]))
        self._origins = tuple(restored_programs(state["origins"]))
        self._columns, self._screened_loss = state["columns"]
        self._steps = tuple(restored_programs(state["steps"]))
        self._turns.restore(state["turns"])
        self._start_worker(state["seed"])
        if state["worker"] and isinstance(self._worker, IslandWorker):
            self._worker.restore(state["worker"])
        else:
            self._sent = set()
            self._send_front()

    def generation(self, count: int) -> int:
        report = self._worker.advance(count, self._loss > _ROUGH_LOSS and self._age > _ROUGH_AFTER)
        self._generation += 1
        if report.proposals is not None:
            self.pipeline.add_proposals(report.proposals)
            self._review()
            if self._age >= self._next_review:
                self._reconsider(
                    with_noise=self._age > _CLOSE_UNTIL or not self.pipeline.is_close()
                )
        if self._turns.is_due(self._age) and self._loss and not self.budget.out_of_time():
            self._next_turn()
        if self._age >= _RATIONALS_AT:
            self._try_rationals()
        if self._seems_exact_by_weight():
            self._reconsider(with_noise=True)
        return report.evaluations

    def _next_turn(self) -> None:
        self._take_last_proposals()
        self.pipeline.add_proposals(self._turns.small_laws(self._weighted_rows()))
        self._review()
        if self._loss and self._turns.take_next(self._age, self.pipeline.archive.best().program):
            self._steps = ()
            self._adopt_steps()
            self._restart()

    def _weighted_rows(self) -> Dataset:
        """As the main islands see them."""
        pipeline = self.pipeline
        return reweighted(self._rows, pipeline.objective.noise.factors, pipeline.working_targets())

    def _seems_exact_by_weight(self) -> bool:
        """Whether the search is about to end on a fit that may meet only the largest targets."""
        return not self._loss and self._generation - self._best_since == _PATIENCE - 1

    def _reconsider(self, *, with_noise: bool) -> None:
        """With a new noise or variable, all islands start afresh: the main run from the front."""
        self._next_review = max(math.ceil(self._age * _REVIEW_GROWTH), _FIRST_REVIEW)
        if self.budget.out_of_time():
            return
        self._pursue(self.budget.out_of_time)
        if is_new := with_noise and self.pipeline.review_noise():
            self._best_length = math.inf
        front = (self._seeds.immigrant(each.program) for each in self.pipeline.archive.front())
        has_new_variables = (
            self._adopt_origins()
            | self._adopt_subexpression()
            | self._choose_columns(filter(None, front))
        )
        if self._adopt_steps() or is_new or (has_new_variables and not self._turns.reduction):
            self._take_last_proposals()
            self._restart()

    def _take_last_proposals(self) -> None:
        """The search may end before new islands have a front."""
        if isinstance(self._worker, IslandWorker):
            self.pipeline.add_proposals(self._worker.last_proposals())

    def _restart(self) -> None:
        self._start_worker()
        self._sent = set()
        self._review()

    def _pursue(self, must_stop: Callable[[], bool]) -> None:
        if self.pipeline.relative_loss() and self._spec.tuning.uses("pursuit"):
            self.pipeline.pursue(must_stop)
            self._review()

    def _choose_columns(self, in_use: Iterable[SearchProgram]) -> bool:
        """Screen a wide table against the best formula's residuals. True if the columns changed."""
        known, loss = self._columns, self.pipeline.relative_loss()
        if not known or (len(known) < len(self._variables) and loss):
            is_stuck, self._screened_loss = loss > self._screened_loss / 2, loss
            self._columns = self._column_choice.next_columns(
                known, self.pipeline.residuals(), [*in_use], is_stuck
            )
        return self._columns != known

    def _adopt_origins(self) -> bool:
        known, front = self._origins, [c.program for c in self.pipeline.archive.front()]
        if 0 < self.pipeline.relative_loss() < _ROUGH_LOSS and self._spec.tuning.uses("origins"):
            self._origins = self._seeds.origins(front)
        return self._origins != known

    def _adopt_subexpression(self) -> bool:
        """Make a variable of the front's commonest product, unless it is one. True if it did."""
        known, front = self._subexpressions, [c.program for c in self.pipeline.archive.front()]
        is_wanted = 0 < self.pipeline.relative_loss() < _ROUGH_LOSS and len(known) < _SUBEXPRESSIONS
        if is_wanted and self._spec.tuning.uses("subexpressions"):
            found = self._seeds.subexpression(front)
            if found and found not in known:
                self._subexpressions += (found,)
        return self._subexpressions != known

    def _adopt_steps(self) -> bool:
        """Make variables of the best formula's steps, and of one that its residuals show."""
        known, pipeline, spec = self._steps, self.pipeline, self._spec
        is_wanted = "step" in spec.constraints.operators and spec.tuning.uses("switches")
        if is_wanted and pipeline.relative_loss():
            reduction, best = self._turns.reduction, pipeline.archive.best().program
            steps = [*map(self._seeds.step, step_arguments(best))][:_STEPS]
            rows = self._weighted_rows()
            candidates = reduction.groups if reduction else as_variables(self._columns)
            outputs = pipeline.outputs()[rows.row_positions()]
            steps.append(best_switch(switching_candidates(candidates), rows, outputs))
            self._steps = distinct_on([*filter(None, steps)], known, self._rows.X)
        return self._steps != known

    def _try_rationals(self) -> None:
        """Test once whether the target, its square or its logarithm is a ratio of polynomials."""
        if self._has_tried_rationals or not self._spec.tuning.uses("rationals"):
            return
        self._has_tried_rationals = True
        sample = uniform(self._rows, rationals.ROWS, self._rng)
        chosen = self._variables.one_for_each_column(self._columns)
        X, forms = sample.X[:, chosen], [self._variables.search_variables[i] for i in chosen]
        for solve in rationals.solvers(X, sample.y, forms, self._spec.constraints.operators):
            is_wanted = self.pipeline.relative_loss() or self.pipeline.may_be_expanded()
            with suppress(ArithmeticError), np.errstate(all="ignore"):
                if is_wanted and not self.budget.out_of_time_to_simplify() and (forms := solve()):
                    for form in forms:
                        self.pipeline.add_expanded(form)
                    self._review()

    def _send_front(self) -> None:
        new = [c.program for c in self.pipeline.archive.front() if c.program not in self._sent]
        self._sent.update(new)
        immigrant = self._turns.immigrant if self._turns.reduction else self._seeds.immigrant
        self._worker.receive([*filter(None, map(immigrant, new))])

    def _trials(self, generations: int) -> float:
        is_near_exact = self.pipeline.relative_loss() < _NEAR_EXACT
        return _TRIALS_PER_GENERATION * generations + _NEAR_EXACT_TRIALS * is_near_exact

    def _review(self) -> None:
        """Simplify new candidates, and send the main run the members of the front that it lacks."""
        pipeline = self.pipeline
        allowance = self._trials(self._generation - _FIRST_REVIEW)
        pipeline.simplify_best(lambda: pipeline.trials >= allowance or self.budget.out_of_time())
        self._send_front()
        if (length := pipeline.archive.best().description_length) < self._best_length - 1:
            self._best_length, self._best_since = length, self._generation
        self._loss = pipeline.relative_loss()

    def has_converged(self) -> bool:
        if self._turns.leaves_nothing_to_search:
            return True
        waited = self._generation - self._best_since
        if waited < _PATIENCE + self._best_since // 4 or waited % _PATIENCE:
            return False
        size = self.pipeline.archive.best().size
        if waited * self.budget.pace < _PATIENCE_PER_NODE * (size - _PLAIN_SIZE):
            return False
        loss = self.pipeline.relative_loss()
        is_at_limit = loss < _FLOAT32_LOSS and waited > _FLOAT32_PATIENCE + 2 * self._best_since
        if loss == 0 or (is_at_limit and size <= _FLOAT32_SIZE):
            return self.pipeline.holds_on_all_rows()
        has_stood = waited >= max(_NOISE_PATIENCE / self.budget.pace, 3 * self._best_since)
        has_stood &= not waited % (_PATIENCE * math.ceil(4 / self.budget.pace))
        return has_stood and not self._spec.limits.seconds and self.pipeline.leaves_only_noise()

    def conclude(self) -> None:
        pipeline, is_late = self.pipeline, self.budget.out_of_time_to_simplify
        pipeline.add_proposals(self._worker.last_proposals())
        if pipeline.relative_loss() < _NEAR_EXACT:
            # An exact form would spare the reviews.
            allowance = pipeline.trials + _LAST_TRIALS[0]
            pipeline.simplify_best(lambda: pipeline.trials > allowance or is_late())
        self._try_rationals()
        if self._age < _FIRST_REVIEW:
            self._pursue(is_late)
        pipeline.review_noise(pipeline.evidence_per_row(pipeline.objective))
        least, most = _LAST_TRIALS
        allowance = pipeline.trials + min(least + self._trials(self._generation), most)
        pipeline.simplify_front(lambda: pipeline.trials > allowance or is_late())
        pipeline.review_noise(pipeline.objective.evidence)
