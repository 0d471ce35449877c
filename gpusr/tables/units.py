"""This module reads the units in a table's header, as in `v [m/s]`, or in a row below it."""

import re
from collections.abc import Sequence

from gpusr.errors import InputError
from gpusr.spec.units.reading import read_unit

# Round brackets need a space before them, since f(x) is a name.
_NAME_AND_UNIT = re.compile(r"(.*?\S)(?:\s*\[([^\[\]]*)\]|\s+\((.*)\))")
_IN_BRACKETS = re.compile(r"\[(.*)\]|\(((?:[^()]|\([^()]*\))*)\)")


def without_unit(title: str) -> str:
    return parts[1] if (parts := _NAME_AND_UNIT.fullmatch(title)) else title


def _unit_in(cell: str) -> str:
    parts = _IN_BRACKETS.fullmatch(cell)
    return (parts[1] or parts[2] or "" if parts else cell).strip() or "1"


def is_unit(cell: str) -> bool:
    try:
        return bool(read_unit(_unit_in(cell)))
    except InputError:
        return False


def names_and_units(titles: Sequence[str], row: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """Return the names, and the units by column. Given a `row` of units, the titles stay whole."""
    if row:
        return [*titles], dict(enumerate(map(_unit_in, row[: len(titles)])))
    matches = enumerate(map(_NAME_AND_UNIT.fullmatch, titles))
    units = {
        index: (parts[2] or parts[3] or "").strip() or "1" for index, parts in matches if parts
    }
    return [*map(without_unit, titles)], units
