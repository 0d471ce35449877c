"""Why a model's standard errors may be too small, or are larger than its noise suggests."""

import math

import numpy as np

from gpusr.model.record import Record
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.scatter import noise_sizes

# χ² must be so many standard deviations above what sigma predicts, and make a difference.
_SURELY, _NOTABLE_CHI2 = 4, 1.5
# The rows at an end of the predictions, and how much more than all rows they must scatter.
_END_SHARE, _LEAST_END_ROWS, _NOTABLE_SCATTER = 0.05, 7, 3
_SAMPLE_ROWS = 10_000


def rounded(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def understated(record: Record, likelihood: Likelihood, chi2: float | None) -> str:
    assert record.estimates
    if chi2 is not None:
        freedom = len(likelihood.data) - record.fitted_numbers
        if chi2 <= max(1 + _SURELY * math.sqrt(2 / freedom), _NOTABLE_CHI2):
            return ""
        scatter = f"the scatter is {rounded(math.sqrt(chi2))} times as large"
        return f"the standard errors rest on sigma, but {scatter}"
    # Rows that were set aside count here, since noise of another kind passes for outliers.
    rows = likelihood.all_rows[:: len(likelihood.all_rows) // _SAMPLE_ROWS + 1]
    count = max(round(_END_SHARE * len(rows)), _LEAST_END_ROWS)
    with np.errstate(all="ignore"):
        outputs = record.outputs(rows.X, rows.groups)
        sizes = noise_sizes(outputs, record.estimates.scatter.floor) / np.sqrt(rows.weights)
        errors = (np.abs(rows.y - outputs) / sizes)[np.argsort(np.abs(outputs))]
    for end, own in (("largest", errors[-count:]), ("smallest", errors[:count])):
        if len(rows) >= 4 * count and np.median(own) > _NOTABLE_SCATTER * np.median(errors) > 0:
            return (
                f"the {end} values scatter more than this noise allows, so the standard errors "
                "may be too small: if the form is right, give sigma"
            )
    return ""


def widened(record: Record, likelihood: Likelihood) -> str:
    assert record.estimates
    rows, floors = likelihood.data, (record.estimates.scatter.floor, likelihood.noise.floor)
    if rows.sigma is not None or floors[0] == floors[1] or not record.estimates.names:
        return ""
    outputs = record.outputs(rows.X, rows.groups)
    logs = np.log(noise_sizes(outputs, floors[0])) - np.log(noise_sizes(outputs, floors[1]))
    if np.ptp(logs) <= math.log(_NOTABLE_SCATTER):
        return ""
    return "the standard errors allow for both even and relative noise: give loss if you know which"
