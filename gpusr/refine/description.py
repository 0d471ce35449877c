"""This module gives a formula's description length: its cost minus its log likelihood, in nats."""

import math
from functools import cached_property

import numpy as np

from gpusr.data.statistics import rounding_error
from gpusr.expression.formula import Formula
from gpusr.expression.program import constants_in
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.guards.poles import PoleDetector
from gpusr.refine.guards.sensitivity import sensitivities
from gpusr.refine.guards.spikes import SpikeDetector
from gpusr.refine.latent.effects import effects_cost
from gpusr.refine.priors.forms import CONSTANT_COST, Prior
from gpusr.refine.priors.numbers import (
    ROWS_PER_CONSTANT,
    Precision,
    fitted_cost,
    is_plain,
    mean_cost,
)
from gpusr.refine.structures.base import Structure
from gpusr.spec.likelihoods.base import Likelihood
from gpusr.spec.likelihoods.noise import LEAST_STEPS

# A constant costs more if 1% in it moves the outputs by more than 3% of the target's spread.
_USUAL_SENSITIVITY = 3.0
_GREATEST_SENSITIVITY, _SENSITIVITY_ROWS = 1e11, 256
# A formula of plain numbers is exact if it comes within this share of the targets' rounding.
_NEARLY_EXACT = 1e-6
# A pole costs this much. Unless the rows show the pole, the loss is multiplied by this factor.
_POLE_COST, _UNSHOWN_POLE_LOSS = 5.0, 10
# A formula with more than this share of a constant's loss must not explode beside the rows.
_ROUGH_LOSS = 0.2


class DescriptionLength:
    """A `DescriptionLength` prices formulas over the shifted space, where no origin adds to them.

    A template without holes has no rivals, so only its likelihood counts.
    """

    def __init__(self, likelihood: Likelihood, structure: Structure) -> None:
        self._likelihood, self._structure, self._spec = likelihood, structure, structure.spec
        self._variables, self._rows = structure.variables, likelihood.effective_rows
        self._prior = Prior(structure)

    @cached_property
    def poles(self) -> PoleDetector:
        ranges, mode = self._variables.user_ranges, self._spec.domain.mode
        return PoleDetector(self._likelihood, ranges, is_by_group=mode == "auto")

    @cached_property
    def _spikes(self) -> SpikeDetector:
        return SpikeDetector(self._likelihood)

    @cached_property
    def _quantisation(self) -> float:
        """The RMS error that comes from rounding the targets to the decimals that they have."""
        return min(rounding_error(self._likelihood.data.y), self._likelihood.baseline_loss)

    def is_within_rounding(self, loss: float) -> bool:
        """Return whether the targets' rounding could leave this loss. It errs by half a step."""
        return loss < math.sqrt(3) * self._quantisation

    def _follows_rounding(self, constants: list[float], loss: float) -> bool:
        """Return whether a fit that is closer than the targets' rounding merely follows that."""
        likelihood, error = self._likelihood, self._quantisation
        are_plain = all(map(is_plain, constants))
        if self._rows < ROWS_PER_CONSTANT * len(constants):
            return not are_plain
        is_rounded = likelihood.is_least_squares and likelihood.baseline_loss > LEAST_STEPS * error
        return is_rounded and not (are_plain and loss < _NEARLY_EXACT * error)

    def of(self, formula: Formula, loss: float) -> float:
        """Return the description length without the guards and the groups' own values."""
        likelihood, rows = self._likelihood, self._rows
        if not formula.trees:
            return likelihood.negative_log_likelihood(loss)
        merged = self._structure.with_merged_link(formula) if len(formula) > 1 else None
        # A simple number in the predictor is no longer simple once the link is applied.
        formula = merged if merged and len(merged) > 1 else formula
        constants = constants_in(formula.typical)
        if loss < self._quantisation and self._follows_rounding(constants, loss):
            loss = self._quantisation
        gain = likelihood.log_likelihood_gain(loss)
        if len(formula) == 1 and constants:
            return CONSTANT_COST + mean_cost(likelihood, gain) - rows * gain
        is_exact = loss <= likelihood.exact_loss
        cost = self._prior.cost(formula, Precision(rows, gain), is_exact)
        return cost + self.of_effects(formula, loss) - rows * gain

    def of_effects(self, formula: Formula, loss: float) -> float:
        """Return the description length of the labels' effects that a formula uses."""
        if (rows := self._structure.rows).label_codes is None or self._spec.form.template:
            return 0.0
        return effects_cost(self._likelihood, rows, self._variables.formula_to_user(formula), loss)

    def dependence_credit(self, formula: Formula) -> float:
        """Return how far the log likelihood rises if the rows' errors may depend on each other."""
        likelihood, rows = self._likelihood, self._likelihood.all_rows
        if likelihood.shared_errors.are_numerical or not (model := likelihood.dependence):
            return 0.0
        outputs = self._variables.formula_to_user(formula).outputs(rows.X, rows.groups)
        if not (posterior := likelihood.posterior(model, outputs, formula.counts, False)):
            return 0.0
        return min(likelihood.evidence, 1) * float(np.logaddexp(0, posterior.log_odds))

    def pole_cost(self, formula: Formula, loss: float) -> float:
        """Return the penalty for a formula that may be undefined within the features' ranges."""
        mode, nats = self._spec.domain.mode, self._likelihood.negative_log_likelihood
        if not (mode and formula.trees):
            return 0.0
        formula = self._variables.formula_to_user(formula)
        if (poles := self.poles.singularities(formula, loss)) is None:
            return 0.0
        if mode is True:
            return math.inf
        is_shown = poles and all(self.poles.is_shown(formula, pole, loss) for pole in poles)
        return _POLE_COST + (0 if is_shown else nats(_UNSHOWN_POLE_LOSS * loss) - nats(loss))

    def _has_spike(self, formula: Formula, loss: float, has_pole: bool) -> bool:
        likelihood, detector = self._likelihood, self.poles
        if (has_needle := self._spikes.has_needle(formula)) or loss <= likelihood.exact_loss:
            return has_needle
        # A steep law explodes too, but has a close fit or relative noise.
        is_rough = loss > _ROUGH_LOSS * likelihood.baseline_loss
        may_explode = has_pole or likelihood.noise.is_relative
        if is_rough and not may_explode and self._spikes.explodes(formula):
            return True
        poles = detector.singularities(formula, loss) if has_pole else None
        shown = (pole for pole in poles or () if detector.is_shown(formula, pole, loss))
        divisors = [pole.argument for pole in shown if detector.blows_up(formula, pole)]
        return self._spikes.has_spike(formula, divisors)

    def precision_cost(
        self, formula: Formula, loss: float, has_pole: bool, credit: float = 0.0
    ) -> float:
        """Return the cost of the further digits that sensitive constants need, such as a frequency.

        A formula with a spike forfeits all that it has gained, with its `credit` for shared errors.
        """
        likelihood, constants = self._likelihood, constants_in(formula.program)
        if not (constants and formula.trees):
            return 0.0
        if self._has_spike(self._variables.formula_to_user(formula), loss, has_pole):
            return abs(likelihood.negative_log_likelihood(loss)) + credit
        if loss <= likelihood.exact_loss:
            return 0.0
        X, groups, shares = self._sample
        with np.errstate(all="ignore"):
            changes = sensitivities(formula.program, formula.table(X, groups))
            # A change that is the same in all rows only moves the intercept.
            changes -= (changes @ shares)[:, None]
            changes *= np.sqrt(shares) / likelihood.baseline_loss
            sizes = np.linalg.norm(changes, axis=1) / _USUAL_SENSITIVITY
        digits = np.log(np.fmin(np.fmax(sizes, 1), _GREATEST_SENSITIVITY))
        # A simple number never costs more than its own length.
        fitted = fitted_cost(likelihood.log_likelihood_gain(loss), self._rows)
        limits = [max((simple_cost(value) or math.inf) - fitted, 0) for value in constants]
        return float(np.minimum(digits, limits).sum())

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        data = self._likelihood.data
        rows = slice(None, None, len(data) // _SENSITIVITY_ROWS + 1)
        groups = None if data.groups is None else data.groups[rows]
        shares = self._likelihood.shares[rows]
        return self._variables.shifted_values(data.X[rows]), groups, shares / shares.sum()
