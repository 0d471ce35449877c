"""This module holds the few training rows that a model keeps for its profile likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats


@dataclass(frozen=True, eq=False)
class ProfileRows:
    columns: Mapping[int, Floats]
    """The values of each feature that the model or an alternative uses."""
    groups: Codes | None
    weights: Floats
    targets: Floats | None
    """The targets, if the fit was least squares on just these rows. Else the predictions serve."""
    bounds: Mapping[str, tuple[float, float]]
    """The ranges of a template's parameters."""

    def features(self, width: int) -> Floats:
        X = np.zeros((len(self.weights), width), order="F")
        for column, values in self.columns.items():
            X[:, column] = values
        return X
