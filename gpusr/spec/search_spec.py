"""`SearchSpec`: all that a search is told, checked and immutable."""

from dataclasses import dataclass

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
        features = choose_scaling(
            data,
            tuning.feature_scaling,
            structure.fit_intercept,
            structure.has_slope,
            shifts_early=has_room and not tuning.is_plain,
        )
        ranges = widened(data.spans(), data.variables, dict(constraints.feature_ranges))
        return VariableMap(features, ranges)
