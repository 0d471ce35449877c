"""A `Constraint` is a property that every formula of the front must have."""

from abc import ABC, abstractmethod
from typing import ClassVar

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats


class Constraint(ABC):
    """The archive checks each constraint on the host. The kernels only steer towards them."""

    depends_on_values: ClassVar[bool] = True
    """Whether a fit of the parameters may mend a violation, and so is worth making."""

    @property
    @abstractmethod
    def is_set(self) -> bool:
        """Return whether any formula could violate the constraint."""

    @abstractmethod
    def violation(self, formula: Formula, ranges: Floats) -> str | None:
        """Name what a formula in the user's columns goes against within the features' ranges."""
