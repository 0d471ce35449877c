"""Test whether a model explains its rows, against error bars, replicates and its residuals."""

import math

import numpy as np

from gpusr.api.error_notes import short_number
from gpusr.expression.reference import Floats
from gpusr.model.record import Record
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.links import Link

# Each test raises a false alarm with this probability.
_LEVEL = 0.002
_MOST_ROWS, _MOST_COLUMNS = 10_000, 32


def _p_text(p: float) -> str:
    return "p < 1e-06" if p < 1e-6 else f"p = {short_number(p, 1)}"


def _against_error_bars(record: Record, likelihood: Likelihood, chi2: float | None) -> str:
    from scipy.special import chdtrc

    freedom = len(likelihood.data) - record.fitted_numbers
    if chi2 is None or not (p := chdtrc(freedom, chi2 * freedom)) < _LEVEL:
        return ""
    return f"it misses by more than the error bars allow ({_p_text(p)})"


def _against_replicates(residuals: Floats, settings: Floats, fitted_numbers: int) -> str:
    """Compare the lack of fit with the pure error, by the F test."""
    from scipy.special import fdtrc

    _, codes, sizes = np.unique(settings, axis=0, return_inverse=True, return_counts=True)
    freedoms, codes = (len(sizes) - fitted_numbers, len(residuals) - len(sizes)), codes.ravel()
    means = (np.bincount(codes, residuals) / sizes)[codes]
    pure_error = float(np.square(residuals - means).sum())
    if min(freedoms) < 1 or not pure_error:
        return ""
    ratio = float(means @ means) / pure_error * freedoms[1] / freedoms[0]
    if not (p := fdtrc(*freedoms, ratio)) < _LEVEL:
        return ""
    return (
        "it misses the replicates' means by more than their scatter allows "
        f"(F = {short_number(ratio)}, {_p_text(p)}), unless they share an error"
    )


def _along_columns(residuals: Floats, columns: dict[str, Floats], groups: Floats) -> str:
    """Look for runs in the residuals along each column, by von Neumann's ratio."""
    from scipy.special import betainc

    rows, squares = len(residuals), float(np.square(residuals - residuals.mean()).sum())
    if rows < 4 or not squares:
        return ""
    # Ties fall in a random order, since the table may be sorted by its target.
    ties = np.random.default_rng(0).permutation(rows)
    ratios = {
        name: float(np.square(np.diff(residuals[np.lexsort((ties, values, groups))])).sum())
        for name, values in columns.items()
    }
    name = min(ratios, key=ratios.__getitem__)
    # A quarter of the ratio nearly follows the symmetric beta distribution of the same variance.
    shape = ((rows * rows - 1) / (rows - 2) - 1) / 2
    p = len(ratios) * betainc(shape, shape, min(ratios[name] / squares / 4, 1))
    if not p < _LEVEL:
        return ""
    return f"its residuals have structure along {name} ({_p_text(p)}), unless errors drift"


@np.errstate(all="ignore")
def lack_of_fit(record: Record, likelihood: Likelihood, chi2: float | None) -> str:
    """Return the first sign that the model does not explain its rows, if there is one."""
    rows = likelihood.all_rows
    outputs = record.outputs(rows.X, rows.groups)
    is_logarithmic = likelihood.settings.link is Link.LOG
    predictors = np.log(outputs.clip(math.ulp(0))) if is_logarithmic else outputs
    taken = slice(None, None, len(likelihood.data) // _MOST_ROWS + 1)
    residuals, rows = likelihood.standardised_residuals(predictors)[taken], likelihood.data[taken]
    groups = np.zeros(len(rows)) if rows.groups is None else rows.groups.astype(np.float64)
    tested = [*dict.fromkeys([*record.used_columns, *range(rows.X.shape[1])])][:_MOST_COLUMNS]
    columns = {record.variables[column]: rows.X[:, column] for column in tested}
    settings = np.column_stack([groups, *columns.values()])
    return (
        _against_error_bars(record, likelihood, chi2)
        or _against_replicates(residuals, settings, record.fitted_numbers)
        or _along_columns(residuals, columns, groups)
    )
