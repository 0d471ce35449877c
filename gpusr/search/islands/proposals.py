"""Choose which of the islands' programs go to the host, and when. Refining is serial, so few go."""

import math
from collections.abc import Iterator

import numpy as np

from gpusr.data.variables import SearchProgram
from gpusr.expression.program import joined, substituted
from gpusr.expression.reference import Floats
from gpusr.refine.pipeline import Proposal
from gpusr.search.islands.layout import Layout
from gpusr.search.islands.population import Islands
from gpusr.search.islands.run_rows import RESTART_ROWS, SMALL_ROWS
from gpusr.search.islands.targets import Target
from gpusr.search.snapshot import State
from gpusr.search.transforms import TargetTransform

Variables = tuple[SearchProgram, ...]
"""The islands' variables. Each is one of the search's, a step, or a dimensionless group."""

NO_FACTOR = SearchProgram(())

# Proposals are due at these ages, then each time that the age grows so, or after the longest wait.
_FIRST_AGES, _GROWTH, _LONGEST_WAIT = (1, 24, 64), 2.5, 512
# A loss this low may belong to an exact law. It is proposed at once if it has fallen this far.
_NEAR_EXACT, _SUDDEN_FALL = 1e-7, 0.01
# At a loss of about float32's rounding, shorter forms are looked for more often.
_EXACT, _EXACT_WAIT = 1e-11, 8
# A knee is the best program at a price on each node, in log likelihood: in all, or for each row.
# The steepest price picks a short law that cancels digits, which a long one may beat in float32.
_PRICE, _PRICES_PER_ROW = 3.0, (0.02, 0.1, 0.5)
# A program must gain this much log likelihood over each smaller one that has been proposed.
_LEAST_GAIN = 1.0
# So many restarts propose a program, as their rows may lack an outlier that misleads the others.
_RESTARTS, _RESTARTS_IF_SMALL = 1, 4


class Proposer:
    def __init__(
        self,
        islands: Islands,
        layout: Layout,
        mains: list[Target],
        restarts: list[Target],
        variables: Variables | None,
        factor: SearchProgram,
    ) -> None:
        """Write programs out in the `variables`, if there are any, and times any `factor`."""
        self._variables, self._factor = variables, factor
        self._islands, self._layout, self._mains, self._restarts = islands, layout, mains, restarts
        self._age, self._last_loss, self._next_age = 0, math.inf, 1
        self._proposed = np.full((layout.transforms, mains[0].terms.size_limit), np.inf)
        """The negative log likelihood of what has been proposed, by transform and size."""

    def state(self) -> State:
        progress = [self._age, self._last_loss, self._next_age]
        return {"progress": progress, "proposed": self._proposed.copy()}

    def restore(self, state: State) -> None:
        self._age, self._last_loss, self._next_age = state["progress"]
        self._proposed[:] = state["proposed"]

    def after_generation(self, loss: float) -> list[Proposal] | None:
        """Return the proposals, if they are due. `loss` is the least of the main islands."""
        self._age += 1
        is_sudden = loss < min(_NEAR_EXACT, _SUDDEN_FALL * self._last_loss)
        return self.proposals() if is_sudden or self._age >= self._next_age else None

    def proposals(self, is_last: bool = False) -> list[Proposal]:
        """Return the new proposals. The last ones include the whole front of the main run."""
        losses, is_first = self._islands.losses(range(self._layout.mains)), self._next_age == 1
        self._schedule(float(losses.min()))
        chosen = [*self._promising_niches(losses, is_last)]
        if self._last_loss > _NEAR_EXACT and self._age >= _FIRST_AGES[1]:
            chosen += self._restart_niches()
        programs = self._islands.programs([niche for _, niche in chosen]) if chosen else []
        pairs = [(target, program) for (target, _), program in zip(chosen, programs, strict=True)]
        if is_first:
            # The empty program stands for the powers of the variables alone.
            products = (main for main in self._mains if main.terms.model == "product_of_powers")
            pairs = [(main, SearchProgram(())) for main in products] + pairs
        return [proposal for pair in pairs for proposal in self._formulas(*pair)]

    def _write_out(self, program: SearchProgram) -> SearchProgram:
        if self._variables is None:
            return program
        written = substituted(program, self._variables.__getitem__)
        return SearchProgram(joined([self._factor, written], "mul") if self._factor else written)

    def _formulas(self, target: Target, program: SearchProgram) -> Iterator[Proposal]:
        # The kernels have not held the nodes within a variable to the constraints.
        written = self._write_out(program)
        is_usable = type(target.transform) is TargetTransform and len(written) == len(program)
        for formula in target.transform.formulas(program, target.terms):
            yield Proposal(self._write_out(formula), written if is_usable else None)

    def _schedule(self, loss: float) -> None:
        self._last_loss, age = loss, self._age
        later = min(math.ceil(age * _GROWTH), age + _LONGEST_WAIT)
        later = next((first for first in _FIRST_AGES if first > age), later)
        if loss < _EXACT:
            later = min(later, age + max(_EXACT_WAIT, age // _EXACT_WAIT))
        self._next_age = later

    def _promising_niches(self, losses: Floats, is_last: bool) -> Iterator[tuple[Target, int]]:
        """Yield the niches that beat all earlier proposals of their transform, up to their size."""
        ring, width = self._layout.ring, losses.shape[1]
        for transform, target in enumerate(self._mains):
            first, stop = (ring + transform - 1, ring + transform) if transform else (0, ring)
            nlls = self._layout.rows / 2 * np.log(losses[first:stop].min(axis=0))
            is_whole = is_last and not transform
            for size in self._front(nlls) if is_whole else self._knees(nlls, transform):
                if nlls[size] < self._proposed[transform, : size + 1].min() - _LEAST_GAIN:
                    self._proposed[transform, size] = nlls[size]
                    yield target, (first + int(losses[first:stop, size].argmin())) * width + size

    def _restart_niches(self) -> Iterator[tuple[Target, int]]:
        """Yield the knees of the most accurate restarts, each from another sample of rows."""
        layout, records = self._layout, self._islands.records()
        ranked = layout.mains + np.argsort(records["loss"][layout.mains :], kind="stable")
        ranked = ranked[records["loss"][ranked] < np.inf]
        _, firsts = np.unique(records["view"][ranked] // layout.transforms, return_index=True)
        count = _RESTARTS_IF_SMALL if layout.rows <= SMALL_ROWS else _RESTARTS
        for island in ranked[np.sort(firsts)[:count]].tolist():
            (losses,) = self._islands.losses(range(island, island + 1))
            nlls = min(layout.rows, RESTART_ROWS) / 2 * np.log(losses)
            size = int((nlls + _PRICE * np.arange(len(nlls))).argmin())
            yield self._restarts[records["view"][island]], island * len(losses) + size

    def _knees(self, nlls: Floats, transform: int) -> list[int]:
        shares = _PRICES_PER_ROW[1:] if transform else _PRICES_PER_ROW
        prices = np.array([_PRICE, *(max(share * self._layout.rows, 1) for share in shares)])
        priced = nlls + prices[:, None] * np.arange(len(nlls))
        return sorted({*priced.argmin(axis=1).tolist()})

    @staticmethod
    def _front(nlls: Floats) -> list[int]:
        """Return the sizes that gain enough over all smaller ones."""
        priced = nlls + _LEAST_GAIN * np.arange(len(nlls))
        return np.flatnonzero(priced <= np.minimum.accumulate(priced)).tolist()
