"""This module refits a formula under the monotonicity and bounds that its free fit breaks.

The constraints are imposed at many points, with ever wider margins, until they can be proved.
"""

import numpy as np

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.spec.constraints.shape import Shape
from gpusr.spec.likelihoods.base import Likelihood

_POINTS, _AT_AN_END, _ITERATIONS = 512, 0.3, 40
# Slopes are differences over this share of a range.
_STEP = 1e-5
# The margins are roughly in standard errors of the constrained quantity.
_MARGINS = (1e-6, 1e-2, 0.1, 1.0)
_INFEASIBLE, _UNDETERMINED = 1e-3, 1e-8
# A loss counts as at most this many times that of the mean, also where it is undefined.
_WORST = 1e6


def _points(columns: int) -> Floats:
    """Return random points as shares of the ranges, many of them at an end."""
    rng, size = np.random.default_rng(0), (_POINTS, columns)
    return np.where(rng.random(size) < _AT_AN_END, rng.integers(2, size=size), rng.random(size))


def _constraint_table(
    template: Template, shape: Shape, ranges: Floats, shares: Floats, values: Floats
) -> Floats:
    """Return what must not be negative, and its derivatives, [1 + parameters, claims * points]."""
    blocks = []

    def at(shares: Floats) -> Floats:
        X = ranges[:, 0] + shares * np.ptp(ranges, axis=1)
        return np.column_stack(template.jacobian(X, values)).T

    for column, sign, limit in shape.claims:
        if column is None:
            blocks.append(sign * (at(shares) - limit * np.eye(1 + len(values), 1)))
        else:
            first, step = shares.copy(), _STEP * np.eye(len(ranges))[column]
            first[:, column] *= 1 - _STEP
            blocks.append(sign * (at(first + step) - at(first)))
    return np.nan_to_num(np.hstack(blocks))


@np.errstate(all="ignore")
def fit_within_shape(
    formula: Formula, likelihood: Likelihood, shape: Shape, ranges: Floats
) -> Floats | None:
    """Return the best values that keep a formula in the user's columns to the shape, if any do."""
    from scipy.optimize import minimize

    template, rows, start = formula.template, likelihood.data, formula.values[0]
    linked = Template(shape.link.applied(template.program), template.columns)
    unbounded = np.tile([-np.inf, np.inf], (len(start), 1))
    limits = unbounded if formula.ranges is None else formula.ranges
    # A step of 1 in these coordinates moves the outputs by the target's spread.
    slopes = template.jacobian(rows.X, start)[1]
    sizes = np.linalg.norm(slopes, axis=0) + 1e-300
    _, lengths, directions = np.linalg.svd(slopes / sizes, full_matrices=False)
    spread = np.linalg.norm(rows.y - rows.y.mean()) or 1.0
    basis = spread * directions.T / np.where(lengths > _UNDETERMINED, lengths, 1) / sizes[:, None]
    points = _points(len(ranges))

    def constraints_at(step: Floats) -> Floats:
        table = _constraint_table(linked, shape, ranges, points, start + basis @ step)
        return np.vstack([table[0], basis.T @ table[1:]])

    def loss(step: Floats) -> float:
        value = likelihood.loss(template.outputs(rows.X, start + basis @ step))
        return float(np.fmin(value / likelihood.baseline_loss, _WORST)) ** 2

    step, is_limit = np.zeros(basis.shape[1]), np.isfinite(limits).T.ravel()
    units = np.linalg.norm(constraints_at(step)[1:], axis=0)
    is_free, error = units > 0, max(np.sqrt(loss(step) / len(rows)), 1e-4)
    within = {
        "type": "ineq",
        "fun": lambda step: ((start + basis @ step - limits.T) * [[1], [-1]]).ravel()[is_limit],
    }
    for margin in _MARGINS:
        claims = {
            "type": "ineq",
            "fun": lambda step, by=margin: (
                constraints_at(step)[0, is_free] / units[is_free] - by * error
            ),
            "jac": lambda step: (constraints_at(step)[1:, is_free] / units[is_free]).T,
        }
        options = {"maxiter": _ITERATIONS, "ftol": 1e-12}
        step = minimize(loss, step, method="SLSQP", constraints=[claims, within], options=options).x
        values = np.clip(start + basis @ step, *limits.T)
        if not shape.violation(formula.with_values(values[None]), ranges):
            return np.asarray(values)
        if (constraints_at(step)[0, is_free] / units[is_free] < -_INFEASIBLE).any():
            break
    return None
