"""This module differentiates programs in NumPy by the chain rule, which is exact up to rounding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpusr.expression.operators import Operator
from gpusr.expression.program import Program
from gpusr.expression.traversal import fold

# An operator has one rule per argument, which gives the derivative from the value and arguments.
_RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda v, a, b: 1.0, lambda v, a, b: 1.0),
    "sub": (lambda v, a, b: 1.0, lambda v, a, b: -1.0),
    "mul": (lambda v, a, b: b, lambda v, a, b: a),
    "div": (lambda v, a, b: 1 / b, lambda v, a, b: -v / b),
    "pow": (lambda v, a, b: b * a ** (b - 1), lambda v, a, b: v * np.log(a)),
    "min": (lambda v, a, b: 1.0 * (v == a), lambda v, a, b: 1.0 * (v != a)),
    "max": (lambda v, a, b: 1.0 * (v == a), lambda v, a, b: 1.0 * (v != a)),
    "neg": (lambda v, a: -1.0,),
    "inv": (lambda v, a: -v * v,),
    "square": (lambda v, a: 2 * a,),
    "cube": (lambda v, a: 3 * a * a,),
    "sqrt": (lambda v, a: 0.5 / v,),
    "exp": (lambda v, a: v,),
    "log": (lambda v, a: 1 / a,),
    "sin": (lambda v, a: np.cos(a),),
    "cos": (lambda v, a: -np.sin(a),),
    "tan": (lambda v, a: 1 + v * v,),
    "tanh": (lambda v, a: np.cosh(a) ** -2,),
    "asin": (lambda v, a: (1 - a * a) ** -0.5,),
    "acos": (lambda v, a: -((1 - a * a) ** -0.5),),
    "atan": (lambda v, a: 1 / (1 + a * a),),
    "step": (lambda v, a: 0.0,),
    "abs": (lambda v, a: np.sign(a),),
    "log10": (lambda v, a: np.log10(np.e) / a,),
    "sinh": (lambda v, a: np.cosh(a),),
    "cosh": (lambda v, a: np.sinh(a),),
    "erf": (lambda v, a: 2 / np.sqrt(np.pi) * np.exp(-a * a),),
}


class Dual(NamedTuple):
    value: Any
    derivatives: dict[int, Any]
    """The derivative with respect to each unknown that the value depends on."""


def _apply_chain_rule(operator: Operator, arguments: list[Dual]) -> Dual:
    if operator.body:
        return differentiated(operator.body, arguments.__getitem__)
    values = [argument.value for argument in arguments]
    value, derivatives = operator.numpy(np, *values), dict[int, Any]()
    for rule, argument in zip(_RULES[operator.name], arguments, strict=True):
        slope = rule(value, *values) if argument.derivatives else 0.0
        for unknown, inner in argument.derivatives.items():
            part = slope * inner
            derivatives[unknown] = derivatives[unknown] + part if unknown in derivatives else part
    return Dual(value, derivatives)


def differentiated(program: Program, variable: Callable[[int], Dual]) -> Dual:
    return fold(program, lambda value: Dual(np.float64(value), {}), variable, _apply_chain_rule)
