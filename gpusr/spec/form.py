"""A `Form` holds what the user asks of the formula around the program that evolves."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # This module imports NumPy, which the help does without.
    from gpusr.spec.known_form import KnownForm

# Linear scaling adds two coefficients and two operators.
SCALING_NODES = 4


@dataclass(frozen=True)
class Form:
    scaling: str = "linear"
    fit_intercept: bool = True
    guesses: tuple[str, ...] = ()
    snap: bool = True
    """Whether fitted constants may move to simple numbers."""
    template: "KnownForm | None" = None
    """The user's own form, whose parameters are fitted and whose holes are searched for."""

    @property
    def has_holes(self) -> bool:
        return bool(self.template and self.template.has_holes)

    @property
    def is_fixed(self) -> bool:
        """Return whether there is no search, but only a fit of constants."""
        return bool(self.template) and not self.has_holes

    @property
    def has_slope(self) -> bool:
        return self.scaling != "none"

    @property
    def has_intercept(self) -> bool:
        return self.has_slope and self.fit_intercept

    @property
    def free_coefficients(self) -> float:
        """Return how many terms get a coefficient that does not count towards the size limit."""
        return {"none": 0, "linear": 1, "multiple": math.inf}[self.scaling]
