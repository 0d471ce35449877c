"""A `SystemRecord` holds several formulas: those of outputs, or of the derivatives of states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from gpusr.data.series import Names
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.formula import Mask
from gpusr.expression.program import Program, constant, joined, renumbered, variables_in
from gpusr.expression.reference import Floats
from gpusr.model.estimates import Estimates
from gpusr.model.record import Record
from gpusr.spec.likelihoods.base import Scatter


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`Dynamics` holds what a system of differential equations has besides its formulas."""

    names: Names
    run_labels: tuple[str, ...]
    spans: Floats
    """The first and the last time of each run, [runs, 2]."""
    starts: Floats
    """The fitted initial states, [runs, integrated states]."""
    start_factors: Floats
    """Their errors, [runs, integrated states, parameters + those states].

    The first columns are the parameters' sources of error, and the others are the run's own.
    """
    deviations: Floats
    """The noise's standard deviations at a state of 1: even, as in counts, and relative."""
    scales: Floats
    """The usual size of each integrated state."""
    is_disturbed: bool
    """Whether the states strayed from the equations between rows."""


@dataclass(frozen=True, eq=False)
class SystemRecord:
    outputs: tuple[Record, ...]
    """A record for each formula, whose `target` is its name."""
    rmse: float
    r2: float
    joint: Record | None = None
    """The parameters of all formulas with their covariance, if those were fitted together."""
    dynamics: Dynamics | None = None
    probability: float = 1.0
    alternatives: tuple["SystemRecord", ...] = ()

    def among(self, alternatives: Sequence["SystemRecord"]) -> "SystemRecord":
        return replace(self, alternatives=tuple(replace(a, alternatives=()) for a in alternatives))


def of_outputs(outputs: Sequence[Record], joint: Record | None = None) -> SystemRecord:
    """Return the record of several outputs, whose R² is the mean of theirs."""
    rmse = math.hypot(*(output.rmse for output in outputs)) / math.sqrt(len(outputs))
    r2 = sum(output.r2 for output in outputs) / len(outputs)
    probability = math.prod(output.probability for output in outputs)
    return SystemRecord(tuple(outputs), rmse, r2, joint, None, probability)


def joint_record(
    names: Sequence[str], values: Floats, factor: Floats, are_determined: Mask, freedom: float
) -> Record:
    """Return a record of parameters alone, whose formula is their sum, for tables and `derive`."""
    program = joined([(constant(value),) for value in values.tolist() or [0]], "add")
    places = tuple((max(2 * index - 1, 0),) for index in range(len(names)))
    arrays = np.zeros(len(names), np.bool_), values[None], factor[None], are_determined[None]
    estimates = Estimates(tuple(names), places, *arrays, Scatter(0.0, np.inf, freedom))
    return Record(cast(UserProgram, program), (" ",), False, 0.0, 0.0, estimates=estimates)


def with_part_of(joint: Record, estimates: Estimates) -> Estimates:
    """Return one formula's estimates, with the values and the covariance of the joint fit."""
    whole = joint.estimates
    assert whole
    own = [whole.names.index(name) for name in estimates.names]
    factor = np.linalg.qr(whole.factors[0, own].T).R.T if own else np.empty((0, 0))
    values, known = whole.values[:, own], whole.are_determined[:, own]
    return replace(estimates, values=values, factors=factor[None], are_determined=known)


def stacked(records: Sequence[Record], programs: Sequence[Program]) -> tuple[Record, list[Program]]:
    """Return one record with the symbols of all, and the records' programs over those."""
    first, names, tables, renamed = records[0], list[str](), [], []
    if any(record.encoding.effects != first.encoding.effects for record in records):
        raise InputError("each output has its own effects for the labels: export each of outputs")
    columns = len(first.variables)
    for record, program in zip(records, programs, strict=True):
        places = {i: i + len(names) * (i >= columns) for i in variables_in(program)}
        renamed.append(renumbered(program, places))
        if record.estimates and record.estimates.varies.any():
            names += [f"{name} of {record.target}" for name in record.estimates.names]
            tables.append(record.estimates.values)
    varies = np.ones(len(names), np.bool_)
    values = np.hstack(tables or [np.empty((1, 0))])
    estimates = Estimates.without_errors((), tuple(names), values, varies)
    whole = cast(UserProgram, joined(renamed, "add"))
    return replace(first, program=whole, estimates=estimates), renamed
