"""This module encodes columns of labels: the column of groups, and the categorical columns."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats

Codes = NDArray[np.intp]
"""Each row's position among its column's labels."""
Label = str | bool | int | float
"""A class label, as a model holds it."""

_MOST_CATEGORIES = 100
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


def _meaning(label: str) -> float | str:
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
        if (earlier := first_spellings.setdefault(_meaning(plain), label)) != label:
            warnings.warn(
                f"column {name!r} has both {earlier!r} and {label!r}, which count as two labels",
                stacklevel=1,
            )
            break
    return tuple(ordered)


class Feature(NamedTuple):
    name: str
    column: int
    """The index of the feature's column among the inputs."""
    code: int | None
    """The code of the label at which an indicator is 1, or None for a column of numbers."""


@dataclass(frozen=True)
class Encoding:
    """An `Encoding` says how a table's columns become features and groups."""

    inputs: tuple[str, ...]
    labels: Mapping[str, tuple[str, ...]]
    """The labels of each column that holds labels, by the column's name."""
    groups: str | None = None

    @classmethod
    def learnt(
        cls, inputs: tuple[str, ...], cells: Mapping[str, NDArray[Any]], groups: str | None
    ) -> "Encoding":
        """Build the encoding from `cells`, which has the cells of each column of labels."""
        labels = {name: in_order(name, factorised(cells[name])[0]) for name in cells}
        for name, column_labels in labels.items():
            if name != groups and len(column_labels) > _MOST_CATEGORIES:
                raise InputError(
                    f"categorical: column {name!r} has {len(column_labels):,} values, and the "
                    f"limit is {_MOST_CATEGORIES}. If each has constants of its own, name it in "
                    "groups"
                )
        return cls(inputs, {name: labels[name] for name in inputs if name in labels}, groups)

    @cached_property
    def features(self) -> list[Feature]:
        features = []
        for column, name in enumerate(self.inputs):
            if name not in self.labels:
                features.append(Feature(name, column, None))
            elif name != self.groups:
                labels = enumerate(self.labels[name])
                features += [Feature(f"{name}={label}", column, code) for code, label in labels]
        return features

    @property
    def group_labels(self) -> tuple[str, ...]:
        return () if self.groups is None else self.labels[self.groups]

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        return {name: dict(zip(labels, count())) for name, labels in self.labels.items()}

    @cached_property
    def _by_meaning(self) -> dict[str, dict[float | str, int]]:
        """Return each column's codes by `_meaning`, or none if two of its labels share one."""
        by_column = {}
        for name, labels in self.labels.items():
            codes = dict(zip(map(_meaning, labels), count()))
            by_column[name] = codes if len(codes) == len(labels) else {}
        return by_column

    def codes(self, name: str, cells: Iterable[Any], *, is_needed: bool = True) -> Codes:
        """Return each cell's code in the named column, or -1 for a gap.

        An unseen label is refused if the column `is_needed`, and is otherwise a gap.
        """
        known = self._codes[name]
        labels, places = factorised(cells)
        codes = [
            known[label] if label in known else self._by_meaning[name].get(_meaning(label), -1)
            for label in labels
        ]
        for label, code in zip(labels, codes, strict=True):
            if label and code < 0 and is_needed:
                kind = "group" if name == self.groups else "category"
                advice = unknown_name(kind, label, self.labels[name])
                raise InputError(f"column {name!r} has a value that the fit has not seen: {advice}")
        return np.array(codes, np.intp)[places]

    def encoded(
        self, columns: Mapping[int, NDArray[Any]], rows: int, wanted: Sequence[int]
    ) -> tuple[Floats, Codes | None]:
        """Return the feature matrix, with only the `wanted` features filled in, and the groups.

        `columns` has the inputs as numbers or as codes. A feature is NaN if its input is missing.
        """
        X = np.zeros((rows, len(self.features)), order="F")
        for index in wanted:
            _, column, code = self.features[index]
            cells = columns.get(column, np.nan if code is None else -1)
            X[:, index] = cells if code is None else np.where(cells < 0, np.nan, cells == code)
        return X, None if self.groups is None else columns[self.inputs.index(self.groups)]
