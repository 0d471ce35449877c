"""`Units` holds the units of the features and of the target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpusr.errors import InputError
from gpusr.expression.dimensions import Analysis, Unit, analysed, combined, unit_text
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.spec.units.buckingham import can_form, independent, powers_for, repeating_sets
from gpusr.spec.units.reading import Definition, read_unit

_SIZE = "log size"


@dataclass(frozen=True, eq=False)
class Units:
    features: tuple[Unit, ...]
    target: Unit
    definitions: Mapping[str, Definition]
    has_pure_constants: bool

    @classmethod
    def read(cls, texts: Mapping[str, str], has_pure_constants: bool) -> "Units":
        """Read each feature's unit and then the target's. The keys are titles for errors."""
        units, definitions = [], dict[str, Definition]()
        for title, text in texts.items():
            try:
                unit, symbols = read_unit(text)
            except InputError as error:
                raise InputError(f"{title}: {error}") from None
            units.append(unit)
            definitions |= symbols
        return cls(tuple(units[:-1]), units[-1], definitions, has_pure_constants)

    def dimensions_of(self, unit: Unit) -> Unit:
        dimensions: Unit = {}
        for symbol, power in unit.items():
            dimensions = combined(dimensions, self.definitions[str(symbol)].dimensions, power)
        return dimensions

    def _log_size(self, unit: Unit) -> float:
        return sum(power * math.log(self.definitions[str(s)].size) for s, power in unit.items())

    def _canonical(self, unit: Unit) -> Unit:
        """Return a form that is the same for equal units, such as N and kg*m/s**2."""
        return combined(self.dimensions_of(unit), {_SIZE: self._log_size(unit)})

    @cached_property
    def dimensions(self) -> list[Unit]:
        """Return the dimensions of each feature, and then those of the target."""
        return [*map(self.dimensions_of, (*self.features, self.target))]

    @cached_property
    def matrix(self) -> Floats:
        """Return the `dimensions` as [features + 1, base units]."""
        bases = [*dict.fromkeys(base for unit in self.dimensions for base in unit)] or [""]
        return np.array([[unit.get(base, 0.0) for base in bases] for unit in self.dimensions])

    @cached_property
    def repeating_sets(self) -> list[tuple[int, ...]]:
        return [*repeating_sets(self.matrix[:-1])]

    @property
    def can_form_target(self) -> bool:
        return can_form(self.matrix[-1], self.matrix[:-1])

    @cached_property
    def conversions(self) -> dict[int, float]:
        """Return divisors for a few columns, which make all units coherent with the target's."""
        matrix, units = self.matrix, (*self.features, self.target)
        sizes = np.array(
            [math.prod(self.definitions[str(s)].size ** p for s, p in u.items()) for u in units]
        )

        def divisors(first: int) -> dict[int, float]:
            base = [*independent(matrix, [-1, first, *range(len(self.features))])]
            ratios = np.prod(sizes[base] ** powers_for(matrix, matrix[base]), axis=1) / sizes
            rounded = enumerate(float(f"{ratio:.15g}") for ratio in ratios[:-1])
            return {column: ratio for column, ratio in rounded if not math.isclose(ratio, 1)}

        firsts = {unit_text(unit): column for column, unit in enumerate(self.features)}
        return min(map(divisors, firsts.values()), key=len)

    def analysis(self, program: Program, values: Mapping[int, float]) -> Analysis:
        """Return the dimensional analysis of a model's formula, in the user's own units."""
        return analysed(program, self.features, self.target, values, self._canonical)

    def dimensional_constants(
        self, program: Program, columns: Sequence[Unit], result: Unit | None = None
    ) -> list[float]:
        """Return the nonzero constants that need a dimension, with 1 for each that is missing."""
        whole, units = analysed(program, columns, self.dimensions[-1] if result is None else result)
        return [whole[p].operand for p, unit in units.items() if unit and whole[p].operand]

    def text_of(self, unit: Unit) -> str:
        """Write the unit in the user's or SI's base units, whichever is shorter, or "" if none."""
        reduced = self._canonical(unit)
        if _SIZE not in reduced and len(reduced) < len(unit):
            unit = reduced
        return unit_text(unit) if unit else ""


def are_equal(first: str, second: str, *, is_stored: bool = False) -> bool:
    """Return whether two texts name one unit, as N and kg*m/s**2 do, and Hz and rad/s do not.

    With `is_stored`, both may have any spelling that a stored model was fitted with.
    """
    if first == second:
        return True
    left, left_symbols = read_unit(first, is_stored=is_stored)
    right, right_symbols = read_unit(second, is_stored=is_stored)
    units = Units((left,), right, left_symbols | right_symbols, False)
    ratio = combined(left, right, -1)
    angles = sum(power * units.definitions[str(symbol)].angles for symbol, power in ratio.items())
    return not (units.text_of(ratio) or angles)
