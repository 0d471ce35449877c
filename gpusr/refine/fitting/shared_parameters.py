"""This module fits the parameters of several outputs together, each output under its own noise."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates, parameter_names
from gpusr.model.record import Record
from gpusr.model.system_record import joint_record, with_part_of
from gpusr.refine.fitting.covariance import covariance_factor

_ROUNDS, _TOLERANCE, _LEAST_ERROR = 4, 1e-14, 1e-13


def _estimates(record: Record) -> Estimates:
    assert record.estimates
    return record.estimates


def with_distinct_names(
    records: Sequence[Record], named: Sequence[Collection[str]]
) -> list[Record]:
    """Number the constants that the searches found across all records. `named` has the others."""
    taken = {*records[0].variables, *(name for names in named for name in names)}
    spare = iter(parameter_names(sum(record.fitted_numbers for record in records), taken))
    renamed = []
    for record, own in zip(records, named, strict=True):
        names = tuple(name if name in own else next(spare) for name in _estimates(record).names)
        renamed.append(replace(record, estimates=replace(_estimates(record), names=names)))
    return renamed


def side_by_side(records: Sequence[Record]) -> Record:
    """Return the joint record of outputs that share no parameter, and so have no covariance."""
    from scipy.linalg import block_diag

    parts = [*map(_estimates, records)]
    values = np.concatenate([part.values[0] for part in parts])
    are_determined = np.concatenate([part.are_determined[0] for part in parts])
    factor = block_diag(*(part.factors[0] for part in parts))
    freedom = min(part.scatter.degrees_of_freedom for part in parts)
    names = [name for part in parts for name in part.names]
    return joint_record(names, values, factor, are_determined, freedom)


class _Output(NamedTuple):
    record: Record
    rows: Dataset
    indices: list[int]
    """The places of the output's parameters among all."""

    def linearised(self, values: Floats) -> tuple[Floats, Floats]:
        outputs, own = self.record.template.jacobian(self.rows.X, values[self.indices])
        slopes = np.zeros((len(own), len(values)))
        slopes[:, self.indices] = own
        return outputs, slopes

    def noise(self, values: Floats, freedom: float) -> tuple[float, Floats]:
        """Return the level of the scatter around these values, and each row's deviation."""
        rows, estimates = self.rows, _estimates(self.record)
        if rows.sigma is not None:
            return estimates.scatter.deviation, rows.sigma / np.sqrt(rows.weights)
        outputs = self.linearised(values)[0]
        unit = replace(estimates, scatter=estimates.scatter._replace(deviation=1.0))
        shape = unit.deviation_at(outputs) / np.sqrt(rows.weights / rows.weights.mean())
        least = _LEAST_ERROR * (np.abs(rows.y / shape).max() or 1)
        level = max(float(np.linalg.norm((rows.y - outputs) / shape)) / freedom**0.5, least)
        return level, level * shape


def fitted_together(
    records: Sequence[Record],
    kept: Sequence[Dataset],
    ranges: Mapping[str, tuple[float | None, float | None]],
) -> tuple[list[Record], Record]:
    """Refit the records on their `kept` rows, with one value for each name, from each one's own."""
    from scipy.optimize import least_squares

    own = [dict(zip(e.names, e.values[0].tolist(), strict=True)) for e in map(_estimates, records)]
    merged = {name: value for values in own for name, value in values.items()}
    names = [*merged]
    outputs = [
        _Output(record, rows, [*map(names.index, values)])
        for record, rows, values in zip(records, kept, own, strict=True)
    ]
    ends = np.array([ranges.get(name, (None, None)) for name in names], np.float64)
    bounds = np.where(np.isnan(ends), [-np.inf, np.inf], ends).T
    # A shared parameter takes an equal part of a degree of freedom from each of its outputs.
    uses = Counter(name for values in own for name in values)
    freedoms = [len(rows) - sum(1 / uses[n] for n in v) for rows, v in zip(kept, own, strict=True)]
    for record in (r for r, freedom in zip(records, freedoms, strict=True) if freedom <= 0):
        raise InputError(f"the output {record.target!r} has too few rows to show its noise")

    def solved(values: Floats) -> tuple[float, Floats, Floats, list[float]]:
        for _ in range(_ROUNDS):
            noises = [
                each.noise(values, left) for each, left in zip(outputs, freedoms, strict=True)
            ]
            deviations = np.concatenate([deviation for _, deviation in noises])

            def residuals(at: Floats, deviations: Floats = deviations) -> Floats:
                return (
                    np.concatenate([e.linearised(at)[0] - e.rows.y for e in outputs]) / deviations
                )

            def slopes(at: Floats, deviations: Floats = deviations) -> Floats:
                return np.vstack([e.linearised(at)[1] for e in outputs]) / deviations[:, None]

            if not np.isfinite(residuals(values)).all():
                return np.inf, values, np.zeros((1, len(values))), [np.inf] * len(outputs)
            settings = dict.fromkeys(("ftol", "xtol", "gtol"), _TOLERANCE)
            result = least_squares(residuals, values, slopes, bounds, x_scale="jac", **settings)
            values = result.x
        return result.cost + np.log(deviations).sum(), values, result.jac, [n[0] for n in noises]

    starts = dict.fromkeys(tuple((merged | values).values()) for values in own)
    with np.errstate(all="ignore"):
        _, values, slopes, levels = min((solved(np.array(s)) for s in starts), key=lambda f: f[0])
    joint = joint_record(names, values, *covariance_factor(slopes), max(sum(freedoms), 1))
    refitted = []
    for (record, _, indices), level in zip(outputs, levels, strict=True):
        estimates = with_part_of(joint, _estimates(record))
        estimates = replace(estimates, scatter=estimates.scatter._replace(deviation=level))
        program = cast(UserProgram, record.template.filled(values[indices]))
        alone = record.among([], None)
        refitted.append(replace(alone, program=program, estimates=estimates, probability=1.0))
    return refitted, joint
