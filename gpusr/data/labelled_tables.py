"""This module reads an X that may have labels, times or gaps, as features and groups."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.arrays import to_host
from gpusr.data.dataset import Dataset, as_frame, as_matrix, column_names, finite_floats
from gpusr.data.encoding import Effects, Encoding
from gpusr.data.labels import Codes, factorised, in_order
from gpusr.data.times import Clock, holds_times, is_time, read_times
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names

_MOST_INDICATORS, _MOST_EFFECTS = 100, 10_000
# A formula has room for the coefficients of so many indicators beside its law.
_ROOM = 8


@dataclass(frozen=True)
class Columns:
    """`Columns` holds what the user's options say of a table's columns."""

    groups: str | None = None
    categorical: Sequence[str] = ()
    fills_gaps: bool = False
    may_have_effects: bool = False
    """Whether a categorical column may be one feature, which has a value for each label."""
    mentioned: Collection[str] = ()
    """The names that formulas use: a column's asks for effects, and an indicator's forbids them."""


def columns_of(X: Any) -> list[NDArray[Any]]:
    """Return each column in its own type, so that labels are not converted along with numbers."""
    if hasattr(X, "columns"):
        return [to_host(X[label], "X") for label in X.columns]
    return [*as_matrix(np.array(X, object) if isinstance(X, list | tuple) else X).T]


def _has_times(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], list | tuple) and any(map(is_time, X[0]))
    dtypes = X.dtypes if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    is_numeric = not hasattr(X, "columns") and not isinstance(X, np.ndarray)
    if is_numeric or all(getattr(dtype, "kind", "O") in "fiub" for dtype in dtypes):
        return False
    return any(map(holds_times, columns_of(X)))


def numbers_in(encoding: Encoding, name: str, cells: NDArray[Any]) -> Floats:
    """Return a column of numbers or times as numbers. It may have gaps if it has a fill value."""
    if clock := encoding.clocks.get(name):
        cells = clock.counts(read_times(cells, name), name)
    return finite_floats(cells[:, None], "X", [name], may_have_gaps=name in encoding.fills)[:, 0]


def _read_columns(
    encoding: Encoding,
    columns: Sequence[NDArray[Any]],
    features: Sequence[int],
    optional: Sequence[int] = (),
) -> dict[int, NDArray[Any]]:
    """Return the numbers or the codes of the columns behind these features, and of any groups."""
    used = {encoding.features[index].column for index in features}
    wanted = {encoding.features[index].column for index in optional}
    values: dict[int, NDArray[Any]] = {}
    for index, (name, cells) in enumerate(zip(encoding.inputs, columns, strict=True)):
        if name not in encoding.labels:
            values[index] = numbers_in(encoding, name, cells)
        elif index in used or name == encoding.groups:
            values[index] = codes = encoding.codes(name, cells)
            if (codes < 0).any() and name not in encoding.fills:
                raise InputError(f"X at row {codes.argmin()}, column {name!r} has no label")
        elif index in wanted:
            values[index] = encoding.codes(name, cells, is_needed=False)
    return values


def encoded_rows(
    encoding: Encoding,
    columns: Sequence[NDArray[Any]],
    features: Sequence[int],
    optional: Sequence[int] = (),
) -> tuple[Floats, Codes | None]:
    """Return the feature matrix, with only the given features filled in, and the groups.

    The `optional` ones are NaN where their label is missing or unseen.
    """
    values = _read_columns(encoding, columns, features, optional)
    return encoding.encoded(values, len(columns[0]), [*features, *optional])


def _columns_with_effects(sizes: Mapping[str, int], settings: Columns) -> list[str]:
    """Return the categorical columns whose indicators would find no room, the largest first."""
    mentioned = settings.mentioned
    asked = [name for name in sizes if name in mentioned]
    kept = [name for name in sizes if any(other.startswith(f"{name}=") for other in mentioned)]
    others = sorted((name for name in sizes if name not in (*asked, *kept)), key=sizes.__getitem__)
    needs = np.cumsum([sizes[name] - 1 for name in others])
    crowded = [n for n, need in zip(others, needs, strict=True) if need > _ROOM and sizes[n] > 2]
    chosen = [*asked, *crowded] if settings.may_have_effects else []
    for name, size in sizes.items():
        if size > (limit := _MOST_EFFECTS if name in chosen else _MOST_INDICATORS):
            raise InputError(
                f"categorical: column {name!r} has {size:,} values, and the limit is {limit:,}. "
                "If each has constants of its own, name it in groups"
            )
    return [name for name in sizes if name in chosen]


def _with_fills(encoding: Encoding, cells: Mapping[str, NDArray[Any]]) -> Encoding:
    """Fill each column with its lower median, or with its commonest label."""
    fills, gaps = {}, []
    unfilled = replace(encoding, fills=dict.fromkeys(cells, 0))
    for name, column in cells.items():
        is_label = name in encoding.labels
        values = encoding.codes(name, column) if is_label else numbers_in(unfilled, name, column)
        present = values[~encoding.are_gaps(name, values)]
        if not len(present):
            raise InputError(f"column {name!r} has nothing but gaps: leave it out")
        fill = (
            np.bincount(present).argmax() if is_label else np.quantile(present, 0.5, method="lower")
        )
        fills[name] = float(fill)
        gaps += [name] if len(present) < len(values) else []
    return replace(encoding, fills=fills, gaps=tuple(gaps))


def learnt_encoding(cells: Mapping[str, NDArray[Any]], settings: Columns) -> Encoding:
    """Return the encoding of a table, given each column's cells in the rows that have weight."""
    groups, labelled = settings.groups, {settings.groups, *settings.categorical}
    labels = {n: in_order(n, factorised(column)[0]) for n, column in cells.items() if n in labelled}
    sizes = {name: len(known) for name, known in labels.items() if name != groups}
    # Until a fit finds the effects, a label's code stands for its effect.
    codes = {n: (*map(float, range(sizes[n])),) for n in _columns_with_effects(sizes, settings)}
    effects = {name: Effects(values, values) for name, values in codes.items()}
    timed = (name for name, column in cells.items() if name not in labels and holds_times(column))
    clocks = {name: Clock.of(read_times(cells[name], name)) for name in timed}
    encoding = Encoding((*cells,), labels, groups, effects, clocks)
    if not settings.fills_gaps:
        return encoding
    return _with_fills(encoding, {name: column for name, column in cells.items() if name != groups})


def _check_labelled(inputs: Sequence[str], settings: Columns) -> list[str]:
    """Return the columns of labels, after checking their names."""
    options, groups = dict.fromkeys(settings.categorical, "categorical"), settings.groups
    if groups in options:
        raise InputError(f"column {groups!r} is in both groups and categorical: choose one")
    options |= {} if groups is None else {groups: "groups"}
    for name, option in options.items():
        if name not in inputs:
            raise InputError(f"{option}: {unknown_name('column', name, inputs)}")
    if [*inputs] == [groups]:
        raise InputError(f"X has no feature besides the groups in {groups!r}")
    return [*options]


def read_labelled(
    X: Any, y: Any, sample_weight: Any, sigma: Any, settings: Columns | Encoding
) -> Dataset:
    """Read a dataset as `Dataset.read` does, but in an encoding, which is given or else learnt."""
    X, given = as_frame(X), settings if isinstance(settings, Encoding) else None
    if isinstance(settings, Encoding):
        is_plain = settings.is_plain
    else:
        is_plain = settings.groups is None and not (settings.categorical or settings.fills_gaps)
        is_plain = is_plain and not _has_times(X)
    if is_plain:
        return Dataset.read(X, y, sample_weight, sigma)
    names, columns = column_names(X), columns_of(X)
    inputs = names or tuple(f"x{column}" for column in range(len(columns)))
    labelled = (
        _check_labelled(inputs, settings) if isinstance(settings, Columns) else settings.labels
    )
    is_kept = Dataset.read(np.zeros((len(columns[0]), 1)), y, sample_weight).weights > 0
    for index in () if is_kept.all() else map(inputs.index, labelled):
        columns[index] = np.where(is_kept, columns[index], columns[index][is_kept][:1])
    if not (encoding := given):
        assert isinstance(settings, Columns)
        kept = columns if is_kept.all() else [cells[is_kept] for cells in columns]
        encoding = learnt_encoding(dict(zip(inputs, kept, strict=True)), settings)
    variables = checked_names(feature.name for feature in encoding.features)
    values = _read_columns(encoding, columns, every := range(len(variables)))
    features, groups = encoding.encoded(values, len(is_kept), every)
    codes = [encoding.filled(name, values[inputs.index(name)]) for name in encoding.effects]
    data = Dataset.read(features, y, sample_weight, sigma)
    data = replace(data, names=names and variables, groups=groups, encoding=encoding)
    return replace(data, label_codes=np.column_stack(codes).astype(np.int16)) if codes else data


def with_effects(rows: Dataset, effects: Mapping[str, Effects]) -> Dataset:
    """Return the rows with other values for the labels of the columns that have effects."""
    assert rows.encoding and rows.label_codes is not None
    X, features = rows.X.copy(order="K"), rows.encoding.effect_features
    for feature, codes, each in zip(features, rows.label_codes.T, effects.values(), strict=True):
        X[:, feature] = np.array(each.values)[codes]
    return replace(rows, X=X, encoding=replace(rows.encoding, effects=effects))
