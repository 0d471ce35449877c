"""An `Equation` holds one state's table of slopes, and makes formulas of what a search finds."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from gpusr.api.by_output import is_searched
from gpusr.api.fitting import Control, Outcome, fit
from gpusr.api.knowledge import with_knowledge
from gpusr.api.options import Options, operators_of
from gpusr.api.resolving import known_form, spec_of
from gpusr.data.dataset import Dataset
from gpusr.data.series import Series
from gpusr.data.variables import UserProgram
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.parsing import parse
from gpusr.expression.program import constant
from gpusr.expression.template import Template
from gpusr.refine.dynamics.slopes import Slopes
from gpusr.refine.structures.free import FreeStructure
from gpusr.refine.structures.template import TemplateStructure


class Equation:
    def __init__(self, series: Series, slopes: Slopes, state: int, options: Options) -> None:
        import pandas as pd

        self.options, self._variables = options, series.names.variables
        targets, errors = slopes.targets[:, state], slopes.errors[:, state]
        frame, known = pd.DataFrame(slopes.X, columns=self._variables), np.isfinite(targets)
        weights = np.square(errors[known].min(initial=np.inf) / errors[known])
        name = series.names.derivatives[state]
        self._table = frame[known], pd.Series(targets[known], name=name), weights
        self._rate = len(series.firsts) / series.lengths.sum()
        """The start for a parameter that no slopes say anything about."""
        self._form = form = known_form(options)
        self._names = form.parameter_names(self._variables) if form else ()
        if form:
            form.check_spelling(self._variables, None)
        is_open = is_searched(options) or bool(
            self._names and form and form.columns_among(self._variables)
        )
        self.has_search = is_open and bool(known.any())
        # Float64 needs no scaling, so the structure's variables are just the system's.
        plain = replace(options, feature_scaling="auto" if form else "none", verbose=0, loss="auto")
        rows = Dataset.read(frame, np.nan_to_num(targets))
        self.spec = with_knowledge(spec_of(plain), plain, rows) if is_open else spec_of(plain)
        kind = TemplateStructure if form else FreeStructure
        self.structure = kind(rows, self.spec) if is_searched(options) else None

    def search(self, options: Options, control: Control) -> Outcome:
        with warnings.catch_warnings():
            # The constructor has given these warnings already.
            warnings.filterwarnings("ignore", "without a unit|the template's")
            return fit(*self._table, replace(options, loss="squared", verbose=0), control)

    def named_values(self, outcome: Outcome) -> dict[str, float]:
        found = outcome.model.parameters
        return {name: found[name].value for name in self._names if name in found}

    def _as_template(self, values: list[float]) -> Formula:
        assert self._form
        symbols, names = [*self._variables, *self._names], self._names
        program = parse(self._form.text, symbols, operators=operators_of(self.options))
        ranges = np.reshape([*map(self._form.range_of, names)], (-1, 2))
        table = np.array([values]).clip(*ranges.T), np.zeros(len(names), np.bool_)
        return Formula(Template(program, len(self._variables)), *table, (), names, ranges)

    def proposals(self, outcome: Outcome | None, found: Mapping[str, float]) -> list[Formula]:
        """Return the formulas to try, the search's choice first, with the `found` named values."""
        given = {k: v for k, v in (self.options.parameters or {}).items() if v is not None}
        values = {name: given.get(name, found.get(name, self._rate)) for name in self._names}
        if not (structure := self.structure):
            return [self._as_template([*values.values()])]
        models = [outcome.model, *outcome.model.alternatives, *outcome.front] if outcome else []
        programs = [model._record.plain_program for model in models]
        for text in self.options.guesses or ():
            programs.append(parse(text, self._variables, operators=operators_of(self.options)))
        formulas = [*filter(None, (structure.from_user(cast(UserProgram, p)) for p in programs))]
        numbers = [(constant(Fitted(self._rate)),) for _ in structure.arities]
        formulas.append(structure.assembled(numbers))
        named = ([values[name] for name in formula.names] for formula in formulas)
        tables = (np.r_[n, f.values[0, len(n) :]] for n, f in zip(named, formulas, strict=True))
        return [*{f.with_values(t[None]): 0 for f, t in zip(formulas, tables, strict=True)}]
