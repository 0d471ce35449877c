"""This module estimates the covariance of a formula's parameters, under its fit's noise."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates, lengths, parameter_names
from gpusr.refine.finishing.latent_errors import (
    widened_for_effects,
    widened_for_features,
    widened_for_gaps,
    widened_for_limits,
)
from gpusr.refine.fitting.linearisation import Grouping, Linearisation, triangle
from gpusr.spec.likelihoods.base import Likelihood, Scatter
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.scatter import (
    average_over_noises,
    residual_scatter,
    scatter_like_sigma,
)

# A parameter is not determined if its error differs by this factor between these two ridges. That
# happens only if the other parameters can match its derivatives to nine digits.
_RIDGES, _SAME_ERROR = (1e-11, 1e-10), 1.01
# With up to this many rows, the choice between even and relative noise may be wrong.
_FEW_ROWS = 512
_LARGEST = 1e290
# The variance of a series is already averaged over its correlation, which is most of the doubt.
_LEAST_FREEDOM = 5


def without_errors(formula: Formula, rows: Dataset) -> Estimates:
    count, taken = len(formula.varies) - len(formula.names), [*formula.names, *rows.variables]
    names = (*formula.names, *parameter_names(count, taken))
    values = formula.for_groups(rows.group_count).values
    return Estimates.without_errors(formula.template.places, names, values, formula.varies)


def undetermined(formula: Formula, rows: Dataset) -> Estimates:
    """Return the formula's estimates with infinite standard errors."""
    known = without_errors(formula, rows)
    factors, are_determined = np.zeros(known.factors.shape), ~known.are_determined
    scatter = Scatter(math.inf, math.inf, 1.0)
    return replace(known, factors=factors, are_determined=are_determined, scatter=scatter)


def _group_levels(likelihood: Likelihood) -> Floats | None:
    """Return the level of each group's noise, with an RMS of 1 over the rows without gaps."""
    rows, by_row = likelihood.all_rows, likelihood.noise.levels
    whole = np.full(len(rows), True) if rows.gap_patterns is None else rows.gap_patterns == 0
    if by_row is None or rows.groups is None or not whole.any():
        return None
    levels, shares = np.ones(rows.group_count), rows.weights[whole] / rows.weights[whole].sum()
    levels[rows.groups[whole]] = by_row[whole] / root_mean_square(by_row[whole], shares)
    return levels


def _of_mixture(fits: list[tuple[float, Linearisation]], freedom: float) -> Floats:
    """Return the factors of the mean squared error, over fits that have these probabilities.

    Each fit has errors of its own, and would also move the parameters.
    """
    sources = []
    for probability, fit in fits:
        deviation = fit.volumes(_RIDGES[0])[0] / math.sqrt(freedom)
        own, moves = fit.factors(_RIDGES[0])[0][0].T * deviation, fit.step(_RIDGES[0]).moves
        sources.append(math.sqrt(probability) * np.vstack([own, moves]))
    return triangle(np.vstack(sources)).T[None]


def _of_least_squares(
    formula: Formula, likelihood: Likelihood, rows: Any, count: float
) -> Estimates:
    """Return least-squares estimates from `rows` that stand for `count` independent ones."""
    data = likelihood.data if isinstance(rows, slice) else likelihood.data[rows]
    loss = likelihood.settings
    varies = formula.varies
    groups = len(formula.values) if varies.any() else 1
    grouping = Grouping(data.groups if groups > 1 else None, len(data), groups)
    outputs = formula.outputs(data.X, data.groups)

    def table_on(rows: Any) -> Floats:
        slopes = formula.template.jacobian(data.X[rows], formula.of_rows(grouping.codes[rows]))[1]
        table = np.column_stack([slopes, data.y[rows] - outputs[rows]])
        return np.nan_to_num(table).clip(-1e300, 1e300)

    # A short table is linearised under many weights.
    unweighted = table_on(slice(None)).__getitem__ if len(data) <= _FEW_ROWS else table_on

    def linearised(weights: Floats) -> Linearisation:
        roots, width = np.sqrt(weights)[:, None], len(varies) + 1
        triangles = grouping.triangles(lambda rows: unweighted(rows) * roots[rows], width)
        return Linearisation(triangles, varies)

    shares = likelihood.shares[rows] / likelihood.shares[rows].sum()
    linear = linearised(shares)
    factors, unidentifiable = linear.factors(_RIDGES[0])
    stiffer, _ = linear.factors(_RIDGES[1])
    rank = round(linear.rank(unidentifiable))
    are_determined = lengths(factors) <= _SAME_ERROR * lengths(stiffer)
    if data.sigma is not None:
        scatter = scatter_like_sigma(data.sigma, outputs)
        informative = count * likelihood.noise.factors[likelihood.kept].mean()
        factors = factors * np.divide(root_mean_square(data.sigma, shares), math.sqrt(informative))
    else:
        scatter = residual_scatter(likelihood, data, outputs, rank)
        kinds: list[tuple[float, Floats]] = []
        error = lengths(linear.triangles[:, :, -1].ravel())
        is_open = loss.may_be_even and loss.may_be_relative and count <= _FEW_ROWS
        is_open &= likelihood.noise.levels is None
        is_noisy = 0 < scatter.deviation < math.inf and error > likelihood.exact_loss
        if is_open and is_noisy and are_determined.all():
            scatter, kinds = average_over_noises(
                scatter, likelihood, outputs, rank, lambda w: linearised(w).volumes(_RIDGES[0])
            )
        if kinds and groups == 1:
            factors = _of_mixture([(p, linearised(weights)) for p, weights in kinds], count - rank)
        else:
            factors = factors * (error / np.sqrt(count - rank))
        if loss.is_squared:
            scatter = scatter._replace(degrees_of_freedom=max(count - rank, 1))
    # Plain least squares has the textbook's errors, in which every row counts in full.
    factors = factors / math.sqrt(1 if loss.is_squared else likelihood.evidence)
    known = without_errors(formula, likelihood.all_rows)
    are_determined = are_determined & (lengths(factors) < _LARGEST)
    factors = np.nan_to_num(factors).clip(-_LARGEST, _LARGEST) * (scatter.deviation < math.inf)
    return replace(
        known,
        factors=np.broadcast_to(factors, known.factors.shape),
        are_determined=np.broadcast_to(are_determined, known.values.shape),
        scatter=scatter,
        levels=_group_levels(likelihood),
    )


def _on_rows(formula: Formula, likelihood: Likelihood, rows: Any) -> Estimates:
    if likelihood.is_least_squares:
        return _of_least_squares(formula, likelihood, rows, len(likelihood.data))
    table = likelihood.all_rows[rows]
    outputs = formula.outputs(table.X, table.groups)
    if not (errors := likelihood.row_errors(outputs, rows, formula.fitted_numbers)):
        return without_errors(formula, likelihood.all_rows)
    # The information is that of least squares with these standard deviations.
    squares = Gaussian(replace(table, sigma=errors.deviations))
    count = likelihood.all_rows.observations
    estimates = _of_least_squares(formula, squares, slice(None), count or len(likelihood.data))
    if errors.couplings is not None:
        estimates = widened_for_limits(estimates, formula, squares.data, errors.couplings)
    return replace(estimates, scatter=errors.scatter, is_of_counts=errors.is_of_counts)


def _under_dependence(estimates: Estimates, formula: Formula, likelihood: Likelihood) -> Estimates:
    """Widen the errors of least squares by the sandwich formula, for errors that rows share."""
    dependence, rows, scatter = likelihood.dependence, likelihood.all_rows, estimates.scatter
    if not dependence or likelihood.settings.is_squared or not 0 < scatter.deviation < math.inf:
        return estimates
    outputs, slopes = formula.template.jacobian(rows.X, formula.of_rows(rows.groups))
    if likelihood.settings.link is Link.LOG:
        outputs, slopes = np.log(outputs), slopes / outputs[:, None]
    count = formula.fitted_numbers
    if (
        not (posterior := likelihood.posterior(dependence, outputs, formula.counts, True))
        or posterior.log_odds < 0
    ):
        return estimates
    _, probabilities, variances = posterior
    # Error bars give the variance, and leave only the correlations open.
    weights = probabilities * (variances if rows.sigma is None else 1)
    inflation = float(weights @ (1 / dependence.precisions))
    factors = estimates.factors * math.sqrt(inflation)
    if count and not formula.varies.any() and estimates.are_determined.all():
        roots = likelihood.linearised(outputs, 1.0)[1]
        table = np.nan_to_num(slopes @ estimates.factors[0] * roots[:, None])[likelihood.kept]
        sizes, directions = np.linalg.eigh(
            dependence.covariance(table / lengths(table.T)[None], weights)
        )
        factors = estimates.factors @ (directions * np.sqrt(sizes.clip(0)))
    if rows.sigma is None:
        independent = len(likelihood.data) * float(probabilities @ dependence.precisions)
        freedom = min(max(round(independent - count), _LEAST_FREEDOM), scatter.degrees_of_freedom)
        scatter = Scatter(scatter.deviation * math.sqrt(weights.sum()), scatter.floor, freedom)
    return replace(estimates, factors=factors, scatter=scatter)


def _widened(estimates: Estimates, formula: Formula, likelihood: Likelihood) -> Estimates:
    rows = likelihood.data
    if not 0 < estimates.scatter.deviation < math.inf:
        return estimates
    if rows.feature_sigma is not None and rows.sigma is not None:
        estimates = widened_for_features(estimates, formula, rows)
    if rows.gap_patterns is not None and likelihood.noise.levels is not None:
        estimates = widened_for_gaps(
            estimates, formula, rows, likelihood.noise.levels[likelihood.kept]
        )
    if rows.label_codes is not None:
        weights = likelihood.weights
        if likelihood.settings.link is Link.LOG:
            weights = weights / np.square(formula.outputs(rows.X, rows.groups))
        estimates = widened_for_effects(estimates, formula, rows, weights)
    return estimates


@np.errstate(all="ignore")
def estimates_of(formula: Formula, likelihood: Likelihood, most_rows: int) -> Estimates:
    """Return the estimates of a model's formula, from a sample if the table is long."""
    estimates = None
    if len(likelihood.data) > most_rows and likelihood.data.groups is None and not formula.names:
        rows = np.random.default_rng(0).integers(len(likelihood.data), size=most_rows)
        estimates = _on_rows(formula, likelihood, rows)
    # A sample may lack the few rows that a parameter rests on.
    if not (estimates and estimates.are_determined.all()):
        estimates = _on_rows(formula, likelihood, slice(None))
    estimates = _widened(estimates, formula, likelihood)
    return _under_dependence(estimates, formula, likelihood)
