"""This module tests whether the data support each simple number of a formula that is not exact.

A score test gives the value that a number would have if it were fitted, and its standard error.
The number stays if the Bayes factor favours it, which takes a fit that is both near and precise.
"""

import math
from collections.abc import Mapping

import numpy as np

from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.program import constant
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.refine.fitting.linearisation import Linearisation
from gpusr.refine.fitting.solver import Solver
from gpusr.refine.priors.numbers import EXPONENT_CREDIT
from gpusr.refine.results import Snap
from gpusr.refine.structures.base import Structure

# A fraction needs these further log odds, and π or a root needs more, since it suggests a meaning.
_FRACTION_MARGIN, _IRRATIONAL_MARGIN = 1.0, 2.0
# A number is redundant if the fitted ones can stand in for all but this share of its effect.
_REDUNDANT = 1e-5
# A fit starts from the score test's estimate if that is within this share of the number.
_TRUSTED_STEP = 0.01


def _prior_cost(value: float, is_exponent: bool) -> float:
    cost = simple_cost(value) or 0.0
    if value.is_integer():
        return cost
    if is_exponent and (6 * value).is_integer():
        return cost - EXPONENT_CREDIT
    is_fraction = simplest_near(value, 1e-12, rational=True)
    return cost + (_FRACTION_MARGIN if is_fraction else _IRRATIONAL_MARGIN)


def _with_parameters_at(
    formula: Formula, structure: Structure, starts: Mapping[tuple[int, int], float]
) -> Formula:
    trees = [[*tree] for tree in formula.marked_bodies]
    for (tree, node), start in starts.items():
        trees[tree][node] = constant(Fitted(start))
    return structure.assembled([*map(tuple, trees)], formula)


@np.errstate(all="ignore")
def snaps_in(formula: Formula, structure: Structure, solver: Solver) -> list[Snap]:
    """Test each fixed number that the data could move. A whole exponent is part of the form."""
    numbers, exponents = {}, set()
    for index, tree in enumerate(formula.trees):
        for node, (name, value) in enumerate(tree):
            is_exponent = [after.name for after in tree[node + 1 : node + 2]] == ["pow"]
            if name == "constant" and value and not (is_exponent and value.is_integer()):
                numbers[index, node] = value
                if is_exponent:
                    exponents.add((index, node))
    if not numbers:
        return []
    freed = _with_parameters_at(formula, structure, numbers).for_groups(len(solver.grouping))
    whole = Linearisation(np.nan_to_num(solver.triangles(freed)), freed.varies).shared_triangle()
    shared = np.flatnonzero(~freed.varies).tolist()
    nodes = {place: freed.trees[place[0]][place[1]] for place in numbers}
    columns = {p: shared.index(int(n.operand)) for p, n in nodes.items() if n.name == "parameter"}
    others = [column for column in range(len(shared)) if column not in columns.values()]
    whole[:, :-1] *= np.where(freed.values[0, shared] != 0, freed.values[0, shared], 1)
    whole = np.nan_to_num(whole)
    lengths = np.linalg.norm(whole, axis=0)
    fitted = np.nan_to_num(whole[:, others] / lengths[others])
    left = whole - fitted @ np.linalg.lstsq(fitted, whole, rcond=_REDUNDANT)[0]
    freedom, snaps = max(solver.likelihood.effective_rows - freed.fitted_numbers, 1), []
    for place, column in columns.items():
        value, effect = numbers[place], float(np.linalg.norm(left[:, column]))
        if effect > _REDUNDANT * lengths[column] and effect > 1e-9 * np.linalg.norm(left[:, -1]):
            step = float(left[:, column] @ left[:, -1]) / effect / effect
            noise = float(np.linalg.norm(left[:, -1] - step * left[:, column])) or math.ulp(1)
            precision = effect / noise * math.sqrt(freedom)
            # The likelihood is Student's t, since a few rows tell little of the noise.
            surprisal = freedom * math.log(math.hypot(1, step * effect / noise))
            odds = math.log(precision) - surprisal - _prior_cost(value, place in exponents)
            snaps.append(Snap(place, value, value * (1 + step), odds > 0 and freedom > 1))
    return snaps


def released(formula: Formula, structure: Structure, snaps: list[Snap]) -> Formula:
    """Return the formula with parameters in place of the numbers of these snaps."""
    starts = {
        place: estimate if math.isclose(estimate, value, rel_tol=_TRUSTED_STEP) else value
        for place, value, estimate, _ in snaps
    }
    return _with_parameters_at(formula, structure, starts)
