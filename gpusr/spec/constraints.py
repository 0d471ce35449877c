"""What a formula may hold: its operators and their nesting, its size, domain, units and shape."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.alphabet import Alphabet
from gpusr.expression.operators import MAX_SIZE, Operator
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold
from gpusr.spec.shape import Shape
from gpusr.spec.units import Units


@dataclass(frozen=True)
class Constraints:
    operators: tuple[str, ...]
    size_limit: int = MAX_SIZE
    """The greatest complexity, without the coefficients of scaling."""
    costs: tuple[tuple[str, int], ...] = ()
    nestings: tuple[tuple[str, str, int], ...] = ()
    """An outer operator, an inner one, and how deep that may nest within it."""
    constant_exponents: bool = False
    interval_arithmetic: bool | Literal["auto"] = True
    """Under "auto", a formula that may be undefined must earn its place."""
    feature_ranges: tuple[tuple[str, tuple[float, float]], ...] = ()
    units: Units | None = None
    shape: Shape = field(default_factory=Shape)

    @property
    def has_pure_constants(self) -> bool:
        return bool(self.units and self.units.has_pure_constants)

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.operators)

    def domain(self, ranges: Floats) -> Floats | None:
        """The ranges throughout which a program must be defined, or None if it need not be."""
        return ranges if self.interval_arithmetic is True else None

    def surcharge(self, program: Program) -> int:
        """What the program's operators cost beyond a node each."""
        costs = dict(self.costs)
        return sum(costs.get(name, 1) - 1 for name, _ in program) if costs else 0

    def complexity(self, program: Program) -> int:
        return len(program) + self.surcharge(program)

    def violation(self, program: Program) -> str | None:
        """The name of the option on nesting that the program violates, or None."""
        if self.constant_exponents and any(
            node.name == "pow" and program[index - 1].name != "constant"
            for index, node in enumerate(program)
        ):
            return "constant_exponents"
        return None if all(_keeps(program, *each) for each in self.nestings) else "max_nesting"

    def table(self) -> NDArray[np.int32] | None:
        """The `Constraints` of cuda_kernels/core/constraints.h, or None if none is set."""
        if not (self.costs or self.nestings or self.constant_exponents):
            return None
        opcodes, costs = self.alphabet.opcodes, dict(self.costs)
        words = [costs.get(name, 1) for name in self.alphabet.names]
        words += [self.constant_exponents, len(self.nestings)]
        for outer, inner, depth in self.nestings:
            words += [opcodes[outer], opcodes[inner], depth]
        return np.array(words, np.int32)


def _keeps(program: Program, outer: str, inner: str, limit: int) -> bool:
    def apply(operator: Operator, depths: list[float]) -> float:
        is_broken = operator.name == outer and max(depths) > limit
        return np.inf if is_broken else max(depths) + (operator.name == inner)

    return fold(program, lambda _: 0.0, lambda _: 0.0, apply) < np.inf
