"""A `Selection` says what to read from a file, and a `Table` holds that in memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusr.expression.reference import Floats
from gpusr.spec.known_form import KnownForm


@dataclass(frozen=True)
class Selection:
    """A `Selection` says which columns to use and for what, by name or by position."""

    targets: Sequence[str]
    features: Sequence[str] = ()
    """The feature columns. By default, every other column of numbers is one."""
    exclude: Sequence[str] = ()
    weights: str | None = None
    mentioned: Collection[str] = ()
    """The names that other options use, which are features even if the default omits them."""
    keeps_row_numbers: Callable[[], bool] = bool
    """A test of whether a column such as `Unnamed: 0` is a feature, as in some stored work."""
    sigma: str | None = None
    """The column of standard errors, or with commas between them one for each target."""
    labels: Sequence[str] = ()
    """The columns of groups and categories, which join the features as text."""
    template: KnownForm | None = None
    """The user's template. If there is one, the default features are the columns that it names."""
    has_classes: bool = False
    """Whether the target holds labels."""
    feature_sigma: Mapping[str, float | str] = field(default_factory=dict)
    """The standard error of some features: a number, or the column that holds it."""
    keeps_gaps: bool = False
    """Whether a row is kept if it lacks only features."""
    groups: Sequence[str] = ()
    """Those of the `labels` that are no features, and so must have no gaps."""
    needs_target: bool = True
    """Whether a row is left out if it has a value for no target."""


@dataclass(frozen=True)
class Table:
    X: Any
    """The features, as a DataFrame."""
    y: Any
    """The target as a Series with its name, or several as a DataFrame."""
    weights: Floats | None
    notices: list[str]
    """The notices for the user about how the file was read."""
    unnamed_width: int | None
    """The number of columns, if the file does not name them."""
    sigma: Floats | None
    positions: NDArray[np.intp]
    """Each row's position among the file's rows of data, from 0."""
    row_numbers: NDArray[np.intp]
    """Each row's number as an editor or a spreadsheet shows it, which is the one for messages."""
    label_names: dict[str, str] = field(default_factory=dict)
    """The name of each column of labels, keyed by the name or position that the user gave."""
    units: dict[str, str] = field(default_factory=dict)
    """The units that the header gives the features and the target, by name."""
    censored: Floats | None = None
    feature_sigma: Any = None
    """The standard errors of some features, as a DataFrame."""

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and isinstance(self.y.dtype, pd.CategoricalDtype)

    @property
    def target_names(self) -> list[str]:
        return [*self.y.columns] if self.y.ndim > 1 else [self.y.name]

    def targets(self) -> Floats:
        """Return y, with each class as its index among the labels."""
        return np.asarray(self.y.cat.codes if self.has_classes else self.y, np.float64)

    def numbers(self) -> Floats:
        """Return X, with each label as its index among its column's, and times as seconds."""
        codes = {name: self.X[name].cat.codes for name in self.label_names.values()}
        times = (name for name, dtype in self.X.dtypes.items() if dtype.kind in "mM")
        codes |= {name: (self.X[name] - self.X[name].min()).dt.total_seconds() for name in times}
        return np.asarray(self.X.assign(**codes) if codes else self.X, np.float64)

    def __getitem__(self, rows: Any) -> "Table":
        details = "weights", "sigma", "positions", "row_numbers", "censored", "feature_sigma"
        columns = {name: getattr(self, name) for name in ("X", "y", *details)}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})
