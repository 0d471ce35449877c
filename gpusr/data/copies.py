"""This module finds and merges copies of rows, which are no further evidence for a formula."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats

Indices = NDArray[np.intp]

# A table of more than _SMALL_ROWS rows is left as it is, unless at least _COMMON_SHARE of _PROBES
# evenly spaced rows have a copy.
_SMALL_ROWS, _PROBES, _COMMON_SHARE = 2048, 32, 0.25
# A feature with at most this many distinct values counts as discrete.
_FEW_VALUES = 8
# If this many distinct rows all repeat equally often, the whole table was listed more than once.
_MANY_DISTINCT = 20


def _row_codes(cells: Floats) -> Indices:
    """Return a number for each row, which equal rows share."""
    rows = np.ascontiguousarray(cells + 0.0).view(f"V{cells.itemsize * cells.shape[1]}")
    return np.unique(rows.ravel(), return_inverse=True)[1]


def row_hashes(X: Floats) -> NDArray[np.uint64]:
    """Return a hash of each row, which is far quicker than sorting the rows."""
    bits = np.ascontiguousarray(X + 0.0).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64)
    return np.asarray((bits ^ (bits >> np.uint64(32))) @ (factors | np.uint64(1)))


def _cells(data: Dataset) -> Floats:
    details = [data.sigma, data.groups, data.feature_sigma, data.label_codes]
    if data.censored is not None:
        # Equal limits are no sign of a copy.
        details.append(data.censored * (1 + data.row_positions()))
    return np.column_stack([data.y, data.X, *(array for array in details if array is not None)])


def inputs_of(data: Dataset) -> Floats:
    """Return the features, with the group as one more column."""
    return data.X if data.groups is None else np.column_stack([data.X, data.groups])


def _has_many_copies(data: Dataset) -> bool:
    def has_copy(row: int) -> bool:
        alike = np.flatnonzero(data.y == data.y[row])
        for column in data.X.T if data.groups is None else (data.groups, *data.X.T):
            alike = alike[column[alike] == column[row]]
            if len(alike) == 1:
                break
        return len(alike) > 1

    probes = np.linspace(0, len(data) - 1, _PROBES).astype(int).tolist()
    return sum(map(has_copy, probes)) >= _COMMON_SHARE * _PROBES


def without_copies(data: Dataset) -> Dataset:
    """Return the table in a standard order, with a row's copies merged and their weights added.

    Rows whose features also occur with another target are repeated measurements. Such rows stay
    apart, except where the whole table is repeated.
    """
    if len(data) > _SMALL_ROWS and not _has_many_copies(data):
        return data
    places, copies = _row_codes(inputs_of(data)), _row_codes(_cells(data))
    _, first, listings = np.unique(copies, return_index=True, return_counts=True)
    is_measured_again = np.bincount(places[first])[places[first]] > 1
    merged = np.where(is_measured_again, np.gcd.reduce(listings), listings)
    order = np.lexsort((data.weights, copies))
    ranks = np.arange(len(data)) - (np.cumsum(listings) - listings)[copies[order]]
    starts = np.flatnonzero(ranks % merged[copies[order]] == 0)
    weights = np.add.reduceat(data.weights[order], starts)
    return replace(data[order[starts]], weights=weights / weights.max())


def effective_rows(weights: Floats) -> float:
    """Return the effective sample size, by Kish's formula."""
    return float(weights.sum() ** 2 / (weights @ weights))


def may_repeat(X: Floats, y: Floats) -> NDArray[np.bool_]:
    """Mark the rows that counts or classes may repeat by coincidence, so that they are no copies.

    A row is marked if all features take few values, or if its features also occur with another
    target. If the second case is common, all rows are marked.
    """
    if all(len(np.unique(column)) <= _FEW_VALUES for column in X.T):
        return np.ones(len(X), np.bool_)
    places = _row_codes(X)
    firsts = np.unique(_row_codes(np.column_stack([places, y])), return_index=True)[1]
    is_mixed = np.bincount(places[firsts])[places] > 1
    return np.asarray(is_mixed | (is_mixed.mean() >= _COMMON_SHARE))


def as_observations(data: Dataset) -> Dataset:
    """Return the table with equal rows merged, and with the number of its `observations`."""
    if len(data) > _SMALL_ROWS and not _has_many_copies(data):
        return replace(data, observations=effective_rows(data.weights))
    _, first, copies = np.unique(_row_codes(_cells(data)), return_index=True, return_inverse=True)
    weights = np.bincount(copies, data.weights)
    merged = replace(data[first], weights=weights / weights.max())
    repeats = may_repeat(inputs_of(merged), merged.y)
    stated = data.observations or effective_rows(data.weights)
    if len(merged) >= _MANY_DISTINCT:
        stated /= np.gcd.reduce(np.bincount(copies))
    count = stated * weights[repeats].sum() / weights.sum()
    count += 0 if repeats.all() else effective_rows(merged.weights[~repeats])
    return replace(merged, observations=float(count))


def with_copies(data: Dataset, rows: Indices) -> Indices:
    """Return the indices of these rows and of all their copies, in order."""
    if not len(rows):
        return rows
    alike = np.flatnonzero(np.isin(data.y, data.y[rows]) & (data.weights > 0))
    codes = _row_codes(_cells(data[alike]))
    return alike[np.isin(codes, codes[np.isin(alike, rows)])]
