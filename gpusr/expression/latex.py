"""Programs as LaTeX, by SymPy's printer."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from gpusr.expression.program import Program
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.symbolic import deep_recursion, evaluated, exact_float, unevaluated

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"\n": " ", "\r": " ", "\0": " "}
)
_SHORT_DECIMAL = 4
# What starts with a digit, but for a power's braces, or is a fraction of numbers.
_NUMERAL = re.compile(r"\{*\d|\\frac\{\d+\}\{\d+\}")
_TIMES = "\0"


def _for_reading(digits: int, value: float) -> Any:
    """A whole number, a fraction or a multiple of π as such, and else rounded."""
    import sympy

    is_decimal = is_short(_SHORT_DECIMAL, value) and value % 1
    if math.isfinite(value) and simple_cost(value) is not None and not is_decimal:
        for power in (0, 1, -1, 2, -2):
            ratio = Fraction(value / math.pi**power).limit_denominator(100)
            if math.isclose(ratio * math.pi**power, value, rel_tol=1e-14):
                return sympy.Rational(ratio) * sympy.pi**power
    rounded = float(f"{value:.{digits}g}")
    return (
        sympy.Integer(int(rounded))
        if rounded % 1 == 0 and abs(rounded) < 1e12
        else exact_float(rounded)
    )


def _flattened(part: Any) -> Any:
    """With a chain of sums or of products as one, and the numbers of a product first."""
    if not part.args:
        return part
    arguments = [*map(_flattened, part.args)]
    if part.is_Add:
        arguments[:1] = arguments[0].args if arguments[0].is_Add else arguments[:1]
    if part.is_Mul:
        arguments = [
            factor for each in arguments for factor in (each.args if each.is_Mul else [each])
        ]
        sign = math.prod(-1 for each in arguments if each.is_Number and each.is_negative)
        numbers = [abs(each) for each in arguments if each.is_Number and abs(each) != 1]
        rest = [each for each in arguments if not each.is_Number]
        arguments = (
            [sign * number for number in numbers[:1]] + numbers[1:]
            if numbers
            else [-1] * (sign < 0)
        )
        arguments += rest
    return part.func(*arguments, evaluate=False)


@deep_recursion()
def to_latex(program: Program, variables: Sequence[str], is_far: bool, digits: int) -> str:
    import sympy
    from sympy.printing.latex import greek_letters_set

    # SymPy sets x1 and theta as mathematics. Any other name is the user's text.
    as_text = {
        sympy.Symbol(name): rf"\text{{{name.translate(_ESCAPES)}}}"
        for name in variables
        if not (re.fullmatch(r"[A-Za-z][0-9]*", name) or name in greek_letters_set)
    }
    number = partial(_for_reading, digits)
    expression = evaluated(program, variables, is_far, number)
    settings = {"symbol_names": as_text, "inv_trig_style": "full", "mul_symbol": _TIMES}
    if expression is None:
        expression = _flattened(unevaluated(program, variables, number))
        settings["order"] = "none"
    first, *factors = str(sympy.latex(expression, **settings)).split(_TIMES)
    # Side by side, two numbers would read as one.
    return first + "".join((r" \cdot " if _NUMERAL.match(each) else " ") + each for each in factors)
