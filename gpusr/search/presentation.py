"""The form in which a candidate is handed over: the familiar one, with the digits it needs."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gpusr.expression.operators import DEFAULT_OPERATORS
from gpusr.expression.program import Program, round_constants
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.tidying import tidy
from gpusr.rules import Rules
from gpusr.search.candidates import Candidate, Candidates
from gpusr.search.familiar import familiar_forms
from gpusr.search.neighbours import everywhere

# An exact fit's constant is a short decimal if it reads as one to more digits, at no loss.
_SHORT_AND_TRUSTED_DIGITS = ((4, 7), (9, 13), (9, 11))
_ROUNDING = 1 + 1e-9


def tidied(program: Program, rules: Rules) -> Program:
    """A minus sign comes with the default operators, in which it would be a product with -1."""
    has_sign = set(DEFAULT_OPERATORS) <= set(rules.operators)
    tidier = tidy(program, (*rules.operators, *["neg"] * has_sign))
    is_dearer = rules.complexity(tidier) > rules.complexity(program)
    return program if is_dearer or rules.breach(tidier) else tidier


class Presenter:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._description = candidates, candidates.description

    def spellings(self, candidate: Candidate) -> list[Program]:
        """The familiar one if there is one, and then the shortest."""
        shortest = self._with_short_decimals(self._respelled(candidate), candidate)
        program = shortest
        # At most one step for each node, so that no two forms can take turns.
        for _ in shortest:
            if not (better := next(self._more_familiar(program, candidate), None)):
                break
            program = better
        if program is shortest:
            return [shortest]
        return [self._with_short_decimals(program, candidate), shortest]

    def _respelled(self, candidate: Candidate) -> Program:
        """A fit may have changed signs."""
        candidates, program = self._candidates, candidate.program
        with suppress(ArithmeticError):
            respelled = candidates.spelled(candidates.form_of(program)) or program
            bar = max(_ROUNDING * candidate.rmse, self._description.rounding_rmse)
            if len(respelled) <= len(program) and self._error(respelled) <= bar:
                return respelled
        return program

    def _more_familiar(self, program: Program, candidate: Candidate) -> Iterator[Program]:
        candidates, rules = self._candidates, self._description.rules
        bar = max(_ROUNDING * candidate.rmse, self._description.exact_rmse)
        is_exact = candidate.rmse <= self._description.exact_rmse
        with suppress(ArithmeticError):
            for form in everywhere(partial(familiar_forms, is_exact), candidates.form_of(program)):
                found = candidates.spelled(form)
                is_cheap = found and rules.surcharge(found) <= rules.surcharge(program)
                if found and found != program and is_cheap and self._error(found) <= bar:
                    yield found

    def _with_short_decimals(self, program: Program, candidate: Candidate) -> Program:
        is_exact = candidate.rmse <= self._description.exact_rmse
        for digits, trusted in _SHORT_AND_TRUSTED_DIGITS if is_exact else ():
            fits = partial(is_short, digits)
            pairs = zip(round_constants(program, trusted), program, strict=True)
            rounded = tuple(
                short if fits(short.operand) and simple_cost(node.operand) is None else node
                for short, node in pairs
            )
            if rounded == program:
                continue
            for found, rmse in filter(None, self._candidates.fit([rounded], [math.inf], fits)):
                if rmse <= max(candidate.rmse, self._description.rounding_rmse):
                    program = found
        return program

    def _error(self, program: Program) -> float:
        found = self._candidates.fit([program], [math.inf], lambda _: True)[0]
        return found[1] if found else math.inf
