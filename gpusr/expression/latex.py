"""This module prints programs as LaTeX, with SymPy's printer."""

import math
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

from gpusr.expression.program import Program, variables_in
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.symbolic import deep_recursion, evaluated, has_inner_sum, unevaluated

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"\n": " ", "\r": " ", "\0": " "}
)
_SHORT_DECIMAL = 4
_LONGEST_INTEGER = 1e12
# SymPy would write this operator as a quotient of logarithms.
_OPAQUE = ("log10",)
_TIMES = "\0"
# Side by side, two numbers would read as one, and a number and a fraction as a mixed number.
_BETWEEN_NUMBERS = re.compile(rf"{_TIMES}(?=\{{*\d)|(?<=\d){_TIMES}(?=\\frac)")
_SCIENTIFIC_BASE = re.compile(rf"\{{([\d.]+{_TIMES}10\^\{{-?\d+\}})\}}\^")


def _readable_number(digits: int, value: float) -> Any:
    """Return the number as an integer, fraction or multiple of π if it is one, or else rounded."""
    import sympy

    is_decimal = is_short(_SHORT_DECIMAL, value) and value % 1
    if math.isfinite(value) and simple_cost(value) is not None and not is_decimal:
        for power in (0, 1, -1, 2, -2):
            ratio = Fraction(value / math.pi**power).limit_denominator(100)
            if math.isclose(ratio * math.pi**power, value, rel_tol=1e-14):
                return sympy.Rational(ratio) * sympy.pi**power
    rounded = float(f"{value:.{digits}g}")
    if rounded % 1 == 0 and abs(rounded) < _LONGEST_INTEGER:
        return sympy.Integer(int(rounded))
    return sympy.Float(repr(rounded), next((n for n in (15, 16) if is_short(n, rounded)), 17))


def _flatten(part: Any) -> Any:
    """Return the expression with nested sums or products merged, and numbers first in a product."""
    if not part.args:
        return part
    arguments = [*map(_flatten, part.args)]
    if part.is_Add:
        arguments[:1] = arguments[0].args if arguments[0].is_Add else arguments[:1]
    if part.is_Mul:
        arguments = [
            factor for inner in arguments for factor in (inner.args if inner.is_Mul else [inner])
        ]
        sign = math.prod(-1 for factor in arguments if factor.is_Number and factor.is_negative)
        numbers = [abs(factor) for factor in arguments if factor.is_Number and abs(factor) != 1]
        rest = [factor for factor in arguments if not factor.is_Number]
        arguments = (
            [sign * number for number in numbers[:1]] + numbers[1:]
            if numbers
            else ([-1] if sign < 0 else [])
        )
        arguments += rest
    return part.func(*arguments, evaluate=False)


@cache
def _greek() -> dict[str, str]:
    """Return each Greek letter's command, or the Latin letter that it looks like."""
    import sympy
    from sympy.printing.latex import greek_letters_set

    letters = {"\N{MICRO SIGN}": "mu", "\N{OHM SIGN}": "Omega", "\N{INCREMENT}": "Delta"}
    letters |= {"ς": "varsigma", "ϕ": "phi", "ϵ": "epsilon", "ϑ": "vartheta"}
    for name in greek_letters_set:
        small = unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
        letters |= {small: name, small.upper(): name.title()}
    return {letter: str(sympy.latex(sympy.Symbol(name))) for letter, name in letters.items()}


def as_text(text: str) -> str:
    """Return the text for LaTeX's math mode, with Greek letters as commands, as pdfLaTeX needs."""
    parts = filter(None, re.split(f"([{''.join(_greek())}])", text))
    return "".join(
        f"{{{_greek()[part]}}}" if part in _greek() else rf"\text{{{part.translate(_ESCAPES)}}}"
        for part in parts
    )


def symbol_latex(name: str) -> str:
    """Return a name as LaTeX: as mathematics if it is like x1, theta or Δp, or else as text."""
    import sympy
    from sympy.printing.latex import greek_letters_set

    greek = "".join(_greek())
    if name in greek_letters_set:
        return str(sympy.latex(sympy.Symbol(name)))
    if not (parts := re.fullmatch(f"([{greek}]?[A-Za-z{greek}])([0-9]*)", name)):
        return as_text(name)
    letters = " ".join(_greek().get(letter, letter) for letter in parts[1])
    return f"{letters}_{{{parts[2]}}}" if parts[2] else letters


def _print_latex(expression: Any, settings: dict[str, Any]) -> str:
    import sympy
    from sympy.printing.latex import LatexPrinter

    printer = LatexPrinter(settings)
    # SymPy prints a step as theta, which may be a column's name.
    printer._print_Heaviside = lambda step, **power: printer._print(
        sympy.Function("step")(step.args[0]), **power
    )
    name_of = printer._hprint_Function
    printer._hprint_Function = lambda name: r"\log_{10}" if name == "log10" else name_of(name)
    return str(printer.doprint(expression))


@deep_recursion()
def to_latex(program: Program, variables: Sequence[str], digits: int) -> str:
    import sympy

    used = (variables[index] for index in variables_in(program))
    names = {sympy.Symbol(name): symbol_latex(name) for name in used}
    number = partial(_readable_number, digits)
    # Evaluating would multiply brackets out, and hide a peak's centre and width.
    expression = (
        None if has_inner_sum(program) else evaluated(program, variables, False, number, _OPAQUE)
    )
    settings = {"symbol_names": names, "inv_trig_style": "full", "mul_symbol": _TIMES}
    if expression is None:
        expression = _flatten(unevaluated(program, variables, number, _OPAQUE))
        settings["order"] = "none"
    text = _SCIENTIFIC_BASE.sub(r"\\left(\1\\right)^", _print_latex(expression, settings))
    text = _BETWEEN_NUMBERS.sub(r" \\cdot ", text)
    # Math mode drops spaces, so a word would run into the factor beside it.
    for word in (symbol for symbol in names.values() if r"\text" in symbol):
        text = text.replace(word + _TIMES, rf"{word} \, ").replace(_TIMES + word, rf" \, {word}")
    return text.replace(_TIMES, " ")
