"""This module converts programs to SymPy, building from the tree so that any name stays a symbol.

SymPy expands as it builds: exp(0.5*(t - 2000)) becomes 5e-435*exp(0.5*t), which is NaN in floats. A
formula that this could harm is left unevaluated.
"""

import builtins
import keyword
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpusr.expression.operators import BY_NAME, INTEGER_POWERS, MAX_SIZE, Operator
from gpusr.expression.printing import check_bracket_depth
from gpusr.expression.program import Program
from gpusr.expression.traversal import fold, nesting, top_level_parts

# Expanding loses digits with an offset above _LARGE_OFFSET, and may overflow above _LARGE_NUMBER.
_LARGE_OFFSET, _LARGE_NUMBER = 100, 1e100
# A deeper formula stays unevaluated, because SymPy's time and stack grow faster than the depth.
_DEEP = 30
# SymPy's printers take at most this many Python frames for each level of a formula.
_FRAMES_PER_LEVEL = 20
_SUMS = ("add", "sub")
_ARITHMETIC = (*_SUMS, "mul", "div")
_EXPONENTS = INTEGER_POWERS | {"inv": -1}

Number = Callable[[float], Any]


@contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_LEVEL * MAX_SIZE)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _float(value: float) -> Any:
    import sympy

    # Given text, SymPy keeps every digit that the value needs, and prints them all.
    return sympy.Float(repr(value))


def _has_large_offset(program: Program) -> bool:
    """Return whether an inner sum has a large offset. In the outermost sum, one does no harm."""

    def apply(operator: Operator, parts: list[tuple[bool, ...]]) -> tuple[bool, ...]:
        is_large, is_shifted, holds_shifted = map(any, zip(*parts, strict=True))
        return False, is_large and operator.name in _SUMS, is_shifted or holds_shifted

    def leaf(value: float) -> tuple[bool, ...]:
        return abs(value) > _LARGE_OFFSET, False, False

    return fold(program, leaf, lambda _: leaf(0), apply)[2]


def has_inner_sum(program: Program) -> bool:
    return any(name in _SUMS for term in top_level_parts(program, _SUMS) for name, _ in term)


def _call(operator: Operator, arguments: list[Any], opaque: Collection[str]) -> Any:
    import sympy

    if operator.name in opaque:
        return sympy.Function(operator.name)(*arguments)
    return operator.sympy(sympy, *arguments)


def _build_evaluated(
    program: Program, variables: Sequence[str], number: Number, opaque: Collection[str]
) -> Any:
    import sympy

    def apply(operator: Operator, arguments: list[Any]) -> Any:
        if all(argument.is_number for argument in arguments):
            # SymPy's own arithmetic never overflows, and cannot divide by zero.
            with np.errstate(all="ignore"):
                return number(float(operator.numpy(np, *np.array(arguments, float))))
        return _call(operator, arguments, opaque).xreplace({sympy.zoo: sympy.oo})

    return fold(program, number, lambda index: sympy.Symbol(variables[index]), apply)


def evaluated(
    program: Program,
    variables: Sequence[str],
    is_far: bool,
    number: Number = _float,
    opaque: Collection[str] = (),
) -> Any:
    """Return the expression as SymPy simplifies it, or None if that may lose accuracy.

    `is_far` says that a variable lies far from zero. An `opaque` operator stays a call by its name.
    """
    import sympy

    sums = [name for name, _ in program[:-1] if name in _SUMS]
    if nesting(program, _ARITHMETIC) > _DEEP or _has_large_offset(program) or (is_far and sums):
        return None
    # The first pass uses floats, because whole numbers would grow without limit.
    expression = _build_evaluated(program, variables, _float, opaque)
    original = {abs(_float(value)) for name, value in program if name == "constant"}
    created = {abs(atom) for atom in expression.atoms(sympy.Float) if atom} - original
    # SymPy takes a symbol for complex, and makes abs(exp(x)) into exp(re(x)).
    is_complex = expression.has(sympy.re, sympy.im, sympy.arg)
    if is_complex or not all(1 / _LARGE_NUMBER < size < _LARGE_NUMBER for size in created):
        return None
    return expression if number is _float else _build_evaluated(program, variables, number, opaque)


class _Part(NamedTuple):
    offset: float
    """The number that SymPy would split off from this subtree as a term."""
    is_number: bool
    are_fractions: list[bool | None]
    """Whether each constant becomes a fraction, or None until an enclosing function decides."""


def _offset_of(name: str, first: _Part, last: _Part) -> float:
    is_linear = (name == "mul" and first.is_number) or last.is_number
    if name not in (*_SUMS, "neg") and not (name in _ARITHMETIC and is_linear):
        return 0.0
    with np.errstate(all="ignore"):
        offsets = np.array([first.offset, last.offset][: BY_NAME[name].arity])
        return float(BY_NAME[name].numpy(np, *offsets))


def _exact_numbers(program: Program) -> Number:
    """Return a function that converts the program's constants, in order, to SymPy numbers.

    A constant becomes a fraction only in an exp with a large offset, which SymPy would take out as
    a float.
    """
    import sympy

    def apply(operator: Operator, parts: list[_Part]) -> _Part:
        name = operator.name
        flags = [flag for part in parts for flag in part.are_fractions]
        if name not in (*_ARITHMETIC, "neg"):
            is_large = name == "exp" and abs(parts[0].offset) > _LARGE_OFFSET
            flags = [is_large if flag is None else flag for flag in flags]
        is_number = all(part.is_number for part in parts)
        return _Part(_offset_of(name, parts[0], parts[-1]), is_number, flags)

    root = fold(program, lambda c: _Part(c, True, [None]), lambda _: _Part(0, False, []), apply)
    are_fractions = iter(root.are_fractions)
    return lambda c: (
        sympy.Rational(repr(c)) if next(are_fractions) and math.isfinite(c) else _float(c)
    )


def unevaluated(
    program: Program, variables: Sequence[str], number: Number, opaque: Collection[str] = ()
) -> Any:
    """Return the expression with the program's own operations, each on two operands at most."""
    import sympy

    def negated(value: Any) -> Any:
        return -value if value.is_Atom or value.is_number else sympy.Mul(-1, value, evaluate=False)

    def apply(operator: Operator, arguments: list[Any]) -> Any:
        first, last = arguments[0], arguments[-1]
        last = negated(last) if operator.name in ("neg", "sub") else last
        with sympy.evaluate(False):
            match operator.name:
                case "neg":
                    return last
                case "sub":
                    return sympy.Add(first, last)
                case "div" if last.is_Rational and not last.is_Integer:
                    # SymPy's printers leave the brackets off such a divisor.
                    return sympy.Mul(first, sympy.Rational(last.q, last.p))
                case "div":
                    return sympy.Mul(first, sympy.Pow(last, -1))
                case name if name in _EXPONENTS:
                    return sympy.Pow(first, _EXPONENTS[name])
            return _call(operator, arguments, opaque)

    return fold(program, number, lambda index: sympy.Symbol(variables[index]), apply)


@deep_recursion()
def to_sympy(program: Program, variables: Sequence[str], is_far: bool) -> Any:
    expression = evaluated(program, variables, is_far)
    return (
        unevaluated(program, variables, _exact_numbers(program))
        if expression is None
        else expression
    )


@deep_recursion()
def to_sympy_text(program: Program, variables: Sequence[str], is_far: bool) -> str:
    """Return text for `sympify`. A name that it would misread is written as a `Symbol`."""
    import sympy

    def written(name: str) -> str:
        is_taken = keyword.iskeyword(name) or hasattr(sympy, name) or hasattr(builtins, name)
        return (
            name if name.isidentifier() and name.isascii() and not is_taken else f"Symbol({name!r})"
        )

    def calls(part: Any) -> str:
        if not part.args:
            return str(sympy.sstr(part, full_prec=False))
        return f"{type(part).__name__}({', '.join(map(calls, part.args))}, evaluate=False)"

    names = list(map(written, variables))
    if (expression := evaluated(program, names, is_far)) is not None:
        return str(sympy.sstr(expression, full_prec=False))
    return check_bracket_depth(calls(unevaluated(program, names, _exact_numbers(program))))
