"""A `System` has a formula for each state's highest derivative, and one table of parameters."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats


class Layout(NamedTuple):
    keys: list[Hashable]
    """Each parameter's name, or else its size."""
    indices: list[NDArray[np.intp]]
    """The system's parameter behind each parameter of each formula."""
    signs: list[Floats]


@dataclass(frozen=True)
class System:
    """Formulas share a parameter if it has one name, or without a name if it has one size."""

    formulas: tuple[Formula, ...]

    @cached_property
    def layout(self) -> Layout:
        places, indices, signs = dict[Hashable, int](), [], []
        for formula in self.formulas:
            unnamed = formula.values[0, len(formula.names) :]
            keys = [*formula.names, *np.abs(unnamed).tolist()]
            indices.append(np.array([places.setdefault(k, len(places)) for k in keys], np.intp))
            signs.append(np.r_[np.ones(len(formula.names)), np.copysign(1, unnamed)])
        return Layout([*places], indices, signs)

    @cached_property
    def values(self) -> Floats:
        values = np.empty(len(self.layout.keys))
        for formula, indices, signs in zip(self.formulas, *self.layout[1:], strict=True):
            values[indices] = signs * formula.values[0]
        return values

    @cached_property
    def ranges(self) -> Floats:
        """The least and the greatest value of each parameter, [2, parameters]."""
        ranges = np.tile([-np.inf, np.inf], (len(self.values), 1))
        for formula, indices in zip(self.formulas, self.layout.indices, strict=True):
            if formula.ranges is not None:
                ranges[indices] = formula.ranges
        return ranges.T

    @property
    def form(self) -> Hashable:
        """A key for the systems that differ only in their parameters' values."""
        sharing = tuple(indices.tobytes() for indices in self.layout.indices)
        return sharing, *(formula.template for formula in self.formulas)

    def with_values(self, values: Floats) -> "System":
        parts = zip(self.formulas, *self.layout[1:], strict=True)
        return System(tuple(f.with_values((signs * values[i])[None]) for f, i, signs in parts))

    def replacing(self, changes: Iterable[tuple[int, Formula]]) -> "System":
        return System(tuple((dict(enumerate(self.formulas)) | dict(changes)).values()))
