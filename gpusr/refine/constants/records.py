"""A solution as a model's record, and the doubts about it that its user should hear."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import UserProgram
from gpusr.expression.reference import evaluate
from gpusr.model.record import Record
from gpusr.refine.constants.linearisation import Mask
from gpusr.refine.constants.solver import Solution, Solver
from gpusr.refine.constants.standard_errors import estimates_of
from gpusr.refine.residuals import share_under_correlation, share_under_weights
from gpusr.refine.thresholds import thresholds_in
from gpusr.refine.verification import Verifier
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_LISTED = 6


def with_group_values(solution: Solution, rows: Dataset) -> tuple[UserProgram, Dataset]:
    """Its program, and rows that also hold their groups' constants."""
    if solution.varies.any():
        rows = replace(rows, X=np.hstack([rows.X, solution.values[rows.groups]]))
    program = solution.template.filled(solution.values[0], solution.varies.tolist())
    return cast(UserProgram, program), rows


def _with_values(solution: Solution, objective: Objective) -> tuple[UserProgram, Objective]:
    program, rows = with_group_values(solution, objective.all_rows)
    is_same = rows is objective.all_rows
    return program, objective if is_same else Objective(rows, objective.noise, objective.evidence)


def with_evidence(solution: Solution, objective: Objective) -> Objective:
    """With what a row counts for, given uneven weights and the solution's residuals."""
    program, wider = _with_values(solution, objective)
    scored = Verifier(wider).score(program)
    if not scored or scored.loss <= objective.exact_loss:
        return objective
    shares = (
        each(wider, {program: 0.0}) for each in (share_under_correlation, share_under_weights)
    )
    return Objective(objective.all_rows, objective.noise, min(shares))


def rough_record(solution: Solution, solver: Solver, shown: UserProgram) -> Record:
    """As a sign of progress. It shows one group's formula, with the errors of all."""
    rows = solver.rows
    return Record(shown, rows.variables, False, *rows.errors_of(solver.outputs(solution)))


def record_of(
    solution: Solution, names: Sequence[str], objective: Objective, spec: SearchSpec
) -> Record:
    program, wider = _with_values(solution, objective)
    verifier = Verifier(wider)
    with np.errstate(all="ignore"):
        loss = wider.loss(evaluate(program, wider.data.X))
    record = verifier.record(program, loss, spec.constraints.surcharge(program))
    known = solution.template, names, solution.values, solution.varies
    estimates = estimates_of(*known, objective, spec.loss)
    return replace(verifier.with_display_digits(record), estimates=estimates)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)


def doubts(solution: Solution, record: Record, data: Dataset) -> list[str]:
    assert record.estimates
    estimates, values, found = record.estimates, solution.values, []
    labels = data.encoding.group_labels if data.encoding else ()

    def named(marks: Mask) -> str:
        pairs = ((estimates.names[i], estimates.varies[i], g) for i, g in np.argwhere(marks.T))
        return _listed([*dict.fromkeys(f"{n}[{labels[g]}]" if own else n for n, own, g in pairs)])

    is_threshold = np.isin(range(values.shape[1]), thresholds_in(solution.template))
    if not solution.has_converged:
        found.append("the fit has not converged, so its constants and their errors may be far off")
    if estimates.scatter.deviation == np.inf:
        found.append("there are no more rows than constants, so their errors are not determined")
    elif free := named(~estimates.are_determined & ~is_threshold):
        found.append(f"the data do not determine {free}: other values fit as well")
    low, high = (-np.inf, np.inf) if solution.ranges is None else solution.ranges.T
    if held := named((values == low) | (values == high)):
        found.append(f"at an end of its range, where a standard error is only a guide: {held}")
    return found
