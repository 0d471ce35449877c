"""This module fills and matches templates with holes, such as sin(f(a, b))*c + g(c)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpusr.expression.program import Node, Program, substituted, variables_in
from gpusr.expression.traversal import operator_named, subtree

_Bindings = dict[str | int, Program]
"""The body of each hole by its name, and the value of each parameter by its variable's index."""


class _Pattern(NamedTuple):
    node: Node
    operands: tuple["_Pattern", ...]


def _operands(program: Program, count: int) -> list[Program]:
    """Return the `count` subtrees below the program's root."""
    operands, end = list[Program](), len(program) - 1
    for _ in range(count):
        operands.insert(0, subtree(program, end - 1))
        end -= len(operands[0])
    return operands


@dataclass(frozen=True)
class Holes:
    program: Program
    """The template, over the columns and then the parameters. A hole's node has the hole's name."""
    columns: int
    arities: dict[str, int]

    def rewritten(self, call: Callable[[int, list[Program]], Program]) -> Program:
        """Replace each hole by what `call` makes of its index and its arguments."""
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

    def match(self, formula: Program) -> tuple[list[Program], dict[int, float]] | None:
        """Return the bodies and the parameters' values that give this formula, if there are any."""
        bindings = self._bind(self._pattern(), formula, {})
        if bindings is None:
            return None
        bodies = [bindings.get(name, (Node("constant", 1.0),)) for name in self.arities]
        return bodies, {
            i - self.columns: n[0].operand for i, n in bindings.items() if isinstance(i, int)
        }

    def _pattern(self) -> _Pattern:
        stack = list[_Pattern]()
        for node in self.program:
            is_leaf = node.name in ("constant", "variable")
            arity = 0 if is_leaf else self.arities.get(node.name) or operator_named(node.name).arity
            stack[len(stack) - arity :] = [_Pattern(node, tuple(stack[len(stack) - arity :]))]
        return stack[0]

    def _bind(self, pattern: _Pattern, formula: Program, bindings: _Bindings) -> _Bindings | None:
        """Return the bindings, extended so that the pattern gives the formula, or else None."""
        (name, operand), root = pattern.node, formula[-1]
        if name in self.arities:
            bindings = dict(bindings)
            body = self._body(pattern.operands, formula, bindings)
            return bindings if body and bindings.setdefault(name, body) == body else None
        if name == "variable" and operand >= self.columns:
            is_number = root.name == "constant" and bindings.get(int(operand), formula) == formula
            return bindings | {int(operand): formula} if is_number else None
        if root != pattern.node:
            # A parameter with a minus sign is read back as one number.
            is_signed = (name, root.name) == ("neg", "constant")
            negative = (Node("constant", -root.operand),)
            return self._bind(pattern.operands[0], negative, bindings) if is_signed else None
        parts = _operands(formula, len(pattern.operands))
        for inner, part in zip(pattern.operands, parts, strict=True):
            if (extended := self._bind(inner, part, bindings)) is None:
                return None
            bindings = extended
        return bindings

    def _body(
        self, arguments: Sequence[_Pattern], formula: Program, bindings: _Bindings
    ) -> Program:
        """Write the formula in terms of a hole's arguments. The result is empty if that fails."""
        for index, argument in enumerate(arguments if variables_in(formula) else ()):
            if (extended := self._bind(argument, formula, bindings)) is not None:
                bindings |= extended
                return (Node("variable", index),)
        if (root := formula[-1]).name in ("constant", "variable"):
            return formula if root.name == "constant" else ()
        parts = _operands(formula, operator_named(root.name).arity)
        bodies = [self._body(arguments, part, bindings) for part in parts]
        return (*sum(bodies, ()), root) if all(bodies) else ()
