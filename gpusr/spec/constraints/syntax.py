"""This constraint governs how a formula is written: its operators, their nesting and its size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.alphabet import Alphabet
from gpusr.expression.formula import Formula
from gpusr.expression.operators import MAX_SIZE, Operator
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold
from gpusr.spec.constraints.base import Constraint


def _keeps_nesting(program: Program, outer: str, inner: str, limit: int) -> bool:
    def apply(operator: Operator, depths: list[float]) -> float:
        is_broken = operator.name == outer and max(depths) > limit
        return np.inf if is_broken else max(depths) + (operator.name == inner)

    return fold(program, lambda _: 0.0, lambda _: 0.0, apply) < np.inf


@dataclass(frozen=True)
class Syntax(Constraint):
    """Trees are built within the operators and the size, so only nesting and exponents can fail."""

    operators: tuple[str, ...]
    size_limit: int = MAX_SIZE
    """The greatest complexity, without the coefficients of scaling."""
    costs: tuple[tuple[str, int], ...] = ()
    nestings: tuple[tuple[str, str, int], ...] = ()
    """The nesting rules: an outer operator, an inner one, and how deep the inner one may nest."""
    constant_exponents: bool = False
    depends_on_values = False

    @property
    def is_set(self) -> bool:
        return bool(self.nestings) or self.constant_exponents

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.operators)

    def surcharge(self, program: Program) -> int:
        """Return what the program's operators cost beyond a node each."""
        costs = dict(self.costs)
        return sum(costs.get(name, 1) - 1 for name, _ in program) if costs else 0

    def complexity(self, program: Program) -> int:
        return len(program) + self.surcharge(program)

    def violation(self, formula: Formula, ranges: Floats) -> str | None:
        return next(filter(None, map(self.violation_in, formula.bodies)), None)

    def violation_in(self, tree: Program) -> str | None:
        if self.constant_exponents and any(
            node.name == "pow" and tree[index - 1].name != "constant"
            for index, node in enumerate(tree)
        ):
            return "constant_exponents"
        return None if all(_keeps_nesting(tree, *rule) for rule in self.nestings) else "max_nesting"

    def device_rule(self) -> NDArray[np.int32] | None:
        """Return the `Constraints` of cuda_kernels/core/constraints.h, or None if none is set."""
        if not (self.costs or self.is_set):
            return None
        opcodes, costs = self.alphabet.opcodes, dict(self.costs)
        words = [costs.get(name, 1) for name in self.alphabet.names]
        words += [self.constant_exponents, len(self.nestings)]
        for outer, inner, depth in self.nestings:
            words += [opcodes[outer], opcodes[inner], depth]
        return np.array(words, np.int32)
