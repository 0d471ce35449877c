"""This module picks the training rows that a model keeps for its profile likelihood."""

import math

import numpy as np

from gpusr.model.rows import ProfileRows
from gpusr.refine.results import Results
from gpusr.spec.search_spec import SearchSpec

# On a longer table, the linear error is so near the truth that a sample can correct it.
_PROFILE_ROWS = 300


def profile_rows(results: Results, spec: SearchSpec) -> ProfileRows | None:
    """Return the rows for the profile likelihood. A sample would lack some of the groups."""
    likelihood, chosen = results.likelihood, results.chosen
    rows, weights = likelihood.all_rows[likelihood.kept], likelihood.weights
    is_whole = len(rows) <= _PROFILE_ROWS
    if (
        not (chosen.estimates and chosen.estimates.has_errors)
        or chosen.loss <= likelihood.exact_loss
    ):
        return None
    if not is_whole and rows.groups is not None:
        return None
    taken = np.sort(np.random.default_rng(0).permutation(len(rows))[:_PROFILE_ROWS])
    rows, weights = rows[taken], weights[taken]
    if not likelihood.is_least_squares:
        outputs = chosen.outputs(rows.X, rows.groups)
        errors = likelihood.row_errors(outputs, taken, chosen.fitted_numbers)
        assert errors
        weights = np.nan_to_num(np.square(errors.deviations.min() / errors.deviations))
    used = {i for record in (*results.front, *results.alternatives) for i in record.used_columns}
    ranges = spec.form.template.ranges if spec.form.template else {}
    bounds = {
        name: (-math.inf if low is None else low, math.inf if high is None else high)
        for name, (low, high) in ranges.items()
    }
    targets = rows.y if is_whole and likelihood.is_least_squares else None
    columns = {column: rows.X[:, column].copy() for column in sorted(used)}
    return ProfileRows(columns, rows.groups, weights, targets, bounds)
