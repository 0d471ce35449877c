"""`SearchSpec`: all that a search is told, checked and immutable."""

from dataclasses import dataclass, replace

from gpusr.data.dataset import Dataset, widened
from gpusr.data.feature_scaling import choose_scaling
from gpusr.data.variables import VariableMap
from gpusr.spec.constraints import Constraints
from gpusr.spec.noise import Loss
from gpusr.spec.structure import Structure
from gpusr.spec.tuning import Limits, Tuning

_ROOMY_SIZE = 32


@dataclass(frozen=True)
class SearchSpec:
    loss: Loss
    structure: Structure
    constraints: Constraints
    tuning: Tuning
    limits: Limits

    def variables(self, data: Dataset) -> VariableMap:
        """Choose the search's variables for a table without rows of zero weight."""
        structure, tuning, constraints = self.structure, self.tuning, self.constraints
        # A shift is exempt from the constraints, so one that is not needed must not strain them.
        has_room = "sub" in constraints.operators and constraints.size_limit >= _ROOMY_SIZE
        conversions = constraints.units.conversions if constraints.units else {}
        divisors = [conversions.get(column, 1.0) for column in range(data.X.shape[1])]
        features = choose_scaling(
            replace(data, X=data.X / divisors) if conversions else data,
            tuning.feature_scaling,
            # A shift is a constant with a unit.
            structure.fit_intercept and not constraints.has_pure_constants,
            structure.has_slope,
            shifts_early=has_room and not tuning.is_plain,
        )
        features = [each.times(divisors[each.column]) for each in features]
        ranges = widened(data.spans(), data.variables, dict(constraints.feature_ranges))
        return VariableMap(features, ranges, conversions)
