"""The form in which a candidate is handed over: the familiar one, with the digits it needs."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from gpusr.data.variables import ShiftedProgram
from gpusr.expression.operators import DEFAULT_OPERATORS
from gpusr.expression.program import Program, round_constants
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.tidying import tidy
from gpusr.refine.archive import Candidate
from gpusr.refine.branches import familiar_branches
from gpusr.refine.familiar import familiar_forms
from gpusr.refine.neighbours import built, everywhere
from gpusr.refine.refitting import Refitter
from gpusr.spec.constraints import Constraints
from gpusr.spec.objective import Objective

# An exact fit's constant is a short decimal if it reads as one to more digits, at no loss.
_SHORT_AND_TRUSTED_DIGITS = ((4, 7), (9, 13), (9, 11))
_ROUNDING = 1 + 1e-9


def tidied(program: Program, constraints: Constraints) -> Program:
    """The program after `tidy`, unless that makes it dearer or breaks a constraint."""
    allowed = set(constraints.operators)
    # With the default operators, a minus sign would otherwise be a product with -1.
    if allowed >= set(DEFAULT_OPERATORS):
        allowed.add("neg")
    tidier = tidy(program, allowed)
    is_dearer = constraints.complexity(tidier) > constraints.complexity(program)
    return program if is_dearer or constraints.violation(tidier) else tidier


class Presenter:
    def __init__(self, objective: Objective, constraints: Constraints, refitter: Refitter) -> None:
        self._objective, self._constraints, self._refitter = objective, constraints, refitter

    def forms(self, candidate: Candidate) -> list[ShiftedProgram]:
        """The candidate's familiar form if it has one, and then its shortest."""
        shortest = self._with_short_decimals(self._rebuilt(candidate), candidate)
        program = shortest
        # At most one step for each node, so that no two forms can take turns.
        for _ in shortest:
            if not (better := next(self._more_familiar(program, candidate), None)):
                break
            program = better
        if program is shortest:
            return [shortest]
        return [self._with_short_decimals(program, candidate), shortest]

    def tidied(self, program: ShiftedProgram) -> ShiftedProgram:
        return ShiftedProgram(tidied(program, self._constraints))

    def _rebuilt(self, candidate: Candidate) -> ShiftedProgram:
        """The program built again from its normal form, because a fit may have changed signs."""
        refitter, program = self._refitter, candidate.program
        with suppress(ArithmeticError):
            rebuilt = refitter.program_of(refitter.form_of(program)) or program
            limit = max(_ROUNDING * candidate.loss, self._objective.rounding_loss)
            if rebuilt != program and len(rebuilt) <= len(program) and self._loss(rebuilt) <= limit:
                return rebuilt
        return program

    def _more_familiar(
        self, program: ShiftedProgram, candidate: Candidate
    ) -> Iterator[ShiftedProgram]:
        refitter, surcharge = self._refitter, self._constraints.surcharge
        limit = max(_ROUNDING * candidate.loss, self._objective.exact_loss)
        is_exact = candidate.loss <= self._objective.exact_loss
        rule = partial(familiar_forms, is_exact, self._objective.data.X.shape[1])
        with suppress(ArithmeticError):
            whole = refitter.form_of(program)
            for form in chain(built(familiar_branches, whole), everywhere(rule, whole)):
                found = refitter.program_of(form)
                is_cheap = found and surcharge(found) <= surcharge(program)
                if not (found and found != program and is_cheap and self._loss(found) <= limit):
                    continue
                if candidate.has_pole or refitter.is_defined(found):
                    yield found

    def _with_short_decimals(self, program: ShiftedProgram, candidate: Candidate) -> ShiftedProgram:
        if candidate.loss > self._objective.exact_loss:
            return program
        for digits, trusted in _SHORT_AND_TRUSTED_DIGITS:
            fits = partial(is_short, digits)
            pairs = zip(round_constants(program, trusted), program, strict=True)
            rounded = tuple(
                short if fits(short.operand) and simple_cost(node.operand) is None else node
                for short, node in pairs
            )
            if rounded == program:
                continue
            found = self._refitter.fit([ShiftedProgram(rounded)], is_fixed=fits)[0]
            if found and found[1] <= max(candidate.loss, self._objective.rounding_loss):
                program = found[0]
        return program

    def _loss(self, program: ShiftedProgram) -> float:
        found = self._refitter.fit([program], is_fixed=lambda _: True)[0]
        return found[1] if found else math.inf
