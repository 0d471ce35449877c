"""This module reads an X that has columns of labels as features and groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.arrays import to_host
from gpusr.data.dataset import Dataset, as_frame, as_matrix, column_names, finite_floats
from gpusr.data.labels import Codes, Encoding
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names


def columns_of(X: Any) -> list[NDArray[Any]]:
    """Return each column in its own type, so that labels are not converted along with numbers."""
    if hasattr(X, "columns"):
        return [to_host(X[label], "X") for label in X.columns]
    return [*as_matrix(np.array(X, object) if isinstance(X, list | tuple) else X).T]


def encoded_rows(
    encoding: Encoding,
    columns: Sequence[NDArray[Any]],
    features: Sequence[int],
    optional: Sequence[int] = (),
) -> tuple[Floats, Codes | None]:
    """Return the feature matrix, with only the given features filled in, and the groups.

    The `optional` ones are NaN where their label is missing or unseen.
    """
    used = {encoding.features[index].column for index in features}
    wanted = {encoding.features[index].column for index in optional}
    values: dict[int, NDArray[Any]] = {}
    for index, (name, cells) in enumerate(zip(encoding.inputs, columns, strict=True)):
        if name not in encoding.labels:
            values[index] = finite_floats(cells[:, None], "X", [name])[:, 0]
        elif index in used or name == encoding.groups:
            values[index] = codes = encoding.codes(name, cells)
            if (codes < 0).any():
                raise InputError(f"X at row {codes.argmin()}, column {name!r} has no label")
        elif index in wanted:
            values[index] = encoding.codes(name, cells, is_needed=False)
    return encoding.encoded(values, len(columns[0]), [*features, *optional])


def read_labelled(
    X: Any,
    y: Any,
    sample_weight: Any,
    sigma: Any,
    groups: str | None,
    categorical: Sequence[str],
    encoding: Encoding | None = None,
) -> Dataset:
    """Read a dataset as `Dataset.read` does, but with columns of groups and categories.

    If no `encoding` is given, the labels are learnt from the rows that have weight.
    """
    if groups is None and not categorical:
        return Dataset.read(X, y, sample_weight, sigma)
    names, columns = column_names(X := as_frame(X)), columns_of(X)
    inputs = names or tuple(f"x{column}" for column in range(len(columns)))
    options = dict.fromkeys(categorical, "categorical")
    if groups in options:
        raise InputError(f"column {groups!r} is in both groups and categorical: choose one")
    options |= {} if groups is None else {groups: "groups"}
    for name, option in options.items():
        if name not in inputs:
            raise InputError(f"{option}: {unknown_name('column', name, inputs)}")
    if [*inputs] == [groups]:
        raise InputError(f"X has no feature besides the groups in {groups!r}")
    is_kept = Dataset.read(np.zeros((len(columns[0]), 1)), y, sample_weight).weights > 0
    cells = {name: columns[inputs.index(name)] for name in options}
    for name, column_cells in cells.items():
        columns[inputs.index(name)] = np.where(is_kept, column_cells, column_cells[is_kept][:1])
    seen = {name: column_cells[is_kept] for name, column_cells in cells.items()}
    encoding = encoding or Encoding.learnt(inputs, seen, groups)
    variables = checked_names(feature.name for feature in encoding.features)
    features, codes = encoded_rows(encoding, columns, range(len(variables)))
    data = Dataset.read(features, y, sample_weight, sigma)
    return replace(data, names=names and variables, groups=codes, encoding=encoding)
