"""This module scores the user's own formulas on a table, and compares them with each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.program import constants_in
from gpusr.model.record import ALL_DIGITS, Record, as_classifier
from gpusr.refine.priors.numbers import fitted_cost
from gpusr.refine.verification import Verifier
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.base import Loss
from gpusr.spec.likelihoods.densities import IMPOSSIBLE, Density, LogLikelihood, of_classes
from gpusr.spec.likelihoods.gaussian import Gaussian

# Two tables on which a model's errors agree to this share are taken for the same table.
_SAME_ERROR = 1e-9
# Beyond so many observations, the Occam factor would be lost to rounding.
_MOST_OBSERVATIONS = 1e12


@dataclass(frozen=True)
class Rival:
    """A `Rival` is one of the formulas to compare, with the table's rows as it reads them."""

    record: Record
    """The formula, with the errors that were saved with it, or else NaN."""
    rows: Dataset
    is_refitted: bool = False
    constants: int = 0
    """The number of values that were fitted, now or before the model was saved."""


@dataclass(frozen=True)
class FormulaScore:
    record: Record
    """The formula's record, whose errors are infinite if the formula is not finite on some row."""
    undefined_rows: int
    scaled: Record | None
    """The formula with its least-squares slope and intercept, unless it is a classifier."""
    constants: int
    """The number of values that were fitted to these rows."""
    likelihood: LogLikelihood | None
    """The log likelihood, or None under the user's own loss, which need not be one."""
    rows: int

    @property
    def aicc(self) -> float | None:
        """Akaike's criterion with the correction for small samples, or None if it is undefined."""
        if not (self.likelihood and math.isfinite(self.likelihood.value)):
            return None
        count = self.constants + self.likelihood.noise_parameters
        if (spare := self.rows - count - 1) <= 0:
            return None
        return 2 * (count - self.likelihood.value) + 2 * count * (count + 1) / spare

    @property
    def log_evidence(self) -> float:
        """The log likelihood with the constants integrated out."""
        assert self.likelihood
        value, gain, observations, _ = self.likelihood
        return value - fitted_cost(gain, min(observations, _MOST_OBSERVATIONS), self.constants)


def fitted_values(record: Record) -> int:
    """Return the number of a model's fitted values. Each group's value and each effect count."""
    own = len(constants_in(record.nodes)) if record.programs[1:] else record.fitted_numbers
    return own + sum(len(effects.values) for effects in record.used_effects.values())


def probabilities(scores: Sequence[FormulaScore]) -> list[float | None]:
    """Return each formula's posterior probability under equal priors, if the loss gives any."""
    if not all(score.likelihood for score in scores):
        return [None] * len(scores)
    logs = [score.log_evidence for score in scores]
    odds = [math.exp(log - max(logs)) if log > -math.inf else 0.0 for log in logs]
    return [share / (sum(odds) or 1) for share in odds]


def most_accurate(scores: Sequence[FormulaScore]) -> FormulaScore | None:
    """Return the formula with the least loss, unless none has a finite one."""

    def losses(score: FormulaScore) -> tuple[float, float]:
        if score.likelihood:
            return -score.likelihood.value, score.record.rmse
        assert score.record.mean_loss
        return score.record.mean_loss[1], score.record.rmse

    usable = (score for score in scores if math.isfinite(sum(losses(score)) + score.record.r2))
    return min(usable, key=losses, default=None)


class FormulaScorer:
    def __init__(self, rows: Dataset, loss: Loss, observations: float) -> None:
        """Start on rows that all have weight. `observations` is the sum of the user's weights."""
        self._loss, self._observations = loss, observations
        is_named = not (rows.classes or loss.program)
        self._density = Density(loss, rows, observations) if is_named else None

    @np.errstate(all="ignore")
    def score(self, rival: Rival) -> FormulaScore:
        record, rows = rival.record, rival.rows
        outputs = record.scores(rows.X, rows.groups)
        undefined = int((~np.isfinite(outputs)).any(axis=1).sum())
        # A limit that the formula keeps to counts as met.
        kept = rows.y if rows.censored is None else outputs[:, 0] + rows.residuals(outputs[:, 0])
        plain = replace(
            rows, y=np.where(np.isfinite(kept), kept, rows.y), sigma=None, censored=None
        )
        squares, scaled, likelihood = Gaussian(plain), None, None
        if rows.classes:
            record = as_classifier(record, rows, record.programs[1:])
            likelihood = of_classes(rows, record.loss, self._observations)
        else:
            rmse, r2 = rows.errors_of(outputs[:, 0])
            name = self._loss.family.name
            mean_loss = (name, self._loss.mean(rows, outputs[:, 0])) if name else None
            record = replace(record, rmse=rmse, r2=r2, mean_loss=mean_loss)
            if math.isfinite(rmse):
                record, scaled = _with_digits_and_scaled(record, squares)
            if self._density:
                own = int(record.estimates.varies.sum()) if record.estimates else 0
                likelihood = self._density.of(outputs[:, 0], own)
        is_own_table = rival.is_refitted or math.isclose(
            record.rmse, rival.record.rmse, rel_tol=_SAME_ERROR, abs_tol=squares.exact_loss
        )
        constants = rival.constants if is_own_table else 0
        likelihood = IMPOSSIBLE if likelihood and undefined else likelihood
        return FormulaScore(record, undefined, scaled, constants, likelihood, len(rows))


def _with_digits_and_scaled(record: Record, squares: Gaussian) -> tuple[Record, Record]:
    """Return the record with the digits to display, and that of the formula after scaling."""
    rows, estimates = squares.all_rows, record.estimates
    X = None
    if estimates and estimates.varies.any():
        X = np.hstack([rows.X, estimates.of_rows(rows.groups)])
    verifier = Verifier(squares, X)
    scaled = verifier.scale_and_score(record.program, Form()) or verifier.constant_model()
    record = verifier.with_display_digits(record) if record.digits == ALL_DIGITS else record
    return record, verifier.record(scaled.program)
