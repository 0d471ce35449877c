"""This module widens standard errors for effects, true features, limits and gaps.

Most work with the weighted derivatives by the sources of error, which are the columns of the
covariance's factor F. Those derivatives are orthonormal, so a loss of information is a matrix D
between 0 and the identity.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates
from gpusr.refine.fitting.linearisation import triangle
from gpusr.refine.latent.true_features import STEP, directions, noisy_features
from gpusr.spec.likelihoods.base import Scatter

# At least this share of the information is taken to be left.
_LEAST_SHARE = 1e-6


def _by_source(estimates: Estimates, formula: Formula, rows: Dataset, X: Floats) -> Floats:
    """Return the derivatives of the outputs at X by the sources of error, [rows, sources]."""
    slopes = formula.template.jacobian(X, formula.of_rows(rows.groups))[1]
    if not formula.varies.any():
        return np.asarray(slopes @ estimates.factors[0])
    return np.asarray((slopes[:, None] @ estimates.factors[rows.groups])[:, 0])


def _products(left: Floats, right: Floats, formula: Formula, rows: Dataset) -> Floats:
    """Return the sums of products [groups, sources, sources]. With groups, only the diagonal."""
    if not formula.varies.any():
        return np.asarray(left.T @ right)[None]
    assert rows.groups is not None
    count, shared = len(formula.values), int((~formula.varies).sum())
    sums = np.column_stack([np.bincount(rows.groups, each, count) for each in (left * right).T])
    sums[:, :shared] = sums[:, :shared].sum(axis=0)
    return np.asarray(sums[:, None] * np.eye(left.shape[1]))


def _widened(estimates: Estimates, lost: Floats, power: float) -> Floats:
    """Return F (I - D)**power, in which a direction that has lost all stays as it is."""
    losses, axes = np.linalg.eigh(np.nan_to_num(lost))
    gains = np.where(losses < 1 - _LEAST_SHARE, (1 - losses).clip(_LEAST_SHARE) ** power, 1)
    return np.asarray(estimates.factors @ (axes * gains[:, None]) @ axes.transpose(0, 2, 1))


def _roots(estimates: Estimates, formula: Formula, rows: Dataset, weights: Floats) -> Floats:
    """Return the weights' roots, on the scale on which the sources' derivatives are orthonormal."""
    table = _by_source(estimates, formula, rows, rows.X) * np.sqrt(weights)[:, None]
    return np.asarray(np.sqrt(weights / _products(table, table, formula, rows).max()))[:, None]


def widened_for_limits(
    estimates: Estimates, formula: Formula, rows: Dataset, couplings: Floats
) -> Estimates:
    """Allow for an error in the scale of the noise, which moves parameters that rest on limits."""
    if not formula.template.parameters:
        return estimates
    roots = _roots(estimates, formula, rows, rows.fitting_weights())
    table = _by_source(estimates, formula, rows, rows.X) * roots
    sums = _products(table, np.broadcast_to(couplings[:, None], table.shape), formula, rows)
    lost = np.square(sums) if formula.varies.any() else sums * sums.transpose(0, 2, 1)
    return replace(estimates, factors=_widened(estimates, lost, -0.5))


def _explained(table: Floats, label_codes: Any, slopes: Floats) -> Floats:
    """Return D for an orthonormal table and these effects, but for what they wholly explain."""
    from scipy.sparse import csr_array

    rows, identity = np.arange(len(table)), np.eye(table.shape[1])
    units = [
        csr_array(
            (np.nan_to_num(along / np.sqrt(np.bincount(codes, along**2))[codes]), (codes, rows))
        )
        for codes, along in zip(label_codes.T, slopes.T, strict=True)
    ]
    spectra = (np.linalg.eigh((sums := unit @ table).T @ sums) for unit in units)
    given = np.hstack([axes[:, shares > 1 - _LEAST_SHARE] for shares, axes in spectra])
    others = identity - given @ np.linalg.pinv(given, _LEAST_SHARE)
    rest = table @ others
    for unit in units:
        rest -= unit.T @ (unit @ rest)
    return np.asarray(others - rest.T @ rest)


def widened_for_effects(
    estimates: Estimates, formula: Formula, rows: Dataset, weights: Floats
) -> Estimates:
    """Leave the parameters only what the rows tell within each label.

    A parameter that the effects could absorb, such as an intercept, takes them as given.
    """
    assert rows.encoding and rows.label_codes is not None
    encoding, used = rows.encoding, variables_in(formula.program)
    places = [place for place, feature in enumerate(encoding.effect_features) if feature in used]
    freedom = sum([*encoding.effects.values()][place].freedom for place in places)
    left = max(len(rows) - formula.fitted_numbers - freedom, 1)
    is_fitted = estimates.scatter.degrees_of_freedom < math.inf
    inflation = math.sqrt(1 + freedom / left) if is_fitted else 1.0
    factors = estimates.factors
    if places and formula.template.parameters:
        features = [encoding.effect_features[place] for place in places]
        roots = np.sqrt(weights)[:, None]
        table = np.linalg.qr(_by_source(estimates, formula, rows, rows.X) * roots)
        slopes = formula.slopes(rows.X, rows.groups, features)[1] * roots
        lost = _explained(
            table.Q * np.sign(table.R.diagonal()), rows.label_codes[:, places], slopes
        )
        lost = np.diag(lost.diagonal()) if formula.varies.any() else lost
        factors = _widened(estimates, lost[None], -0.5)
    deviation, floor, degrees = estimates.scatter
    degrees = min(degrees, round(left)) if is_fitted else degrees
    scatter = Scatter(deviation * inflation, floor, degrees)
    return replace(estimates, factors=factors * inflation, scatter=scatter)


def widened_for_gaps(
    estimates: Estimates, formula: Formula, rows: Dataset, levels: Floats
) -> Estimates:
    """Give the rows in which the formula reads a fill value a noise apart from the others'."""
    has_gap = rows.have_gaps(variables_in(formula.program))
    if has_gap.all() or not has_gap.any():
        return estimates
    if rows.sigma is not None:
        levels = levels * rows.sigma
    filled, whole, pooled = (
        math.sqrt(np.square(levels[marks]).mean()) for marks in (has_gap, ~has_gap, slice(None))
    )
    # Least squares has pooled the scatter of all rows.
    is_pooled = rows.sigma is None and rows.censored is None
    deviation = estimates.scatter.deviation * (whole / pooled if is_pooled else 1)
    scatter = estimates.scatter._replace(deviation=deviation)
    return replace(estimates, scatter=scatter, gap_level=max(filled / whole, 1.0))


def widened_for_features(estimates: Estimates, formula: Formula, rows: Dataset) -> Estimates:
    """Allow for the scatter of the fitted features, which passes for information (Fuller)."""
    assert rows.feature_sigma is not None and rows.sigma is not None
    columns, own = noisy_features(rows, formula), rows.fitted_sigma
    if own is not None:
        degrees = max(len(rows) - formula.fitted_numbers, 1)
        estimates = replace(
            estimates, scatter=estimates.scatter._replace(degrees_of_freedom=degrees)
        )
    if not (columns and formula.template.parameters):
        return estimates
    roots = _roots(estimates, formula, rows, rows.fitting_weights())
    here, lost = _by_source(estimates, formula, rows, rows.X), np.zeros(1)
    slopes = formula.slopes(rows.X, rows.groups, columns)[1]
    for sign, vectors in directions(rows.feature_sigma[:, columns], slopes, rows.sigma):
        X = rows.X.copy()
        X[:, columns] += STEP * vectors
        changes = (_by_source(estimates, formula, rows, X) - here) / STEP * roots
        lost = lost + sign * _products(changes, changes, formula, rows)
    factors = _widened(estimates, lost, -1)
    if own is not None and not formula.varies.any():
        # The fitted noise of the targets has an error too, which moves the parameters.
        shares = np.square(own / rows.sigma)
        pull = factors[0] @ np.linalg.solve(np.eye(len(lost[0])) - lost[0], shares @ changes)
        pull *= math.sqrt(2) / np.linalg.norm(shares)
        mended = triangle(np.vstack([factors[0].T, np.nan_to_num(pull)])).T
        factors = np.broadcast_to(mended, factors.shape)
    return replace(estimates, factors=factors)
