"""The default search. Scouts start afresh in each view on a few rows, and feed one long run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpusr.backends.base import Backend, Kernel
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.regression import Regression, Terms
from gpusr.evaluation.scratch import Scratch
from gpusr.expression.algebra import power, times
from gpusr.expression.program import Program
from gpusr.grammar import Grammar, checked_seed
from gpusr.model.storage import Record
from gpusr.options import Options, size_limit
from gpusr.rules import Rules
from gpusr.search import rationals
from gpusr.search.budget import Budget
from gpusr.search.expedition import Expedition
from gpusr.search.finish import Finish
from gpusr.search.guesses import Guesses
from gpusr.search.ingredients import uses
from gpusr.search.islands import ISLAND_CHILDREN, Islands, island_bytes
from gpusr.search.sampling import representative, uniform, without_copies
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State, restored_programs, stored_programs
from gpusr.search.variables import Variables
from gpusr.search.views import InverseView, ProductView, SquareView, View

# Each kind of scout's ingredient, and its share of the work beside the long run's.
_SCOUTS = {
    ProductView: ("products", 0.8),
    View: ("restarts", 0.6),
    InverseView: ("transforms", 0.2),
    SquareView: ("transforms", 0.2),
}
_LONG_RUN_SHARE = 0.67
# Above this relative error a scout's few rows tell little, so the long run counts for more.
_ROUGH_ERROR, _ROUGH_SHARE = 0.1, 1.5
# Each scout draws its rows, its size limit, and the size of target from which errors are relative.
_SCOUT_ROWS = (64, 64, 128)
_SCOUT_SIZES = (16, 36)
_RELATIVE_ABOVE = (1, 4, math.inf)
_PATIENCE = 15
_MIGRATION = 1 / ISLAND_CHILDREN
# What a child costs besides its rows, in rows.
_OVERHEAD_ROWS = 64
# A track's first expedition reports at these ages, so that easy laws are found at once.
_FIRST_REPORTS, _LONG_RUN_REPORTS = (1, 4), 32
# Solving gives expanded formulas, so the scouts first get their chance to find a shorter one.
_RATIONALS_AT = 256
# Polishing is rationed in fitted formulas, not in time, so that runs repeat.
_FIRST_TRIALS, _TRIALS_PER_GENERATION = 100, 2
_NEAR_EXACT, _NEAR_EXACT_TRIALS = 1e-6, 1000
_LAST_TRIALS = (200, 3000)
# After an exact fit, the generations that may pass without finding a shorter one.
_SETTLING = 16
# The same for a fit that is as close as float32 can tell, as one to rounded data is.
_BLURRED_ERROR, _BLURRED_SETTLING = 2.0**-21, 30 * _SETTLING


@dataclass
class _Track:
    """One expedition after another, in one view."""

    view: type[View]
    share: float
    slices: Slices
    expedition: Expedition | None = None
    starts: int = 0
    work: float = 0.0
    origin: Any = None
    """The state of the random numbers from which its expedition was set up."""


class Exploration:
    def __init__(self, data: Dataset, options: Options, backend: Backend, started: float) -> None:
        self._options, self._backend = options, backend
        rules = Rules.of(options)
        self._operators = operators = rules.operators
        self._rng = np.random.default_rng(checked_seed(options.random_state))
        weighted = without_copies(data.weighted_rows())
        self._variables = variables = Variables(weighted, options)
        variables.features(data)  # For its checks.
        self.budget = Budget.for_exploration(options, backend, len(weighted), started)
        working = representative(weighted, self.budget.working_rows, self._rng)
        self._finish = Finish(weighted, working, options, variables)
        self._rows = replace(working, X=variables.values(working.X))
        self._grammar = Grammar(backend, rules, len(variables))
        ranges = variables.ranges
        self._ranges = None if ranges is None else backend.upload(np.ascontiguousarray(ranges))
        self._long_run = _Track(View, _LONG_RUN_SHARE, Slices(self.budget.out_of_time))
        self._tracks = [self._long_run] + [
            _Track(view, share, Slices(self.budget.out_of_time))
            for view, (ingredient, share) in _SCOUTS.items()
            if uses(ingredient)
            and view.suits(working.y, operators)
            and (view is View or options.scaling != "none")
        ]
        self._scratch = self._plan_memory(self.kernels(data, options, backend))
        self._guesses = Guesses(options, data.variables, variables)
        self._sent: set[Program] = set()
        self._immigrants: list[Program] = []
        self._generation = 0
        self._best_nats, self._best_since = math.inf, 0
        self._best = self._finish.most_accurate()

    @staticmethod
    def kernels(data: Dataset, options: Options, backend: Backend) -> list[Kernel]:
        fitting = Regression.kernels(backend, data.X.shape[1], np.dtype(options.dtype))
        others = ("vary", "claim", "compete", "admit", "find_champions")
        return [*fitting, *((name, None) for name in others)]

    def _plan_memory(self, kernels: Sequence[Kernel]) -> Scratch:
        """Refuse a search that cannot fit, and size its working memory from what is left."""
        backend, dtype = self._backend, np.dtype(self._options.dtype)
        children, limit = self.budget.population_size, size_limit(self._options)
        scouts = (len(self._tracks) - 1) * island_bytes(children, min(limit, _SCOUT_SIZES[1]))
        planned = island_bytes(children, limit) + scouts + self._rows.X.size * dtype.itemsize
        backend.require(planned, "lower population_size or max_size", kernels)
        return Scratch(backend, dtype, planned + backend.launch_bytes(kernels))

    def start_from(self, earlier: Sequence[str]) -> None:
        for guess in self._guesses.read(earlier):
            self._finish.take_guess(guess.formula)
            self._immigrants.append(guess.seed)
        self._best = self._finish.most_accurate()

    def best(self) -> Record:
        return self._best

    def finds(self) -> list[Program]:
        return self._finish.finds()

    def state(self) -> State:
        return {
            "random": self._rng.bit_generator.state,
            "progress": [self._generation, self._best_nats, self._best_since],
            "sent": stored_programs(self._sent),
            "immigrants": stored_programs(self._immigrants),
            "finish": self._finish.state(),
            "tracks": [
                {
                    "counts": [track.share, track.starts, track.work],
                    "origin": track.origin,
                    "expedition": track.expedition and track.expedition.state(),
                }
                for track in self._tracks
            ],
        }

    def restore(self, state: State) -> None:
        for track, stored in zip(self._tracks, state["tracks"], strict=True):
            if stored["expedition"]:
                self._rng.bit_generator.state = stored["origin"]
                track.expedition = self._start(track)
                track.expedition.restore(stored["expedition"])
            track.share, track.starts, track.work = stored["counts"]
        self._rng.bit_generator.state = state["random"]
        self._generation, self._best_nats, self._best_since = state["progress"]
        self._sent = set(restored_programs(state["sent"]))
        self._immigrants = restored_programs(state["immigrants"])
        self._finish.restore(state["finish"])
        self._best = self._finish.most_accurate()

    def generation(self, count: int) -> int:
        track = min(self._tracks, key=lambda track: track.work)
        expedition = track.expedition = track.expedition or self._start(track)
        is_long_run, immigrants = track is self._long_run, []
        if is_long_run:
            immigrants, self._immigrants = self._immigrants[:count], self._immigrants[count:]
        fitted = expedition.advance(count, track.slices, immigrants)
        track.work += fitted * (expedition.rows + _OVERHEAD_ROWS) / track.share
        self._generation += 1
        is_over = expedition.is_over and not is_long_run
        is_due = track.starts == 1 and expedition.age in _FIRST_REPORTS
        is_due |= is_long_run and expedition.age % _LONG_RUN_REPORTS == 0
        if is_over or is_due or expedition.has_news:
            self._finish.take(*expedition.harvest())
            self._review(send=not is_long_run)
        if is_over:
            track.expedition = None
        if self._generation == _RATIONALS_AT and uses("rationals"):
            self._try_rationals()
        return fitted

    def _start(self, track: _Track) -> Expedition:
        options, rng = self._options, self._rng
        track.origin = rng.bit_generator.state
        limit, sample, relative_above = size_limit(options), self._rows, math.inf
        if track is not self._long_run:
            limit = min(limit, int(rng.integers(*_SCOUT_SIZES)))
            rows = int(rng.choice(_SCOUT_ROWS))
            sample = uniform(sample, rows, rng) if uses("subsamples") else sample
            relative_above = float(rng.choice(_RELATIVE_ABOVE))
        view = track.view(sample, options.fit_intercept or track.view is not View, relative_above)
        terms = self._terms(view.model, limit)
        alphabet = self._grammar.alphabet
        regression = view.regression(self._backend, options.dtype, terms, alphabet, self._scratch)
        children, seed = self.budget.population_size, int(rng.integers(2**63))
        migration = _MIGRATION * (track is self._long_run)
        islands = Islands(regression, self._grammar, terms, children, seed, self._ranges, migration)
        track.starts += 1
        patience = _PATIENCE * max(ISLAND_CHILDREN / children, 1)
        return Expedition(view, terms, islands, len(sample), patience)

    def _terms(self, model: str, limit: int) -> Terms:
        scaling = self._options.scaling
        if scaling == "none":
            return Terms("whole_program", 0, limit)
        if model == "product_of_powers" or scaling == "multiple":
            return Terms(model, 0, limit)
        can_weigh_terms = uses("terms") and any(name in self._operators for name in ("mul", "div"))
        # A coefficient and its operator are two nodes.
        return Terms(model, 2 if can_weigh_terms else limit, limit)

    def _try_rationals(self) -> None:
        """For y, and for its square."""
        sample = uniform(self._rows, rationals.ROWS, self._rng)
        unit = float(sample.y[np.abs(sample.y).argmax()])
        for degree in (1, 2) if SquareView.suits(sample.y, self._operators) else (1,):
            if self._finish.relative_error() and not self.budget.is_overdue():
                with suppress(ArithmeticError), np.errstate(all="ignore"):
                    target, forms = (sample.y / unit) ** degree, self._variables.to_finished
                    if ratio := rationals.ratio_of_polynomials(sample.X, target, forms):
                        self._finish.take_form(times(power(ratio, 1 / degree), unit))
                        self._review(send=True)

    def _review(self, send: bool) -> None:
        """After the finish has taken in formulas. The long run is sent those that it lacks."""
        finish = self._finish
        allowance = _FIRST_TRIALS + _TRIALS_PER_GENERATION * self._generation
        allowance += _NEAR_EXACT_TRIALS * (finish.relative_error() < _NEAR_EXACT)
        finish.polish(lambda: finish.trials > allowance or self.budget.out_of_time())
        if send:
            self._immigrants += finish.immigrants(self._sent)
        self._best = finish.most_accurate()
        if finish.best().nats < self._best_nats - 1:
            self._best_nats, self._best_since = finish.best().nats, self._generation
        is_rough = finish.relative_error() > _ROUGH_ERROR and self._generation > _BLURRED_SETTLING
        self._long_run.share = _ROUGH_SHARE if is_rough else _LONG_RUN_SHARE

    def is_settled(self) -> bool:
        waited = self._generation - self._best_since
        if waited < _SETTLING + self._best_since // 4 or waited % _SETTLING:
            return False
        error = self._finish.relative_error()
        blurred = error < _BLURRED_ERROR and waited > _BLURRED_SETTLING + 2 * self._best_since
        return (error == 0 or blurred) and self._finish.holds_on_all_rows()

    def conclude(self) -> None:
        finish, budget = self._finish, self.budget
        for track in self._tracks:
            if track.expedition and (track is self._long_run or not budget.is_overdue()):
                finish.take(*track.expedition.harvest())
        if self._generation < _RATIONALS_AT and uses("rationals"):
            self._try_rationals()
        least, most = _LAST_TRIALS
        allowance = finish.trials + min(least + _TRIALS_PER_GENERATION * self._generation, most)
        finish.polish_front(lambda: finish.trials > allowance or budget.is_overdue())
        self._best = finish.most_accurate()

    def results(self) -> tuple[list[Record], Record]:
        return self._finish.settle(self.budget.is_past_deadline)
