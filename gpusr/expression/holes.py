"""Templates with holes, such as sin(f(a, b))*c + g(c), and the formulas that fill them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from gpusr.expression.program import Node, Program, constant, substituted, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.template import Template
from gpusr.expression.traversal import operator_named


class Filling(NamedTuple):
    bodies: tuple[Program, ...]
    """For each hole, a formula whose variables are its arguments."""
    values: tuple[float, ...]
    """Those of the template's named parameters."""


class Filled(NamedTuple):
    template: Template
    """Its parameters are the named ones, and then the bodies' fitted constants."""
    values: Floats
    indices: list[int]
    """Which of all those its parameters are. A hole may ignore an argument that holds some."""


def _is_fitted(node: Node) -> bool:
    return node.name == "constant" and bool(node.operand) and simple_cost(node.operand) is None


@dataclass(frozen=True)
class Holes:
    program: Program
    """Its variables are the columns and then the parameters. A hole's node has its name."""
    columns: int
    arities: dict[str, int]

    def rewritten(self, call: Callable[[int, list[Program]], Program]) -> Program:
        """With what `call` makes of each hole, by its index, and of its arguments."""
        stack, names = list[Program](), [*self.arities]
        for node in self.program:
            if node.name in ("constant", "variable"):
                stack.append((node,))
            elif node.name in names:
                arity = self.arities[node.name]
                stack[-arity:] = [call(names.index(node.name), stack[-arity:])]
            else:
                arity = operator_named(node.name).arity
                stack[-arity:] = [(*sum(stack[-arity:], ()), node)]
        return stack[0]

    def with_bodies(self, bodies: Sequence[Program]) -> Program:
        return self.rewritten(lambda hole, given: substituted(bodies[hole], given.__getitem__))

    def filled(self, filling: Filling) -> Filled:
        """A constant stays one parameter, however often its hole is called."""
        values, bodies = [*filling.values], []
        for body in filling.bodies:
            nodes = []
            for node in body:
                # Until the arguments are in, a parameter is no variable.
                nodes.append(
                    Node("parameter", self.columns + len(values)) if _is_fitted(node) else node
                )
                values += [node.operand] * _is_fitted(node)
            bodies.append(tuple(nodes))
        written = self.with_bodies(bodies)
        program = tuple(
            Node("variable", n.operand) if n.name == "parameter" else n for n in written
        )
        left = [index - self.columns for index in variables_in(program) if index >= self.columns]
        places = {self.columns + old: self.columns + new for new, old in enumerate(left)}
        program = substituted(program, lambda index: (Node("variable", places.get(index, index)),))
        return Filled(Template(program, self.columns), np.array(values)[left], left)

    @staticmethod
    def refilled(filling: Filling, indices: list[int], values: Floats) -> Filling:
        """With new values for the numbers that `Filled.indices` names."""
        new, counter = dict(zip(indices, values.tolist(), strict=True)), count()

        def updated(value: float) -> float:
            return new.get(next(counter), value)

        named = tuple(map(updated, filling.values))
        bodies = (
            tuple(constant(updated(node.operand)) if _is_fitted(node) else node for node in body)
            for body in filling.bodies
        )
        return Filling(tuple(bodies), named)
