"""A `Reviser` refits a table's latent values for a formula: effects, and true features."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.encoding import Effects
from gpusr.data.labelled_tables import with_effects
from gpusr.expression.formula import Formula
from gpusr.refine.fitting.solver import CLOSELY, Solver
from gpusr.refine.latent.absorbing import with_constants_absorbed
from gpusr.refine.latent.calibration import calibrated
from gpusr.refine.latent.effects import (
    with_better_effects,
    with_first_effects,
)
from gpusr.refine.latent.true_features import with_true_features
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec

_MOST_ROUNDS = 20
# The rounds end once the residuals move by this many standard errors in all.
_SETTLED = 0.05
# A search starts afresh if the residuals have moved by this share of their size.
_MATERIAL = 0.2


class Revision(NamedTuple):
    rows: Dataset
    formula: Formula
    """The formula, in the user's columns and with its constants fitted to the new rows."""
    is_material: bool


def _direction(likelihood: Likelihood, formula: Formula) -> np.ndarray:
    """Return the weighted residuals of all rows, as a unit vector."""
    rows = likelihood.all_rows
    residuals = np.multiply(*likelihood.linearised(formula.outputs(rows.X, rows.groups), 0.5))
    return np.asarray(residuals / np.linalg.norm(residuals))


class Reviser:
    def __init__(self, rows: Dataset, spec: SearchSpec, starts: Mapping[str, float]) -> None:
        """Take the `starts` of the effects that a template names. Others get a linear model's."""
        self._spec, self._has_effects, self._measured = spec, rows.label_codes is not None, rows
        rows = rows if rows.feature_sigma is None else calibrated(rows)
        if self._has_effects:
            rows = with_first_effects(spec.loss.on(rows), starts)
        self.rows = rows
        """The rows that the search fits."""

    @staticmethod
    def is_needed_for(rows: Dataset) -> bool:
        return rows.label_codes is not None or rows.feature_sigma is not None

    @property
    def measured(self) -> Dataset:
        """The rows with the features and the targets that were given, and the present effects."""
        effects = self.rows.encoding and self.rows.encoding.effects
        return with_effects(self._measured, effects) if effects else self._measured

    def _likelihood(self, rows: Dataset, formula: Formula, floor: float) -> Likelihood:
        first = self._spec.loss.on(rows)
        if self._spec.loss.is_squared:
            return first
        floor = floor if rows.sigma is None else math.inf
        return first.under(first.noise_of(formula.outputs(rows.X, rows.groups), 1.0, floor))

    def _round(self, likelihood: Likelihood, formula: Formula) -> tuple[Dataset, Formula]:
        rows, loss, is_searched = likelihood.all_rows, self._spec.loss, not self._spec.form.template
        if self._has_effects and is_searched:
            rows, formula = with_constants_absorbed(rows, formula)
            likelihood = loss.on(rows).under(likelihood.noise)
        if self._has_effects:
            rows, formula = with_better_effects(likelihood, formula, is_searched)
        if rows.feature_sigma is not None:
            likelihood = loss.on(rows).under(likelihood.noise)
            rows = with_true_features(self._measured, likelihood, formula)
        return rows, formula

    @np.errstate(all="ignore")
    def revision(self, formula: Formula, floor: float, must_stop: Callable[[], bool]) -> Revision:
        """Refit the latent values and the constants in turn, under noise that has this floor."""
        likelihood, alphabet = (
            self._likelihood(self.rows, formula, floor),
            self._spec.syntax.alphabet,
        )
        first = last = _direction(likelihood, formula)
        for _ in range(_MOST_ROUNDS):
            rows, start = self._round(likelihood, formula)
            trial = self._likelihood(rows, start, floor)
            solution = Solver(trial, alphabet=alphabet).solve(start, CLOSELY, must_stop)
            if solution.excess == math.inf:
                break
            likelihood, formula, before = trial, solution.formula, last
            last = _direction(likelihood, formula)
            is_exact = likelihood.loss_of(solution.excess) <= likelihood.rounding_loss
            if is_exact or must_stop() or np.square(last - before).sum() * len(rows) < _SETTLED**2:
                break
        return Revision(
            likelihood.all_rows, formula, bool(np.linalg.norm(last - first) > _MATERIAL)
        )

    def state(self) -> dict[str, Any]:
        rows = self.rows
        effects = rows.encoding.effects if rows.encoding else {}
        moved = () if rows.feature_sigma is None else ("X", "y", "sigma", "fitted_sigma")
        return {
            "effects": [[name, [*e.values], [*e.errors], e.freedom] for name, e in effects.items()],
            "rows": {name: getattr(rows, name) for name in moved},
        }

    def restore(self, state: dict[str, Any]) -> None:
        effects = {name: Effects((*v,), (*e,), free) for name, v, e, free in state["effects"]}
        rows = with_effects(self._measured, effects) if effects else self._measured
        self.rows = replace(rows, **state["rows"])
