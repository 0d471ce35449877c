"""Chooses which of a form's constants differ between groups, by description length."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.refine.constants.group_fits import by_group, thoroughly
from gpusr.refine.constants.linearisation import Linearisation, triangle
from gpusr.refine.constants.own_noise import NoiseFitter
from gpusr.refine.constants.solver import LEAST_DAMPING, ROUGHLY, Solution, Solver

# What it costs to say that a constant varies, and by how much.
_VARYING_COST = 3.0
# The linear model foretells a change's length. The best are tried, if they come this close.
_TRIED, _HOPE = 2, 1.0


class Described(NamedTuple):
    solution: Solution
    length: float
    """That of the targets and of the groups' own constants. The formula's is not included."""
    deviation: float
    """Of the noise, allowing for the groups' own constants."""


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


def climbed(solver: Solver, current: Described, seen: dict[bytes, float]) -> Described:
    """Share or free one parameter at a time, while that pays.

    It skips a choice that has been `seen` with as short a description as it foretells now.
    """
    while current.solution.squares < math.inf and len(solver.grouping) > 1:
        seen[current.solution.varies.tobytes()] = current.length
        changes = sorted(_changes(solver, current.solution), key=lambda each: each.length)
        for start, length, _ in changes[:_TRIED]:
            earlier = seen.get(start.varies.tobytes(), math.inf)
            if length < min(current.length + _HOPE, earlier - _HOPE):
                found = described(solver, solver.solve(solver.moved(start, 0.0), ROUGHLY))
                if found.length < current.length:
                    current = found
                    break
        else:
            break
    return current


def on_more_groups(fitter: NoiseFitter, solution: Solution) -> Solution:
    """A solution for a sample of the groups and rows, fitted to all of the fitter's."""
    groups = len(fitter.even.grouping)
    if groups == 1:
        return solution
    starts = np.vstack([solution.typical_values, solution.values[[0, -1]]])
    start = replace(solution, values=np.tile(starts[0], (groups, 1)))
    start = thoroughly(fitter.even, by_group(fitter.even, start, starts), starts[0])
    fit = fitter.fitted(start, ROUGHLY)
    return climbed(fit.solver, described(fit.solver, fit.solution), {}).solution


def with_sharing(solver: Solver, apart: Solution) -> Described:
    """The better of two climbs: from the `apart` solution, and from sharing everything.

    The first suits groups that differ greatly, and the second small ones.
    """
    seen: dict[bytes, float] = {}
    values = np.tile(apart.typical_values, (len(apart.values), 1))
    pooled = replace(apart, values=values, varies=np.zeros_like(apart.varies))
    found = [climbed(solver, described(solver, solver.solve(pooled, ROUGHLY)), seen)]
    # Otherwise the groups could gain nothing by constants of their own.
    if noise_deviation(solver, apart.squares, len(apart.varies)) < found[0].deviation:
        found.append(climbed(solver, described(solver, apart), seen))
    return min(found, key=lambda each: each.length)
