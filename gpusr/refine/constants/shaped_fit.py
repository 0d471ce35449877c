"""Fits a template's parameters under its monotony and bounds, where the free fit breaks them.

The claims are imposed at many points, with ever wider margins, until the result can be proved.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.data.variables import UserProgram
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.model.record import Record
from gpusr.refine.failures import dispensable
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.pipeline import Results
from gpusr.spec.constraints import Constraints
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.shape import Shape

_POINTS, _AT_AN_END, _ITERATIONS = 512, 0.3, 40
# Slopes are differences over this share of a range.
_STEP = 1e-5
# In standard errors of the claimed quantity, roughly.
_MARGINS = (1e-6, 1e-2, 0.1, 1.0)
_INFEASIBLE, _UNDETERMINED = 1e-3, 1e-8
# A loss counts as at most this many times that of the mean, also where it is undefined.
_WORST = 1e6


def _points(columns: int) -> Floats:
    """As shares of the ranges."""
    rng, size = np.random.default_rng(0), (_POINTS, columns)
    return np.where(rng.random(size) < _AT_AN_END, rng.integers(2, size=size), rng.random(size))


def _claimed(
    template: Template, shape: Shape, ranges: Floats, shares: Floats, values: Floats
) -> Floats:
    """[1 + parameters, claims * points]: what must not be negative, and its derivatives."""
    found = []

    def at(shares: Floats) -> Floats:
        X = ranges[:, 0] + shares * np.ptp(ranges, axis=1)
        return np.column_stack(template.jacobian(X, values)).T

    for column, sign, limit in shape.claims:
        if column is None:
            found.append(sign * (at(shares) - limit * np.eye(1 + len(values), 1)))
        else:
            first, step = shares.copy(), _STEP * np.eye(len(ranges))[column]
            first[:, column] *= 1 - _STEP
            found.append(sign * (at(first + step) - at(first)))
    return np.nan_to_num(np.hstack(found))


def _best_values(
    record: Record, objective: Objective, constraints: Constraints, ranges: Floats, limits: Floats
) -> Floats | None:
    from scipy.optimize import minimize

    assert record.estimates
    template, rows, start = record.template, objective.data, record.estimates.values[0]
    # A step of 1 in these coordinates moves the outputs by the target's spread.
    slopes = template.jacobian(rows.X, start)[1]
    sizes = np.linalg.norm(slopes, axis=0) + 1e-300
    _, lengths, directions = np.linalg.svd(slopes / sizes, full_matrices=False)
    spread = np.linalg.norm(rows.y - rows.y.mean()) or 1.0
    basis = spread * directions.T / np.where(lengths > _UNDETERMINED, lengths, 1) / sizes[:, None]
    points = _points(len(ranges))

    def claimed(step: Floats) -> Floats:
        found = _claimed(template, constraints.shape, ranges, points, start + basis @ step)
        return np.vstack([found[0], basis.T @ found[1:]])

    def loss(step: Floats) -> float:
        found = objective.loss(template.outputs(rows.X, start + basis @ step))
        return float(np.fmin(found / objective.baseline_loss, _WORST)) ** 2

    step, is_limit = np.zeros(basis.shape[1]), np.isfinite(limits).T.ravel()
    units = np.linalg.norm(claimed(step)[1:], axis=0)
    is_free, error = units > 0, max(np.sqrt(loss(step) / len(rows)), 1e-4)
    within = {
        "type": "ineq",
        "fun": lambda step: ((start + basis @ step - limits.T) * [[1], [-1]]).ravel()[is_limit],
    }
    for margin in _MARGINS:
        claims = {
            "type": "ineq",
            "fun": lambda step, by=margin: claimed(step)[0, is_free] / units[is_free] - by * error,
            "jac": lambda step: (claimed(step)[1:, is_free] / units[is_free]).T,
        }
        options = {"maxiter": _ITERATIONS, "ftol": 1e-12}
        step = minimize(loss, step, method="SLSQP", constraints=[claims, within], options=options).x
        values = np.clip(start + basis @ step, *limits.T)
        if not shape_breach(template.filled(values), constraints, ranges):
            return cast(Floats, values)
        if (claimed(step)[0, is_free] / units[is_free] < -_INFEASIBLE).any():
            break
    return None


def within_shape(
    results: Results, constraints: Constraints, ranges: Floats, limits: Floats | None
) -> Results:
    """`limits` are the parameters' ranges. Parameters that differ by group are left as they are."""
    record, objective = results.chosen, results.objective
    estimates = record.estimates
    if not (constraints.shape and estimates and estimates.names) or estimates.varies.any():
        return results
    if not (breach := shape_breach(record.program, constraints, ranges)):
        return results
    limits = np.tile([-np.inf, np.inf], (len(estimates.names), 1)) if limits is None else limits
    values = None
    with (
        dispensable("fitting a formula under monotone and prediction_range"),
        np.errstate(all="ignore"),
    ):
        values = _best_values(record, objective, constraints, ranges, limits)
    if values is None:
        return results
    record = replace(
        record,
        program=cast(UserProgram, record.template.filled(values)),
        estimates=replace(estimates, values=np.tile(values, (len(estimates.values), 1))),
    )
    outputs = record.outputs(objective.data.X)
    loss = objective.loss(outputs)
    rmse, r2 = objective.reported_errors(record.outputs(objective.all_rows.X), loss)
    record = replace(record, rmse=rmse, r2=r2, weighted_error=record.weighted_error and loss)
    if isinstance(objective, LossObjective):
        row_loss = objective.row_loss
        record = replace(record, mean_loss=(row_loss.name, row_loss.reported(outputs)))
    doubt = (
        f"the free fit goes against {breach}. These constants are the best that keep to it, "
        "and their standard errors are only a guide"
    )
    return replace(results, front=[record], chosen=record, doubts=[doubt, *results.doubts])
