"""Fits each group's own constants, with further starts for the groups that need them."""

import math
from dataclasses import replace

import numpy as np

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats
from gpusr.refine.constants.linearisation import Mask
from gpusr.refine.constants.solver import Solution, Solver
from gpusr.refine.constants.starts import by_scale, within

# A group's fit is poor at this many times a good one's error, or this share of the targets' spread.
_POOR, _ROUGH, _RETRIES = 2.0, 0.15, 5
_ITERATIONS, _DONORS, _RANDOM_STARTS, _SPREAD = 15, 3, 10, 0.8
# A round of fresh starts takes about so many rows in all, and these many starts for each group.
_ROUND_ROWS, _BRIEF_ROWS = 500_000, 5000
_LEAST_STARTS, _USUAL_STARTS, _MOST_STARTS = 4, 32, 256
_ROUNDS, _PATIENCE = 8, 2
# Twice the log likelihood that a fresh start must gain, as one of many fits the noise better.
_SIGNIFICANT, _SAME = 10, 1.001


def _poor_limit(solver: Solver, errors: Floats) -> tuple[float, float]:
    """A good group's error, and that above which a group's fit is poor."""
    best, good = np.quantile(errors, [0, 0.25], method="lower").tolist()
    limit = min(_POOR * good, max(_POOR**2 * best, _ROUGH * solver.objective.baseline_loss))
    return good, max(limit, solver.objective.exact_loss)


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
    rng = np.random.default_rng(0)
    for _ in range(_RETRIES if start.varies.any() and errors.min() < to_beat else 0):
        good, limit = _poor_limit(solver, errors)
        if not len(poor := np.flatnonzero(errors > limit)):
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


def _fresh_starts(
    solver: Solver,
    solution: Solution,
    groups: Codes,
    donors: Floats,
    round_rows: int,
    rng: np.random.Generator,
) -> Floats:
    """[starts, groups, parameters]. Each is a fit with a few values drawn from the group's rows.

    Badly fitted rows are drawn more often, since a missed peak or step lies there.
    """
    rows = solver.padded_sizes[groups].sum()
    count = int(np.clip(round_rows // rows, _LEAST_STARTS, _MOST_STARTS))
    shape, template = (count, len(groups), len(solution.varies)), solution.template
    misses = np.square((solver.rows.y - solver.outputs(solution)) / solver.unit)
    weights = np.nan_to_num(misses).clip(1e-99, 1e99)
    pairs = solver.grouping.drawn(groups[:, None], rng.random((2, *shape)), weights)
    drawn = within(solution.ranges, by_scale(template, solver.rows, pairs, rng, 0.5), rng)
    others = donors[rng.integers(len(donors), size=shape[:2])]
    kept = np.where(rng.random((*shape[:2], 1)) < 0.5, others, solution.values[groups])
    is_open = solution.varies_nonlinearly
    is_drawn = is_open & (rng.random(shape) < 1.2 / is_open.sum())
    return np.where(is_drawn, drawn, kept)


def _alike(solver: Solver, solution: Solution, errors: Floats, usual: Floats) -> Floats:
    """Of fits that differ by a symmetry, such as a width's sign, those with the usual values."""
    values = solution.values.copy()
    for parameter in np.flatnonzero(solution.varies_nonlinearly):
        is_far = np.abs(values[:, parameter] - usual[parameter]) > abs(usual[parameter])
        if len(groups := np.flatnonzero(is_far)):
            starts = values[groups]
            starts[:, parameter] = usual[parameter]
            found, new = solver.by_group(solution, starts[None], groups, _ITERATIONS)
            are_same = new <= _SAME * errors[groups] + solver.objective.exact_loss
            values[groups[are_same]] = found[are_same]
    return values


def thoroughly(
    solver: Solver, solution: Solution, usual: Floats, to_match: float = math.inf
) -> Solution:
    """With fresh starts for the worst groups, whose constants may lie far from all others'.

    With an error `to_match`, it is brief, and only for a fit whose good groups are that good.
    """
    if not solution.varies_nonlinearly.any():
        return solution
    rng, sizes, waited = np.random.default_rng(0), solver.grouping.sizes, 0
    values, errors = solver.by_group(solution, solution.values[None], np.arange(len(sizes)), 1)
    good, limit = _poor_limit(solver, errors)
    if (is_brief := to_match < math.inf) and not good < to_match < errors.max() / _POOR:
        return solution
    round_rows, patience = (_BRIEF_ROWS, 0) if is_brief else (_ROUND_ROWS, _PATIENCE)
    # Groups that are not poor get starts too, the worst first, up to so many rows.
    spare_rows = 0 if is_brief else round_rows / _USUAL_STARTS
    for _ in range(_ROUNDS):
        order = np.argsort(-errors, kind="stable")
        is_poor = errors[order] > limit
        is_doubtful = is_poor | (np.cumsum(solver.padded_sizes[order]) < spare_rows)
        groups = order[is_doubtful & (errors[order] > solver.objective.exact_loss)]
        if not len(groups) or waited > (patience if is_poor.any() else 0):
            break
        current, donors = replace(solution, values=values), values[errors <= good]
        with np.errstate(all="ignore"):
            starts = _fresh_starts(solver, current, groups, donors, round_rows, rng)
            found, new = solver.by_group(solution, starts, groups, _ITERATIONS)
            gains = sizes[groups] * (errors[groups] - new) * (errors[groups] + new)
            are_better = (gains > _SIGNIFICANT * good * good) & (_SAME * new < errors[groups])
        groups, waited = groups[are_better], 0 if are_better.any() else waited + 1
        values[groups], errors[groups] = found[are_better], new[are_better]
        good, limit = _poor_limit(solver, errors)
    return solver.scored(solution, _alike(solver, replace(solution, values=values), errors, usual))
