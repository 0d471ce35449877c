"""Programs as Python text that parses back to the same program."""

import keyword
import math
import unicodedata
from collections.abc import Sequence
from enum import IntEnum

from gpusr.expression.operators import Operator
from gpusr.expression.program import Program, fold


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
INTEGER_POWERS = {"square": 2, "cube": 3}


def quote_name(name: str) -> str:
    """The name itself where Python would read it unchanged, and otherwise in backticks."""
    plain = name.isidentifier() and not keyword.iskeyword(name)
    if plain and unicodedata.is_normalized("NFKC", name):
        return name
    return "`" + name.replace("`", "``") + "`"


def _at_least(level: int, text: _Text) -> str:
    return text[0] if text[1] >= level else f"({text[0]})"


def _number(value: float) -> _Text:
    return repr(value), _Level.SIGN if math.copysign(1, value) < 0 else _Level.NUMBER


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
    return f"{name}({', '.join(text for text, _ in arguments)})", _Level.ATOM


def to_text(program: Program, variables: Sequence[str]) -> str:
    return fold(program, _number, lambda i: (quote_name(variables[i]), _Level.ATOM), _apply)[0]
