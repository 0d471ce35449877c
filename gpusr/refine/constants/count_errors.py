"""The errors of a formula for counts: Poisson's, widened by the dispersion that the rows show."""

import math
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.program import constants_in
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates, Scatter
from gpusr.model.record import Record
from gpusr.refine.constants.standard_errors import with_errors
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Poisson
from gpusr.spec.search_spec import SearchSpec

_LEAST_MEAN, _LEAST_DISPERSION = 1e-12, 1e-32


def with_count_noise(rows: Dataset, means: Floats, constants: int) -> tuple[Dataset, Scatter]:
    """The rows with the standard error of each count as `sigma`, and that scatter."""
    loss, freedom = Poisson(rows), max(len(rows) - constants, 1)
    means = np.maximum(means, _LEAST_MEAN * rows.y[rows.y > 0].min())
    shown = min(loss.pearson(means) * len(rows) / freedom, 1e100)
    deviation = math.sqrt(max(shown, loss.least_dispersion, _LEAST_DISPERSION))
    degrees = freedom if shown > loss.least_dispersion else math.inf
    return replace(rows, sigma=deviation * np.sqrt(means)), Scatter(deviation, math.inf, degrees)


def as_counts(estimates: Estimates, scatter: Scatter) -> Estimates:
    return replace(estimates, scatter=scatter, is_of_counts=True)


def with_count_errors(record: Record, rows: Dataset, spec: SearchSpec, most_rows: int) -> Record:
    """Like `with_errors`."""
    count = len(constants_in(record.program))
    noisy, scatter = with_count_noise(rows, record.outputs(rows.X), count)
    estimates = with_errors(record, Objective(noisy), spec, most_rows).estimates
    return replace(record, estimates=estimates and as_counts(estimates, scatter))
