"""Builds programs from normal forms, within the user's constraints."""

from contextlib import suppress

from gpusr.expression.algebra import Sum
from gpusr.expression.building import NotExpressibleError, ProgramBuilder
from gpusr.expression.program import Program
from gpusr.spec.constraints import Constraints

# Other operators can express what these do.
_AVOIDABLE = {"neg", "inv", "square", "cube", "sqrt", "pow"}


class ConstrainedBuilder:
    """Like a `ProgramBuilder`, but x**2 becomes x*x where that is cheaper or is allowed to nest."""

    def __init__(self, constraints: Constraints, *, for_search: bool = False) -> None:
        self._constraints, allowed = constraints, set(constraints.operators)
        limited = {name for nesting in constraints.nestings for name in nesting[:2]}
        limited |= {name for name, cost in constraints.costs if cost > 1}
        avoidable = sorted(limited & allowed & _AVOIDABLE)
        choices = dict.fromkeys([(), *((name,) for name in avoidable), tuple(avoidable)])
        self._builders = [
            ProgramBuilder(allowed - {*each}, for_search=for_search) for each in choices
        ]

    def build(
        self, form: Sum, free_coefficients: float = 0, free_intercept: bool = False
    ) -> tuple[Program, int]:
        found, constraints = [], self._constraints
        for builder in self._builders:
            with suppress(NotExpressibleError):
                found.append(builder.build(form, free_coefficients, free_intercept))
        if not found:
            raise NotExpressibleError

        def rank(built: tuple[Program, int]) -> tuple[bool, int]:
            program, size = built
            return bool(constraints.violation(program)), size + constraints.surcharge(program)

        return min(found, key=rank) if len(found) > 1 else found[0]
