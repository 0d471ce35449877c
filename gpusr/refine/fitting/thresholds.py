"""This module places steps' thresholds, which have no gradient, by trying each gap between rows."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpusr.expression.formula import steps_in
from gpusr.expression.program import Program, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template

Costs = Callable[[Floats], Floats]
"""`Costs` map the outputs to each row's part in the loss."""

_BESIDE, _ROUNDING = 1e-9, 1e-12


def step_arguments(program: Program) -> list[Program]:
    return [*dict.fromkeys(argument for _, argument in steps_in(program))]


def thresholds_in(template: Template) -> list[int]:
    """Return the parameters that occur in steps alone."""
    steps = steps_in(template.program)
    inside = {place for first, part in steps for place in range(first, first + len(part))}
    return [index for index, places in enumerate(template.places) if inside.issuperset(places)]


def _plainest(low: float, high: float) -> Iterator[float]:
    """Yield the shortest decimal from low to high, and then the shortest strictly between them."""
    rounded = [0.0, *(float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))]
    slack = _ROUNDING * max(-low, high)
    yield next(value for value in rounded if low - slack <= value <= high + slack)
    yield next((value for value in rounded if low + slack < value < high - slack), rounded[-1])


def _best_gap(
    template: Template, X: Floats, values: Floats, parameter: int, costs_at: Costs
) -> tuple[float, float] | None:
    """Find the best gap between the values at which rows switch sides.

    A row switches where a step's argument, taken as linear in the parameter, is zero.
    """
    switches, changes, variable = [], [], template.columns + parameter
    for argument in step_arguments(template.program):
        if variable in variables_in(argument):
            outputs, slopes = Template(argument, template.columns).along(X, values, parameter)
            zeros = values[:, parameter] - outputs / slopes
            beside = _BESIDE * (np.abs(zeros) + np.abs(values[:, parameter]))
            change = np.nan_to_num(costs_at(zeros + beside) - costs_at(zeros - beside), nan=0)
            switches.append(zeros[np.isfinite(zeros)])
            changes.append(change[np.isfinite(zeros)])
    places, inverse = np.unique(np.concatenate(switches), return_inverse=True)
    if len(places) < 2:
        return None
    best = int(np.cumsum(np.bincount(inverse, np.concatenate(changes)))[:-1].argmin())
    return float(places[best]), float(places[best + 1])


@np.errstate(all="ignore")
def placed(
    template: Template,
    X: Floats,
    values: Floats,
    parameter: int,
    costs: Costs,
    ranges: Floats | None,
    may_snap: bool,
) -> float:
    """Return the best value for a threshold. `values` has a row for each row of X."""

    def costs_at(threshold: Floats | float) -> Floats:
        moved = values.copy()
        moved[:, parameter] = threshold
        return costs(template.outputs(X, moved))

    current = float(values[0, parameter])
    if not (gap := _best_gap(template, X, values, parameter, costs_at)):
        return current
    low, high = (-math.inf, math.inf) if ranges is None else ranges[parameter]
    limit = costs_at(current).sum() * (1 + _ROUNDING)
    choices = _plainest(*gap) if may_snap else [gap[0] / 2 + gap[1] / 2]
    bounded = (float(min(max(choice, low), high)) for choice in choices)
    return next((value for value in bounded if costs_at(value).sum() <= limit), current)
