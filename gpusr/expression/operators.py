"""This module has the one table of operators, for opcodes, parsing, printing and the kernels.

The build reads this file before NumPy is installed, so each function takes its module.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    numpy: Callable[..., Any]
    sympy: Callable[..., Any]
    body: tuple[Any, ...] = ()
    """The program of a user's operator, whose name is then its whole definition."""

    @property
    def symbol(self) -> str:
        return self.name.partition("(")[0]


def _arithmetic(name: str, arity: int, function: Callable[..., Any]) -> Operator:
    """Return an operator that Python's own syntax expresses for arrays and symbols alike."""
    return Operator(name, arity, lambda _, *xs: function(*xs), lambda _, *xs: function(*xs))


def _function(name: str, arity: int = 1, *, numpy: str = "", sympy: str = "") -> Operator:
    return Operator(
        name,
        arity,
        lambda module, *xs: getattr(module, numpy or name)(*xs),
        lambda module, *xs: getattr(module, sympy or name)(*xs),
    )


def _erf(_: Any, argument: Any) -> Any:
    # NumPy has no erf, and SciPy is slow to import.
    from scipy.special import erf

    return erf(argument)


OPERATORS = (
    _arithmetic("add", 2, lambda a, b: a + b),
    _arithmetic("sub", 2, lambda a, b: a - b),
    _arithmetic("mul", 2, lambda a, b: a * b),
    _arithmetic("div", 2, lambda a, b: a / b),
    _arithmetic("neg", 1, lambda a: -a),
    _arithmetic("inv", 1, lambda a: 1 / a),
    _arithmetic("square", 1, lambda a: a * a),
    _arithmetic("cube", 1, lambda a: a * a * a),
    _function("sqrt"),
    _function("exp"),
    _function("log"),
    _arithmetic("pow", 2, lambda a, b: a**b),
    _function("sin"),
    _function("cos"),
    _function("tan"),
    _function("tanh"),
    _function("asin"),
    _function("acos"),
    _function("atan"),
    _function("abs", sympy="Abs"),
    Operator("step", 1, lambda np, a: np.heaviside(a, 0), lambda sympy, a: sympy.Heaviside(a, 0)),
    Operator("log10", 1, lambda np, a: np.log10(a), lambda sympy, a: sympy.log(a) / sympy.log(10)),
    _function("sinh"),
    _function("cosh"),
    Operator("erf", 1, _erf, lambda sympy, a: sympy.erf(a)),
    _function("min", 2, numpy="minimum", sympy="Min"),
    _function("max", 2, numpy="maximum", sympy="Max"),
)
BY_NAME = {operator.name: operator for operator in OPERATORS}
SPELLINGS = {"ln": "log"}
"""The other names that a user may type for an operator."""
DEFAULT_OPERATORS = ("add", "sub", "mul", "div", "square", "sqrt", "exp", "log", "sin", "cos")
RARE_OPERATORS = ("tanh", "asin", "abs")
"""The operators that the default search also has, but draws less often."""

# Opcodes are ordered by arity, so that kernels find a node's arity with two comparisons.
NODE_NAMES = (
    "padding",
    "constant",
    "variable",
    *(operator.name for operator in sorted(OPERATORS, key=lambda operator: operator.arity)),
)
OPCODES = {name: opcode for opcode, name in enumerate(NODE_NAMES)}

# The kernels index a program's nodes with one byte.
MAX_SIZE = 255
# A user may define MAX_DEFINED operators of each arity, each with at most MAX_BODY nodes.
MAX_DEFINED, MAX_BODY = 8, 60
MAX_HOLE_ARGUMENTS = 32


INTEGER_POWERS = {"square": 2, "cube": 3}
POWERS = {"inv": -1.0, "square": 2.0, "cube": 3.0, "sqrt": 0.5}
