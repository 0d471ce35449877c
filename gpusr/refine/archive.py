"""This module keeps the best formula of each size for the front, and the best one's rivals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import Any

from gpusr.expression.formula import Formula
from gpusr.refine.description import DescriptionLength
from gpusr.refine.fitting.sharing import Fit
from gpusr.refine.structures.base import Structure
from gpusr.spec.likelihoods.base import Likelihood

# A formula whose description is this much longer than the best has no support in the data.
_OUT_OF_REACH = 5.0
RIVAL_REACH = 9.0
"""A form whose description is this much longer than the best has no part in an interval."""
_MOST_RIVALS = 24
# Other values for a template must gain this in log likelihood, so that parameters keep their roles.
_SAME_FIT = 0.01


@dataclass(frozen=True)
class Candidate:
    formula: Formula
    size: int
    """The complexity in the user's columns."""
    loss: float
    description_length: float
    has_pole: bool = False
    group_cost: float = 0.0
    """The part of the description length that the groups' own values take."""
    credit: float = 0.0
    """The amount by which errors that rows share have shortened the description."""

    def stored(self) -> list[Any]:
        formula, *others = vars(self).values()
        return [formula.stored(), *others]

    @classmethod
    def restored(cls, stored: list[Any]) -> "Candidate":
        return cls(Formula.restored(stored[0]), *stored[1:])


def _rank(candidate: Candidate) -> tuple[float, int, float]:
    return candidate.description_length, candidate.size, candidate.loss


def _form_of(candidate: Candidate) -> Any:
    return candidate.formula.template.program, candidate.formula.varies.tobytes()


def are_supported(lengths: Sequence[float]) -> Iterator[bool]:
    """Mark the description lengths that are within reach of all earlier ones."""
    pairs = zip(lengths, accumulate(lengths, min), strict=True)
    return (length <= least + _OUT_OF_REACH for length, least in pairs)


class Archive:
    """An `Archive` keeps the candidate with the shortest description for each size."""

    def __init__(
        self, likelihood: Likelihood, structure: Structure, is_final: bool = False
    ) -> None:
        """Only an archive that `is_final` applies the slow guards and constraints to all rivals."""
        self.likelihood, self.structure, self._is_final = likelihood, structure, is_final
        self._by_form: dict[Any, Candidate] = {}
        self.lengths = DescriptionLength(likelihood, structure)
        self.by_size: dict[int, Candidate] = {}
        first = structure.first_formula(likelihood)
        self.refused = {0: Candidate(first, structure.complexity(first), math.inf, math.inf)}
        """The best candidate of each size that breaks a constraint. A repair may yet admit it."""
        self._front: list[Candidate] = []
        if not structure.spec.form.template:
            self.add(Fit(first, likelihood.loss(first.typical[0].operand)))

    def state(self) -> list[Any]:
        tables = self.by_size, self.refused
        by_size = [[[size, c.stored()] for size, c in table.items()] for table in tables]
        return [*by_size, [candidate.stored() for candidate in self._by_form.values()]]

    def restore(self, state: list[Any]) -> None:
        tables = ({size: Candidate.restored(c) for size, c in table} for table in state[:2])
        self.by_size, self.refused = tables
        self._by_form = {_form_of(c): c for c in map(Candidate.restored, state[2])}
        self._front = []

    def cost_of(self, candidate: Candidate) -> float:
        """Return the candidate's description length without that of its residuals."""
        residuals = self.likelihood.negative_log_likelihood(candidate.loss)
        return candidate.description_length + candidate.credit - residuals

    def add(self, fit: Fit, described_as: Formula | None = None) -> Candidate:
        """Add a fit, at the description length of the equivalent `described_as` if given."""
        formula, loss, group_cost = fit
        lengths, described = self.lengths, described_as or formula
        size = self.structure.complexity(formula)
        to_beat = self.by_size[size].description_length if size in self.by_size else math.inf
        # A template without holes has no rivals, and its constants are those of least squares.
        credit = lengths.dependence_credit(formula) if formula.trees else 0.0
        length, for_poles = lengths.of(described, loss) + group_cost - credit, 0.0
        # The guards are slow, and are skipped where they cannot matter.
        best = self.best().description_length
        as_rival = best + RIVAL_REACH if self._is_final else -math.inf
        if length <= max(to_beat, as_rival) and len(formula) > 1:
            for_poles = lengths.pole_cost(formula, loss)
            length += for_poles
            if length <= max(min(to_beat, best + _OUT_OF_REACH), as_rival):
                length += lengths.precision_cost(described, loss, for_poles > 0, credit)
        return self._offer(
            Candidate(formula, size, loss, length, for_poles > 0, group_cost, credit)
        )

    def add_at_cost(self, fit: Fit, cost: float) -> Candidate:
        """Add a formula of a well-known kind, whose own description length is `cost`."""
        credit = self.lengths.dependence_credit(fit.formula)
        length = cost + self.likelihood.negative_log_likelihood(fit.loss) - credit
        length += self.lengths.of_effects(fit.formula, fit.loss)
        size = self.structure.complexity(fit.formula)
        return self._offer(Candidate(fit.formula, size, fit.loss, length, credit=credit))

    def _offer(self, new: Candidate) -> Candidate:
        """Keep a candidate that is the best of its size. A refused one may lead to a neighbour."""
        self._keep_as_rival(new)
        if (held := self.by_size.get(new.size)) and not self._replaces(new, held):
            return new
        if new.description_length == math.inf or self.structure.violation(new.formula):
            if not (held := self.refused.get(new.size)) or self._replaces(new, held):
                self.refused[new.size] = new
            return replace(new, description_length=new.description_length + _OUT_OF_REACH)
        self.by_size[new.size], self._front = new, []
        return new

    def _keep_as_rival(self, new: Candidate) -> None:
        if not new.description_length < self.best().description_length + RIVAL_REACH:
            return
        if (held := self._by_form.get(form := _form_of(new))) and not self._replaces(new, held):
            return
        if not (self._is_final and self.structure.violation(new.formula)):
            self._by_form[form] = new
        if len(self._by_form) > 2 * _MOST_RIVALS:
            self._by_form = {_form_of(candidate): candidate for candidate in self.rivals()}

    def rivals(self) -> list[Candidate]:
        """Return the best candidate of each form that is within reach, the likeliest first."""
        limit = self.best().description_length + RIVAL_REACH
        within = (c for c in self._by_form.values() if c.description_length < limit)
        return sorted(within, key=_rank)[:_MOST_RIVALS]

    def _replaces(self, new: Candidate, held: Candidate) -> bool:
        if not new.formula.trees:
            return new.description_length < held.description_length - _SAME_FIT
        return _rank(new) < _rank(held)

    def best(self) -> Candidate:
        """Return the candidate with the shortest description, which is refused only if all are."""
        return min((self.by_size or self.refused).values(), key=_rank)

    def relative_loss(self) -> float:
        """Return the best candidate's loss over that of a constant, or zero if it is exact."""
        loss, likelihood = self.best().loss, self.likelihood
        return loss / likelihood.baseline_loss if loss > likelihood.exact_loss else 0.0

    def refused_rivals(self) -> list[Candidate]:
        """Return the refused candidates that are worth a repair, in the order to try them."""
        refused = sorted((c for c in self.refused.values() if c.loss < math.inf), key=_rank)
        if self.by_size:
            return [c for c in refused if c.description_length <= self.best().description_length]
        # Some repair must succeed, and that of the smallest formula is the likeliest to.
        return [*dict.fromkeys([*sorted(refused, key=lambda c: c.size)[:1], *refused])]

    def front(self) -> list[Candidate]:
        """Return candidates from the smallest up, each more accurate, with the best among them."""
        if not (self._front and self.by_size):
            best = self.best()
            # Poles are left off the front unless the best candidate has one.
            usable = (c for _, c in sorted(self.by_size.items()) if best.has_pole or not c.has_pole)
            members = (c for c in usable if c.size >= best.size or c.loss > best.loss)
            front = self.likelihood.front(members)
            self._front = front if best in front else [*front[:-1], best]
        return self._front

    def front_and_best_refused(self) -> list[Candidate]:
        """Return the candidates that show the noise. A misfit that a constraint forces is none."""
        return [*self.front(), *self.refused_rivals()[:1]]

    def supported_front(self) -> list[Candidate]:
        """Return the front without the members that the data all but rule out, for a smaller one.

        Where the targets have only a numerical error, any gain in accuracy is real.
        """
        front = self.front()
        if self.likelihood.shared_errors.are_numerical:
            return front
        return [*compress(front, are_supported([member.description_length for member in front]))]

    def least_loss(self, size: int) -> float:
        """Return the least loss of any candidate without a pole, up to the given size."""
        losses = (c.loss for c in self.by_size.values() if c.size <= size and not c.has_pole)
        return min(losses, default=math.inf)
