"""Reads the formulas that users type."""

import re
from collections.abc import Iterable, Sequence

from gpusr.errors import InputError
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.syntax import QUOTED_NAME, Parser
from gpusr.expression.traversal import operator_named


def parse(
    text: str, variables: Sequence[str], max_size: int = MAX_SIZE, operators: Iterable[str] = ()
) -> Program:
    """Read a formula, which may call built-in operators and any definitions in `operators`."""
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {type(text).__name__}")
    try:
        return Parser(variables, max_size, map(operator_named, operators)).parse(text)
    except InputError as error:
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise InputError(f"in formula {shown!r}: {error}") from None


def names_in(formulas: Iterable[str]) -> set[str]:
    """The names of variables and operators in the texts, which need not be valid formulas."""
    found = (re.findall(rf"{QUOTED_NAME.pattern}|\b([^\W\d]\w*)", text) for text in formulas)
    return {plain or quoted.replace("``", "`") for pairs in found for quoted, plain in pairs}
