"""Programs as SymPy expressions, built from the tree so that any name stays a symbol."""

import re
from collections.abc import Sequence
from typing import Any

from gpusr.expression.program import Program, fold

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


def to_sympy(program: Program, variables: Sequence[str]) -> Any:
    import sympy

    return fold(
        program,
        # From text, SymPy keeps every digit that the value needs, and prints them all.
        lambda value: sympy.Float(repr(value)),
        lambda index: sympy.Symbol(variables[index]),
        lambda operator, arguments: operator.sympy(sympy, *arguments),
    )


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
