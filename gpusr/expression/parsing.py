"""This module reads the formulas that users type."""

import re
from collections.abc import Iterable, Sequence

from gpusr.errors import InputError
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.syntax import HOLE_NAME, QUOTED_NAME, Parser
from gpusr.expression.traversal import operator_named


def parse(
    text: str,
    variables: Sequence[str],
    max_size: int = MAX_SIZE,
    operators: Iterable[str] = (),
    holes: dict[str, int] | None = None,
) -> Program:
    """Read a formula, which may call built-in operators and any definitions in `operators`."""
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    try:
        return Parser(variables, max_size, map(operator_named, operators), holes).parse(text)
    except InputError as error:
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise InputError(f"in formula {shown!r}: {error}") from None


def variables_named_in(text: str) -> list[str]:
    """Return the uncalled names in the text, in order. The text need not be a valid formula."""
    names = re.findall(rf"{QUOTED_NAME.pattern}|(?<![\w.])([^\W\d]\w*)\b(?!\s*\()", text)
    return [*dict.fromkeys(plain or quoted.replace("``", "`") for quoted, plain in names)]


def holes_named_in(text: str, operators: Iterable[str]) -> list[str]:
    """Return the holes that the text calls. A user's operator with such a name is not a hole."""
    called = re.findall(r"(?<![\w.])(\w+)\s*\(", QUOTED_NAME.sub(" ", text))
    defined = {operator_named(name).symbol for name in operators}
    return [name for name in called if HOLE_NAME.fullmatch(name) and name not in defined]


def names_in(formulas: Iterable[str]) -> set[str]:
    return {name for text in formulas for name in variables_named_in(text)}
