"""This module holds the likelihood of counts."""

import numpy as np

from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.spec.likelihoods.base import RowErrors
from gpusr.spec.likelihoods.positive import PositiveMean


class Poisson(PositiveMean):
    variance_power = 1

    @staticmethod
    def _half_deviances(targets: Floats, log_ratios: Floats) -> Floats:
        return targets * (np.expm1(log_ratios) - log_ratios)

    def _check_targets(self) -> None:
        if (least := float(self.y.min())) < 0:
            raise InputError(
                f"loss poisson is for counts, but {np.count_nonzero(self.y < 0):,} target(s) are "
                f"negative, down to {least:g}: correct them, or choose another loss"
            )
        if not self.y.any():
            raise InputError("loss poisson needs a count above zero, but every target is 0")
        # Whole counts scatter at least as much as Poisson's distribution says.
        self.least_dispersion = float(not (self.y % 1).any())

    def _with_scatter(self, errors: RowErrors, log_ratios: Floats, shares: Floats) -> RowErrors:
        return errors._replace(is_of_counts=True)
