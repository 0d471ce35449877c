"""Chooses which of a form's constants differ between groups, by description length."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats
from gpusr.refine.constants.linearisation import Linearisation, Mask, triangle
from gpusr.refine.constants.own_noise import NoiseFitter
from gpusr.refine.constants.solver import LEAST_DAMPING, ROUGHLY, Solution, Solver

# What it costs to say that a constant varies, and by how much.
_VARYING_COST = 3.0
# The linear model foretells a change's length. The best are tried, if they come this close.
_TRIED, _HOPE = 2, 1.0
# A group's fit is poor at this many times a good one's error, or this share of the targets' spread.
_POOR, _ROUGH, _RETRIES = 2.0, 0.15, 5
_ITERATIONS, _DONORS, _RANDOM_STARTS, _SPREAD = 15, 3, 10, 0.8


class Described(NamedTuple):
    solution: Solution
    length: float
    """That of the targets and of the groups' own constants. The formula's is not included."""
    deviation: float
    """Of the noise, allowing for the groups' own constants."""


def typical_group(values: Floats) -> int:
    """The group whose values have the most central ranks."""
    ranks = np.argsort(np.argsort(values, axis=0, kind="stable"), axis=0)
    is_varied = np.ptp(values, axis=0) > 0
    return int(np.square(ranks - (len(values) - 1) / 2)[:, is_varied].sum(axis=1).argmin())


def noise_deviation(solver: Solver, squares: float, varying: int) -> float:
    """A group's own constants take up a row each. It is infinite if they leave too few."""
    rows = len(solver.objective.data)
    left = rows - int(np.minimum(solver.grouping.sizes, varying).sum())
    deviation = solver.unit * math.sqrt(squares * rows / left) if left > 0 else math.inf
    return max(deviation, solver.objective.exact_loss)


def _described(solver: Solver, solution: Solution, triangles: Floats) -> Described:
    """A value takes the digits that set it apart from the other groups', within its error."""
    varies, rows = solution.varies, len(solver.objective.data)
    count, fitted = int(varies.sum()), np.minimum(solver.grouping.sizes, varies.sum()).sum()
    deviation = noise_deviation(solver, solution.squares, count)
    if deviation == math.inf or (count and fitted + len(varies) - count >= rows):
        return Described(solution, math.inf, math.inf)
    length = solver.objective.misfit(deviation)
    if count:
        own = solution.values[:, varies]
        with np.errstate(all="ignore"):
            distances = np.abs(own - np.median(own, axis=0))
            widths = np.hypot(distances, np.median(distances, axis=0))
            noise = max(deviation, solver.objective.expected_loss) / solver.unit / math.sqrt(rows)
            scaled = (triangles[:, :, :-1][:, :, varies] * widths[:, None] / noise).clip(
                -1e99, 1e99
            )
        prior = np.broadcast_to(np.eye(count), (len(own), count, count))
        diagonals = triangle(np.concatenate([scaled, prior], axis=1)).diagonal(0, 1, 2)
        length += count * _VARYING_COST + float(np.log(np.abs(diagonals)).sum())
    return Described(solution, length, deviation)


def described(solver: Solver, solution: Solution) -> Described:
    if solution.squares == math.inf:
        return Described(solution, math.inf, math.inf)
    return _described(solver, solution, solver.triangles(solution))


def _changes(solver: Solver, solution: Solution) -> Iterator[Described]:
    """What the linear model foretells for sharing or freeing each parameter."""
    triangles = solver.triangles(solution)
    for parameter in range(len(solution.varies)):
        varies, values, moved = solution.varies.copy(), solution.values.copy(), triangles.copy()
        varies[parameter] ^= True
        values[:, parameter] = np.median(values[:, parameter])
        with np.errstate(all="ignore"):
            shift = (values - solution.values)[:, parameter, None]
            moved[:, :, -1] = (moved[:, :, -1] - moved[:, :, parameter] * shift).clip(-1e99, 1e99)
            step = Linearisation(moved, varies).step(LEAST_DAMPING)
            changed = replace(solution, values=values + step.moves, varies=varies)
        foretold = _described(solver, replace(changed, squares=step.squares), triangles)
        yield foretold._replace(solution=replace(changed, values=values))


def climbed(solver: Solver, current: Described, seen: set[bytes]) -> Described:
    """Share or free one parameter at a time, while that pays. It skips the choices `seen`."""
    while current.solution.squares < math.inf and len(solver.grouping) > 1:
        seen.add(current.solution.varies.tobytes())
        changes = sorted(_changes(solver, current.solution), key=lambda each: each.length)
        for start, length, _ in changes[:_TRIED]:
            if length < current.length + _HOPE and start.varies.tobytes() not in seen:
                found = described(solver, solver.solve(solver.moved(start, 0.0), ROUGHLY))
                if found.length < current.length:
                    current = found
                    break
        else:
            break
    return current


def by_group(
    solver: Solver, start: Solution, starts: Floats, to_beat: float = math.inf
) -> Solution:
    """Fit each group's own parameters from the `starts` [starts, parameters].

    A poor fit starts again from other values, unless no group's error is below `to_beat`.
    """

    def fitted(others: Floats, groups: Codes) -> tuple[Floats, Floats]:
        others = np.where(start.varies, others, start.values[0])
        others = others if start.ranges is None else others.clip(*start.ranges.T)
        repeated = np.repeat(others[:, None], len(groups), axis=1)
        return solver.by_group(start, repeated, groups, _ITERATIONS)

    values, errors = fitted(starts, np.arange(len(start.values)))
    rng, objective = np.random.default_rng(0), solver.objective
    for _ in range(_RETRIES if start.varies.any() and errors.min() < to_beat else 0):
        best, good = np.quantile(errors.clip(max=1e300), [0, 0.25], method="lower")
        limit = min(_POOR * good, max(_POOR**2 * best, _ROUGH * objective.baseline_loss))
        if not len(poor := np.flatnonzero(errors > max(limit, objective.exact_loss))):
            break
        donors = values[rng.choice(np.flatnonzero(errors <= good), _DONORS + _RANDOM_STARTS)]
        with np.errstate(over="ignore"):
            donors[_DONORS:] *= np.exp(rng.normal(0, _SPREAD, donors[_DONORS:].shape))
        others, new_errors = fitted(donors.clip(-1e300, 1e300), poor)
        is_better, is_rescued = (new_errors < share * errors[poor] for share in (0.99, 1 / _POOR))
        values[poor[is_better]], errors[poor[is_better]] = others[is_better], new_errors[is_better]
        if not is_rescued.any():
            break
    return solver.scored(start, values)


def separate(
    solver: Solver, start: Solution, starts: Floats, to_beat: float = math.inf
) -> Solution:
    """With every parameter fitted for each group."""
    varies: Mask = np.full(start.template.parameters, len(solver.grouping) > 1)
    return by_group(solver, replace(start, varies=varies), starts, to_beat)


def on_more_groups(fitter: NoiseFitter, solution: Solution) -> Solution:
    """A solution for a sample of the groups and rows, fitted to all of the fitter's."""
    groups = len(fitter.even.grouping)
    if groups == 1:
        return solution
    starts = solution.values[[typical_group(solution.values), 0, -1]]
    start = replace(solution, values=np.tile(starts[0], (groups, 1)))
    fit = fitter.fitted(by_group(fitter.even, start, starts), ROUGHLY)
    return climbed(fit.solver, described(fit.solver, fit.solution), set()).solution


def with_sharing(solver: Solver, apart: Solution) -> Described:
    """The better of two climbs: from the `apart` solution, and from sharing everything.

    The first suits groups that differ greatly, and the second small ones.
    """
    seen: set[bytes] = set()
    values = np.tile(apart.values[typical_group(apart.values)], (len(apart.values), 1))
    pooled = replace(apart, values=values, varies=np.zeros_like(apart.varies))
    found = [climbed(solver, described(solver, solver.solve(pooled, ROUGHLY)), seen)]
    # Otherwise the groups could gain nothing by constants of their own.
    if noise_deviation(solver, apart.squares, len(apart.varies)) < found[0].deviation:
        found.append(climbed(solver, described(solver, apart), seen))
    return min(found, key=lambda each: each.length)
