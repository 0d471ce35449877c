"""This module checks a user's X, y and weights, and converts them to float64."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.data.arrays import EXACT_INTEGERS, rounding_warning, taken_rows, to_host
from gpusr.data.encoding import Encoding
from gpusr.data.labels import Codes, Label
from gpusr.data.statistics import centre, r_squared, relative_factors, root_mean_square
from gpusr.errors import CellTypeError, GapError, InputError, TextCellError, unknown_name
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names

LARGEST_TARGET = 1e307
_JOINED_ROWS = 128
_BY_ROW = ("sigma", "counts", "groups", "censored", "feature_sigma", "fitted_sigma", "label_codes")


def as_frame(X: Any) -> Any:
    """Convert a PyArrow table, whose `columns` are not names, to a DataFrame. Keep any other X."""
    if not hasattr(X, "column_names"):
        return X
    # pandas stores an index without a name as such a column.
    names = [name for name in X.column_names if not name.startswith("__index_level_")]
    return X.select(names).to_pandas(ignore_metadata=True)


def column_names(X: Any) -> tuple[str, ...] | None:
    """Return a DataFrame's column names, or None if none of them is text."""
    labels = list(getattr(X, "columns", ()))
    if not any(isinstance(label, str) for label in labels):
        return None
    return checked_names([str(label) for label in labels])


def _place(what: str, index: Sequence[Any], names: Sequence[str] | None) -> str:
    column = f", column {repr(names[index[1]]) if names else index[1]}" if len(index) > 1 else ""
    return f"{what} at row {index[0]}{column}"


def finite_floats(
    array: Any, what: str, names: Sequence[str] | None = None, *, may_have_gaps: bool = False
) -> Floats:
    if may_have_gaps and array.dtype.kind == "O":
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array)
    if array.dtype.kind in "cmMV":
        kind = ". Complex data not supported" if array.dtype.kind == "c" else ""
        raise InputError(f"{what} must hold real numbers, not {array.dtype}{kind}")
    try:
        floats = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        for index, cell in np.ndenumerate(array.astype(object)):
            try:
                float(cell)
            except TypeError as error:
                place = _place(what, index, names)
                raise CellTypeError(f"{place} is {cell!r}, not a number: {error}") from None
            except (ValueError, OverflowError):
                is_text = what == "X" and isinstance(cell, str)
                raise (TextCellError if is_text else InputError)(
                    f"{_place(what, index, names)} is {cell!r}, not a number"
                ) from None
        raise
    finite = ~np.isinf(floats) if may_have_gaps else np.isfinite(floats)
    if not finite.all():
        index = np.unravel_index(finite.argmin(), finite.shape)
        fault = "NaN" if np.isnan(floats[index]) else "infinity"
        refusal = GapError if (what, fault) == ("X", "NaN") else InputError
        raise refusal(f"{_place(what, index, names)} is {fault} (counting from 0)")
    return floats


def as_matrix(X: Any) -> NDArray[Any]:
    if hasattr(X, "toarray"):
        raise InputError("X is sparse, which is not supported: pass X.toarray()")
    array = to_host(X, "X")
    if array.ndim != 2:
        raise InputError(
            f"X must be 2-D, [rows, columns], not of shape {array.shape}. "
            "Reshape your data: for one column, use X.reshape(-1, 1) or frame[[name]]"
        )
    return array


def feature_matrix(X: Any) -> Floats:
    return finite_floats(as_matrix(X), "X", column_names(X))


def row_values(values: Any, what: str, rows: int) -> Floats:
    array = to_host(values, what)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise InputError(f"{what} must be one value for each row, not of shape {array.shape}")
    if len(array) != rows:
        raise InputError(f"lengths differ: X has {rows} rows, but {what} has {len(array)}")
    return finite_floats(array, what)


def _standard_errors(sigma: Any, rows: int) -> Floats:
    """Return each row's standard error. A single number applies to all rows."""
    errors = row_values([sigma] * rows if np.isscalar(sigma) else sigma, "sigma", rows)
    if errors.min() <= 0:
        row = int((errors <= 0).argmax())
        raise InputError(f"sigma at row {row} is {errors[row]:g}, but must be above zero")
    return errors


def _warn_of_rounding(given: Any, floats: Floats, titles: Iterable[str]) -> None:
    """Warn of integers that float64 rounds.

    Columns are read one by one, because joining a DataFrame's columns makes its integers floats.
    """
    if max(floats.max(), -floats.min()) < EXACT_INTEGERS:
        return
    is_frame = hasattr(given, "columns")
    given = np.array(given, object) if isinstance(given, list | tuple) else given
    cells = None if is_frame else to_host(given, "X").reshape(floats.shape)
    for index, title in enumerate(titles):
        column = to_host(given[given.columns[index]], "X") if cells is None else cells[:, index]
        is_whole = column.dtype.kind in "iu" or all(isinstance(cell, int) for cell in column)
        if is_whole and (text := rounding_warning(column, title)):
            warnings.warn(text, stacklevel=4)


def bind_columns(variables: Sequence[str], names: Sequence[str] | None, columns: int) -> list[int]:
    """Return each variable's column: by name if columns have names, and otherwise by position."""
    if names is None:
        if len(variables) > columns:
            raise InputError(
                f"X has {columns} column(s), so variable {variables[columns]!r} has none"
            )
        return list(range(len(variables)))
    positions = {name: column for column, name in enumerate(names)}
    for variable in variables:
        if variable not in positions:
            raise InputError(f"X lacks a column: {unknown_name('variable', variable, names)}")
    return [positions[variable] for variable in variables]


def _column_extremes(extreme: Callable[..., Floats], X: Floats) -> Floats:
    """Return each column's extreme. Rows are joined first, since NumPy reduces long rows faster."""
    whole = len(X) - len(X) % _JOINED_ROWS
    if not (whole and X.flags.c_contiguous):
        return extreme(X, axis=0)
    joined = extreme(X[:whole].reshape(whole // _JOINED_ROWS, -1), axis=0)
    return extreme(np.vstack([joined.reshape(_JOINED_ROWS, -1), X[whole:]]), axis=0)


@dataclass(frozen=True)
class Dataset:
    X: Floats
    y: Floats
    weights: Floats
    """The weight of each row, scaled so that the largest is 1."""
    names: tuple[str, ...] | None
    sigma: Floats | None = None
    """The standard error of each target, if the user knows it."""
    counts: Floats | None = None
    """In a sample, the factor in each row's weight that says how many rows it stands for."""
    positions: NDArray[np.intp] | None = None
    """Each row's position in the user's table, or None if this dataset is that whole table."""
    groups: Codes | None = None
    encoding: Encoding | None = None
    """The encoding of the user's columns as features, unless those are plain numbers."""
    observations: float | None = None
    """The number of independent observations, if it is not simply the number of rows."""
    classes: tuple[Label, ...] | None = None
    """A classifier's class labels. Each target is then an index into them."""
    censored: Floats | None = None
    """Each row's flag: -1 if its target is an upper limit, 1 if a lower one, and 0 if a value."""
    feature_sigma: Floats | None = None
    """The standard error of each feature's value, [rows, features]."""
    fitted_sigma: Floats | None = None
    """The target's own part of a `sigma` that allows for the features too, if it was not given."""
    label_codes: NDArray[np.int16] | None = None
    """The labels' codes in the columns that have effects, [rows, such columns]."""

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any = None, sigma: Any = None) -> "Dataset":
        features = feature_matrix(X := as_frame(X))
        rows, columns = features.shape
        if not rows or not columns:
            raise InputError(
                f"X is empty: it has 0 {'feature' if rows else 'sample'}(s) "
                f"(shape={features.shape}) while a minimum of 1 is required."
            )
        if y is None:
            raise InputError("fitting requires y to be passed, but the target y is None")
        target = row_values(y, "y", rows)
        weights, observations = np.ones(rows), None
        if np.abs(target).max() > LARGEST_TARGET:
            raise InputError("y holds values beyond 1e307, whose differences overflow: rescale it")
        if sample_weight is not None:
            weights = row_values(sample_weight, "sample_weight", rows)
            if weights.min() < 0:
                row = int((weights < 0).argmax())
                raise InputError(f"sample_weight at row {row} is negative: {weights[row]}")
            if weights.max() == 0:
                raise InputError("every sample_weight is zero, so no row counts")
            # Whole weights may be frequencies, as they are in scikit-learn.
            observations = None if (weights % 1).any() else float(weights.sum())
            weights = weights / weights.max()
        errors = None if sigma is None else _standard_errors(sigma, rows)
        data = cls(features, target, weights, column_names(X), errors, observations=observations)
        _warn_of_rounding(X, features, map("column {!r}".format, data.variables))
        _warn_of_rounding(y, target[:, None], ["y"])
        return data

    @cached_property
    def variables(self) -> tuple[str, ...]:
        if self.encoding and not self.names:
            return tuple(feature.name for feature in self.encoding.features)
        return self.names or tuple(f"x{column}" for column in range(self.X.shape[1]))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(ascii((self.X.shape, self.variables)).encode())
        if self.encoding:
            digest.update(ascii(self.encoding.labels).encode())
            digest.update("".join(map(str, self.encoding.clocks.values())).encode())
        if self.classes:
            digest.update(ascii(self.classes).encode())
        details = self.sigma, self.groups, self.censored, self.feature_sigma
        for array in (self.X, self.y, self.weights, *details):
            if array is not None:
                digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()

    def fitting_weights(self) -> Floats:
        """Return the weights over any squared standard errors, scaled so that the largest is 1."""
        if self.sigma is None:
            return self.weights
        weights = self.weights * relative_factors(self.sigma)
        return weights / weights.max()

    def row_positions(self) -> NDArray[np.intp]:
        return np.arange(len(self)) if self.positions is None else self.positions

    def residuals(self, predictions: Floats) -> Floats:
        """Return the targets less the predictions, with zero where a limit is kept."""
        residuals = self.y - predictions
        if self.censored is None:
            return residuals
        return np.where((self.censored * residuals < 0) & np.isfinite(residuals), 0, residuals)

    def errors_of(self, predictions: Floats) -> tuple[float, float]:
        """Return the weighted RMSE and R², or inf and -inf if the error is not finite."""
        kept, shares, deviation = self._target_spread
        with np.errstate(all="ignore"):
            rmse = root_mean_square(self.residuals(predictions)[kept], shares)
        if not math.isfinite(rmse):
            return math.inf, -math.inf
        return rmse, r_squared(rmse, deviation)

    @cached_property
    def _target_spread(self) -> tuple[Any, Floats, float]:
        """Return the rows with weight, their normalised weights, and y's standard deviation."""
        kept = slice(None) if self.weights.all() else self.weights > 0
        shares = self.weights[kept] / self.weights.sum()
        return kept, shares, root_mean_square(centre(self.y[kept], shares)[1], shares)

    def spans(self) -> Floats:
        """Return the least and the greatest value of each feature, [columns, 2]."""
        return self._spans.copy()

    @cached_property
    def _spans(self) -> Floats:
        return np.column_stack([_column_extremes(np.min, self.X), _column_extremes(np.max, self.X)])

    @cached_property
    def gap_patterns(self) -> Codes | None:
        """A code for the columns in which each row had gaps, which is 0 for none, if any had."""
        if not (self.encoding and self.encoding.gaps):
            return None
        marks = np.packbits(self.X[:, self.encoding.gap_features] != 0, axis=1)
        # A first row without gaps takes the code 0.
        codes = np.unique(np.vstack([0 * marks[:1], marks]), axis=0, return_inverse=True)[1]
        return codes.ravel()[1:]

    def have_gaps(self, features: Iterable[int]) -> NDArray[np.bool_]:
        """Mark the rows in which any of these features has a fill value."""
        marks = self.encoding.gaps_of(features) if self.encoding else []
        return np.asarray(self.X[:, marks].any(axis=1))

    @property
    def group_count(self) -> int:
        return 1 if self.groups is None else int(self.groups.max()) + 1

    def weighted_rows(self) -> "Dataset":
        """Return the rows whose weight is not zero. A program may be undefined on the others."""
        kept = self.weights > 0
        return self if kept.all() else replace(self[kept], observations=self.observations)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Dataset":
        weights = self.weights[rows]
        table = taken_rows(self.X, rows), self.y[rows], weights / weights.max(), self.names
        arrays = ((name, getattr(self, name)) for name in _BY_ROW)
        details = {name: array[rows] for name, array in arrays if array is not None}
        details |= {"positions": self.row_positions()[rows], "classes": self.classes}
        return Dataset(*table, encoding=self.encoding, **details)


def as_dtype(X: Floats, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a copy of X in the evaluator's dtype, with float32 subnormals as zero."""
    with np.errstate(over="ignore", under="ignore"):
        features = X.astype(dtype)
    if dtype == np.float32:
        features[np.abs(features) < np.finfo(dtype).tiny] *= 0
    return features


def cast_features(data: Dataset, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return X `as_dtype`, and refuse a value beyond that dtype's range in a row that counts."""
    features = as_dtype(data.X, dtype)
    if (overflowed := np.isinf(features) & (data.weights > 0)[:, None]).any():
        row, column = np.argwhere(overflowed)[0]
        raise InputError(
            f"X at row {row}, column {data.variables[column]!r} is {data.X[row, column]:g}, "
            "beyond the range of float32: rescale it, or set dtype to float64"
        )
    return features


def widened(spans: Floats, variables: Sequence[str], feature_ranges: Any) -> Floats:
    """Return the data's spans [variables, 2], extended to cover the ranges that a user gave."""
    if not isinstance(feature_ranges, Mapping | None):
        raise InputError(f"feature_ranges must map names to (low, high), not {feature_ranges!r}")
    ranges = spans.copy()
    for name, given in (feature_ranges or {}).items():
        if name not in variables:
            raise InputError(f"feature_ranges: {unknown_name('feature', name, variables)}")
        ends = to_host(given, "feature_ranges")
        numeric = ends.shape == (2,) and ends.dtype.kind in "iuf"
        if not (numeric and np.isfinite(ends).all() and ends[0] <= ends[1]):
            raise InputError(
                f"feature_ranges: {name!r} needs two finite numbers, low then high, not {given!r}"
            )
        row = variables.index(name)
        ranges[row] = min(ranges[row, 0], ends[0]), max(ranges[row, 1], ends[1])
    return ranges
