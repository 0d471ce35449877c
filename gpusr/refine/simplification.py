"""Hill climbing on a candidate's description length, with the steps of neighbours.py."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from gpusr.data.variables import ShiftedProgram
from gpusr.expression.algebra import Sum
from gpusr.expression.program import Node, Program, constant, constants_in, round_constants
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.branches import step_rewritings
from gpusr.refine.failures import dispensable
from gpusr.refine.neighbours import (
    all_snapped,
    everywhere,
    prunings,
    rewritings,
    saturations,
    snaps,
    straightenings,
)
from gpusr.refine.refitting import Refitter

# How far to look for simple numbers, in units of the candidate's relative error.
_REACHES = (0.1, 3, 100, 1e5)
_LEAST_ERROR, _WIDEST_TOLERANCE, _WIDEST_TIE = 1e-9, 0.25, 1e-4
# What fixing a number may cost in log likelihood: three standard errors for one number, and
# a little for each further one.
_SNAP_LOSS, _LOSS_PER_NUMBER = 3.5, 1.0
# No single step saves more than this on the formula, besides what its numbers cost.
_SAVING = 40
# In a fit rougher than this, π or a root could only be a coincidence.
_ROUGH_ERROR = 0.2
_BATCH, _USUAL_SIZE = 16, 20
_LEAST_GAIN = 1e-3


def _fitted_numbers(program: Program) -> int:
    return sum(name == "constant" and simple_cost(value) is None for name, value in program)


def _rounded(candidate: Candidate) -> Program:
    return round_constants(candidate.program, 2)


def _tied(program: ShiftedProgram, tolerance: float) -> ShiftedProgram:
    """With numbers of nearly one size made equal, so that a part that occurs twice is seen to."""
    sizes = sorted(map(abs, constants_in(program)), key=lambda size: simple_cost(size) is None)

    def tied(value: float) -> Node:
        size = next(each for each in sizes if math.isclose(each, abs(value), rel_tol=tolerance))
        return constant(math.copysign(size, value))

    return ShiftedProgram(tuple(tied(n.operand) if n.name == "constant" else n for n in program))


def _snapped_throughout(form: Sum, tolerances: list[float], rational: bool) -> Iterator[Sum]:
    yield form
    for tolerance in tolerances:
        with suppress(ArithmeticError):
            yield all_snapped(form, tolerance, rational)


def snapping_reach(error: float, may_snap: bool) -> tuple[list[float], bool]:
    """How far to look for simple numbers at this relative error, and whether only for fractions."""
    tolerances = {min(reach * max(error, _LEAST_ERROR), _WIDEST_TOLERANCE) for reach in _REACHES}
    return sorted(tolerances) if may_snap else [], error > _ROUGH_ERROR


class Simplifier:
    def __init__(self, archive: Archive, refitter: Refitter, may_snap: bool) -> None:
        self._archive, self._refitter, self._may_snap = archive, refitter, may_snap
        self.visited: set[Program] = set()
        """The programs whose neighbours have been tried, with their constants rounded."""
        self.trials = 0.0
        """How many formulas it has tried. A long one takes longer, and counts for more."""

    def has_visited(self, candidate: Candidate) -> bool:
        return _rounded(candidate) in self.visited

    def simplify(self, candidate: Candidate, must_stop: Callable[[], bool]) -> None:
        """Step to better neighbours while there are any. Each that is tried goes to the archive."""
        while not self.has_visited(candidate):
            better = candidate
            with dispensable("simplifying a formula"):
                better = self._step(candidate, must_stop)
            if must_stop() and better is candidate:
                return
            if better is candidate or _rounded(better) != _rounded(candidate):
                self.visited.add(_rounded(candidate))
            candidate = better

    def _step(self, candidate: Candidate, must_stop: Callable[[], bool]) -> Candidate:
        """The best neighbour from the first kind of step that helps, or else the candidate."""
        error = max(candidate.loss / self._archive.objective.baseline_loss, _LEAST_ERROR)
        tied = _tied(candidate.program, min(100 * error, _WIDEST_TIE))
        try:
            form = self._refitter.form_of(tied)
        except ArithmeticError:
            return candidate
        tolerances, rational = snapping_reach(error, self._may_snap)
        best, seen = candidate, {candidate.program}
        for forms, is_snap in [
            (_snapped_throughout(form, tolerances, rational), True),
            (chain(self._refitter.recentred(tied), everywhere(rewritings, form)), False),
            (everywhere(prunings, form), False),
            (everywhere(step_rewritings, form) if self._refitter.has_steps else iter(()), False),
            (everywhere(partial(straightenings, self._refitter.line_for), form), False),
            (everywhere(saturations, form), False),
            (everywhere(partial(snaps, tolerances, rational), form), True),
        ]:
            while not must_stop() and (batch := list(islice(forms, _BATCH))):
                built = dict.fromkeys(map(self._refitter.program_of, batch))
                programs = [program for program in built if program and program not in seen]
                seen.update(programs)
                for found in self._fitted(programs, candidate, is_snap):
                    best = min(best, found, key=lambda each: each.description_length)
            if best.description_length < candidate.description_length - _LEAST_GAIN:
                return best
        return candidate

    def _fitted(
        self, programs: list[ShiftedProgram], parent: Candidate, is_snap: bool
    ) -> Iterator[Candidate]:
        """Refit the programs that may be shorter to describe than their parent."""
        archive, objective = self._archive, self._archive.objective
        self.trials += len(programs) * max(len(parent.program) / _USUAL_SIZE, 1)
        reference = max(parent.loss, objective.exact_loss)
        # A fitted number takes up a row's worth of evidence, which matters in a small table.
        free_rows = max(objective.effective_rows - _fitted_numbers(parent.program), 1)
        cutoffs = {}
        for program in programs:
            saving = parent.description_length - archive.description_length.of(program, parent.loss)
            if saving > 0:
                cutoffs[program] = objective.loosened(reference, min(saving / free_rows, _SAVING))
        for program, loss in filter(None, self._refitter.fit([*cutoffs], [*cutoffs.values()])):
            fixed = _fitted_numbers(parent.program) - _fitted_numbers(program)
            allowed = min((_SNAP_LOSS + _LOSS_PER_NUMBER * fixed) / free_rows, _SAVING)
            if not is_snap or (allowed >= 0 and loss <= objective.loosened(reference, allowed)):
                yield archive.add(program, loss)
