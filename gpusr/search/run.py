"""The generation loop, for either strategy."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from gpusr.backends.base import Backend, Kernel
from gpusr.backends.choice import choose_backend
from gpusr.backends.cpu import thread_count
from gpusr.errors import InputError
from gpusr.evaluation.dataset import Dataset
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program
from gpusr.grammar import checked_seed
from gpusr.model.storage import Record
from gpusr.options import Options, is_plain
from gpusr.search.budget import Budget
from gpusr.search.exploration import Exploration
from gpusr.search.plain import PlainSearch
from gpusr.search.snapshot import SEARCH_VERSION, Snapshot, State, identity_of
from gpusr.streams import notify

MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Progress:
    generation: int
    evaluations: int
    seconds: float
    share_used: float
    best: Record
    """The most accurate model so far."""

    def row(self) -> dict[str, Any]:
        work = {"generation": self.generation, "evaluations": self.evaluations}
        errors = {"mse": self.best.rmse * self.best.rmse, "r2": self.best.r2}
        return {**work, "seconds": self.seconds, **errors, "size": len(self.best.program)}


class Strategy(Protocol):
    budget: Budget

    @staticmethod
    def kernels(data: Dataset, options: Options, backend: Backend) -> list[Kernel]:
        """All that it will launch, with the slowest to compile first."""

    def start_from(self, earlier: Sequence[str]) -> None:
        """Take in the user's guesses, and these formulas."""

    def generation(self, count: int) -> int:
        """Score up to `count` new programs, and return how many the time allowed."""

    def best(self) -> Record: ...

    def finds(self) -> list[Program]:
        """The front so far, over the user's columns."""

    def is_settled(self) -> bool:
        """Whether it has an exact fit, and little hope of a shorter one."""

    def state(self) -> State:
        """All that the next generation depends on."""

    def restore(self, state: State) -> None: ...

    def conclude(self) -> None:
        """Make the most of what it has found. No generation follows."""

    def results(self) -> tuple[list[Record], Record]:
        """The front, and the member of it that is the answer."""


class Search:
    def __init__(
        self,
        data: Dataset,
        options: Options,
        started: float,
        earlier: Snapshot | None = None,
        *,
        is_additional: bool = False,
    ) -> None:
        """The limits count the `earlier` work too, unless this search `is_additional`."""
        if data.X.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"there are {data.X.shape[1]:,} features, and the limit is {MAX_COLUMNS:,}: "
                "choose fewer columns"
            )
        self._data, self._options = data, options
        kind = PlainSearch if is_plain(options) else Exploration
        waiting_since = time.monotonic()
        self.backend = choose_backend(options.backend, options.n_jobs)
        kernels = kind.kernels(data, options, self.backend)
        self.backend.compile(kernels, thread_count(options.n_jobs), self._announce_compiling)
        self.compile_seconds = time.monotonic() - waiting_since
        """With starting the back end. It counts towards no limit and no reported time."""
        started += self.compile_seconds
        if earlier and is_additional and earlier.differences(data, options, any_seed=True):
            earlier = replace(earlier, history=[], state=None)
        self.history: list[dict[str, Any]] = [*earlier.history] if earlier else []
        done = self.history[-1] if self.history else {}
        self._evaluations = done.get("evaluations", 0)
        self._origin = started - done.get("seconds", 0)

        self._seed = checked_seed(options.random_state)
        if earlier and earlier.history:
            self._seed = earlier.seed
            options = replace(options, population_size=earlier.population_size)
        self._strategy: Strategy = kind(
            data,
            replace(options, random_state=self._seed),
            self.backend,
            started if is_additional else self._origin,
        )
        self._strategy.budget.evaluations += self._evaluations * is_additional
        self._may_be_over = self._take_up(earlier) and bool(self.history) and not is_additional
        self._is_concluded = False

    def _announce_compiling(self) -> None:
        if self._options.verbose:
            notify("Compiling the GPU's kernels, which later fits reuse. The clock starts after.")

    def _take_up(self, earlier: Snapshot | None) -> bool:
        """Whether it could restore the state, rather than start from the formulas."""
        if not (earlier and earlier.state and earlier.search_version == SEARCH_VERSION):
            self._strategy.start_from(earlier.formulas if earlier else [])
            return False
        try:
            self._strategy.restore(earlier.state)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the stored search is damaged ({error})") from None
        return True

    @property
    def population_size(self) -> int:
        return self._strategy.budget.population_size

    def generations(self) -> Iterator[Progress]:
        """Run to the end of the budget. The results are usable at any moment."""
        budget = self._strategy.budget
        while not (self._may_be_over and self._is_over()):
            left = budget.evaluations - self._evaluations
            count = int(min(budget.population_size, left)) if left > 0 else budget.population_size
            self._evaluations += self._strategy.generation(count)
            self._may_be_over = True
            progress = self._progress(len(self.history) + 1)
            self.history.append(progress.row())
            yield progress

    def _is_over(self) -> bool:
        budget = self._strategy.budget
        is_spent = self._evaluations >= budget.evaluations or budget.out_of_time()
        return is_spent or (budget.is_open_ended and self._strategy.is_settled())

    def _progress(self, generation: int) -> Progress:
        share = self._strategy.budget.share_used(self._evaluations)
        seconds, best = time.monotonic() - self._origin, self._strategy.best()
        return Progress(generation, self._evaluations, seconds, share, best)

    def snapshot(self, *, whole: bool) -> Snapshot:
        """A `whole` one can be taken only between generations. Another has just the formulas."""
        return Snapshot(
            identity=identity_of(self._data, self._options),
            seed=self._seed,
            population_size=self.population_size,
            history=[*self.history],
            formulas=[to_text(each, self._data.variables) for each in self._strategy.finds()],
            state=self._strategy.state() if whole else None,
        )

    def hurry(self) -> None:
        self._strategy.budget.hurry()

    def results(self) -> tuple[list[Record], Record]:
        """The front, and the member of it that is the answer. No generation may follow."""
        if not self._is_concluded:
            self._is_concluded = True
            self._strategy.conclude()
            if self.history:
                self.history[-1] = self._progress(len(self.history)).row()
        return self._strategy.results()
