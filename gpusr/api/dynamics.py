"""Run one whole fit of differential equations, for the estimator, the command line and batches.

Each equation gets an ordinary search on the series' slopes, which only proposes formulas. The
choice, the constants and their errors come from the trajectories, in `refine/dynamics`.
"""

import math
import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpusr.api.by_output import fit_in_turn, is_searched, named_parts, options_by_output
from gpusr.api.dynamics_notes import doubts_about, noise_notes
from gpusr.api.fitting import Control, Outcome, fit, one_blas_thread
from gpusr.api.knowledge import has_units, with_knowledge
from gpusr.api.options import Options, operators_of
from gpusr.api.resolving import known_form, spec_of
from gpusr.api.support import check_support
from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.data.arrays import checked_seed
from gpusr.data.dataset import Dataset
from gpusr.data.series import Series, with_initial, with_variables
from gpusr.errors import InputError
from gpusr.evaluation.integrator import Integrator
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.parsing import names_in, parse, variables_named_in
from gpusr.expression.printing import quote_name
from gpusr.expression.program import constant
from gpusr.expression.syntax import QUOTED_NAME
from gpusr.expression.template import Template
from gpusr.model.dynamics import DynamicsModel
from gpusr.model.system_record import SystemRecord
from gpusr.refine.dynamics.choice import SystemChoice
from gpusr.refine.dynamics.equations import Equations
from gpusr.refine.dynamics.finishing import Finishing
from gpusr.refine.dynamics.shooting import Shooting
from gpusr.refine.dynamics.slopes import Slopes, slopes_of, working_rows
from gpusr.refine.finishing.records import with_units
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.free import FreeStructure
from gpusr.refine.structures.template import TemplateStructure
from gpusr.spec.search_spec import SearchSpec

Initial = Mapping[str, float | Sequence[float]]

# The searches on the slopes, and then the choice, end by these shares of a time limit.
_SEARCHED_BY, _CHOSEN_BY, _IDEALISED_BY, _RANKED_BY, _FINISHED_BY = 0.35, 0.7, 0.8, 0.88, 0.96
# On the working rows, a system may take so many steps in all, or a template so many.
_MOST_STEPS, _MOST_TEMPLATE_STEPS, _LEAST_STEPS = 16_384, 262_144, 64
_PRIMED = re.compile(rf"{QUOTED_NAME.pattern}('?)|([^\W\d]\w*)'")
_LEFT_SIDE = re.compile(r"d2?(\w+)\s*/\s*d\w+|(.+?)'*")


@dataclass(frozen=True)
class DynamicsOutcome:
    model: DynamicsModel
    series: Series
    notes: list[str]
    searches: dict[str, Outcome]
    backend: Backend
    interrupted: bool


def _in_plain_names(text: str, states: Sequence[str]) -> str:
    """Write each left side as its state alone, and put each rate such as x' in backticks."""

    def quoted(match: re.Match[str]) -> str:
        return quote_name(f"{match[3]}'") if match[3] else f"`{match[1]}{match[2]}`"

    parts = []
    for name, formula in named_parts(text):
        side = _LEFT_SIDE.fullmatch(name) if name and name not in states else None
        name = (side[1] or side[2]) if side else name
        parts.append((f"{quote_name(name)} = " if name else "") + _PRIMED.sub(quoted, formula))
    return "; ".join(parts)


def prepared(
    series: Series, options: Options, initial: Initial | None
) -> tuple[Series, dict[str, Options]]:
    """Return the series with the template's states, and the options for each state's equation."""
    check_support(options, ["dynamics"])
    names = series.names
    template = options.template and _in_plain_names(options.template, names.states)
    guesses = [_in_plain_names(text, names.states) for text in options.guesses or ()]
    parts = [*named_parts(template)]
    states = [*dict.fromkeys([*(name for name, _ in parts if name), *names.states])]
    # The states of a template that has all of them keep the order of the table.
    states = [*names.states] if len(states) == len(names.states) else states
    formulas = [formula for text in (template, *guesses) for _, formula in named_parts(text)]
    is_free = names.time not in (*states, *names.inputs, *(options.parameters or ()))
    series = with_variables(series, states, is_free and names.time in names_in(formulas))
    series = with_initial(series, initial or {})
    units = dict(options.units or {})
    if has_units(options):
        if not (per := units.get(names.time, names.clock and names.clock.unit)):
            raise InputError(f"units: give the unit of the time too, as {names.time!r}")
        units = (
            units if series.names.uses_time else {k: u for k, u in units.items() if k != names.time}
        )
        rates = {f"{name}'": f"({units.get(name, 1)})/({per})" for name in states}
        units |= rates if names.order > 1 else {}
    options = replace(options, template=template, guesses=guesses, units=units or None)
    split = options_by_output(
        replace(options, random_state=checked_seed(options.random_state)), states
    )
    for name in states if has_units(options) else ():
        split[name].target_unit = f"({units.get(name, 1)})/({per})**{names.order}"
    return series, split


class _Equation:
    """An `_Equation` holds a state's table of slopes, and makes formulas of what a search finds."""

    def __init__(self, series: Series, slopes: Slopes, state: int, options: Options) -> None:
        import pandas as pd

        self.options, self._variables = options, series.names.variables
        targets, errors = slopes.targets[:, state], slopes.errors[:, state]
        known = np.isfinite(targets)
        frame, name = (
            pd.DataFrame(slopes.X, columns=self._variables),
            series.names.derivatives[state],
        )
        weights = np.square(errors[known].min(initial=np.inf) / errors[known])
        self.table = frame[known], pd.Series(targets[known], name=name), weights
        self._rate = 1 / series.lengths.sum() * len(series.firsts)
        self._form = known_form(options)
        self.names = self._form.parameter_names(self._variables) if self._form else ()
        uses_variable = self._form is None or self._form.columns_among(self._variables)
        self.has_search = known.any() and bool(
            is_searched(options) or (self.names and uses_variable)
        )
        if self._form:
            self._form.check_spelling(self._variables, None)
        rows = Dataset.read(frame, np.nan_to_num(targets))
        scaling = "auto" if self._form else "none"
        plain = replace(options, feature_scaling=scaling, verbose=0, loss="auto")
        self.spec: SearchSpec = (
            with_knowledge(spec_of(plain), plain, rows)
            if is_searched(options) or self.names and uses_variable
            else spec_of(plain)
        )
        kind = TemplateStructure if self._form else FreeStructure
        self.structure: Structure | None = kind(rows, self.spec) if is_searched(options) else None

    def _as_template(self, values: Mapping[str, float]) -> Formula:
        assert self._form
        symbols, columns = [*self._variables, *self.names], len(self._variables)
        program = parse(self._form.text, symbols, operators=operators_of(self.options))
        ranges = np.reshape([*map(self._form.range_of, self.names)], (-1, 2))
        numbers = np.array([[values[name] for name in self.names]]).clip(*ranges.T)
        varies = np.zeros(len(self.names), np.bool_)
        return Formula(Template(program, columns), numbers, varies, (), self.names, ranges)

    def first_values(self, outcome: Outcome | None) -> dict[str, float]:
        found = outcome.model.parameters if outcome and self.names else {}
        return {name: found[name].value for name in self.names if name in found}

    def proposals(self, outcome: Outcome | None, found: Mapping[str, float]) -> list[Formula]:
        """Return the formulas to try, with the search's choice first."""
        given = {k: v for k, v in (self.options.parameters or {}).items() if v is not None}
        values = {name: given.get(name, found.get(name, self._rate)) for name in self.names}
        if not (structure := self.structure):
            return [self._as_template(values)]
        models = [outcome.model, *outcome.model.alternatives, *outcome.front] if outcome else []
        programs = [model._record.plain_program for model in models]
        programs += [
            parse(g, self._variables, operators=operators_of(self.options))
            for g in self.options.guesses or ()
        ]
        formulas = [*filter(None, map(structure.from_user, programs))]  # type: ignore[arg-type]
        formulas.append(
            structure.assembled([(constant(Fitted(self._rate)),) for _ in structure.arities])
        )
        for place, formula in enumerate(formulas):
            numbers = formula.values.copy()
            numbers[0, : len(formula.names)] = [values[name] for name in formula.names]
            formulas[place] = formula.with_values(numbers)
        return [*dict.fromkeys(formulas)]


def _with_units(record: SystemRecord, equations: Sequence[_Equation]) -> SystemRecord:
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
    """Fit a system. After Ctrl-C during a search, the outcome has the best system at hand."""
    series, split = prepared(series, options, initial)
    backend = choose_backend(options.backend, options.n_jobs)
    backend.compile(Integrator.kernels(backend), 1)
    started, seconds = time.monotonic(), options.max_time or math.inf
    with one_blas_thread():
        slopes = slopes_of(series)
        parts = {name: _Equation(series, slopes, k, split[name]) for k, name in enumerate(split)}
        control = Control(is_interrupted=is_interrupted, only_proposes=True)

        def search(name: str, own: Options) -> Outcome:
            with warnings.catch_warnings():
                # The equation has given these warnings already.
                warnings.filterwarnings("ignore", "without a unit|the template's")
                return fit(*parts[name].table, replace(own, loss="squared"), control)

        searched = {name: part.options for name, part in parts.items() if part.has_search}
        limit = options.max_time and _SEARCHED_BY * options.max_time
        outcomes = fit_in_turn(searched, limit, search)
        started += sum(outcome.compile_seconds for outcome in outcomes.values())
        was_stopped = any(outcome.interrupted for outcome in outcomes.values())

        def is_past(share: float) -> Callable[[], bool]:
            return lambda: (
                was_stopped or is_interrupted() or time.monotonic() > started + share * seconds
            )

        found: dict[str, float] = {}
        for name, part in parts.items():
            found = part.first_values(outcomes.get(name)) | found
        proposals = [part.proposals(outcomes.get(name), found) for name, part in parts.items()]
        equations = Equations([part.structure for part in parts.values()])
        rows = working_rows(series, slopes.window)
        most_steps = _MOST_STEPS if equations.trees else _MOST_TEMPLATE_STEPS
        working = Shooting(rows, backend, max(most_steps // len(rows), _LEAST_STEPS))
        whole = (
            working if len(rows) == len(series) else Shooting(series, backend, working.most_steps)
        )
        rng = np.random.default_rng(next(iter(split.values())).random_state)
        choice = SystemChoice(equations, working, proposals, is_past(_CHOSEN_BY))
        climbs = choice.finalists(rng)
        finishing = Finishing(equations, working, whole, options.loss, is_past(_FINISHED_BY))
        if equations.trees and climbs:
            choice.must_stop = is_past(_IDEALISED_BY)
            leader = finishing.in_order([fits[0] for fits in climbs])[0][0]
            if not (choice.must_stop() or finishing.is_exact(leader)):
                climbs = choice.idealised(leader) or climbs
        results = finishing.results(climbs, is_past(_RANKED_BY))
    backend.release_memory()
    if not results:
        raise InputError(
            "no system was found that stays finite through the series: check the template, or give "
            "its parameters starts"
        )
    model = DynamicsModel(_with_units(results[1], [*parts.values()]))
    for doubt in doubts_about(model, results[0]):
        warnings.warn(doubt, stacklevel=3)
    interrupted = was_stopped or is_interrupted()
    return DynamicsOutcome(
        model, series, noise_notes(model, results[0]), outcomes, backend, interrupted
    )
