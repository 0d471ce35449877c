"""Places the thresholds of steps. They have no gradient, so every gap between rows is tried."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpusr.expression.program import Node, Program, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.expression.traversal import subtree

Costs = Callable[[Floats], Floats]
"""Each row's part in the loss, given the outputs."""

ROUNDS = 3
"""How often placing the thresholds and fitting the other constants take turns."""
_BESIDE, _ROUNDING = 1e-9, 1e-12


def has_step(program: Program) -> bool:
    return Node("step") in program


def _steps(program: Program) -> Iterator[tuple[int, Program]]:
    """The first place and the nodes of each step's argument."""
    for place, (name, _) in enumerate(program):
        if name == "step":
            yield place - len(argument := subtree(program, place - 1)), argument


def step_arguments(program: Program) -> list[Program]:
    return [*dict.fromkeys(argument for _, argument in _steps(program))]


def with_thresholds(program: Program, columns: int) -> tuple[Template, Floats]:
    """Its parameters are the numbers in steps, but for exponents. Equal steps share theirs."""
    places: dict[tuple[Program, int], list[int]] = {}
    taken = set[int]()
    for first, argument in _steps(program):
        for place, node in enumerate(argument, first):
            if node.name == "constant" and program[place + 1].name != "pow" and place not in taken:
                places.setdefault((argument, place - first), []).append(place)
                taken.add(place)
    values = np.array([program[own[0]].operand for own in places.values()])
    return Template.of(program, columns, [*places.values()]), values


def thresholds_in(template: Template) -> list[int]:
    """The parameters that occur in steps alone."""
    inside = {
        p for first, part in _steps(template.program) for p in range(first, first + len(part))
    }
    return [index for index, places in enumerate(template.places) if inside >= {*places}]


def _plainest(low: float, high: float) -> Iterator[float]:
    """The shortest decimal from low to high, and then the shortest that lies between them."""
    rounded = [0.0, *(float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))]
    slack = _ROUNDING * max(-low, high)
    yield next(each for each in rounded if low - slack <= each <= high + slack)
    yield next((each for each in rounded if low + slack < each < high - slack), rounded[-1])


def _best_gap(
    template: Template, X: Floats, values: Floats, parameter: int, costs: Costs
) -> tuple[float, float] | None:
    """A row switches where a step's argument, taken as linear in the parameter, is zero."""

    def at(own: Floats) -> Floats:
        moved = np.broadcast_to(values, (len(X), template.parameters)).copy()
        moved[:, parameter] = own
        return costs(template.outputs(X, moved))

    switches, changes, variable = [], [], template.columns + parameter
    for argument in step_arguments(template.program):
        if variable in variables_in(argument):
            outputs, slopes = Template(argument, template.columns).along(X, values, parameter)
            own = values[..., parameter] - outputs / slopes
            beside = _BESIDE * (np.abs(own) + np.abs(values[..., parameter]))
            change = np.nan_to_num(at(own + beside) - at(own - beside), nan=0)
            switches.append(own[np.isfinite(own)])
            changes.append(change[np.isfinite(own)])
    places, inverse = np.unique(np.concatenate(switches), return_inverse=True)
    if len(places) < 2:
        return None
    best = int(np.cumsum(np.bincount(inverse, np.concatenate(changes)))[:-1].argmin())
    return float(places[best]), float(places[best + 1])


def placed(
    template: Template,
    X: Floats,
    values: Floats,
    parameters: list[int],
    costs: Costs,
    ranges: Floats | None = None,
    may_snap: bool = True,
) -> Floats:
    """With each of these parameters in its best gap. `values` may have a row for each of X."""
    with np.errstate(all="ignore"):
        least = costs(template.outputs(X, values)).sum()
        for parameter in parameters:
            if not (gap := _best_gap(template, X, values, parameter, costs)):
                continue
            low, high = (-math.inf, math.inf) if ranges is None else ranges[parameter]
            for value in _plainest(*gap) if may_snap else [gap[0] / 2 + gap[1] / 2]:
                moved = values.copy()
                moved[..., parameter] = min(max(value, low), high)
                if (cost := costs(template.outputs(X, moved)).sum()) <= least * (1 + _ROUNDING):
                    values, least = moved, cost
                    break
    return values
