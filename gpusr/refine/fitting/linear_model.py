"""This module fits the linear model, a standing candidate: ridge regression on helpful columns.

The model is one well-known form, so it pays for no symbols. Its description length is its negative
log marginal likelihood, plus the cost of saying which columns it uses.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusr.data.encoding import Encoding
from gpusr.data.variables import VariableMap
from gpusr.evaluation.forward_selection import forward_path
from gpusr.expression.algebra import Sum, all_or_none, number, times, total
from gpusr.expression.reference import Floats
from gpusr.refine.priors.forms import linear_cost
from gpusr.refine.priors.numbers import fitted_cost
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec

_PENALTIES = np.logspace(-16, 2, 73)
NODES_PER_TERM = 4
SCREENED_COLUMNS, MOST_ROWS = 256, 8192
# Shrinking that takes away less than this share of one slope is not worth a biased answer.
LEAST_SHRINKAGE = 0.1


class LinearModel(NamedTuple):
    form: Sum
    cost: float
    """The model's description length without the negative log likelihood of its residuals."""
    length: float
    is_shrunk: bool
    """Whether the slopes are shrunk. If not, they are least squares on a sample of a long table."""


def _ridge(X: Floats, y: Floats, rows: float) -> tuple[Floats, float, float, bool]:
    """Return slopes, cost, negative log likelihood and whether they are shrunk, for a unit `y`."""
    left, sizes, right = np.linalg.svd(X, full_matrices=False)
    parts, squares = y @ left, sizes * sizes
    unexplained = max(float(np.square(y - left @ parts).sum()), 1e-30)
    shrinkages = _PENALTIES[:, None] / (squares + _PENALTIES[:, None])
    lengths = rows * np.log(unexplained + shrinkages @ parts**2) - np.log(shrinkages).sum(axis=1)
    shrinkage = shrinkages[lengths.argmin()]
    shrinkage = shrinkage * (shrinkage.sum() > LEAST_SHRINKAGE)
    slopes = (parts * (1 - shrinkage) / np.where(sizes > 0, sizes, np.inf)) @ right
    nll = rows / 2 * math.log(unexplained + np.square(shrinkage * parts).sum())
    # The slopes' scale has a half-Cauchy prior, around the size of the noise.
    log_ratios = np.log(_PENALTIES * rows / len(sizes))
    priors = -np.logaddexp(log_ratios / 2, -log_ratios / 2)
    length = np.logaddexp.reduce(priors) - np.logaddexp.reduce(priors - lengths / 2)
    return slopes, length - nll, nll, bool(shrinkage.any())


def from_reference_levels(
    slopes: Floats, intercepts: Floats, chosen: Sequence[int], encoding: Encoding | None
) -> tuple[Floats, Floats]:
    """Move the slope of a column's first label to the intercept, if all its labels have one.

    The `slopes` are [scores, chosen features].
    """
    slopes, intercepts = slopes.copy(), intercepts.copy()
    if not encoding:
        return slopes, intercepts
    for name, labels in encoding.labels.items():
        inputs = (encoding.inputs[encoding.features[index].column] for index in chosen)
        places = [place for place, source in enumerate(inputs) if source == name]
        if len(places) == len(labels):
            moved = slopes[:, places[0]] * slopes[:, places].all(axis=1)
            intercepts += moved
            slopes[:, places] -= moved[:, None]
    return slopes, intercepts


def _models(
    likelihood: Likelihood, spec: SearchSpec, variables: VariableMap, has_intercept: bool
) -> Iterator[LinearModel]:
    taken = slice(None, None, len(likelihood.data) // MOST_ROWS + 1)
    columns, forms = variables.linear_columns(likelihood.data.X[taken], has_intercept)
    shares = likelihood.shares[taken] / likelihood.shares[taken].sum()
    table = np.column_stack([columns, likelihood.data.y[taken]])
    means = table[0] + shares @ (table - table[0]) if has_intercept else np.zeros(table.shape[1])
    table = (table - means) * np.sqrt(shares)[:, None]
    largest = np.abs(table).max(axis=0)
    spreads = largest * np.linalg.norm(table / largest, axis=0)
    usable = np.flatnonzero(spreads[:-1] > 0)
    if not (spreads[-1] > 0 and len(usable)):
        return
    X, y = table[:, usable] / spreads[usable], table[:, -1] / spreads[-1]
    rows = likelihood.effective_rows
    most = (spec.syntax.size_limit + 3) // NODES_PER_TERM
    screened = np.argsort(-np.abs(y @ X), kind="stable")[:SCREENED_COLUMNS]
    path = screened[forward_path(X[:, screened], y, min(most, len(y) - 2))[0]].tolist()
    subsets = [path[:count] for count in range(1, len(path) + 1)]
    if len(usable) <= most:
        subsets.append(list(range(len(usable))))
    for subset in subsets:
        slopes, cost, nll, is_shrunk = _ridge(X[:, subset], y, rows)
        chosen = usable[subset]
        slopes *= spreads[-1] / spreads[chosen]
        nll += rows * math.log(spreads[-1] / likelihood.baseline_loss)
        cost += linear_cost(len(subset), len(usable))
        cost += has_intercept * fitted_cost(-nll / rows, rows)
        encoding = likelihood.data.encoding if has_intercept else None
        intercepts = means[-1:] - means[chosen] @ slopes
        (slopes,), intercepts = from_reference_levels(slopes[None], intercepts, [*chosen], encoding)
        terms = (times(forms[i], slope) for i, slope in zip(chosen, slopes.tolist(), strict=True))
        form = total((*terms, number(float(intercepts[0]))))
        yield LinearModel(form, cost, cost + nll, is_shrunk)


def linear_models(
    likelihood: Likelihood, spec: SearchSpec, variables: VariableMap
) -> list[LinearModel]:
    """Return the models on more and more columns, with the shortest description first."""
    models: list[LinearModel] = []
    for has_intercept in {False, spec.form.fit_intercept}:
        with np.errstate(all="ignore"):
            models += all_or_none(_models(likelihood, spec, variables, has_intercept))
    return sorted(models, key=lambda model: model.length)
