"""What a formula may hold: its operators, their costs, and how they nest."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError, unknown_name
from gpusr.expression.algebra import Sum
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.definitions import SIGNS
from gpusr.expression.operators import BY_NAME, Operator, operator_named
from gpusr.expression.program import Program, fold
from gpusr.expression.spelling import Speller, Unspellable
from gpusr.options import Options, operators_of

# Others can express what these do.
_AVOIDABLE = {"neg", "inv", "square", "cube", "sqrt", "pow"}


@dataclass(frozen=True)
class Rules:
    operators: tuple[str, ...]
    costs: Mapping[str, int] = field(default_factory=dict)
    nestings: tuple[tuple[str, str, int], ...] = ()
    """An outer operator, an inner one, and how deep that may nest within it."""
    constant_exponents: bool = False

    @classmethod
    def of(cls, options: Options) -> "Rules":
        operators = operators_of(options)
        known = {operator_named(name).symbol: name for name in (*BY_NAME, *operators)}

        def named(symbol: str, option: str) -> str:
            if SIGNS.get(symbol, symbol) not in known:
                raise InputError(f"{option}: {unknown_name('operator', symbol, known)}")
            return known[SIGNS.get(symbol, symbol)]

        costs = (options.operator_costs or {}).items()
        nestings = (
            (named(outer, "max_nesting"), named(inner, "max_nesting"), depth)
            for outer, depths in (options.max_nesting or {}).items()
            for inner, depth in depths.items()
        )
        return cls(
            operators,
            {named(symbol, "operator_costs"): cost for symbol, cost in costs},
            tuple(nestings),
            options.constant_exponents,
        )

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.operators)

    def surcharge(self, program: Program) -> int:
        """What its operators cost beyond a node each."""
        return sum(self.costs.get(name, 1) - 1 for name, _ in program) if self.costs else 0

    def complexity(self, program: Program) -> int:
        return len(program) + self.surcharge(program)

    def breach(self, program: Program) -> str | None:
        """The option on nesting that it goes against, if any."""
        if self.constant_exponents and any(
            node.name == "pow" and program[index - 1].name != "constant"
            for index, node in enumerate(program)
        ):
            return "constant_exponents"
        return None if all(_keeps(program, *each) for each in self.nestings) else "max_nesting"

    def table(self) -> NDArray[np.int32] | None:
        """As `Rules` in cuda_kernels/core/rules.h, or None if they limit nothing."""
        if not (self.costs or self.nestings or self.constant_exponents):
            return None
        opcodes = self.alphabet.opcodes
        words = [self.costs.get(name, 1) for name in self.alphabet.names]
        words += [self.constant_exponents, len(self.nestings)]
        for outer, inner, depth in self.nestings:
            words += [opcodes[outer], opcodes[inner], depth]
        return np.array(words, np.int32)


class RuledSpeller:
    """Like a `Speller`, but x**2 becomes x*x where that is cheaper or keeps the rules."""

    def __init__(self, rules: Rules, *, for_search: bool = False) -> None:
        self._rules, allowed = rules, set(rules.operators)
        limited = {name for nesting in rules.nestings for name in nesting[:2]}
        limited |= {name for name, cost in rules.costs.items() if cost > 1}
        avoidable = sorted(limited & allowed & _AVOIDABLE)
        choices = dict.fromkeys([(), *((name,) for name in avoidable), tuple(avoidable)])
        self._spellers = [Speller(allowed - {*each}, for_search=for_search) for each in choices]

    def spell(
        self, form: Sum, free_coefficients: float, free_intercept: bool
    ) -> tuple[Program, int]:
        found, rules = [], self._rules
        for speller in self._spellers:
            with suppress(Unspellable):
                found.append(speller.spell(form, free_coefficients, free_intercept))
        if not found:
            raise Unspellable
        if len(found) == 1:
            return found[0]
        return min(found, key=lambda f: (bool(rules.breach(f[0])), f[1] + rules.surcharge(f[0])))


def _keeps(program: Program, outer: str, inner: str, limit: int) -> bool:
    def apply(operator: Operator, depths: list[float]) -> float:
        is_broken = operator.name == outer and max(depths) > limit
        return np.inf if is_broken else max(depths) + (operator.name == inner)

    return fold(program, lambda _: 0.0, lambda _: 0.0, apply) < np.inf
