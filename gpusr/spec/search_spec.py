"""A `SearchSpec` holds all that a search is told. It is checked and immutable."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from gpusr.data.dataset import Dataset
from gpusr.data.feature_scaling import choose_scaling
from gpusr.data.rescaling import ScaledFeature
from gpusr.data.variables import VariableMap
from gpusr.spec.constraints.base import Constraint
from gpusr.spec.constraints.dimensions import PureConstants
from gpusr.spec.constraints.domain import Domain
from gpusr.spec.constraints.shape import Shape
from gpusr.spec.constraints.syntax import Syntax
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.base import Loss
from gpusr.spec.tolerance import Tolerance
from gpusr.spec.tuning import Limits, Tuning
from gpusr.spec.units.table import Units

_ROOMY_SIZE = 32


@dataclass(frozen=True)
class SearchSpec:
    loss: Loss
    form: Form
    syntax: Syntax
    domain: Domain
    tuning: Tuning
    limits: Limits
    units: Units | None = None
    shape: Shape = field(default_factory=Shape)
    tolerance: Tolerance | None = None

    @cached_property
    def constraints(self) -> list[Constraint]:
        """Return the constraints that are set, with the quickest to check first."""
        every = self.syntax, PureConstants(self.units), self.domain, self.shape
        return [constraint for constraint in every if constraint.is_set]

    @property
    def has_pure_constants(self) -> bool:
        return PureConstants(self.units).is_set

    def variables(self, data: Dataset) -> VariableMap:
        """Choose the search's variables for a table without rows of zero weight."""
        form, syntax, columns = self.form, self.syntax, range(data.X.shape[1])
        ranges = self.domain.ranges_of(data)
        if form.template:
            return VariableMap([*map(ScaledFeature, columns)], ranges)
        # A shift is exempt from the constraints, so one that is not needed must not strain them.
        has_room = "sub" in syntax.operators and syntax.size_limit >= _ROOMY_SIZE
        conversions = self.units.conversions if self.units else {}
        divisors = [conversions.get(column, 1.0) for column in columns]
        features = choose_scaling(
            replace(data, X=data.X / divisors) if conversions else data,
            self.tuning.feature_scaling,
            # A shift is a constant with a unit.
            form.fit_intercept and not self.has_pure_constants,
            form.has_slope,
            shifts_early=has_room and not self.tuning.is_plain,
        )
        features = [feature.times(divisors[feature.column]) for feature in features]
        return VariableMap(features, ranges, conversions)
