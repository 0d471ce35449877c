"""Formulas as LaTeX."""

import re

import numpy as np
import pytest
from helpers import ALL_OPERATORS, call, model_of
from matplotlib.mathtext import MathTextParser
from sympy.parsing.latex import parse_latex


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("\N{GREEK SMALL LETTER ALPHA}", r"\alpha"),
        ("Δp", r"\Delta p"),
        ("λ2", r"\lambda_{2}"),
        ("\N{MICRO SIGN}", r"\mu"),
        ("R in Ω", r"\text{R in }{\Omega}"),
    ],
)
def test_greek_letters_are_commands_in_latex(name, latex):
    assert model_of(f"`{name}`", [name]).latex() == latex
    whole = model_of(f"2.5*`{name}`**2*b", [name, "b"]).latex()
    assert whole.isascii() and MathTextParser("path").parse(f"${whole}$").width > 0


def test_latex_names_a_step_since_theta_may_be_a_column():
    latex = model_of("theta*step(a - 1)", ["a", "theta"]).latex()
    assert latex == r"\theta \operatorname{step}{\left(a - 1 \right)}"
    assert MathTextParser("path").parse(f"${latex}$").width > 0


@pytest.mark.parametrize("name", [name for name in ALL_OPERATORS if name not in ("step", "erf")])
def test_latex_is_set_and_reads_back(name):
    model = model_of(call(name).replace("(a", "(0.3*a"), ["a", "b"])
    latex = model.export("latex")
    assert MathTextParser("path").parse(f"${latex}$").width > 0
    # The parser wants a product's sign, and has no braces around an argument.
    plain = re.sub(r"\{\\left\((.*?) ?\\right\)\}", r"(\1)", latex).replace("e^", r"\exp")
    plain = re.sub(r"\\(left|right)", "", plain)
    # It reads \tanh as \tan h too, and lists those readings first.
    parsed = parse_latex(plain, backend="lark")
    value = getattr(parsed, "children", [parsed])[-1].subs({"a": 0.7, "b": 1.3})
    assert float(value) == pytest.approx(model.predict([[0.7, 1.3]])[0], rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "latex"),
    [
        ("log10(a)**2", r"\log_{10}^{2}{\left(a \right)}"),
        ("log10(a + 1)", r"\log_{10}{\left(a + 1 \right)}"),
        ("erf(a)", r"\operatorname{erf}{\left(a \right)}"),
    ],
)
def test_latex_keeps_a_functions_name(formula, latex):
    assert model_of(formula, ["a"]).latex() == latex


def test_latex_shows_simple_numbers_as_such():
    model = model_of(f"{4 * np.pi / 3!r}*r**3 + 2.5*r**{2 / 3!r} + 2.0", ["r"])
    assert model.latex() == r"2.5 r^{\frac{2}{3}} + \frac{4 \pi r^{3}}{3} + 2"


@pytest.mark.parametrize(
    ("formula", "latex"),
    [
        ("2.5*3.5**t", r"2.5 \cdot {3.5}^{t}"),
        ("1e-7*10.0**t", r"1.0 \cdot 10^{-7} \cdot 10^{t}"),
        ("2.5*t", "2.5 t"),
        ("2.5e-5**t", r"\left(2.5 \cdot 10^{-5}\right)^{t}"),
        ("1e22*(t - 0.5)", r"1.0 \cdot 10^{22} \left(t - 0.5\right)"),
        ("sin((t - 5.5e-7)/0.3)", r"\sin{\left(\frac{t - 5.5 \cdot 10^{-7}}{0.3} \right)}"),
        ("exp(0.5*(t - 2000))", r"e^{0.5 \left(t - 2000\right)}"),
        ("2.5*0.9**(t - 1990)", r"2.5 \cdot {0.9}^{t - 1990}"),
        ("-3*exp(-((t - 528)/1.1)**2)", r"- 3 e^{- \left(\frac{t - 528}{1.1}\right)^{2}}"),
    ],
)
def test_latex_keeps_numbers_apart_and_offsets_whole(formula, latex):
    assert model_of(formula, ["t"]).latex() == latex
    assert MathTextParser("path").parse(f"${latex}$").width > 0
