"""The units of the features and of the target."""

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
    """By symbol."""
    has_pure_constants: bool

    @classmethod
    def read(cls, texts: Mapping[str, str], has_pure_constants: bool) -> "Units":
        """`texts` has each feature's unit and then the target's, by a title for errors."""
        units, definitions = [], dict[str, Definition]()
        for title, text in texts.items():
            try:
                unit, own = read_unit(text)
            except InputError as error:
                raise InputError(f"{title}: {error}") from None
            units.append(unit)
            definitions |= own
        return cls(tuple(units[:-1]), units[-1], definitions, has_pure_constants)

    def dimensions_of(self, unit: Unit) -> Unit:
        found: Unit = {}
        for symbol, power in unit.items():
            found = combined(found, self.definitions[str(symbol)].dimensions, power)
        return found

    def _log_size(self, unit: Unit) -> float:
        return sum(power * math.log(self.definitions[str(s)].size) for s, power in unit.items())

    def _reduced(self, unit: Unit) -> Unit:
        """The same for two units that are equal, such as N and kg*m/s**2."""
        return combined(self.dimensions_of(unit), {_SIZE: self._log_size(unit)})

    @cached_property
    def dimensions(self) -> list[Unit]:
        """Those of each feature, and then the target's."""
        return [*map(self.dimensions_of, (*self.features, self.target))]

    @cached_property
    def matrix(self) -> Floats:
        """The same as [features + 1, base units]."""
        bases = [*dict.fromkeys(base for each in self.dimensions for base in each)] or [""]
        return np.array([[each.get(base, 0.0) for base in bases] for each in self.dimensions])

    @cached_property
    def repeating_sets(self) -> list[tuple[int, ...]]:
        return [*repeating_sets(self.matrix[:-1])]

    @property
    def can_form_target(self) -> bool:
        return can_form(self.matrix[-1], self.matrix[:-1])

    @cached_property
    def conversions(self) -> dict[int, float]:
        """What to divide a few columns by, so that all units are coherent with the target's."""
        matrix, units = self.matrix, (*self.features, self.target)
        sizes = np.array(
            [math.prod(self.definitions[str(s)].size ** p for s, p in u.items()) for u in units]
        )

        def divisors(first: int) -> dict[int, float]:
            base = [*independent(matrix, [-1, first, *range(len(self.features))])]
            found = np.prod(sizes[base] ** powers_for(matrix, matrix[base]), axis=1) / sizes
            rounded = (float(f"{each:.15g}") for each in found[:-1])
            return {
                column: each for column, each in enumerate(rounded) if not math.isclose(each, 1)
            }

        firsts = {unit_text(unit): column for column, unit in enumerate(self.features)}
        return min(map(divisors, firsts.values()), key=len)

    def analysis(self, program: Program, values: Mapping[int, float]) -> Analysis:
        """That of a model's formula, in the user's own units."""
        return analysed(program, self.features, self.target, values, self._reduced)

    def dimensional_constants(
        self, program: Program, columns: Sequence[Unit], result: Unit | None = None
    ) -> list[float]:
        """The constants that need a dimension, with 1 for each that is missing. Zero needs none."""
        whole, units = analysed(program, columns, self.dimensions[-1] if result is None else result)
        return [whole[p].operand for p, unit in units.items() if unit and whole[p].operand]

    def text_of(self, unit: Unit) -> str:
        """In the user's units or SI's base units, whichever is shorter. A pure number has none."""
        reduced = self._reduced(unit)
        if _SIZE not in reduced and len(reduced) < len(unit):
            unit = reduced
        return unit_text(unit) if unit else ""


def are_equal(first: str, second: str, *, is_stored: bool = False) -> bool:
    """Whether two texts name one unit, as N and kg*m/s**2 do, and Hz and rad/s do not.

    With `is_stored`, both may have any spelling that a stored model was fitted with.
    """
    if first == second:
        return True
    (one, own), (other, others) = (read_unit(t, is_stored=is_stored) for t in (first, second))
    units, ratio = Units((one,), other, own | others, False), combined(one, other, -1)
    angles = sum(power * units.definitions[str(symbol)].angles for symbol, power in ratio.items())
    return not (units.text_of(ratio) or angles)
