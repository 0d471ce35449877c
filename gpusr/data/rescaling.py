"""This module rewrites a program over rescaled variables as one over the user's columns.

Conversion factors move up through products, powers and sums, where they merge with each other and
with constants. So (x/1e40)**2 becomes a multiple of x**2, while sin(x/1e40) keeps its factor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpusr.expression.fitted import Fitted, log_of
from gpusr.expression.operators import POWERS, Operator
from gpusr.expression.program import Node, Program, constant, scaled
from gpusr.expression.traversal import first_factor_size, fold, subtree

# A factor stays where it is once the values that it undoes could overflow float64.
_MAX_FACTOR = 1e250
_SHORT_DIGITS = 9


def _shorten(value: float) -> float:
    """Return the value without the rounding error that a product of short decimals leaves."""
    if isinstance(value, Fitted):
        return value
    short = float(f"{value:.{_SHORT_DIGITS}g}")
    return short if math.isclose(short, value, rel_tol=1e-15) else value


@dataclass(frozen=True)
class ScaledFeature:
    """A `ScaledFeature` is a variable of the search: (column - shift) / scale."""

    column: int
    shift: float = 0.0
    scale: float = 1.0
    far: bool = False
    """Whether the shift must be subtracted first, because anything else would lose digits."""

    @property
    def is_plain(self) -> bool:
        return self.shift == 0 and self.scale == 1

    def times(self, factor: float) -> "ScaledFeature":
        """Return the same variable, for a column whose numbers are larger by this factor."""
        if factor == 1:
            return self
        return replace(
            self,
            shift=_shorten(self.shift * factor),
            scale=_shorten(self.scale * factor),
        )

    @cached_property
    def program(self) -> Program:
        shifted = scaled((Node("variable", self.column),), 1, -self.shift)
        return shifted if self.scale == 1 else (*shifted, constant(self.scale), Node("div"))


class Affine(NamedTuple):
    """An `Affine` stands for factor * (core + offset)."""

    core: Program
    factor: float = 1.0
    offset: float = 0.0

    def unscaled(self) -> Program:
        return scaled(self.core, 1, self.offset)

    def whole(self) -> Program:
        return scaled(self.unscaled(), self.factor, 0)


class _Subtree(NamedTuple):
    shortest: Program
    parts: Affine

    @property
    def number(self) -> float | None:
        return self.shortest[0].operand if self.shortest[-1].name == "constant" else None


def _is_moderate(factor: float) -> bool:
    return 1 / _MAX_FACTOR < abs(factor) < _MAX_FACTOR


def _sum(name: str, left: _Subtree, right: _Subtree) -> Affine | None:
    a, b = left.parts, right.parts
    sign = 1 if name == "add" else -1
    if right.number is not None:
        return Affine(a.core, a.factor, a.offset + sign * right.number / a.factor)
    if left.number is not None:
        return Affine(b.core, sign * b.factor, b.offset + sign * left.number / b.factor)
    factor = 1 if b.factor == 1 else a.factor
    share_a, share_b = (1.0 if part.factor == factor else part.factor / factor for part in (a, b))
    if not _is_moderate(share_a) or not _is_moderate(share_b):
        return None
    core = (*scaled(a.core, share_a, 0), *scaled(b.core, share_b, 0), Node(name))
    return Affine(core, factor, share_a * a.offset + sign * share_b * b.offset)


def _product(name: str, left: _Subtree, right: _Subtree) -> Affine:
    a, b = left.parts, right.parts
    power = 1 if name == "mul" else -1
    if right.number:
        return a._replace(factor=a.factor * right.number**power)
    if left.number and name == "mul":
        return b._replace(factor=left.number * b.factor)
    if left.number and _is_moderate(left.number / b.factor):
        return Affine((constant(left.number / b.factor), *b.unscaled(), Node(name)))
    factor = a.factor * b.factor if name == "mul" else a.factor / b.factor
    return Affine((*a.unscaled(), *b.unscaled(), Node(name)), factor)


def _factor_out(name: str, arguments: list[_Subtree]) -> Affine | None:
    """Return the operator's result with its arguments' factors outside, if algebra allows that."""
    a, exponent = arguments[0].parts, arguments[-1].number
    applied = (*a.unscaled(), Node(name))
    if name in ("add", "sub"):
        return _sum(name, *arguments)
    if name in ("mul", "div"):
        return _product(name, *arguments)
    if name == "neg":
        return a._replace(factor=-a.factor)
    if name == "abs":
        return Affine(applied, abs(a.factor))
    if name in POWERS and (a.factor > 0 or name != "sqrt"):
        return Affine(applied, a.factor ** POWERS[name])
    if name == "log" and a.factor > 0:
        return Affine(applied, 1, log_of(a.factor))
    if name == "log10" and a.factor > 0:
        return Affine(applied, 1, log_of(a.factor) / math.log(10))
    if name == "pow" and a.factor > 0 and exponent is not None:
        return Affine((*a.unscaled(), constant(exponent), Node(name)), a.factor**exponent)
    return None


def _is_safe(parts: Affine) -> bool:
    numbers = [parts.offset, *(node.operand for node in parts.core)]
    return _is_moderate(parts.factor) and all(map(math.isfinite, numbers))


def _subtree(program: Program) -> _Subtree:
    return _Subtree(program, Affine(program))


def _apply(operator: Operator, arguments: list[_Subtree]) -> _Subtree:
    literal = (*(node for argument in arguments for node in argument.shortest), Node(operator.name))
    numbers = [argument.number for argument in arguments]
    if None not in numbers:
        with np.errstate(all="ignore"):
            value = float(operator.numpy(np, *np.array(numbers)))
        return _subtree((constant(value),) if math.isfinite(value) else literal)
    try:
        parts = _factor_out(operator.name, arguments)
    except OverflowError:
        parts = None
    if parts is None or not _is_safe(parts):
        return _subtree(literal)
    return _Subtree(min(literal, parts.whole(), key=len), parts)


def _variable(feature: ScaledFeature) -> _Subtree:
    column: Program = (Node("variable", feature.column),)
    shifted = scaled(column, 1, -feature.shift)
    literal, factor = feature.program, 1 / feature.scale
    parts = Affine(shifted, factor) if feature.far else Affine(column, factor, -feature.shift)
    return _Subtree(literal, parts) if _is_safe(parts) else _subtree(literal)


def merged_conversions(
    program: Program, features: Sequence[ScaledFeature], *, free_slope: bool, free_intercept: bool
) -> Program:
    """Return the program over the user's columns, without a slope or intercept that is free."""
    root = fold(
        program, lambda c: _subtree((constant(c),)), lambda i: _variable(features[i]), _apply
    )
    if not free_slope:
        return root.shortest
    return min(root.shortest, root.parts.core if free_intercept else root.parts.unscaled(), key=len)


def in_user_units(program: Program, features: Sequence[ScaledFeature]) -> Program:
    """Return the `merged_conversions`, but with 1000*x for x/0.001, and 2*a*b for a*(2*b)."""
    small_scales = {(constant(feature.scale),) for feature in features if feature.scale < 1}

    def apply(operator: Operator, parts: list[Program]) -> Program:
        name, first, last = operator.name, parts[0], parts[-1]
        if name == "div" and last in small_scales:
            name, first, last = "mul", (constant(_shorten(1 / last[0].operand)),), first
        is_multiple = last[0].name == "constant" and last[-1].name == "mul"
        if name == "mul" and is_multiple and subtree(last, len(last) - 2) == last[1:-1]:
            first, last = last[:1], (*first, *last[1:])
        if name != "mul" or first[-1].name != "constant":
            return (*sum(parts, ()), Node(operator.name))
        end = first_factor_size(last)
        return (*first, *last[:end], Node(name), *last[end:])

    merged = merged_conversions(program, features, free_slope=False, free_intercept=False)
    return fold(merged, lambda c: (constant(_shorten(c)),), lambda i: (Node("variable", i),), apply)
