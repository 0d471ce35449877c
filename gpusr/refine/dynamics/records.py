"""This module makes a model's record of a fitted system, with the errors of its numbers."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.data.series import Series
from gpusr.data.variables import UserProgram
from gpusr.expression.algebra import attempt
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.program import Node, substituted
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.model.estimates import lengths, parameter_names
from gpusr.model.record import ALL_DIGITS, Record
from gpusr.model.simulation import Interpolation, simulated
from gpusr.model.system_record import Dynamics, SystemRecord, joint_record, with_part_of
from gpusr.refine.dynamics.equations import Equations
from gpusr.refine.dynamics.noise import DISTURBANCE, EVEN, Noise, NoiseFitter
from gpusr.refine.dynamics.shooting import Fit
from gpusr.refine.dynamics.system import System
from gpusr.refine.verification import MIN_DIGITS

_SIMULATION_TOLERANCE = 1e-7
# A simulation has blown up once a state is this many times as large as any estimate of it.
_BLOWN_UP = 1e3
_MOST_DIGITS, _LOOSENESS = 6, 100


def _start_factors(fit: Fit, factor: Floats) -> Floats:
    """Return the initial states' errors: those from the parameters, and then their own."""
    linear, series = fit.linear, fit.noise.series
    whitening, firsts, count = linear.whitening, series.firsts, linear.states.shape[1]
    variances = whitening.noise.variances[firsts][:, :, None]
    carried = np.zeros(whitening.transitions.shape)
    carried[firsts] = whitening.transitions[firsts] * variances.transpose(0, 2, 1)
    columns = np.hstack([linear.whitened[:, 1:] @ factor, whitening.whitened(carried)])
    moves = whitening.multipliers(columns)[0][firsts] * variances
    sizes, directions = np.linalg.eigh(variances * np.eye(count) + moves[:, :, -count:])
    return np.dstack([moves[:, :, :-count], directions * np.sqrt(sizes.clip(0))[:, None]])


def _signs(system: System) -> Floats:
    """Return -1 for each parameter that is negative wherever it occurs, and otherwise 1."""
    signs = np.full(len(system.values), -1.0)
    for indices, own in zip(*system.layout[1:], strict=True):
        np.maximum.at(signs, indices, own)
    return signs


def _output(
    formula: Formula, names: list[str], flips: Floats, joint: Record, series: Series
) -> Record:
    """Return one equation's record. Its parameters have these names and signs in the joint."""
    columns, own = len(series.names.variables), [*dict.fromkeys(names)]

    def meaning(index: int) -> tuple[Node, ...]:
        if (parameter := index - formula.template.columns) < 0:
            return (Node("variable", index),)
        node = Node("variable", columns + own.index(names[parameter]))
        return (node,) if flips[parameter] > 0 else (node, Node("neg"))

    assert joint.estimates
    template = Template(substituted(formula.template.program, meaning), columns)
    varies = np.zeros(len(own), np.bool_)
    part = replace(joint.estimates, names=(*own,), places=template.places, varies=varies)
    estimates = with_part_of(joint, part)
    values, errors = estimates.values[0], estimates.errors[0]
    with np.errstate(all="ignore"):
        precision = np.nan_to_num(np.abs(values / errors), posinf=10.0**ALL_DIGITS).max(initial=1)
    digits = min(max(math.ceil(math.log10(precision)) + 1, MIN_DIGITS), _MOST_DIGITS)
    program = cast(UserProgram, template.filled(values))
    is_named = not all(name == f"x{place}" for place, name in enumerate(series.names.states))
    return Record(program, series.names.variables, is_named, 0.0, 0.0, digits, estimates=estimates)


def _simulations(outputs: list[Record], fit: Fit) -> Floats:
    series, programs = fit.noise.series, [output.program for output in outputs]
    runs = []
    for rows in series.run_rows:
        times, start = series.times[rows], fit.linear.states[rows.start]
        inputs = Interpolation(times, series.inputs[rows, : len(series.names.inputs)])
        settings = fit.noise.scales, _SIMULATION_TOLERANCE
        runs.append(simulated(programs, series.names, start, times, inputs, *settings))
    return np.vstack(runs)


def _without_guesses(fit: Fit) -> tuple[Fit, Floats, Mask]:
    """Return the fit with its unknown states left freer, its F, and which parameters it determines.

    The last estimate of an unknown state steadies the fit, but is no evidence. An error that grows
    as that estimate counts for less rests on it alone.
    """
    noise, linear = fit.noise, fit.linear
    factor, are_determined = linear.covariance
    looser = Noise(noise.series, noise.states, noise.sizes, noise.gross, _LOOSENESS)
    if noise.series.is_observed.all() or not (freer := attempt(linear.under, looser)):
        return fit, factor, are_determined
    wider, are_seen = freer.covariance
    are_steady = lengths(wider) < _LOOSENESS**0.25 * lengths(factor)
    return replace(fit, linear=freer), wider, are_determined & are_seen & are_steady


def _factor_under(fit: Fit, factor: Floats, noise: Noise) -> Floats:
    """Return the factor of the parameters' covariance if the noise is not the one they assumed.

    That noise counts only at a size that would leave no more than the fit's own residuals.
    """
    linear, probes = fit.linear, NoiseFitter(noise.series).probes
    basis = linear.whitened[:, 1:] @ factor
    columns = np.hstack([basis @ factor.T, probes - basis @ (basis.T @ probes)])
    variances = (noise.errors + fit.noise.gross) * noise.series.is_measured, noise.disturbances
    pairs = zip(linear.whitening.multipliers(columns), variances, strict=True)
    sources = np.vstack([part * np.sqrt(variance)[:, :, None] for part, variance in pairs])
    errors, residuals = np.hsplit(sources.reshape(-1, columns.shape[1]), [len(factor)])
    share = min(math.sqrt(linear.chi2) / np.linalg.norm(residuals), 1)
    return np.asarray(share * np.linalg.qr(errors).R.T)


def system_record(fit: Fit, equations: Equations, noise: Noise) -> SystemRecord | None:
    """Return the record, or None if a simulation from the fitted start does not last its run.

    The errors are those under the given noise, which may have disturbances that the fit's lacks.
    """
    series, system, linear = fit.noise.series, equations.tidied(fit.system), fit.linear
    order = [fit.system.layout.keys.index(key) for key in system.layout.keys]
    given = [key for key in system.layout.keys if isinstance(key, str)]
    spare = iter(parameter_names(len(order) - len(given), [*series.names.variables, *given]))
    names = [key if isinstance(key, str) else next(spare) for key in system.layout.keys]
    is_assumed = noise is fit.noise
    fit, factor, are_determined = _without_guesses(fit)
    factor = factor if is_assumed or not factor.size else _factor_under(fit, factor, noise)
    measured, count = series.is_measured & (fit.noise.gross == 0), len(system.formulas)
    freedom = max(measured.sum() - len(order) - (~series.is_exact[series.firsts]).sum(), 1)
    signs = _signs(system)
    table = signs * system.values, signs[:, None] * factor[order], are_determined[order]
    joint = joint_record(names, *table, float(freedom))
    outputs = [
        _output(formula, [names[i] for i in indices], own * signs[indices], joint, series)
        for formula, indices, own in zip(system.formulas, *system.layout[1:], strict=True)
    ]
    states = _simulations(outputs, fit)
    if not (
        np.abs(states) <= _BLOWN_UP * np.abs(linear.states).max(axis=0) + fit.noise.scales
    ).all():
        return None
    values = np.ma.masked_array(series.values, ~measured)[:, :count]
    errors = np.square(values - states[:, :count]).mean(axis=0).filled(0)
    variances = values.var(axis=0).filled(0)
    scores = 1 - errors / np.where(variances, variances, np.inf)
    ranges = np.hstack([linear.states, series.inputs])
    for place, (output, name) in enumerate(zip(outputs, series.names.derivatives, strict=True)):
        used = ((output.variables[i], ranges[:, i]) for i in output.used_columns)
        spans = tuple((key, float(column.min()), float(column.max())) for key, column in used)
        rmse, r2 = math.sqrt(errors[place]), float(scores[place])
        outputs[place] = replace(output, target=name, ranges=spans, rmse=rmse, r2=r2)
    lasts = [rows.stop - 1 for rows in series.run_rows]
    dynamics = Dynamics(
        series.names,
        series.run_labels,
        np.column_stack([series.times[series.firsts], series.times[lasts]]),
        linear.states[series.firsts],
        _start_factors(fit, factor),
        np.sqrt([fit.noise.parts[EVEN, 0], *fit.noise.sizes[EVEN + 1 : DISTURBANCE]])[:, :count],
        fit.noise.scales,
        bool(noise.disturbances.any()),
    )
    rmse = math.sqrt(errors.sum() / measured.any(axis=0).sum())
    r2 = 1 - errors.sum() / (variances.sum() or np.inf)
    return SystemRecord(tuple(outputs), rmse, float(r2), joint, dynamics)
