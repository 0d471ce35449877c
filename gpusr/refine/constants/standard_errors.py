"""The covariance of a formula's constants, under the noise that its fit assumed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.template import Places, Template
from gpusr.model.estimates import Estimates, Scatter, lengths, parameter_names
from gpusr.model.record import Record
from gpusr.refine.constants.linearisation import Grouping, Linearisation, Mask
from gpusr.spec.noise import relative_floors, transformed
from gpusr.spec.objective import Objective

# A parameter is not determined if its error differs between these ridges. That takes derivatives
# that the others match to nine digits.
_RIDGES, _SAME_ERROR = (1e-11, 1e-10), 1.01
# A fitted number has more digits, but for a coincidence.
_ROUND_DIGITS = 9
# At a fitted number, the residuals are orthogonal to the derivative, and no others stand in for it.
_ORTHOGONAL, _INDEPENDENT = 1e-7, 1e-7


def _triangles(
    template: Template, values: Floats, data: Dataset, shares: Floats, groups: int
) -> tuple[Floats, Floats]:
    """Those of a `Linearisation`, and the outputs."""
    grouping = Grouping(data.groups if groups > 1 else None, len(data), groups)
    outputs, slopes = template.jacobian(data.X, grouping.of_rows(values))
    table = np.column_stack([slopes, data.y - outputs]) * np.sqrt(shares)[:, None]
    return grouping.triangles(np.nan_to_num(table).clip(-1e300, 1e300)), outputs


def _like_sigma(sigma: Floats, outputs: Floats) -> Scatter:
    """A new row has no sigma, so it gets the even or relative noise that is most like the given."""
    sizes = {floor: np.hypot(outputs, floor) for floor in relative_floors(outputs)}
    sizes = {math.inf: np.ones(len(sigma))} | sizes
    floor = min(sizes, key=lambda each: round(float(np.log(sigma / sizes[each]).std()), 2))
    even = np.full(len(sigma), 1 / len(sigma))
    return Scatter(root_mean_square(sigma / sizes[floor], even), floor, math.inf)


def _scatter(objective: Objective, data: Dataset, outputs: Floats, rank: float) -> Scatter:
    """That of a row with the mean weight."""
    if data.sigma is not None:
        return _like_sigma(data.sigma, outputs)
    floor, rows = objective.noise.floor, len(objective.data)
    if rows - rank < 0.5:
        return Scatter(math.inf, math.inf, 1.0)
    errors = transformed(data.y, floor) - transformed(outputs, floor)
    deviation = root_mean_square(errors, data.weights / data.weights.sum())
    degrees = max(round(objective.effective_rows - rank), 1)
    return Scatter(deviation * math.sqrt(rows / (rows - rank)), floor, degrees)


def estimates_of(
    template: Template,
    names: Sequence[str],
    values: Floats,
    varies: Mask,
    objective: Objective,
    rows: slice | Sequence[int] = slice(None),
) -> Estimates:
    """The `rows` stand for all of the objective's."""
    data, shares = objective.data[rows], objective.shares[rows] / objective.shares[rows].sum()
    with np.errstate(all="ignore"):
        groups = len(values) if varies.any() else 1
        triangles, outputs = _triangles(template, values[:groups], data, shares, groups)
        linear = Linearisation(triangles, varies)
        (factors, in_ridge), (stiffer, _) = map(linear.factors, _RIDGES)
        rank = round(linear.rank(in_ridge))
        scatter = _scatter(objective, data, outputs, rank)
        if data.sigma is not None:
            variance_rows, noise = len(objective.data), root_mean_square(data.sigma, shares)
        else:
            variance_rows, noise = (
                len(objective.data) - rank,
                float(lengths(triangles[:, :, -1].ravel())),
            )
        are_determined = lengths(factors) <= _SAME_ERROR * lengths(stiffer)
        factors = factors * noise / np.sqrt(variance_rows * objective.evidence)
        are_determined &= lengths(factors) < 1e290
    factors = np.nan_to_num(factors).clip(-1e290, 1e290) * (scatter.deviation < math.inf)
    return Estimates(
        tuple(names),
        template.places,
        varies,
        values,
        np.broadcast_to(factors, (len(values), *factors.shape[1:])),
        np.broadcast_to(are_determined, values.shape),
        scatter,
    )


def _fitted_places(
    program: Program, objective: Objective, rows: slice | Sequence[int], is_refitted: bool
) -> Places:
    """Those of the constants that were fitted, and not snapped, chosen as a shift, or evolved.

    Unless the formula `is_refitted`, only its coefficients can be.
    """
    by_value: dict[tuple[float, int], list[int]] = {}
    for place, (name, value) in enumerate(program):
        if name == "constant":
            key = value, place * (simple_cost(value) is not None)
            by_value.setdefault(key, []).append(place)
    places, values = [*by_value.values()], [value for value, _ in by_value]
    are_sure = [is_refitted and not (is_short(_ROUND_DIGITS, v) or simple_cost(v)) for v in values]
    if len(program) > 1 and not all(are_sure):
        template = Template.of(program, objective.data.X.shape[1], places)
        data, shares = objective.data[rows], objective.shares[rows]
        table = _triangles(template, np.array([values]), data, shares / shares.sum(), 1)[0][0]
        is_exact = lengths(table[:, -1]) <= objective.exact_loss
        table = np.nan_to_num(table / lengths(table.T))
        # The slope and the intercept come first.
        for index in sorted(range(len(values)), key=lambda i: 0 < i < len(values) - 1):
            column, others = table[:, index], table[:, :-1][:, are_sure]
            rest = column - others @ np.linalg.lstsq(others, column)[0]
            is_at_least = abs(column @ table[:, -1]) < _ORTHOGONAL
            is_fitted = simple_cost(values[index]) is None if is_exact else is_at_least
            are_sure[index] |= bool(is_fitted and lengths(rest) > _INDEPENDENT)
        places = [own for own, is_sure in zip(places, are_sure, strict=True) if is_sure]
    return tuple(map(tuple, places))


def with_errors(record: Record, objective: Objective, most_rows: int, is_refitted: bool) -> Record:
    """A record from a search, with its estimates. A long table's come from a sample."""
    count, program = len(objective.data), record.program
    rows: slice | Sequence[int] = slice(None)
    if count > most_rows:
        rows = np.random.default_rng(0).integers(count, size=most_rows).tolist()
    with np.errstate(all="ignore"):
        places = _fitted_places(
            program, objective, rows if is_refitted else slice(None), is_refitted
        )
    template, names = Template.of(program, len(record.variables), places), record.variables
    values = np.array([[program[own[0]].operand for own in places]])
    known = template, parameter_names(len(places), names), values, np.zeros(len(places), np.bool_)
    estimates = estimates_of(*known, objective, rows)
    if count > most_rows and not estimates.are_determined.all():
        # The sample may lack the few rows that a constant rests on.
        estimates = estimates_of(*known, objective)
    return replace(record, estimates=estimates)
