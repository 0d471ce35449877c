"""This module fits each group's own parameters, with further starts for groups that need them."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusr.data.labels import Codes
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.solver import Solver
from gpusr.refine.structures.starts import by_scale, within

# A group's fit is poor at this many times a good one's error, or this share of the targets' spread.
_POOR, _ROUGH = 2.0, 0.15
_RETRIES, _ITERATIONS = 5, 15
_DONORS, _RANDOM_STARTS, _SPREAD = 3, 10, 0.8
# A round of fresh starts takes about this many rows in all, and a brief round this many.
_ROUND_ROWS, _BRIEF_ROWS = 500_000, 5000
_LEAST_STARTS, _USUAL_STARTS, _MOST_STARTS = 4, 32, 256
_ROUNDS, _PATIENCE = 8, 2
# A fresh start must gain half this in log likelihood, and this factor in error, to beat mere luck.
_SIGNIFICANT, _SAME = 10, 1.001
# A group costs the kernel at least this many rows.
_LEAST_TILE = 16


def _varies_nonlinearly(formula: Formula) -> Mask:
    return formula.varies & ~np.array(formula.template.are_linear, np.bool_)


def _poor_limit(solver: Solver, errors: Floats) -> tuple[float, float]:
    """Return a good group's error, and the error above which a group's fit is poor."""
    best, good = np.quantile(errors, [0, 0.25], method="lower").tolist()
    limit = min(_POOR * good, max(_POOR**2 * best, _ROUGH * solver.likelihood.baseline_loss))
    return good, max(limit, solver.likelihood.exact_loss)


def each_group(
    solver: Solver, start: Formula, to_beat: float = math.inf, must_stop: Callable[[], bool] = bool
) -> Formula:
    """Fit each group's own parameters, from the values that the group has.

    A poor fit starts again from good groups' values, unless no group's error is below `to_beat`.
    """
    groups, rng = np.arange(len(start.values)), np.random.default_rng(0)
    values, errors = solver.by_group(start, start.values[None], groups, _ITERATIONS)
    may_retry = _varies_nonlinearly(start).any() and errors.min() < to_beat
    for _ in range(_RETRIES if may_retry else 0):
        good, limit = _poor_limit(solver, errors)
        poor = np.flatnonzero(errors > limit)
        if not len(poor) or must_stop():
            break
        count = _DONORS + _RANDOM_STARTS
        # Among very many groups, a round takes the worst.
        poor = poor[np.argsort(-errors[poor], kind="stable")[: _ROUND_ROWS // _LEAST_TILE // count]]
        donors = values[rng.choice(np.flatnonzero(errors <= good), count)]
        with np.errstate(over="ignore"):
            donors[_DONORS:] *= np.exp(rng.normal(0, _SPREAD, donors[_DONORS:].shape))
        donors = np.where(start.varies, donors.clip(-1e300, 1e300), start.values[0])
        starts = np.repeat(within(start.ranges, donors, rng)[:, None], len(poor), axis=1)
        refits, new_errors = solver.by_group(start, starts, poor, _ITERATIONS)
        is_better, is_rescued = (new_errors < share * errors[poor] for share in (0.99, 1 / _POOR))
        values[poor[is_better]], errors[poor[is_better]] = refits[is_better], new_errors[is_better]
        if not is_rescued.any():
            break
    return start.with_values(values)


def separately(solver: Solver, start: Formula, to_beat: float = math.inf) -> Formula:
    """Fit every parameter for each group."""
    start = start.for_groups(len(solver.grouping))
    return each_group(solver, replace(start, varies=np.ones_like(start.varies)), to_beat)


def _fresh_starts(
    solver: Solver,
    formula: Formula,
    groups: Codes,
    donors: Floats,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return starts [count, groups, parameters]: fits with a few values drawn from a group's rows.

    Badly fitted rows are drawn more often, since a missed peak or step lies there.
    """
    shape, targets = (count, len(groups), len(formula.varies)), solver.working_targets
    misses = np.square((targets - solver.outputs(formula)) / solver.likelihood.baseline_loss)
    weights = np.nan_to_num(misses).clip(1e-99, 1e99)
    pairs = solver.grouping.drawn(groups[:, None], rng.random((2, *shape)), weights)
    drawn = by_scale(formula.template, solver.X, targets, pairs, rng, positions=0.5)
    donated = donors[rng.integers(len(donors), size=shape[:2])]
    kept = np.where(rng.random((*shape[:2], 1)) < 0.5, donated, formula.values[groups])
    is_open = _varies_nonlinearly(formula)
    is_drawn = is_open & (rng.random(shape) < 1.2 / is_open.sum())
    return np.where(is_drawn, within(formula.ranges, drawn, rng), kept)


def _prefer_usual_values(
    solver: Solver, formula: Formula, errors: Floats, usual: Floats
) -> Formula:
    """Among fits that differ by a symmetry, such as a width's sign, prefer the usual values."""
    values = formula.values.copy()
    for parameter in np.flatnonzero(_varies_nonlinearly(formula)):
        is_far = np.abs(values[:, parameter] - usual[parameter]) > abs(usual[parameter])
        if len(groups := np.flatnonzero(is_far)):
            starts = values[groups]
            starts[:, parameter] = usual[parameter]
            fitted, new_errors = solver.by_group(formula, starts[None], groups, _ITERATIONS)
            are_same = new_errors <= _SAME * errors[groups] + solver.likelihood.exact_loss
            values[groups[are_same]] = fitted[are_same]
    return formula.with_values(values)


@np.errstate(all="ignore")
def with_fresh_starts(
    solver: Solver,
    formula: Formula,
    usual: Floats,
    to_match: float = math.inf,
    must_stop: Callable[[], bool] = bool,
) -> Formula:
    """Start the worst groups afresh, since their parameters may lie far from the other groups'.

    Given an error `to_match`, the search is brief, and runs only if the good groups are that good.
    """
    if not _varies_nonlinearly(formula).any() or must_stop():
        return formula
    rng, sizes, waited = np.random.default_rng(0), solver.grouping.sizes, 0
    values, errors = solver.by_group(formula, formula.values[None], np.arange(len(sizes)), 1)
    good, limit = _poor_limit(solver, errors)
    costs, is_brief = np.maximum(sizes, _LEAST_TILE), to_match < math.inf
    if is_brief and not good < to_match < errors.max() / _POOR:
        return formula
    round_rows, patience = (_BRIEF_ROWS, 0) if is_brief else (_ROUND_ROWS, _PATIENCE)
    for _ in range(_ROUNDS):
        order = np.argsort(-errors, kind="stable")
        is_poor, rows = errors[order] > limit, np.cumsum(costs[order]) - costs[order]
        # Groups that are not poor get starts too, the worst first, while there is room.
        has_room = (rows < round_rows / _USUAL_STARTS) & (not is_brief)
        is_doubtful = (is_poor & (rows < _ROUND_ROWS / _LEAST_STARTS)) | has_room
        groups = order[is_doubtful & (errors[order] > solver.likelihood.exact_loss)]
        if not len(groups) or waited > (patience if is_poor.any() else 0) or must_stop():
            break
        count = int(np.clip(round_rows // costs[groups].sum(), _LEAST_STARTS, _MOST_STARTS))
        current, donors = formula.with_values(values), values[errors <= good]
        starts = _fresh_starts(solver, current, groups, donors, count, rng)
        fitted, new_errors = solver.by_group(formula, starts, groups, _ITERATIONS)
        gains = sizes[groups] * (errors[groups] - new_errors) * (errors[groups] + new_errors)
        are_better = (gains > _SIGNIFICANT * good * good) & (_SAME * new_errors < errors[groups])
        groups = groups[are_better]
        waited = 0 if are_better.any() else waited + 1
        values[groups], errors[groups] = fitted[are_better], new_errors[are_better]
        good, limit = _poor_limit(solver, errors)
    return _prefer_usual_values(solver, formula.with_values(values), errors, usual)
