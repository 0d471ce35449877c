"""This module encodes a target of class labels as indices, and applies the classes' weights."""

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


def _label_cells(y: Any) -> NDArray[Any]:
    if y is None:
        raise InputError("fitting requires y to be passed, but the target y is None")
    is_mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    cells = np.array(y, object) if is_mixed else to_host(y, "y")
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if cells.ndim != 1:
        raise InputError(f"y must be one label for each row, not of shape {cells.shape}")
    if cells.dtype.kind == "c":
        raise InputError("y must hold labels. Complex data not supported")
    return cells


def _distinct_labels(cells: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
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
    ranks = np.argsort([places[label] for label in ordered])
    return np.fromiter(ordered, object), ranks[codes]


def _checked_classes(y: Any) -> tuple[NDArray[Any], Codes]:
    classes, codes = _distinct_labels(_label_cells(y))
    # The labels are sorted, so among very many only the first and the last can be infinite or NaN.
    for code in {*range(min(len(classes), MOST_CLASSES)), *range(len(classes))[-1:]}:
        if not label_of(label := classes[code]) or (
            isinstance(label, float | np.floating) and math.isinf(label)
        ):
            fault = {"nan": "NaN", "inf": "infinity", "-inf": "infinity"}.get(str(label), "empty")
            row = (codes == code).argmax()
            raise InputError(f"y at row {row} is {fault}, and so no label (counting from 0)")
    return classes, codes


def read_classes(y: Any) -> tuple[NDArray[Any], Codes]:
    """Return the sorted distinct labels, in their own type, and each row's index among them."""
    classes, codes = _checked_classes(y)
    first_labels = classes[:MOST_CLASSES].tolist()
    has_fractions = any(isinstance(label, float) and label % 1 for label in first_labels)
    if len(classes) > MOST_CLASSES or (has_fractions and 2 * len(classes) > len(codes)):
        raise InputError(
            f"Unknown label type: y has {len(classes):,} values in {len(codes):,} rows, and so "
            f"looks continuous. Fit it by regression: a classifier takes up to {MOST_CLASSES}"
        )
    return classes, codes


def stored_labels(classes: NDArray[Any]) -> tuple[Label, ...]:
    """Return the labels as a model's file holds them. One that JSON has no type for is text."""
    cells = classes.astype(str) if classes.dtype.kind in "SmM" else classes
    plain = (cell.item() if isinstance(cell, np.generic) else cell for cell in cells.tolist())
    labels = tuple(label if isinstance(label, Label) else label_of(label) for label in plain)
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
        matches = (
            label == class_label or label_of(label) == name
            for class_label, name in zip(data.classes, names, strict=True)
        )
        if not (places := np.flatnonzero([*matches])).size:
            raise InputError(f"class_weight: {unknown_name('class', label, names)}")
        factors[places] = weight
    return factors


def with_classes(
    data: Dataset, classes: NDArray[Any], class_weight: str | Mapping[Any, float] | None
) -> tuple[Dataset, NDArray[Any]]:
    """Return the data with class indices and class weights, and the classes that have weight."""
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
    """Return each row's index among a model's `labels`, or -1 for an unknown label."""
    places: dict[Label, int] = {label_of(label): code for code, label in enumerate(labels)}
    places |= {label: code for code, label in enumerate(labels)}
    classes, codes = _checked_classes(y)
    indices = [
        places.get(label, places.get(label_of(label), -1)) for label in stored_labels(classes)
    ]
    return np.array(indices, np.intp)[codes]
