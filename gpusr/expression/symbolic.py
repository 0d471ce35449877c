"""Programs as SymPy expressions, built from the tree so that any name stays a symbol."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusr.expression.operators import Operator
from gpusr.expression.program import Program, fold

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


def to_sympy(program: Program, variables: Sequence[str]) -> Any:
    import sympy

    def number(value: float) -> Any:
        # From text, SymPy keeps every digit that the value needs, and prints them all.
        return sympy.Float(repr(value))

    def apply(operator: Operator, arguments: list[Any]) -> Any:
        if all(argument.is_Number for argument in arguments):
            # SymPy's own arithmetic never overflows, and cannot divide by zero.
            with np.errstate(all="ignore"):
                return number(float(operator.numpy(np, *np.array(arguments, float))))
        return operator.sympy(sympy, *arguments).xreplace({sympy.zoo: sympy.oo})

    return fold(program, number, lambda index: sympy.Symbol(variables[index]), apply)


def to_latex(program: Program, variables: Sequence[str]) -> str:
    import sympy
    from sympy.printing.latex import greek_letters_set

    # SymPy sets x1 and theta as mathematics. Any other name is the user's text.
    as_text = {
        sympy.Symbol(name): rf"\text{{{name.translate(_LATEX_ESCAPES)}}}"
        for name in variables
        if not (re.fullmatch(r"[A-Za-z][0-9]*", name) or name in greek_letters_set)
    }
    return str(sympy.latex(to_sympy(program, variables), symbol_names=as_text))
