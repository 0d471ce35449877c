"""This module fits the linear model under any likelihood, as a generalised one under a link."""

from collections.abc import Callable, Iterator

import numpy as np

from gpusr.data.sampling import representative
from gpusr.data.variables import VariableMap
from gpusr.evaluation.forward_selection import forward_path
from gpusr.evaluation.linear import least_squares
from gpusr.expression.algebra import all_or_none, attempt, number, times, total
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.linear_model import (
    LEAST_SHRINKAGE,
    MOST_ROWS,
    NODES_PER_TERM,
    SCREENED_COLUMNS,
    LinearModel,
    from_reference_levels,
    linear_models,
)
from gpusr.refine.fitting.ridge import Quadratic, Ridge, RidgeFit
from gpusr.refine.priors.forms import linear_cost
from gpusr.refine.priors.numbers import mean_cost
from gpusr.refine.structures.base import Structure
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.quasi import QuasiLikelihood
from gpusr.spec.search_spec import SearchSpec

_HEAD_START, _HEAD_START_APART = 4.0, 9.0
_REWEIGHTINGS = 4


def screened_columns(X: Floats, targets: Floats, shares: Floats, size_limit: int) -> list[int]:
    """Return the columns that vary, cut to the best for `targets` [rows, scores] if too many."""
    roots, most = np.sqrt(shares)[:, None], (size_limit + 3) // NODES_PER_TERM
    usable = np.flatnonzero(np.ptp(X, axis=0) > 0)
    if len(usable) <= most:
        return usable.tolist()
    X, targets = ((table - shares @ table) * roots for table in (X[:, usable], targets))
    X = X / np.abs(X).max(axis=0)
    X /= np.linalg.norm(X, axis=0)
    screened = np.argsort(-np.abs(targets.T @ X).max(axis=0), kind="stable")[:SCREENED_COLUMNS]
    steps = min(most, len(X) - 2)
    paths = [forward_path(X[:, screened], y / np.linalg.norm(y), steps)[0] for y in targets.T]
    in_turn = (path[step] for step in range(steps) for path in paths if step < len(path))
    return sorted(usable[screened[[*dict.fromkeys(in_turn)][:most]]].tolist())


def head_start(fit: RidgeFit, intercept_alone: RidgeFit) -> float:
    """Return the head start of the classifier on all columns, over any formula that was selected.

    Many short formulas separate classes about equally well, above all if the classes lie far apart.
    The likeliest one then predicts new rows worse than all columns together do.
    """
    lead = intercept_alone.nll + intercept_alone.cost - fit.nll - fit.cost
    apart = max(1 - fit.nll / intercept_alone.nll, 0) ** 4
    return min(max(lead - _HEAD_START, 0), _HEAD_START) + _HEAD_START_APART * apart


def _generalised_models(
    likelihood: QuasiLikelihood,
    spec: SearchSpec,
    variables: VariableMap,
    is_late: Callable[[], bool],
) -> Iterator[LinearModel]:
    """Yield ridge models under the true loss, since working targets hold near one formula only."""
    rows = representative(likelihood.all_rows, MOST_ROWS, np.random.default_rng(0))
    has_intercept, is_whole = spec.form.fit_intercept, rows is likelihood.all_rows
    sample = likelihood if is_whole else type(likelihood)(rows, spec.loss)
    scale = likelihood.observations / likelihood.dispersion
    columns, forms = variables.linear_columns(rows.X, has_intercept)

    def derivatives(scores: Floats) -> Quadratic:
        targets, weights = sample.working(scores[:, 0], 1.0)
        weights = (scale * sample.row_shares * weights)[:, None]
        gradient = weights * (scores - targets[:, None])
        return Quadratic(scale * sample.mean_excess(scores[:, 0]), gradient, weights, None)

    usable = screened_columns(columns, rows.y[:, None], sample.row_shares, spec.syntax.size_limit)
    ridge = Ridge(derivatives, sample.row_shares, likelihood.observations, has_intercept)
    start = np.array([likelihood.mean])
    intercept_alone = ridge.fit([columns[:, :0]], start)
    for kept, fit in ridge.path(columns[:, usable], start, is_late):
        nll = likelihood.negative_log_likelihood(likelihood.loss_of(fit.nll / scale))
        cost = fit.cost - intercept_alone.cost + linear_cost(len(kept), columns.shape[1])
        cost += has_intercept * mean_cost(likelihood)
        chosen = [usable[i] for i in kept]
        if spec.loss.link is Link.LOGIT:
            cost -= head_start(fit, intercept_alone) if len(kept) == len(usable) else 0
            fit = ridge.pruned(columns[:, chosen], fit, is_late)
        encoding = rows.encoding if has_intercept else None
        slopes, intercepts = from_reference_levels(
            np.array(fit.slopes), fit.intercepts, chosen, encoding
        )
        terms = map(times, (forms[i] for i in chosen), slopes[0].tolist())
        form = total((*terms, number(float(intercepts[0]))))
        yield LinearModel(form, cost, cost + nll, is_whole and fit.shrinkage > LEAST_SHRINKAGE)


def _under_own_loss(
    likelihood: QuasiLikelihood, spec: SearchSpec, variables: VariableMap
) -> list[LinearModel]:
    """Choose the columns by least squares, under the weights that a linear fit leaves."""
    near = spec.loss.on(likelihood.all_rows[:: len(likelihood.data) // MOST_ROWS + 1])
    X = variables.linear_columns(near.data.X, spec.form.fit_intercept)[0]
    usable = screened_columns(X, near.data.y[:, None], near.shares, spec.syntax.size_limit)
    columns = [np.ones(len(X)), *X[:, usable].T] if spec.form.fit_intercept else [*X[:, usable].T]
    for _ in range(_REWEIGHTINGS if usable else 0):
        fitted = least_squares(columns, near.data.y, near.weights) @ np.array(columns)
        near = near.under(near.noise_of(fitted) or near.noise)
    # The weights only resemble the loss, so each model still needs a fit of its own.
    models = linear_models(Gaussian(near.data), spec, variables)
    return [model._replace(is_shrunk=False) for model in models]


@np.errstate(all="ignore")
def best_linear_models(
    likelihood: Likelihood,
    spec: SearchSpec,
    variables: VariableMap,
    is_late: Callable[[], bool] = bool,
) -> list[LinearModel]:
    """Return the linear models under any likelihood, with the shortest description first."""
    if spec.form.template or not spec.form.has_slope:
        return []
    if not isinstance(likelihood, QuasiLikelihood):
        return linear_models(likelihood, spec, variables)
    if spec.loss.link is Link.IDENTITY:
        return attempt(_under_own_loss, likelihood, spec, variables) or []
    models = all_or_none(_generalised_models(likelihood, spec, variables, is_late))
    return sorted(models, key=lambda model: model.length)


def best_linear_formula(likelihood: Likelihood, structure: Structure) -> dict[Formula, float]:
    """Return the best linear model that the constraints allow, if any, with its cost."""
    for model in best_linear_models(likelihood, structure.spec, structure.variables):
        if formula := structure.formula_of([model.form]):
            return {formula: model.cost}
    return {}
