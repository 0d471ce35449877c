"""The three spaces of variables, and the one map between them.

A program's variables are indices, which mean other things in each space. So each space has its
own type, and mypy reports a program that is used in the wrong one.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, NewType, cast

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset, cast_features
from gpusr.data.feature_scaling import is_too_coarse, scaled_values
from gpusr.data.rescaling import ScaledFeature, in_own_units, merged_conversions
from gpusr.data.shifts import ShiftWriter
from gpusr.expression.algebra import Sum, normal_form, number, times, total, variable
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, substituted, variables_in
from gpusr.expression.reference import Floats

SearchProgram = NewType("SearchProgram", Program)
"""Over the scaled features, (column - shift) / scale, which suit float32. The kernels evolve it."""
ShiftedProgram = NewType("ShiftedProgram", Program)
"""Over the user's columns, then any that are converted to other units, and then column - shift for
each that is far from zero.

Refinement works here, because multiplying such a shift out would lose digits.
"""
UserProgram = NewType("UserProgram", ShiftedProgram)
"""Over the user's columns alone, as in a model."""

_REMEMBERED_FORMS = 256


def _forms(ranges: Floats) -> list[Sum]:
    return [variable(index, low >= 0) for index, low in enumerate(ranges[:, 0].tolist())]


def _converted(
    features: list[ScaledFeature], sources: list[ScaledFeature], forms: list[Sum]
) -> list[Sum]:
    """Each feature in terms of the source on the same column that has the nearest shift."""
    by_column: dict[int, list[tuple[ScaledFeature, Sum]]] = {}
    for source, form in zip(sources, forms, strict=True):
        by_column.setdefault(source.column, []).append((source, form))

    def converted(feature: ScaledFeature) -> Sum:
        pairs = by_column[feature.column]
        source, form = min(pairs, key=lambda p: (abs(p[0].shift - feature.shift), not p[0].far))
        if source == feature:
            return form
        offset = number((source.shift - feature.shift) / feature.scale)
        return total((times(form, source.scale / feature.scale), offset))

    return [converted(feature) for feature in features]


class VariableMap:
    def __init__(
        self,
        features: list[ScaledFeature],
        ranges: Floats,
        conversions: Mapping[int, float] | None = None,
    ) -> None:
        """`features` are the search's variables, and `ranges` [columns, 2] those of the columns.

        `conversions` has the divisors that bring some columns to the units of the others.
        """
        self._scaled = features
        self._shifted = [ScaledFeature(column) for column in range(len(ranges))]
        self._shifted += [ScaledFeature(c, 0, by, True) for c, by in (conversions or {}).items()]
        self._converted = range(len(ranges), len(self._shifted))
        self._shifted += [replace(each, scale=1.0) for each in features if each.far and each.shift]
        self.user_ranges = ranges
        self.search_ranges = np.ascontiguousarray(self.search_values(ranges.T).T)
        self.shifted_ranges = np.ascontiguousarray(self.shifted_values(ranges.T).T)
        # Each stage of refinement asks for the same few.
        self._written = lru_cache(_REMEMBERED_FORMS)(ShiftWriter(self._shifted, ranges).written)
        self._in_columns = lru_cache(_REMEMBERED_FORMS)(self._new_in_columns)
        self._shifted_form = lru_cache(_REMEMBERED_FORMS)(
            partial(normal_form, variables=self.shifted_variables)
        )

    def __len__(self) -> int:
        """The number of the search's variables."""
        return len(self._scaled)

    def search_values(self, X: Floats) -> Floats:
        return scaled_values(X, self._scaled)

    def shifted_values(self, X: Floats) -> Floats:
        return scaled_values(X, self._shifted)

    def _names_in(self, data: Dataset) -> tuple[str, ...]:
        return tuple(data.variables[feature.column] for feature in self._scaled)

    def cast_values(self, data: Dataset, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The search's variables in its dtype."""
        scaled = replace(data, X=self.search_values(data.X), names=self._names_in(data))
        return cast_features(scaled, dtype)

    def check(self, data: Dataset, dtype: np.dtype[Any]) -> None:
        """Refuse variables that the dtype cannot hold, and warn of those that it cannot resolve."""
        names = self._names_in(data)
        spans = self.search_values(data.weighted_rows().spans().T).T.tolist()
        if np.abs(spans).max(initial=0) > np.finfo(dtype).max:
            # This names the row.
            self.cast_values(data, dtype)
        coarse = [
            repr(name) for name, span in zip(names, spans, strict=True) if is_too_coarse(*span)
        ]
        if coarse and dtype == np.float32:
            warnings.warn(
                f"float32 is too coarse for the variation in {', '.join(coarse[:5])}: "
                "set feature_scaling to auto, or dtype to float64",
                stacklevel=7,
            )

    @cached_property
    def search_variables(self) -> list[Sum]:
        """Each variable of the search, as a normal form in the shifted space."""
        return _converted(self._scaled, self._shifted, self.shifted_variables)

    @cached_property
    def shifted_variables(self) -> list[Sum]:
        return _forms(self.shifted_ranges)

    @cached_property
    def _shifted_in_search(self) -> list[Sum]:
        return _converted(self._shifted, self._scaled, _forms(self.search_ranges))

    def linear_variables(self, may_shift: bool) -> list[int]:
        """Return one variable of the shifted space for each column: its copy, if that may be."""
        last = {feature.column: index for index, feature in enumerate(self._shifted)}
        return list(last.values() if may_shift else last)

    def linear_columns(self, X: Floats, may_shift: bool) -> tuple[Floats, list[Sum]]:
        """Return the values and the forms of the `linear_variables`."""
        chosen = self.linear_variables(may_shift)
        return self.shifted_values(X)[:, chosen], [self.shifted_variables[i] for i in chosen]

    def recentred_form(self, program: ShiftedProgram) -> Sum:
        """Its normal form, with each column that has a shifted copy written in terms of that."""
        return normal_form(program, self._recentred_variables)

    @cached_property
    def _recentred_variables(self) -> list[Sum]:
        last = {each.column: index for index, each in enumerate(self._shifted)}.values()
        sources = [self._shifted[i] for i in last], [self.shifted_variables[i] for i in last]
        return _converted(self._shifted, *sources)

    def shifted_form(self, program: ShiftedProgram) -> Sum:
        return self._shifted_form(program)

    def search_to_shifted_form(self, program: SearchProgram) -> Sum:
        return normal_form(program, self.search_variables)

    def shifted_to_search_form(self, program: ShiftedProgram) -> Sum:
        return normal_form(program, self._shifted_in_search)

    def shifted_to_user(self, program: ShiftedProgram) -> UserProgram:
        if self._converted and any(each in self._converted for each in variables_in(program)):
            program = ShiftedProgram(in_own_units(program, self._unshifted))
        has_shifts = len(self._shifted) > self._converted.stop
        if has_shifts and any(map(self.is_shifted, variables_in(program))):
            return cast(UserProgram, self._written(program))
        return cast(UserProgram, program)

    @cached_property
    def _unshifted(self) -> list[ScaledFeature]:
        """The shifted space, with each variable but the converted ones standing for itself."""
        own = enumerate(self._shifted)
        return [each if i in self._converted else ScaledFeature(i) for i, each in own]

    @property
    def search_columns(self) -> list[int]:
        return [each.column for each in self._scaled]

    @cached_property
    def shifted_columns(self) -> list[int]:
        """The column of each variable of the shifted space."""
        return [each.column for each in self._shifted]

    @cached_property
    def coherent_variables(self) -> list[int]:
        """For each column, the variable of the shifted space that has it in coherent units."""
        own = self.shifted_columns[: self._converted.stop]
        return [*{column: index for index, column in enumerate(own)}.values()]

    def in_terms_of_coherent(self, forms: list[Sum]) -> list[Sum]:
        """Each variable of the shifted space, given a form for each of the coherent ones."""
        sources = [self._shifted[index] for index in self.coherent_variables]
        return _converted(self._shifted, sources, forms)

    def formula_to_user(self, formula: Formula) -> Formula:
        """Return a formula over the shifted space in the user's columns."""
        columns = len(self.user_ranges)
        return formula if formula.template.columns == columns else self._in_columns(formula)

    def _new_in_columns(self, formula: Formula) -> Formula:
        program = self.shifted_to_user(ShiftedProgram(formula.marked))
        return Formula.of(program, len(self.user_ranges), formula.marked_bodies)

    def is_shifted(self, variable: int) -> bool:
        """Whether this variable of the shifted space is a shifted copy."""
        return variable >= self._converted.stop

    @cached_property
    def log_offsets(self) -> dict[int, float]:
        """For each column with a shifted copy, the log of its distance from zero in ranges."""
        copies = self._shifted[self._converted.stop :]
        widths = np.ptp(self.user_ranges, axis=1)
        return {c.column: math.log(max(abs(c.shift) / widths[c.column], 1)) for c in copies}

    def search_to_user(self, program: SearchProgram) -> UserProgram:
        """The program with each conversion written out, so that it rounds as in the search."""
        return cast(UserProgram, substituted(program, lambda i: self._scaled[i].program))

    def search_to_user_merged(
        self, program: SearchProgram, *, free_slope: bool, free_intercept: bool
    ) -> UserProgram:
        """The program with its conversions merged, and no slope or intercept that is free."""
        merged = merged_conversions(
            program, self._scaled, free_slope=free_slope, free_intercept=free_intercept
        )
        return cast(UserProgram, merged)

    def user_to_search(self, program: UserProgram) -> SearchProgram | None:
        """The same nodes if the search sees the columns as they are, and otherwise None."""
        is_plain = len(self) == len(self.user_ranges) and all(f.is_plain for f in self._scaled)
        return SearchProgram(program) if is_plain else None
