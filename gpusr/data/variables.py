"""This module defines the three spaces of variables, and the one map between them.

A program's variables are indices, which mean different things in each space. So each space has its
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
from gpusr.data.rescaling import ScaledFeature, in_user_units, merged_conversions
from gpusr.data.shifts import ShiftWriter
from gpusr.expression.algebra import Sum, normal_form, number, times, total, variable
from gpusr.expression.formula import Formula
from gpusr.expression.program import Program, substituted, variables_in
from gpusr.expression.reference import Floats

SearchProgram = NewType("SearchProgram", Program)
"""A program that the kernels evolve, over features scaled for float32: (column - shift) / scale."""
ShiftedProgram = NewType("ShiftedProgram", Program)
"""A program over the shifted space.

The shifted space has the user's columns, then any that are converted to other units, and then a
shifted copy (column - shift) of each column that is far from zero. Refinement works in this space,
because multiplying such a shift out would lose digits.
"""
UserProgram = NewType("UserProgram", ShiftedProgram)
"""A program over the user's columns alone, as in a model."""

_REMEMBERED_FORMS = 256


def _forms(ranges: Floats) -> list[Sum]:
    return [variable(index, low >= 0) for index, low in enumerate(ranges[:, 0].tolist())]


def _forms_in_sources(
    features: list[ScaledFeature], sources: list[ScaledFeature], forms: list[Sum]
) -> list[Sum]:
    """Return each feature in terms of the source on the same column with the nearest shift."""
    by_column: dict[int, list[tuple[ScaledFeature, Sum]]] = {}
    for source, form in zip(sources, forms, strict=True):
        by_column.setdefault(source.column, []).append((source, form))

    def form_of(feature: ScaledFeature) -> Sum:
        pairs = by_column[feature.column]
        source, form = min(pairs, key=lambda p: (abs(p[0].shift - feature.shift), not p[0].far))
        if source == feature:
            return form
        offset = number((source.shift - feature.shift) / feature.scale)
        return total((times(form, source.scale / feature.scale), offset))

    return [form_of(feature) for feature in features]


class VariableMap:
    def __init__(
        self,
        features: list[ScaledFeature],
        ranges: Floats,
        conversions: Mapping[int, float] | None = None,
    ) -> None:
        """Build the map from the search's `features` and the columns' `ranges` [columns, 2].

        `conversions` has the divisors that bring some columns to the units of the others.
        """
        self._scaled = features
        self._shifted = [ScaledFeature(column) for column in range(len(ranges))]
        self._shifted += [ScaledFeature(c, 0, by, True) for c, by in (conversions or {}).items()]
        self._converted = range(len(ranges), len(self._shifted))
        self._shifted += [
            replace(feature, scale=1.0) for feature in features if feature.far and feature.shift
        ]
        self.user_ranges = ranges
        self.search_ranges = np.ascontiguousarray(self.search_values(ranges.T).T)
        self.shifted_ranges = np.ascontiguousarray(self.shifted_values(ranges.T).T)
        # The conversions are cached, because each stage of refinement needs the same few.
        self._written = lru_cache(_REMEMBERED_FORMS)(ShiftWriter(self._shifted, ranges).written)
        self._in_columns = lru_cache(_REMEMBERED_FORMS)(self._new_in_columns)
        self._shifted_form = lru_cache(_REMEMBERED_FORMS)(
            partial(normal_form, variables=self.shifted_variables)
        )

    def __len__(self) -> int:
        """Return the number of the search's variables."""
        return len(self._scaled)

    def search_values(self, X: Floats) -> Floats:
        return scaled_values(X, self._scaled)

    def shifted_values(self, X: Floats) -> Floats:
        return scaled_values(X, self._shifted)

    def _names_in(self, data: Dataset) -> tuple[str, ...]:
        return tuple(data.variables[feature.column] for feature in self._scaled)

    def cast_values(self, data: Dataset, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the values of the search's variables in this dtype."""
        scaled = replace(data, X=self.search_values(data.X), names=self._names_in(data))
        return cast_features(scaled, dtype)

    def check(self, data: Dataset, dtype: np.dtype[Any]) -> None:
        """Refuse variables that the dtype cannot hold, and warn of those that it cannot resolve."""
        names = self._names_in(data)
        spans = self.search_values(data.weighted_rows().spans().T).T.tolist()
        if np.abs(spans).max(initial=0) > np.finfo(dtype).max:
            # The cast raises an error that names the row.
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
        """Return each variable of the search as a normal form in the shifted space."""
        return _forms_in_sources(self._scaled, self._shifted, self.shifted_variables)

    @cached_property
    def shifted_variables(self) -> list[Sum]:
        return _forms(self.shifted_ranges)

    @cached_property
    def _shifted_in_search(self) -> list[Sum]:
        return _forms_in_sources(self._shifted, self._scaled, _forms(self.search_ranges))

    def linear_variables(self, may_shift: bool) -> list[int]:
        """Return one variable of the shifted space for each column: its copy, if `may_shift`."""
        last = {feature.column: index for index, feature in enumerate(self._shifted)}
        return list(last.values() if may_shift else last)

    def linear_columns(self, X: Floats, may_shift: bool) -> tuple[Floats, list[Sum]]:
        """Return the values and the forms of the `linear_variables`."""
        chosen = self.linear_variables(may_shift)
        return self.shifted_values(X)[:, chosen], [self.shifted_variables[i] for i in chosen]

    def recentred_form(self, program: ShiftedProgram) -> Sum:
        """Return the normal form, with each column written in terms of its copy, if it has one."""
        return normal_form(program, self._recentred_variables)

    @cached_property
    def _recentred_variables(self) -> list[Sum]:
        last = {feature.column: index for index, feature in enumerate(self._shifted)}.values()
        sources = [self._shifted[i] for i in last], [self.shifted_variables[i] for i in last]
        return _forms_in_sources(self._shifted, *sources)

    def shifted_form(self, program: ShiftedProgram) -> Sum:
        return self._shifted_form(program)

    def search_to_shifted_form(self, program: SearchProgram) -> Sum:
        return normal_form(program, self.search_variables)

    def shifted_to_search_form(self, program: ShiftedProgram) -> Sum:
        return normal_form(program, self._shifted_in_search)

    def shifted_to_user(self, program: ShiftedProgram) -> UserProgram:
        if self._converted and any(index in self._converted for index in variables_in(program)):
            program = ShiftedProgram(in_user_units(program, self._unshifted))
        has_shifts = len(self._shifted) > self._converted.stop
        if has_shifts and any(map(self.is_shifted, variables_in(program))):
            return cast(UserProgram, self._written(program))
        return cast(UserProgram, program)

    @cached_property
    def _unshifted(self) -> list[ScaledFeature]:
        """Return the shifted space, with each unconverted variable standing for itself."""
        features = enumerate(self._shifted)
        return [feature if i in self._converted else ScaledFeature(i) for i, feature in features]

    @property
    def search_columns(self) -> list[int]:
        return [feature.column for feature in self._scaled]

    @cached_property
    def shifted_columns(self) -> list[int]:
        """Return the column of each variable of the shifted space."""
        return [feature.column for feature in self._shifted]

    @cached_property
    def coherent_variables(self) -> list[int]:
        """Return each column's variable of the shifted space that has it in coherent units."""
        columns = self.shifted_columns[: self._converted.stop]
        return [*{column: index for index, column in enumerate(columns)}.values()]

    def in_terms_of_coherent(self, forms: list[Sum]) -> list[Sum]:
        """Return a form for each variable of the shifted space, given the coherent ones' forms."""
        sources = [self._shifted[index] for index in self.coherent_variables]
        return _forms_in_sources(self._shifted, sources, forms)

    def formula_to_user(self, formula: Formula) -> Formula:
        """Return the formula, which is over the shifted space, rewritten in the user's columns."""
        columns = len(self.user_ranges)
        return formula if formula.template.columns == columns else self._in_columns(formula)

    def _new_in_columns(self, formula: Formula) -> Formula:
        program = self.shifted_to_user(ShiftedProgram(formula.marked))
        return Formula.of(program, len(self.user_ranges), formula.marked_bodies)

    def is_shifted(self, variable: int) -> bool:
        """Return whether this variable of the shifted space is a shifted copy."""
        return variable >= self._converted.stop

    def origins_in(self, program: Program) -> dict[int, float]:
        """Return the shift of each column whose shifted copy the program uses."""
        used = (index for index in variables_in(program) if self.is_shifted(index))
        return {self._shifted[index].column: self._shifted[index].shift for index in used}

    @cached_property
    def log_offsets(self) -> dict[int, float]:
        """Return log(|shift| / range), at least 0, for each column that has a shifted copy."""
        copies = self._shifted[self._converted.stop :]
        widths = np.ptp(self.user_ranges, axis=1)
        return {c.column: math.log(max(abs(c.shift) / widths[c.column], 1)) for c in copies}

    def search_to_user(self, program: SearchProgram) -> UserProgram:
        """Return the program with each conversion written out, so it rounds as in the search."""
        return cast(UserProgram, substituted(program, lambda i: self._scaled[i].program))

    def search_to_user_merged(
        self, program: SearchProgram, *, free_slope: bool, free_intercept: bool
    ) -> UserProgram:
        """Return the program with its conversions merged, and without a free slope or intercept."""
        merged = merged_conversions(
            program, self._scaled, free_slope=free_slope, free_intercept=free_intercept
        )
        return cast(UserProgram, merged)

    def user_to_search(self, program: UserProgram) -> SearchProgram | None:
        """Return the same nodes if the search sees the columns as they are, or else None."""
        is_plain = len(self) == len(self.user_ranges) and all(f.is_plain for f in self._scaled)
        return SearchProgram(program) if is_plain else None
