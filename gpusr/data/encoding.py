"""An `Encoding` says how a table's columns of numbers, labels and times become features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.labels import Codes, factorised, meaning_of
from gpusr.data.times import Clock
from gpusr.errors import InputError, unknown_name
from gpusr.expression.reference import Floats

GAP, EFFECTS = -1, -2
"""The codes of a feature that marks a column's gaps, and of one that looks up labels' effects."""


class Feature(NamedTuple):
    name: str
    column: int
    """The index of the feature's column among the inputs."""
    code: int | None
    """The code of the label at which an indicator is 1, `GAP`, `EFFECTS`, or None for numbers."""


class Effects(NamedTuple):
    """`Effects` holds a value for each label of a column, with its standard error."""

    values: tuple[float, ...]
    errors: tuple[float, ...]
    freedom: float = 0.0
    """The degrees of freedom that the fit has spent on the values."""


@dataclass(frozen=True)
class Encoding:
    inputs: tuple[str, ...]
    labels: Mapping[str, tuple[str, ...]]
    """The labels of each column that holds labels, by the column's name."""
    groups: str | None = None
    effects: Mapping[str, Effects] = field(default_factory=dict)
    """The effects of the categorical columns that are one feature in place of indicators."""
    clocks: Mapping[str, Clock] = field(default_factory=dict)
    fills: Mapping[str, float] = field(default_factory=dict)
    """The number, or the code of the label, that stands in for a gap in each column."""
    gaps: tuple[str, ...] = ()
    """The columns that have a further feature, which is 1 in a gap."""

    @property
    def is_plain(self) -> bool:
        """Return whether the features are just the columns."""
        return not (self.labels or self.clocks or self.fills)

    @cached_property
    def features(self) -> list[Feature]:
        features = []
        for column, name in enumerate(self.inputs):
            if name not in self.labels or name in self.effects:
                features.append(Feature(name, column, EFFECTS if name in self.effects else None))
            elif name != self.groups:
                labels = enumerate(self.labels[name])
                features += [Feature(f"{name}={label}", column, code) for code, label in labels]
            if name in self.gaps:
                features.append(Feature(f"{name} is missing", column, GAP))
        return features

    @cached_property
    def effect_features(self) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.code == EFFECTS]

    @cached_property
    def gap_features(self) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.code == GAP]

    def gaps_of(self, used: Iterable[int]) -> list[int]:
        """Return the features that mark the gaps behind these variables, if they are features."""
        columns = {self.features[index].column for index in used if index < len(self.features)}
        return [index for index in self.gap_features if self.features[index].column in columns]

    @property
    def group_labels(self) -> tuple[str, ...]:
        return () if self.groups is None else self.labels[self.groups]

    def _conversions(self, name: str) -> tuple[Any, ...]:
        return self.effects.get(name), self.clocks.get(name), self.fills.get(name)

    def reads_like(self, other: "Encoding", names: Mapping[str, str]) -> bool:
        """Return whether these columns give the same numbers under their names in the other."""
        common = (name for name in self.inputs if name in names)
        return all(self._conversions(name) == other._conversions(names[name]) for name in common)

    def converting_like(self, other: "Encoding", names: Mapping[str, str]) -> "Encoding":
        """Return the encoding with the other's effects, clocks and fills. `names` maps from its."""

        def renamed(by_column: Mapping[str, Any]) -> dict[str, Any]:
            found = {names[name]: each for name, each in by_column.items() if name in names}
            return {name: found[name] for name in self.inputs if name in found}

        effects, clocks, fills = map(renamed, (other.effects, other.clocks, other.fills))
        gaps = (*renamed(dict.fromkeys(other.gaps)),)
        return replace(
            self, effects=effects, clocks={**self.clocks, **clocks}, fills=fills, gaps=gaps
        )

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        return {name: dict(zip(labels, count())) for name, labels in self.labels.items()}

    @cached_property
    def _by_meaning(self) -> dict[str, dict[float | str, int]]:
        """Return each column's codes by meaning, or none if two of its labels share one."""
        by_column = {}
        for name, labels in self.labels.items():
            codes = dict(zip(map(meaning_of, labels), count()))
            by_column[name] = codes if len(codes) == len(labels) else {}
        return by_column

    def codes(self, name: str, cells: Iterable[Any], *, is_needed: bool = True) -> Codes:
        """Return each cell's code in the named column, or -1 for a gap.

        An unseen label is refused if the column `is_needed`, and is otherwise a gap.
        """
        known = self._codes[name]
        labels, places = factorised(cells)
        codes = [
            known[label] if label in known else self._by_meaning[name].get(meaning_of(label), -1)
            for label in labels
        ]
        for label, code in zip(labels, codes, strict=True):
            if label and code < 0 and is_needed:
                kind = "group" if name == self.groups else "category"
                advice = unknown_name(kind, label, self.labels[name])
                raise InputError(f"column {name!r} has a value that the fit has not seen: {advice}")
        return np.array(codes, np.intp)[places]

    def are_gaps(self, name: str, cells: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark the gaps among a column's numbers or codes."""
        return np.asarray(cells < 0 if name in self.labels else np.isnan(cells))

    def filled(self, name: str, cells: NDArray[Any]) -> NDArray[Any]:
        """Return a column's numbers or codes, with any fill value in its gaps."""
        if name not in self.fills:
            return cells
        return np.where(self.are_gaps(name, cells), self.fills[name], cells).astype(cells.dtype)

    def values_of(self, feature: Feature, cells: NDArray[Any]) -> NDArray[Any]:
        """Return a feature's values, given its column's numbers or codes."""
        name = self.inputs[feature.column]
        if feature.code == GAP:
            return self.are_gaps(name, cells)
        cells = self.filled(name, cells)
        if feature.code == EFFECTS:
            return np.asarray(np.append(self.effects[name].values, np.nan)[cells])
        return cells if feature.code is None else np.where(cells < 0, np.nan, cells == feature.code)

    def encoded(
        self, columns: Mapping[int, NDArray[Any]], rows: int, wanted: Sequence[int]
    ) -> tuple[Floats, Codes | None]:
        """Return the feature matrix, with only the `wanted` features filled in, and the groups.

        `columns` has the inputs as numbers or as codes. A feature is NaN if its input is missing.
        """
        X = np.zeros((rows, len(self.features)), order="F")
        for index in wanted:
            cells = columns.get((feature := self.features[index]).column)
            X[:, index] = np.nan if cells is None else self.values_of(feature, cells)
        return X, None if self.groups is None else columns[self.inputs.index(self.groups)]
