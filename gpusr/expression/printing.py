"""This module prints programs as Python text that parses back to the same program."""

import keyword
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate

from gpusr.errors import InputError
from gpusr.expression.operators import INTEGER_POWERS, Operator
from gpusr.expression.program import Program
from gpusr.expression.traversal import fold


class _Level(IntEnum):
    SUM = 0
    PRODUCT = 1
    SIGN = 2
    POWER = 3
    NUMBER = 4
    ATOM = 5


_Text = tuple[str, _Level]
_INFIX = {
    "add": (" + ", _Level.SUM),
    "sub": (" - ", _Level.SUM),
    "mul": ("*", _Level.PRODUCT),
    "div": ("/", _Level.PRODUCT),
}
_MOST_BRACKETS = 200
WRITTEN_WITH_SIGNS = (*_INFIX, *INTEGER_POWERS, "neg", "inv", "pow")


def quote_name(name: str) -> str:
    """Return the name itself if Python would read it unchanged, and otherwise in backticks."""
    plain = name.isidentifier() and not keyword.iskeyword(name)
    if plain and unicodedata.is_normalized("NFKC", name):
        return name
    return "`" + name.replace("`", "``") + "`"


def _at_least(level: int, text: _Text) -> str:
    return text[0] if text[1] >= level else f"({text[0]})"


def _number(text: str) -> _Text:
    return text, _Level.SIGN if text.startswith("-") else _Level.NUMBER


def _apply(operator: Operator, arguments: list[_Text]) -> _Text:
    name, first, last = operator.name, arguments[0], arguments[-1]
    if name in _INFIX:
        # a + (b + c) keeps its brackets, because rounding depends on the order.
        symbol, level = _INFIX[name]
        return _at_least(level, first) + symbol + _at_least(level + 1, last), level
    if name == "inv":
        return f"1/{_at_least(_Level.SIGN, first)}", _Level.PRODUCT
    if name == "neg":
        # Without brackets, -(2.5) would read back as one negative constant.
        level = _Level.ATOM if first[1] == _Level.NUMBER else _Level.POWER
        return f"-{_at_least(level, first)}", _Level.SIGN
    if name == "pow" or name in INTEGER_POWERS:
        exponent = INTEGER_POWERS.get(name) or _at_least(_Level.NUMBER, last)
        return f"{_at_least(_Level.NUMBER, first)}**{exponent}", _Level.POWER
    return f"{operator.symbol}({', '.join(text for text, _ in arguments)})", _Level.ATOM


def printed(
    program: Program,
    number: Callable[[float], str],
    variable: Callable[[int], str],
    calls: Mapping[str, str],
) -> str:
    """Return the program as Python-like text. `calls` has format strings for some operators."""

    def apply(operator: Operator, arguments: list[_Text]) -> _Text:
        if operator.name not in calls:
            return _apply(operator, arguments)
        return calls[operator.name].format(*(text for text, _ in arguments)), _Level.ATOM

    root = fold(program, lambda c: _number(number(c)), lambda i: (variable(i), _Level.ATOM), apply)
    return root[0]


def check_bracket_depth(text: str) -> str:
    """Return the text, or raise an error if its brackets nest too deeply for Python."""
    depth = max(accumulate((char == "(") - (char == ")") for char in text))
    if depth > _MOST_BRACKETS:
        raise InputError(
            f"this export would nest {depth} brackets, and Python reads {_MOST_BRACKETS}"
        )
    return text


def to_text(program: Program, variables: Sequence[str]) -> str:
    return printed(program, repr, lambda index: quote_name(variables[index]), {})
