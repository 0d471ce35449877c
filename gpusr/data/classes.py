"""A target of class labels, as each row's position among the classes, and the classes' weights."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.arrays import to_host
from gpusr.data.copies import effective_rows
from gpusr.data.dataset import Dataset
from gpusr.data.labels import Codes, Label, label_of
from gpusr.errors import InputError, unknown_name

MOST_CLASSES = 100


def _cells(y: Any) -> NDArray[Any]:
    if y is None:
        raise InputError("fitting requires y to be passed, but the target y is None")
    is_mixed = isinstance(y, list | tuple) and len({isinstance(each, str) for each in y}) > 1
    cells = np.array(y, object) if is_mixed else to_host(y, "y")
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if cells.ndim != 1:
        raise InputError(f"y must be one label for each row, not of shape {cells.shape}")
    if cells.dtype.kind == "c":
        raise InputError("y must hold labels. Complex data not supported")
    return cells


def _distinct(cells: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    if cells.dtype.kind != "O":
        return np.unique(cells, return_inverse=True)
    places: dict[Any, int] = {}
    try:
        codes = [places.setdefault(cell, len(places)) for cell in cells]
    except TypeError as error:
        raise InputError(f"y must hold labels, but has an {error}") from None
    try:
        ordered = sorted(places)
    except TypeError:
        ordered = sorted(places, key=str)
    ranks = np.argsort([places[each] for each in ordered])
    return np.fromiter(ordered, object), ranks[codes]


def _checked(y: Any) -> tuple[NDArray[Any], Codes]:
    classes, codes = _distinct(_cells(y))
    # Among very many values, only the first and the last can be infinite or NaN.
    for code in {*range(min(len(classes), MOST_CLASSES)), *range(len(classes))[-1:]}:
        if not label_of(label := classes[code]) or (
            isinstance(label, float | np.floating) and math.isinf(label)
        ):
            fault = {"nan": "NaN", "inf": "infinity", "-inf": "infinity"}.get(str(label), "empty")
            row = (codes == code).argmax()
            raise InputError(f"y at row {row} is {fault}, and so no label (counting from 0)")
    return classes, codes


def read_classes(y: Any) -> tuple[NDArray[Any], Codes]:
    """The distinct labels in order, in their own type, and each row's position among them."""
    classes, codes = _checked(y)
    some = classes[:MOST_CLASSES].tolist()
    has_fractions = any(isinstance(each, float) and each % 1 for each in some)
    if len(classes) > MOST_CLASSES or (has_fractions and 2 * len(classes) > len(codes)):
        raise InputError(
            f"Unknown label type: y has {len(classes):,} values in {len(codes):,} rows, and so "
            f"looks continuous. Fit it by regression: a classifier takes up to {MOST_CLASSES}"
        )
    return classes, codes


def stored_labels(classes: NDArray[Any]) -> tuple[Label, ...]:
    """As a model's file holds them: a label that JSON has no type for becomes text."""
    cells = classes.astype(str) if classes.dtype.kind in "SmM" else classes
    plain = (each.item() if isinstance(each, np.generic) else each for each in cells.tolist())
    labels = tuple(each if isinstance(each, Label) else label_of(each) for each in plain)
    if len({*labels}) < len(labels):
        raise InputError("y has two labels that are written alike: give them one type")
    return labels


def _class_factors(data: Dataset, class_weight: str | Mapping[Any, float]) -> NDArray[np.float64]:
    assert data.classes
    if isinstance(class_weight, str):
        return 1 / np.bincount(data.y.astype(np.intp), data.weights)
    factors, names = np.ones(len(data.classes)), [*map(label_of, data.classes)]
    for label, weight in class_weight.items():
        # Flags and YAML keys give each label as text.
        known = (
            label == each or label_of(label) == n
            for each, n in zip(data.classes, names, strict=True)
        )
        if not (places := np.flatnonzero([*known])).size:
            raise InputError(f"class_weight: {unknown_name('class', label, names)}")
        factors[places] = weight
    return factors


def with_classes(
    data: Dataset, classes: NDArray[Any], class_weight: str | Mapping[Any, float] | None
) -> tuple[Dataset, NDArray[Any]]:
    """The rows, with targets as positions among the `classes`, and those that have weight."""
    present = np.unique(data.y[data.weights > 0]).astype(np.intp)
    if len(present) < 2:
        only = label_of(classes[present[0]])
        raise InputError(f"a classifier needs two classes, but the rows have only 1 class: {only}")
    codes = np.searchsorted(present, data.y).clip(max=len(present) - 1)
    data = replace(data, y=codes.astype(np.float64), classes=stored_labels(classes[present]))
    if class_weight:
        weights = data.weights * _class_factors(data, class_weight)[codes]
        kept = min(effective_rows(weights) / effective_rows(data.weights), 1)
        observations = data.observations and data.observations * kept
        data = replace(data, weights=weights / weights.max(), observations=observations)
    return data, classes[present]


def class_codes(labels: tuple[Label, ...], y: Any) -> Codes:
    """Each row's position among a model's `labels`, or -1."""
    places: dict[Label, int] = {label_of(each): code for code, each in enumerate(labels)}
    places |= {each: code for code, each in enumerate(labels)}
    classes, codes = _checked(y)
    found = [places.get(each, places.get(label_of(each), -1)) for each in stored_labels(classes)]
    return np.array(found, np.intp)[codes]
