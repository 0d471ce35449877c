"""The linear model under a `RowLoss`: a generalised linear model, or one for the user's loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from gpusr.data.labels import Encoding
from gpusr.data.sampling import representative
from gpusr.data.variables import VariableMap
from gpusr.evaluation.forward_selection import forward_path
from gpusr.evaluation.linear import least_squares
from gpusr.expression.algebra import number, times, total
from gpusr.expression.reference import Floats
from gpusr.refine.description import mean_cost
from gpusr.refine.linear_model import (
    LEAST_SHRINKAGE,
    MOST_ROWS,
    NODES_PER_TERM,
    SCREENED_COLUMNS,
    LinearModel,
    choice_cost,
    linear_models,
)
from gpusr.refine.ridge import Quadratic, Ridge, RidgeFit
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Bernoulli, Poisson
from gpusr.spec.search_spec import SearchSpec

LEAD_OVER_MEAN = 1.0
"""What it must gain in log marginal likelihood. Shrunk slopes that are false cost little."""
_HEAD_START, _HEAD_START_APART = 4.0, 7.0
_REWEIGHTINGS = 4


def screened_columns(X: Floats, targets: Floats, shares: Floats, size_limit: int) -> list[int]:
    """Those that vary, or as many as a formula has room for, for `targets` [rows, scores]."""
    roots, most = np.sqrt(shares)[:, None], (size_limit + 3) // NODES_PER_TERM
    usable = np.flatnonzero(np.ptp(X, axis=0) > 0)
    if len(usable) <= most:
        return usable.tolist()
    X, targets = ((each - shares @ each) * roots for each in (X[:, usable], targets))
    X = X / np.abs(X).max(axis=0)
    X /= np.linalg.norm(X, axis=0)
    screened = np.argsort(-np.abs(targets.T @ X).max(axis=0), kind="stable")[:SCREENED_COLUMNS]
    steps = min(most, len(X) - 2)
    paths = [forward_path(X[:, screened], y / np.linalg.norm(y), steps)[0] for y in targets.T]
    in_turn = (path[step] for step in range(steps) for path in paths if step < len(path))
    return sorted(usable[screened[[*dict.fromkeys(in_turn)][:most]]].tolist())


def head_start(fit: RidgeFit, intercept_alone: RidgeFit) -> float:
    """That of the model on all columns, over any formula that had to be selected.

    Many short formulas part classes about equally well, above all if those lie well apart. The
    best on the training rows then foretells new rows worse than all columns together do.
    """
    lead = intercept_alone.misfit + intercept_alone.cost - fit.misfit - fit.cost - LEAD_OVER_MEAN
    apart = max(1 - fit.misfit / intercept_alone.misfit, 0) ** 4
    return min(max(lead, 0), _HEAD_START) + _HEAD_START_APART * apart


def from_reference_levels(fit: RidgeFit, chosen: list[int], encoding: Encoding | None) -> RidgeFit:
    """The indicators of all of a column's labels add up to 1, so the first needs no slope."""
    slopes, intercepts = np.array(fit.slopes), fit.intercepts.copy()
    for name, labels in encoding.labels.items() if encoding else ():
        assert encoding
        own = [
            p for p, i in enumerate(chosen) if encoding.inputs[encoding.features[i].column] == name
        ]
        if len(own) == len(labels):
            intercepts += slopes[:, own[0]]
            slopes[:, own] -= slopes[:, own[:1]]
    return fit._replace(slopes=[*slopes], intercepts=intercepts)


def _generalised_models(
    objective: LossObjective, spec: SearchSpec, variables: VariableMap, is_late: Callable[[], bool]
) -> Iterator[LinearModel]:
    """Under a link, ridge regression needs the true loss: working targets cling to one formula."""
    assert spec.loss.by_row
    rows = representative(objective.all_rows, MOST_ROWS, np.random.default_rng(0))
    has_intercept, is_whole = spec.structure.fit_intercept, rows is objective.all_rows
    row_loss, scale = spec.loss.by_row(rows), objective.observations / objective.dispersion
    columns, forms = variables.linear_columns(rows.X, has_intercept)

    def derivatives(scores: Floats) -> Quadratic:
        targets, weights = row_loss.working(scores[:, 0], 1.0)
        weights = (scale * row_loss.shares * weights)[:, None]
        gradient = weights * (scores - targets[:, None])
        return Quadratic(scale * row_loss.mean_excess(scores[:, 0]), gradient, weights, None)

    usable = screened_columns(
        columns, rows.y[:, None], row_loss.shares, spec.constraints.size_limit
    )
    ridge = Ridge(derivatives, row_loss.shares, objective.observations, has_intercept)
    start = np.array([objective.mean])
    intercept_alone = ridge.fit([columns[:, :0]], start)
    for kept, fit in ridge.path(columns[:, usable], start, is_late):
        misfit = objective.misfit(objective.loss_of(fit.misfit / scale))
        cost = fit.cost - intercept_alone.cost + choice_cost(len(kept), columns.shape[1])
        if isinstance(row_loss, Bernoulli) and len(kept) == len(usable):
            cost -= head_start(fit, intercept_alone)
        elif isinstance(row_loss, Poisson) and len(kept) < len(usable):
            # The closer counts follow a law, the less likely it is that every column has a part.
            explained = max(1 - fit.misfit / intercept_alone.misfit, 0)
            cost -= explained * math.log(3 * columns.shape[1])
        cost += has_intercept * mean_cost(objective)
        chosen = [usable[i] for i in kept]
        fit = from_reference_levels(fit, chosen, rows.encoding if has_intercept else None)
        terms = map(times, (forms[i] for i in chosen), fit.slopes[0].tolist())
        form = total((*terms, number(float(fit.intercepts[0]))))
        yield LinearModel(form, cost, cost + misfit, is_whole and fit.shrinkage > LEAST_SHRINKAGE)


def _under_own_loss(
    objective: LossObjective, spec: SearchSpec, variables: VariableMap
) -> list[LinearModel]:
    """The columns are chosen by least squares, under the weights that a linear fit leaves."""
    assert spec.loss.by_row
    rows = objective.all_rows[:: len(objective.data) // MOST_ROWS + 1]
    near = LossObjective(rows, row_loss := spec.loss.by_row(rows))
    X = variables.linear_columns(rows.X, spec.structure.fit_intercept)[0]
    usable = screened_columns(X, near.data.y[:, None], near.shares, spec.constraints.size_limit)
    columns = [*[np.ones(len(X))] * spec.structure.fit_intercept, *X[:, usable].T]
    for _ in range(_REWEIGHTINGS * bool(usable)):
        fitted = least_squares(columns, near.data.y, near.weights) @ np.array(columns)
        if row_loss.mean_excess(fitted) < math.inf:
            near = LossObjective(rows, row_loss, fitted)
    # The weights only resemble the loss, so each model still needs a fit of its own.
    models = linear_models(Objective(near.data), spec, variables)
    return [model._replace(is_shrunk=False) for model in models]


def loss_linear_models(
    objective: LossObjective, spec: SearchSpec, variables: VariableMap, is_late: Callable[[], bool]
) -> list[LinearModel]:
    """Like `linear_models`."""
    found: list[LinearModel] = []
    with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        if not objective.row_loss.has_link:
            return _under_own_loss(objective, spec, variables)
        if spec.structure.has_slope:
            found += _generalised_models(objective, spec, variables, is_late)
    limit = mean_cost(objective) - LEAD_OVER_MEAN
    return sorted((each for each in found if each.length < limit), key=lambda each: each.length)
