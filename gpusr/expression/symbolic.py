"""Programs as SymPy expressions, built from the tree so that any name stays a symbol."""

import builtins
import keyword
import math
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gpusr.expression.operators import Operator
from gpusr.expression.program import Program, expanded, fold
from gpusr.expression.simple_numbers import simple_cost

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"\n": " ", "\r": " "}
)
_SHORT_DECIMAL = 4


def _float(value: float) -> Any:
    import sympy

    # From text, SymPy keeps every digit that the value needs, and prints them all.
    return sympy.Float(repr(value))


def to_sympy(
    program: Program, variables: Sequence[str], number: Callable[[float], Any] = _float
) -> Any:
    import sympy

    def apply(operator: Operator, arguments: list[Any]) -> Any:
        if all(argument.is_number for argument in arguments):
            # SymPy's own arithmetic never overflows, and cannot divide by zero.
            with np.errstate(all="ignore"):
                return number(float(operator.numpy(np, *np.array(arguments, float))))
        return operator.sympy(sympy, *arguments).xreplace({sympy.zoo: sympy.oo})

    return fold(expanded(program), number, lambda index: sympy.Symbol(variables[index]), apply)


def to_sympy_text(program: Program, variables: Sequence[str]) -> str:
    """For `sympify`. A name that it would take for something else is spelled as a `Symbol`."""
    import sympy

    def spelled(name: str) -> str:
        is_taken = keyword.iskeyword(name) or hasattr(sympy, name) or hasattr(builtins, name)
        return (
            name if name.isidentifier() and name.isascii() and not is_taken else f"Symbol({name!r})"
        )

    return str(sympy.sstr(to_sympy(program, list(map(spelled, variables))), full_prec=False))


def _for_reading(value: float, digits: int) -> Any:
    """A whole number, a fraction or a multiple of π as such, and else rounded."""
    import sympy

    is_short = float(f"{value:.{_SHORT_DECIMAL}g}") == value
    if math.isfinite(value) and simple_cost(value) is not None and not (is_short and value % 1):
        for power in (0, 1, -1, 2, -2):
            ratio = Fraction(value / math.pi**power).limit_denominator(100)
            if math.isclose(ratio * math.pi**power, value, rel_tol=1e-14):
                return sympy.Rational(ratio) * sympy.pi**power
    return _float(float(f"{value:.{digits}g}"))


def to_latex(program: Program, variables: Sequence[str], digits: int) -> str:
    import sympy
    from sympy.printing.latex import greek_letters_set

    # SymPy sets x1 and theta as mathematics. Any other name is the user's text.
    as_text = {
        sympy.Symbol(name): rf"\text{{{name.translate(_LATEX_ESCAPES)}}}"
        for name in variables
        if not (re.fullmatch(r"[A-Za-z][0-9]*", name) or name in greek_letters_set)
    }
    expression = to_sympy(program, variables, lambda value: _for_reading(value, digits))
    return str(sympy.latex(expression, symbol_names=as_text, inv_trig_style="full"))
