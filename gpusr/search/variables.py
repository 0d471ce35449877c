"""The features as a search sees them, and the way back to the user's columns."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.cpu import CpuBackend
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.feature_scaling import choose_units, in_units, is_blurred
from gpusr.evaluation.intervals import enclose, widened
from gpusr.evaluation.tiled_table import cast_features
from gpusr.expression.algebra import Sum, number, times, total, variable
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program, definitions_in
from gpusr.expression.reference import Floats
from gpusr.expression.units import Unit, in_user_units, substituted
from gpusr.options import SCALING_NODES, Options


def _converted(units: list[Unit], sources: list[Unit], forms: list[Sum]) -> list[Sum]:
    """Each unit's variable in terms of the source on its column that has the nearest shift."""
    by_column: dict[int, list[tuple[Unit, Sum]]] = {}
    for source, form in zip(sources, forms, strict=True):
        by_column.setdefault(source.column, []).append((source, form))

    def converted(unit: Unit) -> Sum:
        source, form = min(by_column[unit.column], key=lambda pair: abs(pair[0].shift - unit.shift))
        if source == unit:
            return form
        offset = number((source.shift - unit.shift) / unit.scale)
        return total((times(form, source.scale / unit.scale), offset))

    return [converted(unit) for unit in units]


class Variables:
    def __init__(self, weighted: Dataset, options: Options) -> None:
        self._options, self._free_slope = options, options.scaling != "none"
        self._units = choose_units(
            weighted, options.feature_scaling, options.fit_intercept, self._free_slope
        )
        self._spans = weighted.spans()
        self._box = widened(self._spans, weighted.variables, options.feature_ranges)
        if options.feature_ranges and not options.interval_arithmetic:
            warnings.warn(
                "feature_ranges has no effect while interval_arithmetic is off", stacklevel=7
            )
        # A finished formula is in the user's units, but keeps the offset of a far feature whole.
        self._finished = [Unit(column) for column in range(len(self._spans))]
        self._finished += [
            replace(unit, scale=1.0) for unit in self._units if unit.far and unit.shift
        ]

    @property
    def are_columns(self) -> bool:
        """Whether the search sees the user's columns as they are."""
        return len(self._units) == len(self._spans) and all(unit.is_plain for unit in self._units)

    def __len__(self) -> int:
        return len(self._units)

    @property
    def ranges(self) -> Floats | None:
        """Where programs must be defined, if interval arithmetic is on."""
        return in_units(self._box.T, self._units).T if self._options.interval_arithmetic else None

    @property
    def finished_ranges(self) -> Floats:
        return np.ascontiguousarray(in_units(self._box.T, self._finished).T)

    def values(self, X: Floats) -> Floats:
        return in_units(X, self._units)

    def finished_values(self, X: Floats) -> Floats:
        return in_units(X, self._finished)

    @cached_property
    def finished_forms(self) -> list[Sum]:
        """The variables of a finished formula."""
        return [variable(i, low >= 0) for i, low in enumerate(self.finished_ranges[:, 0].tolist())]

    @cached_property
    def to_finished(self) -> list[Sum]:
        """Each variable of the search, in terms of those of a finished formula."""
        return _converted(self._units, self._finished, self.finished_forms)

    @cached_property
    def from_finished(self) -> list[Sum]:
        lows = self.values(self._box.T)[0].tolist()
        forms = [variable(index, low >= 0) for index, low in enumerate(lows)]
        return _converted(self._finished, self._units, forms)

    def in_columns(self, finished: Program) -> Program:
        """A finished formula over the user's columns."""
        return substituted(finished, self._finished)

    def features(self, data: Dataset) -> NDArray[Any]:
        """Their values on each row, in the search's dtype."""
        names = tuple(data.variables[unit.column] for unit in self._units)
        converted = replace(data, X=in_units(data.X, self._units), names=names)
        features = cast_features(converted, np.dtype(self._options.dtype))
        spans = zip(names, in_units(self._spans.T, self._units).T.tolist(), strict=True)
        blurred = [repr(name) for name, span in spans if is_blurred(*span)]
        if blurred and self._options.dtype == "float32":
            warnings.warn(
                f"float32 is too coarse for the variation in {', '.join(blurred[:5])}: "
                "set feature_scaling to auto, or dtype to float64",
                stacklevel=7,
            )
        return features

    def formula(self, evolved: Program, *, is_scaled: bool = False) -> Program | None:
        """In the user's units. None if the conversions make it too long to be parsed again."""
        literal = substituted(evolved, self._units)
        limit = MAX_SIZE - SCALING_NODES * (not is_scaled)
        if len(literal) == len(evolved):
            return literal if len(literal) <= limit else None
        free_slope = self._free_slope and not is_scaled
        merged = in_user_units(
            evolved,
            self._units,
            free_slope=free_slope,
            free_intercept=free_slope and self._options.fit_intercept,
        )
        # Merging changes the rounding, which at the end of a range may leave a function's domain.
        if len(merged) <= limit and self.is_defined(merged):
            return merged
        return literal if len(literal) <= limit else None

    def is_defined(self, program: Program) -> bool:
        """For a formula over the user's columns."""
        if not self._options.interval_arithmetic:
            return True
        alphabet = Alphabet(definitions_in(program))
        bounds = enclose(CpuBackend(1), alphabet.pack([program]), self._box, alphabet.bodies)
        return bool(np.isfinite(bounds).all())
