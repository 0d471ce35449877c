"""Tests the simple numbers of a formula that is not exact: does each have a claim to be there?

A score test gives the value that a number would have if it were fitted, and its standard error.
The number stays if the Bayes factor favours it, which takes a fit that is both near and precise.
"""

import math
from typing import NamedTuple

import numpy as np

from gpusr.expression.program import P, Program, constant
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.simple_numbers import simple_cost, simplest_near
from gpusr.refine.sensitivity import sensitivities
from gpusr.spec.objective import Objective

# The further log odds that a fraction needs, and π or a root, which suggest a meaning.
_FRACTION_MARGIN, _IRRATIONAL_MARGIN = 1.0, 2.0
# In a law, halves and thirds are far commoner as exponents than as coefficients.
_EXPONENT_CREDIT = 1.0
# A number is redundant if the fitted ones can stand in for all but this share of its effect.
_REDUNDANT = 1e-5
_ROWS_AT_ONCE = 16_384
# It moves a number far enough for a fit not to take it for a simple one.
_NUDGE = 1 + 1e-12
_TRUSTED_STEP = 0.01


class Snap(NamedTuple):
    position: int
    """The constant's place in the program."""
    value: float
    estimate: float
    """What a fit would make of it."""
    is_supported: bool


def _prior_cost(value: float, is_exponent: bool) -> float:
    cost = simple_cost(value) or 0.0
    if value.is_integer():
        return cost
    if is_exponent and (6 * value).is_integer():
        return cost - _EXPONENT_CREDIT
    is_fraction = simplest_near(value, 1e-12, rational=True)
    return cost + (_FRACTION_MARGIN if is_fraction else _IRRATIONAL_MARGIN)


def _triangle(program: Program, X: Floats, objective: Objective, count: int) -> Floats:
    """R of the QR decomposition of the constants' sensitivities and the residuals, all weighted."""
    triangle = np.zeros((0, count + 1))
    for first in range(0, len(X), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        residuals = objective.data.y[rows] - evaluate(program, X[rows])
        table = np.vstack([sensitivities(program, X[rows]), residuals])
        table *= np.sqrt(objective.shares[rows]) / objective.baseline_loss
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, np.nan_to_num(table.T)]), "r"))
    return triangle


@np.errstate(all="ignore")
def snaps_in(program: Program, X: Floats, objective: Objective) -> list[Snap]:
    """Each simple number that the data could move. A whole exponent is part of the form."""
    places = [i for i, node in enumerate(program) if node.name == "constant"]
    fitted = [i for i, place in enumerate(places) if simple_cost(program[place].operand) is None]
    if len(fitted) == len(places):
        return []
    whole = _triangle(program, X, objective, len(places))
    lengths = np.linalg.norm(whole, axis=0)
    free = np.nan_to_num(whole[:, fitted] / lengths[fitted])
    left = whole - free @ np.linalg.lstsq(free, whole, rcond=_REDUNDANT)[0]
    freedom, found = max(objective.effective_rows - len(places), 1), []
    for column, place in enumerate(places):
        value, effect = program[place].operand, float(np.linalg.norm(left[:, column]))
        is_exponent = [node.name for node in program[place + 1 : place + 2]] == ["pow"]
        is_fixed = column in fitted or (is_exponent and value.is_integer())
        if not is_fixed and effect > _REDUNDANT * lengths[column]:
            step = float(left[:, column] @ left[:, -1]) / effect / effect
            noise = float(np.linalg.norm(left[:, -1] - step * left[:, column])) or math.ulp(1)
            precision = effect / noise * math.sqrt(freedom)
            # Student's t, since a few rows tell little of the noise.
            misfit = freedom * math.log(math.hypot(1, step * effect / noise))
            odds = math.log(precision) - misfit - _prior_cost(value, is_exponent)
            found.append(Snap(place, value, value * (1 + step), odds > 0 and freedom > 1))
    return found


def released(program: P, snaps: list[Snap]) -> P:
    """The program with these numbers free to be fitted."""

    def start(snap: Snap) -> float:
        is_near = math.isclose(snap.estimate, snap.value, rel_tol=_TRUSTED_STEP)
        return (snap.estimate if is_near else snap.value) * _NUDGE

    moved = {each.position: constant(start(each)) for each in snaps}
    return type(program)(moved.get(place, node) for place, node in enumerate(program))
