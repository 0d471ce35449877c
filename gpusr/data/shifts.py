"""Write shifted copies in terms of the user's columns, so that (x - 520) - 8 becomes x - 528."""

from collections.abc import Sequence
from dataclasses import replace

from gpusr.data.feature_scaling import is_far
from gpusr.data.rescaling import ScaledFeature
from gpusr.expression.operators import Operator
from gpusr.expression.program import Node, Program, constant, scaled, substituted
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold

# Rounding may move a merged origin by at most this share of the column's range.
_ROUNDING = 1e-10

_Addends = list[tuple[int, Program]]
"""The signs and subtrees of a sum. The first sign is a plus."""


def _sum_of(addends: _Addends) -> Program:
    (_, program), *others = addends
    for sign, part in others:
        program = (*program, *part, Node("add" if sign > 0 else "sub"))
    return program


class ShiftWriter:
    def __init__(self, features: Sequence[ScaledFeature], ranges: Floats) -> None:
        """Take the variables of the shifted space as `features`, and the columns' `ranges`."""
        self._features, self._ranges = features, ranges

    def written(self, program: Program) -> Program:
        def apply(operator: Operator, arguments: list[_Addends]) -> _Addends:
            if operator.name in ("add", "sub"):
                sign = 1 if operator.name == "add" else -1
                return [*arguments[0], (sign, self._inner_sum(arguments[1]))]
            parts = (node for addends in arguments for node in self._inner_sum(addends))
            return [(1, (*parts, Node(operator.name)))]

        def leaf(node: Node) -> _Addends:
            return [(1, (node,))]

        whole = fold(
            program, lambda c: leaf(constant(c)), lambda i: leaf(Node("variable", i)), apply
        )
        merged = self._outer_sum(whole, program)
        return substituted(merged, lambda index: self._features[index].program)

    def _multiples(self, addends: _Addends) -> list[tuple[int, float, int]]:
        """Return the place, factor and variable of each multiple of a copy, factors of 1 first."""
        multiples = []
        for place, (_, part) in enumerate(addends):
            match part:
                case (Node("variable", index),):
                    multiples.append((place, 1.0, int(index)))
                case (Node("constant", factor), Node("variable", index), Node("mul")) if factor:
                    multiples.append((place, factor, int(index)))
        shifted = (multiple for multiple in multiples if self._features[multiple[2]].shift)
        return sorted(shifted, key=lambda multiple: multiple[1] != 1)

    def _inner_sum(self, addends: _Addends) -> Program:
        """Return the sum, with its constant merged into a column's shift where that is accurate."""
        _, first = addends[0]
        last_sign, last = addends[-1]
        for place, factor, index in self._multiples(addends) if addends[1:] else ():
            sign, copy = addends[place][0], self._features[index]
            merged = [*addends]
            if last[-1].name == "constant":
                step = -last_sign * last[0].operand / (sign * factor)
                moved = replace(copy, shift=copy.shift + step).program
                merged[place] = sign, scaled(moved, factor, 0)
                del merged[-1]
            elif first[-1].name == "constant" and (sign, factor) == (-1, 1):
                step = first[0].operand
                merged[0] = 1, (constant(copy.shift + step),)
                merged[place] = sign, (Node("variable", copy.column),)
            else:
                continue
            low, high = self._ranges[copy.column]
            if abs(copy.shift + step - copy.shift - step) < _ROUNDING * (high - low):
                return _sum_of(merged)
        return _sum_of(addends)

    def _outer_sum(self, addends: _Addends, program: Program) -> Program:
        """Return the outermost sum, with shifts moved into the intercept.

        A shift moves only if its column has no other use and no digits are lost.
        """
        (sign, last), terms = addends[-1], addends[:-1]
        if not (terms and last[-1].name == "constant"):
            return self._inner_sum(addends)
        intercept = sign * last[0].operand
        for place, factor, index in self._multiples(terms):
            copy, sign = self._features[index], terms[place][0]
            if program.count(Node("variable", index)) == 1 and not is_far(
                *self._ranges[copy.column]
            ):
                terms[place] = sign, scaled((Node("variable", copy.column),), factor, 0)
                intercept -= sign * factor * copy.shift
        if intercept and any(factor == 1 for _, factor, _ in self._multiples(terms)):
            return self._inner_sum([*terms, (1, (constant(intercept),))])
        return scaled(_sum_of(terms), 1, intercept)
