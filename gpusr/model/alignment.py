"""Lay out tables of formulas and numbers as plain text."""

import math
import re
from collections.abc import Sequence

_LEAST_ROOM = len("formula")
_LAST_OPERAND = re.compile(r"(?:[\d.]+e[-+])?[\w.]*$")


def aligned(rows: Sequence[Sequence[str]], width: float = math.inf) -> str:
    """Return the rows as a text table. The last column is cut to keep a line within the width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    room = max(width - sum(widths) - 2 * len(widths), _LEAST_ROOM)

    def cut(text: str) -> str:
        # Cut at an operator, so that no part of a number or a name is mistaken for the whole.
        return text if len(text) <= room else _LAST_OPERAND.sub("", text[: int(room) - 3]) + "..."

    return "\n".join("  ".join([*map(str.ljust, row, widths), cut(row[-1])]) for row in rows)
