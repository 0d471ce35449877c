"""Shortens a candidate's description one step at a time: see neighbours.py for the steps."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from gpusr.expression.algebra import Sum
from gpusr.expression.program import Program, round_constants
from gpusr.expression.simple_numbers import simple_cost
from gpusr.search.candidates import Candidate, Candidates
from gpusr.search.neighbours import all_snapped, everywhere, prunings, rewritings, snaps

# How far to look for simple numbers, in units of the candidate's relative error.
_REACHES = (0.1, 3, 100, 1e5)
_LEAST_ERROR, _WIDEST_TOLERANCE = 1e-9, 0.25
# What fixing a number may cost the fit, in nats: three standard errors for one, and a nat for more.
_SNAP_LOSS, _LOSS_PER_NUMBER = 3.5, 1.0
# No single step saves more than this on the formula, besides what its numbers cost.
_SAVING = 40
# In a fit rougher than this, π or a root could only be a coincidence.
_ROUGH_ERROR = 0.2
_BATCH = 16
_LEAST_GAIN = 1e-3


def _fitted_numbers(program: Program) -> int:
    return sum(name == "constant" and simple_cost(value) is None for name, value in program)


class Polisher:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self.finished: set[Program] = set()
        self.trials = 0
        """How many formulas it has fitted."""

    def is_finished(self, candidate: Candidate) -> bool:
        return round_constants(candidate.program, 2) in self.finished

    def polish(self, candidate: Candidate, must_stop: Callable[[], bool]) -> None:
        while not self.is_finished(candidate):
            better = self._step(candidate, must_stop)
            if must_stop() and better is candidate:
                return
            if better is candidate or round_constants(better.program, 2) != round_constants(
                candidate.program, 2
            ):
                self.finished.add(round_constants(candidate.program, 2))
            candidate = better

    def _step(self, candidate: Candidate, must_stop: Callable[[], bool]) -> Candidate:
        """The best neighbour of the first kind that has a better one."""
        try:
            form = self._candidates.form_of(candidate.program)
        except ArithmeticError:
            return candidate
        error = max(candidate.rmse / self._candidates.description.deviation, _LEAST_ERROR)
        tolerances = sorted({min(reach * error, _WIDEST_TOLERANCE) for reach in _REACHES})
        rational = error > _ROUGH_ERROR
        best, seen = candidate, {candidate.program}
        for forms, is_snap in [
            (self._wholesale(form, tolerances, rational), True),
            (everywhere(rewritings, form), False),
            (everywhere(prunings, form), False),
            (everywhere(partial(snaps, tolerances, rational), form), True),
        ]:
            while not must_stop() and (batch := list(islice(forms, _BATCH))):
                spelled = dict.fromkeys(map(self._candidates.spelled, batch))
                programs = [program for program in spelled if program and program not in seen]
                seen.update(programs)
                for found in self._fitted(programs, candidate, is_snap):
                    best = min(best, found, key=lambda each: each.nats)
            if best.nats < candidate.nats - _LEAST_GAIN:
                return best
        return candidate

    @staticmethod
    def _wholesale(form: Sum, tolerances: list[float], rational: bool) -> Iterator[Sum]:
        yield form
        for tolerance in tolerances:
            with suppress(ArithmeticError):
                yield all_snapped(form, tolerance, rational)

    def _fitted(
        self, programs: list[Program], parent: Candidate, is_snap: bool
    ) -> Iterator[Candidate]:
        description = self._candidates.description
        self.trials += len(programs)
        reference = max(parent.rmse, description.exact_rmse)
        # A fitted number takes up a row's worth of evidence, which matters in a small table.
        free_rows = max(description.rows - _fitted_numbers(parent.program), 1)
        savings = [parent.nats - description.nats(program, parent.rmse) for program in programs]
        hopeful = [(p, saving) for p, saving in zip(programs, savings, strict=True) if saving > 0]
        bars = [reference * math.exp(min(saving / free_rows, _SAVING)) for _, saving in hopeful]
        for program, rmse in filter(None, self._candidates.fit([p for p, _ in hopeful], bars)):
            lost = free_rows * math.log(max(rmse / reference, 1))
            fixed = _fitted_numbers(parent.program) - _fitted_numbers(program)
            if not is_snap or lost <= _SNAP_LOSS + _LOSS_PER_NUMBER * fixed:
                yield self._candidates.add(program, rmse)
