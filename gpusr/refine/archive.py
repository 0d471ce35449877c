"""The best formula of each size that a search has found, and the front that they make."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.program import restored_programs, stored_programs
from gpusr.refine.description import DescriptionLength
from gpusr.refine.knowledge import is_pure, shape_breach
from gpusr.spec.constraints import Constraints
from gpusr.spec.objective import Objective

# Without refinement, a larger formula must beat a smaller one by more than rounding.
_MARGIN = 1 - 1e-9
# Odds of 3 to 1.
_NEAR_TIE = math.log(3)
# A formula whose description is so much longer than the best is neither chosen nor a near tie.
_OUT_OF_REACH = 5.0


@dataclass(frozen=True)
class Candidate:
    program: ShiftedProgram
    size: int
    """In the user's columns, with the costs of its operators."""
    loss: float
    description_length: float
    has_pole: bool = False

    def stored(self) -> list[Any]:
        program, *others = vars(self).values()
        return [*stored_programs([program]), *others]

    @classmethod
    def restored(cls, stored: list[Any]) -> "Candidate":
        return cls(restored_programs(stored[:1])[0], *stored[1:])


class Archive:
    """Keeps the candidate with the shortest description for each size."""

    def __init__(
        self, objective: Objective, constraints: Constraints, variables: VariableMap
    ) -> None:
        self.objective, self._constraints, self._variables = objective, constraints, variables
        self.by_size: dict[int, Candidate] = {}
        self._front: list[Candidate] = []
        """It is asked for after each generation, so it is kept until it changes."""

    def restore(self, candidates: Iterable[Candidate]) -> None:
        self.by_size, self._front = {each.size: each for each in candidates}, []

    @cached_property
    def description_length(self) -> DescriptionLength:
        return DescriptionLength(self.objective, self._constraints, self._variables)

    def add(
        self, program: ShiftedProgram, loss: float, described_as: ShiftedProgram | None = None
    ) -> Candidate:
        """`described_as` is another form of the program, whose description length counts."""
        size = self._constraints.complexity(self._variables.shifted_to_user(program))
        held, described = self.by_size.get(size), described_as or program
        to_beat = held.description_length if held else math.inf
        judged = self._judged(program, described, loss, to_beat)
        return self._offer(Candidate(program, size, loss, *judged))

    def add_at_cost(self, program: ShiftedProgram, loss: float, cost: float) -> Candidate:
        """Add a formula of a well-known kind, whose own description length is `cost`."""
        size = self._constraints.complexity(self._variables.shifted_to_user(program))
        return self._offer(Candidate(program, size, loss, cost + self.objective.misfit(loss)))

    def _offer(self, new: Candidate) -> Candidate:
        """One that is not admitted may still lead to a neighbour that is."""
        held = self.by_size.get(new.size)
        if not held or (new.description_length, new.loss) < (held.description_length, held.loss):
            if not self.admits(new.program):
                return replace(new, description_length=new.description_length + _OUT_OF_REACH)
            self.by_size[new.size], self._front = new, []
        return new

    def admits(self, program: ShiftedProgram) -> bool:
        """Whether it keeps to the user's units and shape, with its constants as they are."""
        constraints, variables = self._constraints, self._variables
        if not is_pure(program, constraints, variables):
            return False
        if not constraints.shape:
            return True
        formula = self.objective.linked(variables.shifted_to_user(program))
        return not shape_breach(formula, constraints, variables.user_ranges)

    def _judged(
        self, program: ShiftedProgram, described: ShiftedProgram, loss: float, to_beat: float
    ) -> tuple[float, bool]:
        """Its length, and whether it has a pole. Slow parts are skipped if they cannot matter."""
        lengths = self.description_length
        if (length := lengths.of(described, loss)) > to_beat or not self.by_size:
            return length, False
        length += (for_poles := lengths.pole_cost(program, loss))
        if length <= min(to_beat, self.best().description_length + _OUT_OF_REACH):
            length += lengths.precision_cost(described, loss, has_pole=for_poles > 0)
        return length, for_poles > 0

    def _in_order(self) -> list[Candidate]:
        return [candidate for _, candidate in sorted(self.by_size.items())]

    def best(self) -> Candidate:
        """The candidate with the shortest description."""
        return min(self.by_size.values(), key=lambda each: (each.description_length, each.size))

    def front(self) -> list[Candidate]:
        """From the smallest up, each more accurate than the one before. It includes the best."""
        self._front = self._front or self._new_front()
        return self._front

    def _new_front(self) -> list[Candidate]:
        best = self.best()
        # Unless the best has a pole, the data show none.
        usable = (each for each in self._in_order() if best.has_pole or not each.has_pole)
        front = self.objective.front(
            each for each in usable if each.size >= best.size or each.loss > best.loss
        )
        return front if best in front else [*front[:-1], best]

    def choice(self) -> Candidate:
        """The smallest member of the front that no other's description beats decisively."""
        front = self.front()
        return front[self.description_length.choice([each.description_length for each in front])]

    def near_ties(self, chosen: Candidate) -> list[Candidate]:
        """The other members of the front that the data support about as well."""
        limit = chosen.description_length + _NEAR_TIE
        return [c for c in self.front() if c is not chosen and c.description_length < limit]

    def least_loss(self, size: int) -> float:
        """The least loss of any candidate up to that size."""
        return min(c.loss for c in self.by_size.values() if c.size <= size and not c.has_pole)


class LossArchive(Archive):
    """Keeps the most accurate candidate for each size, as plain genetic programming does."""

    def _judged(
        self, program: ShiftedProgram, described: ShiftedProgram, loss: float, to_beat: float
    ) -> tuple[float, bool]:
        """A formula has no cost here, so its loss alone ranks it."""
        return loss, False

    def _new_front(self) -> list[Candidate]:
        return self.objective.front(self._in_order(), self.objective.rounding_loss, _MARGIN)
