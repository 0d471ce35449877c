"""This module tests how independent a formula's residuals are, and whether a pattern is left."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpusr.data.copies import effective_rows
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.archive import Archive
from gpusr.refine.fitting.generalised_linear import best_linear_formula
from gpusr.spec.likelihoods.base import Likelihood

_LONGEST_SERIES = 16_384
# A milder correlation is common in sorted tables, where it is the formula's own smooth error.
_STRONG_CORRELATION = 0.7
# With fewer effective rows, a smooth function without noise would get only a rough formula.
_LEAST_EFFECTIVE_ROWS = 30
_LEAD, _STANDARD_ERRORS = 3.0, 3
_MOST_COLUMNS, _EVEN_WEIGHTS = 512, 0.999
_ROUNDING, _SMALL_QUANTILE = 1e-7, 0.1


def meets_every_row(outputs: Floats, targets: Floats, share: float = _ROUNDING) -> bool:
    """Return whether each error is within this share of its target, or of a small target."""
    sizes = np.abs(targets)
    small = np.quantile(sizes[sizes > 0], _SMALL_QUANTILE) if sizes.any() else 0
    with np.errstate(all="ignore"):
        return bool((np.abs(targets - outputs) <= share * np.maximum(sizes, small)).all())


def _standardised_residuals(
    likelihood: Likelihood, outputs: Floats, rows: Any = slice(None)
) -> Floats:
    """Return the residuals on a scale on which their noise is even."""
    with np.errstate(all="ignore"):
        residuals = (likelihood.data.y[rows] - outputs) / likelihood.baseline_loss
        residuals *= np.sqrt(likelihood.shares[rows])
        return np.nan_to_num(residuals, nan=1e100).clip(-1e100, 1e100)


def _residuals(likelihood: Likelihood, formula: Formula, rows: Any = slice(None)) -> Floats:
    X, groups = likelihood.data.X[rows], likelihood.data.groups
    outputs = formula.outputs(X, None if groups is None else groups[rows])
    return _standardised_residuals(likelihood, outputs, rows)


def _centre(values: Floats) -> Floats:
    return values - float(values.mean())


def _correlation(series: Floats) -> float:
    return float(series[1:] @ series[:-1] / (series @ series or 1))


def _innovations(series: Floats) -> Floats:
    return series[1:] - _correlation(series) * series[:-1]


def _correlation_time(series: Floats) -> float:
    """Return the integrated autocorrelation time, summed while the correlations are positive."""
    products = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * len(series))) ** 2)[: len(series)]
    return float(2 * products[: (products <= 0).argmax() or None].sum() / products[0] - 1)


def _share_under_weights(likelihood: Likelihood, costs: Mapping[Formula, float]) -> float:
    """Return Kish's effective number of rows over their count, or 1 if the weights fit the noise.

    Weights from copies do not: a heavy row decides the fit, but is no more exact than the others.
    """
    data = likelihood.data
    weights = data.weights if data.counts is None else data.weights / data.counts
    if weights.min() > _EVEN_WEIGHTS * weights.max():
        return 1.0
    weights = weights / weights.max()
    squares = {formula: np.square(_residuals(likelihood, formula)) for formula in costs}

    def length(precisions: Floats) -> float:
        """Return the shortest description by any formula, if the rows have these precisions."""
        variances = {f: (squares[f] * precisions / weights).mean() for f in costs}
        lengths = (costs[f] + len(data) * math.log(variances[f] or math.ulp(0)) / 2 for f in costs)
        return min(lengths) - float(np.log(precisions).sum()) / 2

    with np.errstate(all="ignore"):
        if data.sigma is None and not length(np.ones(len(data))) < length(weights):
            return 1.0
    return effective_rows(weights) / len(weights)


def _share_under_correlation(likelihood: Likelihood, costs: Mapping[Formula, float]) -> float:
    """Return the effective number of rows over their count, from residuals in the user's order.

    A long formula absorbs correlated noise, and a short one leaves signal that looks like it. So
    the residuals are those of the formula in `costs` that is best if errors are autoregressive.
    """
    rows = len(likelihood.data)
    if rows <= _LEAST_EFFECTIVE_ROWS:
        return 1.0
    order = np.argsort(likelihood.data.row_positions(), kind="stable")[:_LONGEST_SERIES]
    residuals = {formula: _centre(_residuals(likelihood, formula, order)) for formula in costs}

    def surprisal(errors: Floats) -> float:
        return rows / 2 * math.log(errors @ errors or math.ulp(0))

    best = min(costs, key=lambda f: costs[f] + surprisal(_innovations(residuals[f])))
    if _correlation(series := residuals[best]) <= _STRONG_CORRELATION:
        return 1.0
    # The rows count for enough to keep the best formula ahead of every shorter one.
    needed = (
        (costs[best] - cost + _LEAD) / max(surprisal(residuals[other]) - surprisal(series), _LEAD)
        for other, cost in costs.items()
        if cost < costs[best]
    )
    return min(max(1 / _correlation_time(series), _LEAST_EFFECTIVE_ROWS / rows, *needed), 1.0)


def evidence_per_row(
    archive: Archive, likelihood: Likelihood, only: Formula | None = None
) -> float:
    """Return the independent observations per row, by the residuals of the front or of `only`."""
    if not likelihood.is_least_squares:
        return likelihood.evidence
    if not 0 < archive.relative_loss() < math.inf:
        return 1.0
    structure, costs = archive.structure, {c.formula: archive.cost_of(c) for c in archive.front()}
    costs = {only: 0.0} if only else costs | best_linear_formula(archive.likelihood, structure)
    costs = {structure.variables.formula_to_user(formula): cost for formula, cost in costs.items()}
    return min(_share_under_correlation(likelihood, costs), _share_under_weights(likelihood, costs))


def are_noise(likelihood: Likelihood, outputs: Floats) -> bool:
    """Return whether neighbouring rows have unrelated residuals, by each column and by all."""
    residuals, X = _centre(_standardised_residuals(likelihood, outputs)), likelihood.data.X
    residuals /= np.linalg.norm(residuals) or 1
    rows = len(X)
    order = np.argsort(X[:, :_MOST_COLUMNS], axis=0, kind="stable")
    ranks = np.argsort(order, axis=0).astype(np.float32) / rows
    squares = np.square(ranks).sum(axis=1)
    distances = squares - 2 * ranks @ ranks.T
    np.fill_diagonal(distances, np.inf)
    along = (residuals[order[1:]] * residuals[order[:-1]]).sum(axis=0)
    # Two rows are often each other's nearest, which doubles the variance.
    across = residuals @ residuals[distances.argmin(axis=1)] / math.sqrt(2)
    return bool(max(along.max(initial=0), across) < _STANDARD_ERRORS / math.sqrt(rows))
