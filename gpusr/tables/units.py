"""Units in a table's header, as in `v [m/s]`, or in a row below it."""

import re
from collections.abc import Sequence

# Round brackets need a space before them, since f(x) is a name.
_NAME_AND_UNIT = re.compile(r"(.*?\S)(?:\s*\[([^\[\]]*)\]|\s+\((.*)\))")
_IN_BRACKETS = re.compile(r"\[(.*)\]|\(((?:[^()]|\([^()]*\))*)\)")


def without_unit(title: str) -> str:
    return parts[1] if (parts := _NAME_AND_UNIT.fullmatch(title)) else title


def names_and_units(titles: Sequence[str], row: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """The units are by column. With a `row` of them, the titles are whole names."""
    if row:
        bracketed = ((_IN_BRACKETS.fullmatch(cell), cell) for cell in row[: len(titles)])
        cells = (parts[1] or parts[2] or "" if parts else cell for parts, cell in bracketed)
        return [*titles], {index: cell.strip() or "1" for index, cell in enumerate(cells)}
    matches = enumerate(map(_NAME_AND_UNIT.fullmatch, titles))
    units = {
        index: (parts[2] or parts[3] or "").strip() or "1" for index, parts in matches if parts
    }
    return [*map(without_unit, titles)], units
