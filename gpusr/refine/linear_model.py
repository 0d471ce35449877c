"""The linear model, which is always a candidate: ridge regression on the columns that help.

It is one well-known form, so it pays for no symbols. Its description length is minus its log
marginal likelihood, and the cost of saying which columns it uses.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusr.data.labels import Encoding
from gpusr.data.variables import VariableMap
from gpusr.evaluation.forward_selection import forward_path
from gpusr.expression.algebra import Sum, number, times, total
from gpusr.expression.reference import Floats
from gpusr.refine.description import fitted_cost, mean_cost
from gpusr.refine.ridge import Ridge, RidgeFit
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import Bernoulli, Poisson
from gpusr.spec.search_spec import SearchSpec

_PENALTIES = np.logspace(-16, 2, 73)
# With its slopes shrunk to nothing it is as good as the mean, which it must therefore beat clearly.
_LEAD_OVER_MEAN, LINKED_LEAD = 3.0, 1.0
_NODES_PER_TERM = 4
_HEAD_START, _HEAD_START_APART = 4.0, 7.0
_SCREENED_COLUMNS, _MOST_ROWS = 256, 8192
# Shrinking that takes away less than this share of one slope is not worth a biased answer.
_LEAST_SHRINKAGE = 0.1


class LinearModel(NamedTuple):
    form: Sum
    cost: float
    """Its description length, but for the likelihood of its own residuals."""
    length: float
    is_shrunk: bool
    """Otherwise it is least squares, though in a large table only on a sample."""


def _ridge(X: Floats, y: Floats, rows: float) -> tuple[Floats, float, float, bool]:
    """For a target of length 1: the slopes, their cost, the misfit, and whether they are shrunk."""
    left, sizes, right = np.linalg.svd(X, full_matrices=False)
    parts, squares = y @ left, sizes * sizes
    unexplained = max(float(np.square(y - left @ parts).sum()), 1e-30)
    shrinkages = _PENALTIES[:, None] / (squares + _PENALTIES[:, None])
    lengths = rows * np.log(unexplained + shrinkages @ parts**2) - np.log(shrinkages).sum(axis=1)
    shrinkage = shrinkages[lengths.argmin()]
    shrinkage = shrinkage * (shrinkage.sum() > _LEAST_SHRINKAGE)
    slopes = (parts * (1 - shrinkage) / np.where(sizes > 0, sizes, np.inf)) @ right
    misfit = rows / 2 * math.log(unexplained + np.square(shrinkage * parts).sum())
    return slopes, lengths.min() / 2 - misfit, misfit, bool(shrinkage.any())


def choice_cost(chosen: int, columns: int) -> float:
    """Three quarters of the prior go to all columns, and the rest evenly to subsets' sizes."""
    return math.log(3 * columns * math.comb(columns, chosen)) if chosen < columns else 0.0


def _models(
    objective: Objective, spec: SearchSpec, variables: VariableMap, has_intercept: bool
) -> Iterator[LinearModel]:
    taken = slice(None, None, len(objective.data) // _MOST_ROWS + 1)
    columns, forms = variables.linear_columns(objective.data.X[taken], has_intercept)
    shares = objective.shares[taken] / objective.shares[taken].sum()
    table = np.column_stack([columns, objective.data.y[taken]])
    means = table[0] + shares @ (table - table[0]) if has_intercept else np.zeros(table.shape[1])
    table = (table - means) * np.sqrt(shares)[:, None]
    largest = np.abs(table).max(axis=0)
    spreads = largest * np.linalg.norm(table / largest, axis=0)
    usable = np.flatnonzero(spreads[:-1] > 0)
    if not (spreads[-1] > 0 and len(usable)):
        return
    X, y = table[:, usable] / spreads[usable], table[:, -1] / spreads[-1]
    rows = objective.effective_rows
    most = (spec.constraints.size_limit + 3) // _NODES_PER_TERM
    screened = np.argsort(-np.abs(y @ X), kind="stable")[:_SCREENED_COLUMNS]
    path = screened[forward_path(X[:, screened], y, min(most, len(y) - 2))[0]].tolist()
    subsets = [path[:count] for count in range(1, len(path) + 1)]
    for subset in [*subsets, list(range(len(usable)))] if len(usable) <= most else subsets:
        slopes, cost, misfit, is_shrunk = _ridge(X[:, subset], y, rows)
        chosen = usable[subset]
        slopes *= spreads[-1] / spreads[chosen]
        misfit += rows * math.log(spreads[-1] / objective.baseline_loss)
        cost += choice_cost(len(subset), len(usable))
        cost += has_intercept * fitted_cost(-misfit / rows, rows)
        terms = (times(forms[i], slope) for i, slope in zip(chosen, slopes.tolist(), strict=True))
        form = total((*terms, number(float(means[-1] - means[chosen] @ slopes))))
        # The weights only resemble a `RowLoss`, so its model needs a fit of its own.
        is_shrunk &= not isinstance(objective, LossObjective)
        yield LinearModel(form, cost, cost + misfit, is_shrunk)


def screened_columns(X: Floats, targets: Floats, shares: Floats, size_limit: int) -> list[int]:
    """Those that vary, or as many as a formula has room for, for `targets` [rows, scores]."""
    roots, most = np.sqrt(shares)[:, None], (size_limit + 3) // _NODES_PER_TERM
    usable = np.flatnonzero(np.ptp(X, axis=0) > 0)
    if len(usable) <= most:
        return usable.tolist()
    X, targets = ((each - shares @ each) * roots for each in (X[:, usable], targets))
    X = X / np.abs(X).max(axis=0)
    X /= np.linalg.norm(X, axis=0)
    screened = np.argsort(-np.abs(targets.T @ X).max(axis=0), kind="stable")[:_SCREENED_COLUMNS]
    steps = min(most, len(X) - 2)
    paths = [forward_path(X[:, screened], y / np.linalg.norm(y), steps)[0] for y in targets.T]
    in_turn = (path[step] for step in range(steps) for path in paths if step < len(path))
    return sorted(usable[screened[[*dict.fromkeys(in_turn)][:most]]].tolist())


def head_start(fit: RidgeFit, intercept_alone: RidgeFit) -> float:
    """That of the model on all columns, over any formula that had to be selected.

    Many short formulas part classes about equally well, above all if those lie well apart. The
    best on the training rows then foretells new rows worse than all columns together do.
    """
    lead = intercept_alone.misfit + intercept_alone.cost - fit.misfit - fit.cost - LINKED_LEAD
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
    objective: LossObjective, spec: SearchSpec, variables: VariableMap, has_intercept: bool
) -> Iterator[LinearModel]:
    """Under a link, ridge regression needs the true loss: working targets cling to one formula."""
    assert spec.loss.by_row
    rows = objective.all_rows[:: len(objective.data) // _MOST_ROWS + 1]
    row_loss, scale = spec.loss.by_row(rows), objective.observations / objective.dispersion
    columns, forms = variables.linear_columns(rows.X, has_intercept)

    def derivatives(scores: Floats) -> tuple[float, Floats, Floats]:
        targets, weights = row_loss.working(scores[:, 0], 1.0)
        weights = (scale * row_loss.shares * weights)[:, None]
        gradient = weights * (scores - targets[:, None])
        return scale * row_loss.mean_excess(scores[:, 0]), gradient, weights[:, :, None]

    usable = screened_columns(
        columns, rows.y[:, None], row_loss.shares, spec.constraints.size_limit
    )
    ridge, start = (
        Ridge(derivatives, row_loss.shares, objective.observations, has_intercept),
        np.array([objective.mean]),
    )
    intercept_alone = ridge.fit([columns[:, :0]], start)
    for kept, fit in ridge.path(columns[:, usable], start):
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
        yield LinearModel(form, cost, cost + misfit, fit.shrinkage > _LEAST_SHRINKAGE)


def linear_models(
    objective: Objective, spec: SearchSpec, variables: VariableMap
) -> list[LinearModel]:
    """The models on more and more columns, with the shortest description first."""
    found: list[LinearModel] = []
    for has_intercept in {False, spec.structure.fit_intercept} if spec.structure.has_slope else ():
        try:
            with np.errstate(all="ignore"):
                if isinstance(objective, LossObjective) and objective.row_loss.has_link:
                    found += _generalised_models(objective, spec, variables, has_intercept)
                else:
                    found += _models(objective, spec, variables, has_intercept)
        except (ArithmeticError, np.linalg.LinAlgError):
            continue
    limit = mean_cost(objective) - (LINKED_LEAD if spec.loss.has_link else _LEAD_OVER_MEAN)
    useful = (model for model in found if model.length < limit)
    return sorted(useful, key=lambda model: model.length)
