"""Word the notes on a model's errors: doubtful standard errors, limits, and a tolerance."""

import math

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.model.record import Record
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.scatter import noise_sizes

# A reduced χ² gets a note if it is this many standard deviations above 1, and above this value.
_SIGNIFICANT_Z, _NOTABLE_CHI2 = 4, 1.5
# Each end of the sorted predictions holds this share of the rows, and at least this many.
_END_SHARE, _LEAST_END_ROWS = 0.05, 7
# Two levels of scatter get a note if they differ by more than this factor.
_NOTABLE_SCATTER = 3
_SAMPLE_ROWS, _NEGLIGIBLE_SHARE = 10_000, 0.01


def short_number(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def small_errors_note(record: Record, likelihood: Likelihood, chi2: float | None) -> str:
    """Return a note if the residuals suggest that the standard errors are too small."""
    assert record.estimates
    if chi2 is not None:
        freedom = len(likelihood.data) - record.fitted_numbers
        if chi2 <= max(1 + _SIGNIFICANT_Z * math.sqrt(2 / freedom), _NOTABLE_CHI2):
            return ""
        scatter = f"the scatter is {short_number(math.sqrt(chi2))} times as large"
        return f"the standard errors rest on sigma, but {scatter}"
    # The outliers count here, since noise of another kind can be mistaken for outliers.
    rows = likelihood.all_rows[:: len(likelihood.all_rows) // _SAMPLE_ROWS + 1]
    count = max(round(_END_SHARE * len(rows)), _LEAST_END_ROWS)
    with np.errstate(all="ignore"):
        outputs = record.outputs(rows.X, rows.groups)
        sizes = noise_sizes(outputs, record.estimates.scatter.floor) / np.sqrt(rows.weights)
        if record.estimates.levels is not None:
            sizes *= record.estimates.levels[rows.groups]
        residuals = (np.abs(rows.y - outputs) / sizes)[np.argsort(np.abs(outputs))]
    for end, tail in (("largest", residuals[-count:]), ("smallest", residuals[:count])):
        if len(rows) >= 4 * count and np.median(tail) > _NOTABLE_SCATTER * np.median(residuals) > 0:
            return (
                f"the {end} values scatter more than this noise allows, so the standard errors "
                "may be too small: if the form is right, give sigma"
            )
    return ""


def wide_errors_note(record: Record, likelihood: Likelihood) -> str:
    """Return a note if the standard errors allow for two kinds of noise."""
    assert record.estimates
    rows = likelihood.all_rows[likelihood.kept]
    floors = record.estimates.scatter.floor, likelihood.noise.floor
    if rows.sigma is not None or floors[0] == floors[1] or not record.estimates.names:
        return ""
    outputs = record.outputs(rows.X, rows.groups)
    logs = np.log(noise_sizes(outputs, floors[0])) - np.log(noise_sizes(outputs, floors[1]))
    if np.ptp(logs) <= math.log(_NOTABLE_SCATTER):
        return ""
    return "the standard errors allow for both even and relative noise: give loss if you know which"


def target_noise_note(rows: Dataset) -> str:
    """Give the noise that was fitted to the targets, beside the known errors of the features."""
    assert rows.fitted_sigma is not None and rows.sigma is not None
    shares = rows.weights / rows.weights.sum()
    own, total = (root_mean_square(sigma, shares) for sigma in (rows.fitted_sigma, rows.sigma))
    if own < _NEGLIGIBLE_SHARE * total:
        return "the errors in the features account for all of the scatter"
    return f"noise about {short_number(own)}, besides the errors in the features"


def limits_note(rows: Dataset) -> str:
    count = 0 if rows.censored is None else np.count_nonzero(rows.censored * rows.weights)
    return f"{count:,} target(s) count as limits" if count else ""


def tolerance_note(record: Record, is_fixed: bool) -> str:
    tolerance = record.tolerance
    assert tolerance
    error = tolerance.text(record.loss)
    if record.loss <= tolerance.size:
        return f"the greatest error on the rows is {error}, within the tolerance of {tolerance}"
    advice = "" if is_fixed else ". A longer search or a larger max_size may get closer"
    miss = f"the greatest error on the rows is {error}"
    return f"the tolerance of {tolerance} is not met: {miss}{advice}"
