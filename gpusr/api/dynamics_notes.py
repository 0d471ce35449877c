"""Describe what a fit of differential equations assumed, and list the doubts about it."""

from itertools import compress

import numpy as np

from gpusr.model.dynamics import DynamicsModel
from gpusr.refine.dynamics.shooting import Fit
from gpusr.refine.dynamics.system import System

# A simulation below this R² does not follow the measurements.
_POOR_R2 = 0.5
_LISTED, _NOTABLE_SHARE = 8, 0.1


def noise_notes(model: DynamicsModel, fit: Fit) -> list[str]:
    dynamics, noise = model._dynamics, fit.noise
    parts = []
    for place, name in enumerate(model.states):
        even, counted, relative = dynamics.deviations[:, place]
        texts = f"{even:.2g}", f"{counted:.2g}*sqrt({name})", f"{100 * relative:.2g}%"
        shares = (noise.parts[:, :, place] / noise.errors[:, place]).mean(axis=1)
        shown = compress(texts, shares > _NOTABLE_SHARE)
        is_exact = (noise.errors[:, place] < 2 * noise.floors[place]).all()
        if noise.series.is_measured[:, place].any():
            parts.append(f"{'none' if is_exact else ' and '.join(shown)} in {name}")
    notes = [f"noise of the measurements: {', '.join(parts)}"]
    if len(cells := np.argwhere(noise.gross)):
        times, names = noise.series.times, noise.series.names.integrated
        places = [f"{names[state]} at {times[row]:.6g}" for row, state in cells[:_LISTED]]
        listed = ", ".join([*places, "..."] if len(cells) > _LISTED else places)
        notes.append(f"{len(cells):,} gross error(s) set aside: {listed}")
    if dynamics.is_disturbed:
        notes.append(
            "the states stray from the equations between rows, so something acts on them that the "
            "equations lack. The constants' errors allow for that"
        )
    if clock := dynamics.names.clock:
        notes.append(f"the time is in {clock}")
    return notes


def doubts_about(model: DynamicsModel, fit: Fit, twin: System | None) -> list[str]:
    doubts = model.parameters._doubts()
    if twin and not doubts:
        values = (f"{k} = {v:.4g}" for k, v in zip(twin.layout.keys, twin.values, strict=True))
        doubts.append(f"about {', '.join(values)} fit as well: give starts or ranges to choose")
    if not fit.has_converged:
        doubts.append("the fit has not converged, so its constants and their errors may be far off")
    at_ends = (fit.system.values == fit.system.ranges).any(axis=0)
    if held := [str(fit.system.layout.keys[index]) for index in np.flatnonzero(at_ends)]:
        doubts.append(
            f"at an end of its range, where a standard error is only a guide: {', '.join(held)}"
        )
    if model.r2 < _POOR_R2 and model._dynamics.is_disturbed:
        doubts.append(
            f"no law was found: a simulation has R² = {model.r2:.2g}, and most of what the states "
            "do is put down to chance"
        )
    return doubts
