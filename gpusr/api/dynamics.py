"""Run one whole fit of differential equations, for the estimator, the command line and batches.

Each equation gets an ordinary search on the series' slopes, which only proposes formulas. The
choice, the constants and their errors come from the trajectories, in `refine/dynamics`.
"""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpusr.api.by_output import fit_in_turn
from gpusr.api.dynamics_notes import doubts_about, noise_notes
from gpusr.api.dynamics_options import Initial, prepared
from gpusr.api.equation import Equation
from gpusr.api.fitting import Control, Outcome, one_blas_thread
from gpusr.api.options import Options
from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.data.series import Series
from gpusr.errors import InputError
from gpusr.evaluation.integrator import Integrator
from gpusr.expression.formula import Formula
from gpusr.io.streams import notify
from gpusr.model.dynamics import DynamicsModel
from gpusr.model.system_record import SystemRecord
from gpusr.refine.dynamics.choice import SystemChoice
from gpusr.refine.dynamics.equations import Equations
from gpusr.refine.dynamics.finishing import Finishing
from gpusr.refine.dynamics.shooting import Shooting
from gpusr.refine.dynamics.slopes import slopes_of, working_rows
from gpusr.refine.finishing.records import with_units

# Each stage ends by its share of a time limit.
_SEARCHED, _CLIMBED, _IDEALISED, _RANKED, _FINISHED = 0.35, 0.7, 0.8, 0.88, 0.96
# On the working rows, a system may take so many steps in all, or a template so many.
_MOST_STEPS, _MOST_TEMPLATE_STEPS, _LEAST_STEPS = 16_384, 262_144, 32


@dataclass(frozen=True)
class DynamicsOutcome:
    model: DynamicsModel
    series: Series
    notes: list[str]
    searches: dict[str, Outcome]
    backend: Backend
    interrupted: bool


@dataclass
class _Deadlines:
    started: float
    seconds: float
    is_requested: Callable[[], bool]
    was_stopped: bool = False

    def is_interrupted(self) -> bool:
        return self.was_stopped or self.is_requested()

    def is_past(self, share: float) -> Callable[[], bool]:
        end = self.started + share * self.seconds
        return lambda: self.is_interrupted() or time.monotonic() > end


def _proposals(
    parts: Mapping[str, Equation], deadlines: _Deadlines
) -> tuple[list[list[Formula]], dict[str, Outcome]]:
    control = Control(is_interrupted=deadlines.is_requested, only_proposes=True)
    searched = {name: part.options for name, part in parts.items() if part.has_search}
    limit = _SEARCHED * deadlines.seconds if deadlines.seconds < math.inf else None
    outcomes = fit_in_turn(searched, limit, lambda name, own: parts[name].search(own, control))
    found: dict[str, float] = {}
    for name, outcome in outcomes.items():
        found = parts[name].named_values(outcome) | found
        deadlines.started += outcome.compile_seconds
        deadlines.was_stopped |= outcome.interrupted
    return [part.proposals(outcomes.get(name), found) for name, part in parts.items()], outcomes


def _climb(
    choice: SystemChoice, finishing: Finishing, seed: int | None, deadlines: _Deadlines
) -> None:
    try:
        choice.climb(np.random.default_rng(seed), deadlines.is_past(_CLIMBED))
        is_late = deadlines.is_past(_IDEALISED)
        if choice.has_trees and choice.climbs and not is_late():
            leader = finishing.in_order([fits[0] for fits in choice.climbs])[0][0]
            if not finishing.is_exact(leader):
                choice.idealise(leader, is_late)
    except KeyboardInterrupt:
        if not choice.climbs:
            raise
        deadlines.was_stopped = True


def _with_units(record: SystemRecord, equations: Sequence[Equation]) -> SystemRecord:
    def converted(system: SystemRecord) -> SystemRecord:
        pairs = zip(system.outputs, (equation.spec.units for equation in equations), strict=True)
        return replace(system, outputs=tuple(with_units(r, u) if u else r for r, u in pairs))

    return converted(record).among([*map(converted, record.alternatives)])


def fit_dynamics(
    series: Series,
    options: Options,
    initial: Initial | None = None,
    is_interrupted: Callable[[], bool] = bool,
) -> DynamicsOutcome:
    """Fit a system. After Ctrl-C, the outcome has the best one at hand."""
    series, split = prepared(series, options, initial)
    backend = choose_backend(options.backend, options.n_jobs)
    backend.compile(Integrator.kernels(backend), 1)
    deadlines = _Deadlines(time.monotonic(), options.max_time or math.inf, is_interrupted)
    if options.verbose:
        sizes = f"{len(split)} state(s) to {len(series):,} rows in {len(series.firsts):,} run(s)"
        notify(f"Fitting {sizes} on {backend.name} ({backend.describe()})")
    with one_blas_thread(), np.errstate(all="ignore"):
        slopes = slopes_of(series)
        parts = {name: Equation(series, slopes, k, split[name]) for k, name in enumerate(split)}
        proposals, outcomes = _proposals(parts, deadlines)
        equations = Equations([part.structure for part in parts.values()])
        rows = working_rows(series, slopes.window)
        steps = (_MOST_STEPS if equations.trees else _MOST_TEMPLATE_STEPS) // len(rows)
        settings = backend, max(steps, _LEAST_STEPS), options.loss == "auto"
        working = whole = Shooting(rows, *settings)
        if len(rows) < len(series):
            whole = Shooting(series, *settings)
        choice = SystemChoice(equations, working, proposals)
        finishing = Finishing(equations, working, whole, options.loss, deadlines.is_past(_FINISHED))
        _climb(choice, finishing, next(iter(split.values())).random_state, deadlines)
        results = finishing.results(choice.climbs, deadlines.is_past(_RANKED))
    backend.release_memory()
    if not results:
        raise InputError(
            "no system was found that stays finite through the series: check the template, or give "
            "its parameters starts"
        )
    fit, model = results[0], DynamicsModel(_with_units(results[1], [*parts.values()]))
    for doubt in doubts_about(model, fit, choice.twin):
        warnings.warn(doubt, stacklevel=3)
    notes = noise_notes(model, fit)
    return DynamicsOutcome(model, series, notes, outcomes, backend, deadlines.is_interrupted())
