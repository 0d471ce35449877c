"""This module chooses which parameters differ between groups, by description length."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.linearisation import Linearisation, triangle
from gpusr.refine.fitting.solver import LEAST_DAMPING, ROUGHLY, Solution, Solver

# Saying that a parameter varies, and by how much, has this cost.
_VARYING_COST = 2.0
# This many changes are tried if the linearised fit predicts a length this near the current one.
_TRIED, _HOPE = 2, 1.0


class Fit(NamedTuple):
    formula: Formula
    loss: float
    """The loss, corrected for the degrees of freedom that any groups' own parameters take."""
    group_cost: float = 0.0
    """The description length of the groups' own values."""


def corrected_loss(solver: Solver, formula: Formula, excess: float) -> float:
    """Return the loss with a row deducted per own parameter, or infinity if too few rows remain."""
    likelihood, varying = solver.likelihood, int(formula.varies.sum())
    rows = max(len(likelihood.data), likelihood.effective_rows)
    left = rows - int(np.minimum(solver.grouping.sizes, varying).sum())
    if varying and left <= len(formula.varies) - varying:
        return math.inf
    return likelihood.loss_of(excess * rows / left)


def price_groups(solver: Solver, solution: Solution, triangles: Floats | None = None) -> Fit:
    """Return the fit, with each group's value priced by the digits that set it apart."""
    likelihood, formula, excess = solver.likelihood, solution.formula, solution.excess
    loss, count = corrected_loss(solver, formula, excess), int(formula.varies.sum())
    if loss == math.inf or not count:
        return Fit(formula, loss)
    triangles = solver.triangles(formula) if triangles is None else triangles
    values = formula.values[:, formula.varies]
    least = max(likelihood.expected_loss, likelihood.exact_loss)
    with np.errstate(all="ignore"):
        distances = np.abs(values - np.median(values, axis=0))
        widths = np.hypot(distances, np.median(distances, axis=0))
        noise = np.sqrt(likelihood.excess_of(max(loss, least)) / likelihood.effective_rows)
        scaled = np.nan_to_num(triangles[:, :, :-1][:, :, formula.varies] * widths[:, None] / noise)
    prior = np.broadcast_to(np.eye(count), (len(values), count, count))
    posterior = triangle(np.concatenate([scaled.clip(-1e99, 1e99), prior], axis=1))
    volume = float(np.log(np.abs(posterior.diagonal(0, 1, 2))).sum())
    return Fit(formula, loss, count * _VARYING_COST + volume)


def _length(solver: Solver, fit: Fit) -> float:
    if fit.loss == math.inf:
        return math.inf
    return solver.likelihood.negative_log_likelihood(fit.loss) + fit.group_cost


def _as_decided(solver: Solver, formula: Formula) -> Formula:
    """Share or free the parameters about which the user has decided."""
    varies = formula.varies.copy()
    for index, name in enumerate(formula.names):
        varies[index] = solver.varies.get(name, varies[index])
    is_same = (varies == formula.varies).all()
    return formula if is_same else formula.for_groups(len(solver.grouping)).with_sharing(varies)


def _changes(solver: Solver, formula: Formula) -> Iterator[tuple[float, Formula]]:
    """Yield the predicted length and the start for sharing or freeing each open parameter."""
    triangles = solver.triangles(formula)
    offset = 0.0
    if not solver.likelihood.is_least_squares:
        # Under working targets, the squares differ from the excess by a constant.
        squares = np.square(triangles[:, :, -1].clip(-1e99, 1e99)).sum()
        offset = solver.scored(formula).excess - float(squares)
    decided = {index for index, name in enumerate(formula.names) if name in solver.varies}
    for parameter in sorted({*range(len(formula.varies))} - decided):
        start = formula.with_sharing(formula.varies ^ (np.arange(len(formula.varies)) == parameter))
        moved = triangles.copy()
        with np.errstate(all="ignore"):
            shift = (start.values - formula.values)[:, parameter, None]
            moved[:, :, -1] = (moved[:, :, -1] - moved[:, :, parameter] * shift).clip(-1e99, 1e99)
            step = Linearisation(moved, start.varies).step(LEAST_DAMPING)
            after = Solution(start.with_values(start.values + step.moves), step.squares + offset)
        yield _length(solver, price_groups(solver, after, triangles)), start


def _fitted(solver: Solver, start: Formula, must_stop: Callable[[], bool] = bool) -> Fit:
    return price_groups(solver, solver.solve(solver.moved(start, 0.0).formula, ROUGHLY, must_stop))


def other_sharings(
    solver: Solver, fit: Fit, reach: float, must_stop: Callable[[], bool]
) -> Iterator[Fit]:
    """Yield the fits that share or free one more parameter, and may come within `reach` nats."""
    limit = _length(solver, fit) + reach
    for predicted, start in sorted(_changes(solver, fit.formula), key=lambda change: change[0]):
        if predicted < limit and not must_stop():
            yield _fitted(solver, start, must_stop)


def with_best_sharing(
    solver: Solver, fit: Fit, seen: dict[bytes, float], must_stop: Callable[[], bool] = bool
) -> Fit:
    """Share or free one parameter at a time, while that pays.

    A choice is skipped if it has been `seen` with as short a description as is predicted now.
    """
    while solver.scored(fit.formula).excess < math.inf and not must_stop():
        seen[fit.formula.varies.tobytes()] = length = _length(solver, fit)
        changes = sorted(_changes(solver, fit.formula), key=lambda change: change[0])
        for predicted, start in changes[:_TRIED]:
            if predicted < min(length + _HOPE, seen.get(start.varies.tobytes(), math.inf) - _HOPE):
                changed = _fitted(solver, start, must_stop)
                if _length(solver, changed) < length:
                    fit = changed
                    break
        else:
            break
    return fit


def with_sharing(solver: Solver, start: Formula, apart: Solution) -> Fit:
    """Return the better of two climbs: from the start's own sharing, and from sharing nothing.

    The first climb suits small groups, and the second suits groups that differ greatly.
    """
    seen: dict[bytes, float] = {}
    if not start.varies.any():
        start = replace(apart.formula.for_groups(1), varies=start.varies)
    start = _as_decided(solver, start)
    fits = [with_best_sharing(solver, price_groups(solver, solver.solve(start, ROUGHLY)), seen)]
    # Unless the separate fits are better, more parameters of their own cannot help the groups.
    if corrected_loss(solver, apart.formula, apart.excess) < fits[0].loss:
        freest = _as_decided(solver, apart.formula)
        fit = price_groups(solver, apart) if freest is apart.formula else _fitted(solver, freest)
        fits.append(with_best_sharing(solver, fit, seen))
    return min(fits, key=lambda fit: _length(solver, fit))
