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
from gpusr.expression.program import variables_in
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.fitting.solver import CLOSELY, Solution, Solver
from gpusr.refine.latent.absorbing import with_constants_absorbed
from gpusr.refine.latent.calibration import calibrated
from gpusr.refine.latent.effects import (
    with_better_effects,
    with_first_effects,
)
from gpusr.refine.latent.true_features import with_true_features
from gpusr.refine.pipeline import Pipeline
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.search_spec import SearchSpec

_MOST_ROUNDS, _EFFORT = 20, replace(CLOSELY, iterations=8)
# Drawing effects towards their mean may raise the excess, but not by this factor.
_SETBACK = 1.2
# The rounds end once the residuals move by this many standard errors in all.
_SETTLED = 0.05
# A search starts afresh if the residuals have moved by this share of their size.
_MATERIAL = 0.2


class Revision(NamedTuple):
    likelihood: Likelihood
    """The likelihood of the new rows."""
    formula: Formula
    """The formula, in the user's columns and with its constants fitted to the new rows."""
    is_material: bool


def _direction(likelihood: Likelihood, formula: Formula) -> np.ndarray:
    """Return the weighted residuals of all rows, as a unit vector."""
    rows = likelihood.all_rows
    residuals = np.multiply(*likelihood.linearised(formula.outputs(rows.X, rows.groups), 0.5))
    return np.asarray(residuals / np.linalg.norm(residuals))


def _simpler_rivals(archive: Archive) -> dict[Candidate, float]:
    """Return the likeliest and the shortest of the simpler formulas with the best one's columns.

    Each comes with the description length that it would save if it fitted as well.
    """

    def columns(candidate: Candidate) -> list[int]:
        return variables_in(archive.structure.variables.formula_to_user(candidate.formula).typical)

    best = archive.best()
    alike = (c for c in archive.by_size.values() if columns(c) == columns(best))
    length = archive.lengths.of(best.formula, best.loss)
    savings = {c: length - archive.lengths.of(c.formula, best.loss) for c in alike}
    if not (rivals := [c for c in savings if savings[c] > 0]):
        return {}
    likeliest = min(rivals, key=lambda candidate: candidate.description_length)
    return {c: savings[c] for c in (likeliest, max(rivals, key=savings.__getitem__))}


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

    def as_measured(self, rows: Dataset) -> Dataset:
        """Return the features and the targets that were given, with the effects of these rows."""
        effects = rows.encoding and rows.encoding.effects
        return with_effects(self._measured, effects) if effects else self._measured

    def _likelihood(self, rows: Dataset, formula: Formula, floor: float) -> Likelihood:
        first = self._spec.loss.on(rows)
        if self._spec.loss.is_squared:
            return first
        floor = floor if rows.sigma is None else math.inf
        return first.under(first.noise_of(formula.outputs(rows.X, rows.groups), 1.0, floor))

    def _solved(self, likelihood: Likelihood, formula: Formula) -> Solution:
        return Solver(likelihood, alphabet=self._spec.syntax.alphabet).solve(formula, _EFFORT)

    def _moved(self, likelihood: Likelihood, rows: Dataset) -> Likelihood:
        return self._spec.loss.on(rows).under(likelihood.noise)

    def _with_effects(self, likelihood: Likelihood, formula: Formula) -> tuple[Likelihood, Formula]:
        """Step in the effects together with the constants, or else, if that misleads, in turn."""
        if is_searched := not self._spec.form.template:
            rows, formula = with_constants_absorbed(likelihood.all_rows, formula)
            likelihood = self._moved(likelihood, rows)
        before = Solver(likelihood).scored(formula).excess
        for is_joint in (True, False):
            rows, start = with_better_effects(likelihood, formula, is_searched, is_joint)
            solution = self._solved(moved := self._moved(likelihood, rows), start)
            if solution.excess < _SETBACK * before:
                break
        return moved, solution.formula

    def _round(self, likelihood: Likelihood, formula: Formula) -> tuple[Dataset, Formula]:
        if self._has_effects:
            likelihood, formula = self._with_effects(likelihood, formula)
        if self.rows.feature_sigma is None:
            return likelihood.all_rows, formula
        return with_true_features(self._measured, likelihood, formula), formula

    @np.errstate(all="ignore")
    def _fitted(self, formula: Formula, floor: float, must_stop: Callable[[], bool]) -> Revision:
        """Refit the latent values and the constants in turn, under noise that has this floor."""
        likelihood = self._likelihood(self.rows, formula, floor)
        first = last = _direction(likelihood, formula)
        for _ in range(_MOST_ROUNDS):
            rows, start = self._round(likelihood, formula)
            trial = self._likelihood(rows, start, floor)
            solution = self._solved(trial, start)
            if solution.excess == math.inf:
                break
            likelihood, formula, before = trial, solution.formula, last
            last = _direction(likelihood, formula)
            is_exact = likelihood.loss_of(solution.excess) <= likelihood.rounding_loss
            if is_exact or must_stop() or np.square(last - before).sum() * len(rows) < _SETTLED**2:
                break
        return Revision(likelihood, formula, bool(np.linalg.norm(last - first) > _MATERIAL))

    def _lead(self, best: Revision, rival: Revision) -> float:
        """Return the best formula's lead in log likelihood on a rival's rows, given its effects."""
        theirs = ours = rival.likelihood
        if (encoding := best.likelihood.all_rows.encoding) and encoding.effects:
            ours = self._moved(theirs, with_effects(theirs.all_rows, encoding.effects))
        behind, ahead = (
            each.negative_log_likelihood(each.loss_of(self._solved(each, formula).excess))
            for each, formula in ((theirs, rival.formula), (ours, best.formula))
        )
        return behind - ahead

    def revision(self, pipeline: Pipeline, must_stop: Callable[[], bool]) -> Revision:
        """Refit the latent values for the pipeline's best formula.

        Values that were fitted for a formula favour its every bend. So it must also beat simpler
        rivals that have values of their own, or else such a rival is taken.
        """

        def revised(candidate: Candidate) -> Revision:
            formula = pipeline.on_all_rows(candidate.formula, must_stop)
            return self._fitted(formula, pipeline.noise_floor, must_stop)

        archive = pipeline.archive
        saved, revision = 0.0, revised(archive.best())
        for rival, saving in _simpler_rivals(archive).items():
            if not must_stop() and self._lead(revision, own := revised(rival)) < saving - saved:
                saved, revision = saving, own._replace(is_material=True)
        return revision

    def state(self) -> dict[str, Any]:
        rows = self.rows
        effects = rows.encoding.effects if rows.encoding else {}
        moved = () if rows.feature_sigma is None else ("X", "y", "sigma", "fitted_sigma")
        return {
            "effects": [[name, [*e.values], [*e.errors], e.freedom] for name, e in effects.items()],
            "rows": {name: getattr(rows, name) for name in moved},
        }

    def restored(self, state: dict[str, Any]) -> Dataset:
        effects = {name: Effects((*v,), (*e,), free) for name, v, e, free in state["effects"]}
        rows = with_effects(self._measured, effects) if effects else self._measured
        return replace(rows, **state["rows"])
