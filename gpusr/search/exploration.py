"""The default search. Scouts start afresh in each view on a few rows, and feed one long run."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpusr.backends.base import Backend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.regression import Terms
from gpusr.expression.program import Program
from gpusr.grammar import Grammar, checked_seed
from gpusr.model.storage import Record
from gpusr.options import Options, operators_of, size_limit
from gpusr.search.budget import Budget
from gpusr.search.expedition import Expedition
from gpusr.search.finish import Finish
from gpusr.search.ingredients import knob, uses
from gpusr.search.islands import ISLAND_CHILDREN, Islands
from gpusr.search.sampling import representative, uniform
from gpusr.search.variables import Variables
from gpusr.search.views import InverseView, ProductView, SquareView, View

# Each scout's share of the work, beside 1 for the long run.
_SCOUTS = {
    ProductView: ("products", knob("PRODUCT", 0.8)),
    View: ("restarts", knob("DIRECT", 0.6)),
    InverseView: ("transforms", knob("INVERSE", 0.2)),
    SquareView: ("transforms", knob("SQUARE", 0.2)),
}
_SCOUT_ROWS = knob("ROWS", 64)
_SCOUT_SIZES = (knob("LOW", 16), knob("HIGH", 36))
_PATIENCE = knob("PATIENCE", 15)
# What a child costs besides its rows, in rows.
_OVERHEAD_ROWS = 64
# After an exact fit, the generations that may pass without finding a shorter one.
_SETTLING = 16


@dataclass
class _Track:
    """One expedition after another, in one view."""

    view: type[View]
    share: float
    expedition: Expedition | None = None
    starts: int = 0
    work: float = 0.0


class Exploration:
    def __init__(
        self, data: Dataset, options: Options, backend: Backend, started: float
    ) -> None:
        self._options, self._backend = options, backend
        self._operators = operators = operators_of(options)
        self._rng = np.random.default_rng(checked_seed(options.random_state))
        weighted = data.weighted_rows()
        variables = Variables(weighted, options)
        variables.features(data)
        self.budget = Budget.for_exploration(options, backend, len(weighted), started)
        working = representative(weighted, self.budget.working_rows, self._rng)
        self._finish = Finish(weighted, working, options, variables)
        self._rows = replace(working, X=variables.values(working.X))
        self._grammar = Grammar(backend, operators, len(variables))
        ranges = variables.ranges
        self._ranges = None if ranges is None else backend.upload(np.ascontiguousarray(ranges))
        self._long_run = _Track(View, 1.0)
        self._tracks = [self._long_run] + [
            _Track(view, share)
            for view, (ingredient, share) in _SCOUTS.items()
            if uses(ingredient)
            and view.suits(working.y, operators)
            and (view is View or options.scaling != "none")
        ]
        self._sent: set[Program] = set()
        self._immigrants: list[Program] = []
        self._generation, self._work = 0, 0.0
        self._best_nats, self._best_since = math.inf, 0
        self._best = self._finish.most_accurate()

    def best(self) -> Record:
        return self._best

    def generation(self, count: int) -> int:
        track = min(self._tracks, key=lambda track: track.work)
        expedition = track.expedition = track.expedition or self._start(track)
        is_long_run = track is self._long_run
        fitted = expedition.advance(count, self.budget, self._immigrants if is_long_run else ())
        work = fitted * (expedition.rows + _OVERHEAD_ROWS) * (1.5 if is_long_run else 1)
        track.work += work / track.share
        self._work += work
        self._generation += 1
        if is_long_run:
            self._immigrants = []
        is_over = expedition.is_over and not is_long_run
        is_due = track.starts == 1 and expedition.age in (1, 4) or (is_long_run and expedition.age % 32 == 0)
        if is_over or is_due or expedition.has_news:
            self._harvest(expedition)
            self._polish()
        if is_over:
            track.expedition = None
        return fitted

    def _start(self, track: _Track) -> Expedition:
        options, rng = self._options, self._rng
        limit, sample, relative_below = size_limit(options), self._rows, math.inf
        if track is not self._long_run:
            limit = min(limit, int(rng.integers(*_SCOUT_SIZES)))
            rows = _SCOUT_ROWS * int(rng.choice([1, 1, 2]))
            sample = uniform(sample, rows, rng) if uses("subsamples") else sample
            relative_below = float(rng.choice([1, 4, math.inf]))
        is_direct = track.view is View
        view = track.view(sample, options.fit_intercept or not is_direct, relative_below)
        terms = self._terms(view.model, limit)
        regression = view.regression(self._backend, options.dtype, terms)
        children, seed = self.budget.population_size, int(rng.integers(2**63))
        islands = Islands(regression, self._grammar, terms, children, seed, self._ranges)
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
        return Terms(model, 2 if can_weigh_terms else limit, limit)

    def _harvest(self, expedition: Expedition) -> None:
        self._finish.take(*expedition.harvest())
        if expedition is not self._long_run.expedition:
            self._immigrants += self._finish.immigrants(self._sent)

    def _polish(self) -> None:
        finish = self._finish
        allowance = 100 + self._work * knob("POLISH", 1e-5)
        if finish.relative_error() < 1e-6:
            allowance += 1000
        finish.polish(lambda: finish.trials > allowance or self.budget.out_of_time())
        self._best = finish.most_accurate()
        if finish.best().nats < self._best_nats - 1:
            self._best_nats, self._best_since = finish.best().nats, self._generation

    def is_settled(self) -> bool:
        waited = self._generation - self._best_since
        if waited < _SETTLING + self._best_since // 4 or waited % _SETTLING:
            return False
        error = self._finish.relative_error()
        blurred = error < 4 * np.finfo(np.float32).eps and waited > 30 * _SETTLING + 2 * self._best_since
        return bool(error == 0 or blurred) and self._finish.holds_on_all_rows()

    def conclude(self) -> None:
        finish, budget = self._finish, self.budget
        for track in self._tracks:
            if track.expedition and (track is self._long_run or not budget.is_overdue()):
                finish.take(*track.expedition.harvest())
        allowance = finish.trials + 200 + min(self._work * 1e-5, 3000)
        finish.polish_front(lambda: finish.trials > allowance or budget.is_overdue())
        self._best = finish.most_accurate()

    def results(self) -> tuple[list[Record], Record]:
        return self._finish.settle(self.budget.is_past_deadline)
