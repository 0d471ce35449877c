"""A `Tolerance` is the greatest error that a surrogate may have on any row."""

import math
import re
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.errors import InputError
from gpusr.expression.reference import Floats


class Tolerance(NamedTuple):
    size: float
    is_relative: bool
    """Whether errors are shares of the target, and not in its unit."""

    @classmethod
    def read(cls, given: str | float) -> "Tolerance":
        parts = re.fullmatch(r"\s*(\d*\.?\d+\.?(?:[eE][-+]?\d+)?)\s*(%?)\s*", str(given))
        if not (parts and 0 < float(parts[1]) < math.inf):
            raise InputError(
                f"tolerance cannot be {given!r}. Give a number above zero in the target's unit, "
                "or a percentage such as 0.1%"
            )
        return cls(float(parts[1]) / 100 if parts[2] else float(parts[1]), bool(parts[2]))

    def check(self, rows: Dataset) -> None:
        for row in np.flatnonzero((rows.y == 0) & (rows.weights > 0))[: self.is_relative]:
            raise InputError(
                f"tolerance: the target is zero at row {row} (counting from 0), so no error is a "
                "percentage of it. Give a number in the target's unit, or leave the row out"
            )

    def units(self, targets: Floats) -> Floats:
        """Return what each row's error is divided by."""
        return np.abs(targets) if self.is_relative else np.ones(len(targets))

    @np.errstate(all="ignore")
    def errors(self, rows: Dataset, predictions: Floats) -> Floats:
        errors = np.abs(rows.y - predictions) / self.units(rows.y)
        return np.where(rows.weights > 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf), 0)

    def text(self, error: float) -> str:
        return f"{100 * error:.3g}%" if self.is_relative else f"{error:.3g}"

    def __str__(self) -> str:
        return f"{100 * self.size:.12g}%" if self.is_relative else f"{self.size:.12g}"
