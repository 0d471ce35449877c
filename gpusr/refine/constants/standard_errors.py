"""The covariance of a formula's constants, under the noise that its fit assumed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.expression.template import Places, Template
from gpusr.model.estimates import Estimates, Scatter, lengths, parameter_names
from gpusr.model.record import Record
from gpusr.refine.constants.linearisation import Grouping, Linearisation, Mask, triangle
from gpusr.refine.constants.scatter import averaged, like_sigma, noise_sizes, of_residuals
from gpusr.spec.noise import Loss
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

Rows = slice | NDArray[np.intp]

# A parameter is not determined if its error differs between these ridges. That takes derivatives
# that the others match to nine digits.
_RIDGES, _SAME_ERROR = (1e-11, 1e-10), 1.01
# A fitted number has more digits, but for a coincidence.
_ROUND_DIGITS = 9
# At a fitted number, the residuals are orthogonal to the derivative, and no others stand in for it.
_ORTHOGONAL, _INDEPENDENT = 1e-7, 1e-7
_FEW_ROWS, _LARGEST = 512, 1e290


def _table(template: Template, values: Floats, data: Dataset) -> tuple[Floats, Floats]:
    """The outputs, and their derivatives with the residuals as a last column."""
    outputs, slopes = template.jacobian(data.X, values)
    return outputs, np.nan_to_num(np.column_stack([slopes, data.y - outputs])).clip(-1e300, 1e300)


def _is_open(objective: Objective, loss: Loss, scatter: Scatter) -> bool:
    """Whether the kind of noise was chosen, from so few rows that the choice may be wrong."""
    is_chosen = loss.may_be_even and loss.may_be_relative and objective.data.sigma is None
    return is_chosen and 0 < scatter.deviation < math.inf and len(objective.data) <= _FEW_ROWS


def estimates_of(
    template: Template,
    names: Sequence[str],
    values: Floats,
    varies: Mask,
    objective: Objective,
    loss: Loss,
    rows: Rows = slice(None),
) -> Estimates:
    """The `rows` stand for all of the objective's."""
    data, count, groups = (
        objective.data[rows],
        len(objective.data),
        len(values) if varies.any() else 1,
    )
    grouping = Grouping(data.groups if groups > 1 else None, len(data), groups)
    outputs, table = _table(template, grouping.of_rows(values), data)

    def linearised(weights: Floats) -> Linearisation:
        return Linearisation(grouping.triangles(table * np.sqrt(weights)[:, None]), varies)

    with np.errstate(all="ignore"):
        shares, sigma = objective.shares[rows] / objective.shares[rows].sum(), data.sigma
        linear = linearised(shares)
        (factors, in_ridge), (stiffer, _) = map(linear.factors, _RIDGES)
        rank, are_determined = (
            round(linear.rank(in_ridge)),
            lengths(factors) <= _SAME_ERROR * lengths(stiffer),
        )
        own = (
            of_residuals(objective, data, outputs, rank)
            if sigma is None
            else like_sigma(sigma, outputs)
        )
        scatter = own
        misfit = lengths(linear.triangles[:, :, -1].ravel())
        if (
            _is_open(objective, loss, own)
            and misfit > objective.exact_loss
            and are_determined.all()
        ):
            scatter = averaged(
                own, objective, outputs, rank, lambda w: linearised(w).volumes(_RIDGES[0])
            )
        if sigma is None:
            noise = misfit / np.sqrt(count - rank)
        else:
            noise = np.divide(root_mean_square(sigma, shares), math.sqrt(count))
        if scatter is not own and groups == 1:
            # The sandwich covariance, since the fit's weights are not those of this scatter.
            deviations = scatter.deviation * noise_sizes(outputs, scatter.floor)
            pulls = shares * deviations * np.sqrt(data.weights.mean() / data.weights)
            factors, noise = factors @ triangle(table[:, :-1] * pulls[:, None] @ factors[0]).T, 1.0
        # Plain least squares has the textbook's errors, in which every row counts in full.
        factors = factors * noise / math.sqrt(1 if loss.is_fixed else objective.evidence)
        are_determined &= lengths(factors) < _LARGEST
    if loss.is_fixed and data.sigma is None:
        scatter = scatter._replace(degrees_of_freedom=max(count - rank, 1))
    factors = np.nan_to_num(factors).clip(-_LARGEST, _LARGEST) * (scatter.deviation < math.inf)
    return Estimates(
        tuple(names),
        template.places,
        varies,
        values,
        np.broadcast_to(factors, (len(values), *factors.shape[1:])),
        np.broadcast_to(are_determined, values.shape),
        scatter,
    )


def _fitted_places(program: Program, objective: Objective, rows: Rows, is_refitted: bool) -> Places:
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
        table = triangle(
            _table(template, np.array(values), data)[1] * np.sqrt(shares / shares.sum())[:, None]
        )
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


def with_errors(record: Record, objective: Objective, spec: SearchSpec, most_rows: int) -> Record:
    """A record from a search, with its estimates. A long table's come from a sample."""
    count, program, is_refitted = len(objective.data), record.program, not spec.tuning.is_plain
    rows: Rows = slice(None)
    if count > most_rows:
        rows = np.random.default_rng(0).integers(count, size=most_rows)
    with np.errstate(all="ignore"):
        places = _fitted_places(
            program, objective, rows if is_refitted else slice(None), is_refitted
        )
    template, names = Template.of(program, len(record.variables), places), record.variables
    values = np.array([[program[own[0]].operand for own in places]])
    known = template, parameter_names(len(places), names), values, np.zeros(len(places), np.bool_)
    estimates = estimates_of(*known, objective, spec.loss, rows)
    if count > most_rows and not estimates.are_determined.all():
        # The sample may lack the few rows that a constant rests on.
        estimates = estimates_of(*known, objective, spec.loss)
    return replace(record, estimates=estimates)
