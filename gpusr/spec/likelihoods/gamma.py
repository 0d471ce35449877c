"""This likelihood suits positive amounts whose standard deviation is proportional to their mean."""

import numpy as np

from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import RowErrors
from gpusr.spec.likelihoods.positive import PositiveMean

# With a floor so far below all targets, an observation's interval is a factor up and down.
_FLOOR_SHARE = 1e-9


class Gamma(PositiveMean):
    variance_power = 2

    @staticmethod
    def _half_deviances(targets: Floats, log_ratios: Floats) -> Floats:
        return np.expm1(-log_ratios) + log_ratios

    def _check_targets(self) -> None:
        if (least := float(self.y.min())) <= 0:
            raise InputError(
                f"loss gamma is for positive amounts, but {np.count_nonzero(self.y <= 0):,} "
                f"target(s) are not, down to {least:g}: correct them, or choose another loss"
            )

    def _with_scatter(self, errors: RowErrors, log_ratios: Floats, shares: Floats) -> RowErrors:
        freedom = errors.scatter.degrees_of_freedom
        deviation = float(
            np.sqrt(np.average(np.square(log_ratios), weights=shares) * self.observations / freedom)
        )
        scatter = errors.scatter._replace(deviation=deviation, floor=_FLOOR_SHARE * self._least)
        return errors._replace(scatter=scatter)
