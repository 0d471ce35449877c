"""This module reads the labels of groups, categories and classes."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.intp]
"""Each row's position among its column's labels."""
Label = str | bool | int | float
"""A class label, as a model holds it."""

_WHOLE = re.compile(r"-?\d+\.0")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.0+)?")


def label_of(cell: Any) -> str:
    """Return a cell as a label, which is empty for a gap. The numbers 1 and 1.0 are one label."""
    return _label_in(str(cell), isinstance(cell, str))


def _label_in(text: str, is_text: bool) -> str:
    text = unicodedata.normalize("NFC", text.strip())
    if moment := _MOMENT.fullmatch(text):
        # pandas, NumPy and each kind of file write the same date differently.
        return f"{moment[1]} {moment[2]}".removesuffix(" 00:00:00")
    if text in ("nan", "None", "<NA>", "NaT") and not is_text:
        return ""
    return text.removesuffix(".0") if _WHOLE.fullmatch(text) else text


def number_in(label: str) -> float | None:
    try:
        number = float(label)
    except ValueError:
        return None
    return number if "_" not in label and math.isfinite(number) else None


def meaning_of(label: str) -> float | str:
    """Return a key that all spellings of the label share, such as 1 and 1.0, or TRUE and True."""
    number = number_in(label)
    if number is None or abs(number) >= 2**53:
        return label.lower() if label.lower() in ("true", "false") else label
    return number


def factorised(cells: Iterable[Any]) -> tuple[list[str], Codes]:
    """Return the label of each distinct cell, and each cell's index among those labels."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
        distinct, codes = np.unique(cells, return_inverse=True)
        is_whole = cells.dtype.kind in "iu"
        return [*(map(str, distinct.tolist()) if is_whole else map(label_of, distinct))], codes
    # The type keeps the text "nan" apart from a gap.
    cell_places: dict[tuple[type, str], int] = {}
    cell_codes = [
        cell_places.setdefault((type(cell), str(cell)), len(cell_places)) for cell in cells
    ]
    places: dict[str, int] = {}
    labels = (_label_in(text, issubclass(kind, str)) for kind, text in cell_places)
    label_codes = np.array([places.setdefault(label, len(places)) for label in labels], np.intp)
    return [*places], label_codes[np.array(cell_codes, np.intp)]


def in_order(name: str, labels: Iterable[str]) -> tuple[str, ...]:
    """Return the labels sorted, so that the order of the rows changes nothing.

    Two labels that look like spellings of the same thing get a warning.
    """
    numbers = {label: number_in(label) for label in labels if label}
    ordered = sorted(numbers, key=lambda label: (numbers[label] is None, numbers[label], label))
    first_spellings: dict[float | str, str] = {}
    for label in ordered:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if (earlier := first_spellings.setdefault(meaning_of(plain), label)) != label:
            warnings.warn(
                f"column {name!r} has both {earlier!r} and {label!r}, which count as two labels",
                stacklevel=1,
            )
            break
    return tuple(ordered)
