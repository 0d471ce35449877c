"""Describe what a fit assumed, and warn about the formula that it chose."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpusr.api.error_notes import (
    limits_note,
    short_number,
    small_errors_note,
    target_noise_note,
    tolerance_note,
    wide_errors_note,
)
from gpusr.api.form_notes import parting_note, sharing_note
from gpusr.api.lack_of_fit import lack_of_fit
from gpusr.api.undefined import conditions
from gpusr.data.copies import with_copies
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import variables_in
from gpusr.expression.simple_numbers import simple_text
from gpusr.model.conventions import column_lines
from gpusr.model.model import Model
from gpusr.model.record import Record
from gpusr.refine.fitting.linear_model import NODES_PER_TERM
from gpusr.refine.results import Results
from gpusr.spec.likelihoods.dependence import SETTINGS
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.noise import transformed
from gpusr.spec.search_spec import SearchSpec

_LISTED_ROWS, _NOTABLE_LEVEL = 10, 1.25
# A note is given if a row counts for no more than this share of an independent observation.
_NOTABLE_EVIDENCE = 0.75
# A note is given if counts have more than this multiple of the Poisson variance.
_OVERDISPERSED = 1.25
# A tie within these odds matters if the formulas differ by this share of the target's variance.
_NEAR_TIE, _MATERIAL_SHARE = 3, 0.05
_MOST_TERMS = MAX_SIZE // NODES_PER_TERM
_FAR_WORSE_RATIO, _FAR_WORSE_R2 = 2.0, 0.25


class Notes:
    def __init__(self, results: Results, data: Dataset, spec: SearchSpec) -> None:
        self._spec = spec
        self._results, self._data = results, data
        self._likelihood = results.likelihood
        rows = self._likelihood.all_rows.row_positions()[self._likelihood.noise.outliers]
        self.outliers = with_copies(data, rows)
        """The positions of the rows that were set aside."""
        self.doubts = results.doubts

    @cached_property
    def _values(self) -> Dataset:
        """The rows that were not set aside, and have neither a limit nor a gap, if any."""
        likelihood, rows = self._likelihood, self._likelihood.all_rows
        is_kept = ~likelihood.noise.outliers
        for marks in (rows.censored, rows.gap_patterns):
            is_kept = is_kept if marks is None or marks[is_kept].all() else is_kept & (marks == 0)
        return rows if is_kept.all() else rows[is_kept]

    def reduced_chi2(self, model: Model) -> float | None:
        """Return χ² per degree of freedom on the rows that were kept, or None without sigma."""
        if self._data.sigma is None:
            return None
        rows, record = self._values, model._record
        if rows.sigma is None or (freedom := len(rows) - record.fitted_numbers) < 1:
            return None
        with np.errstate(over="ignore"):
            residuals = (rows.y - record.outputs(rows.X, rows.groups)) / rows.sigma
            return float(residuals @ residuals / freedom)

    def kept_r2(self, model: Model) -> float:
        """Return R² on the training rows that were not set aside."""
        kept = np.delete(np.arange(len(self._data)), self.outliers)
        return model._record.errors_on(self._data[kept])[1]

    def is_exact(self, model: Model) -> bool:
        return not model._record.classes and model._record.loss <= self._likelihood.exact_loss

    def lines(self, model: Model, row_numbers: Sequence[int] | None = None) -> list[str]:
        """Return the notes on a model. `row_numbers` replace the outliers' positions."""
        if (record := model._record).tolerance:
            remarks = self._results.remarks if self.is_chosen(model) else []
            return [
                *remarks,
                tolerance_note(record, self._spec.form.is_fixed),
                *column_lines(record),
            ]
        parts = [self._loss_note(model) if record.mean_loss else self._noise_note(model)]
        parts += [limits_note(self._data), self._effective_rows_note(record)]
        parts.append(self._outliers_note(row_numbers or self.outliers.tolist()))
        lines = ["; ".join(filter(None, parts)), *column_lines(record)]
        if self.is_chosen(model):
            lines += [*self._results.remarks, self._snaps_note(), *self._results.doubts]
        lines += [self._misfit_note(model), self._errors_note(model)]
        if not self.is_exact(model):
            template = self._spec.form.template
            lines.append(sharing_note(record, template.varies if template else ()))
            lines.append(parting_note(record, self._likelihood.all_rows))
        return list(filter(None, lines))

    def is_chosen(self, model: Model) -> bool:
        return model.formula == self._results.chosen.text()

    def _misfit_note(self, model: Model) -> str:
        likelihood = self._likelihood
        is_settled = self.is_exact(model) or likelihood.shared_errors.are_numerical
        if not likelihood.fits_the_mean or (is_settled and self.is_chosen(model)):
            return ""

        def sign_against(form: Model) -> str:
            return lack_of_fit(form._record, likelihood, self.reduced_chi2(form))

        if not (sign := sign_against(model)):
            return ""
        if self._spec.form.is_fixed:
            return f"lack of fit: the template does not explain the data, as {sign}"
        closest = min(model.alternatives, key=lambda form: form._record.loss)
        note = f"lack of fit: this formula does not explain the data, as {sign}"
        if closest != model and not sign_against(closest):
            return f"{note}. The alternative {closest.name or closest} has no lack of fit"
        if self.is_chosen(model) and not self._spec.tuning.is_plain:
            return f"lack of fit: no formula explains the data, not even the likeliest, as {sign}"
        return note

    @property
    def _is_scatter_plain(self) -> bool:
        """Whether each residual shows the noise of its target alone."""
        rows = self._data
        return rows.censored is None and rows.feature_sigma is None and rows.gap_patterns is None

    def _errors_note(self, model: Model) -> str:
        chi2, record = self.reduced_chi2(model), model._record
        if self.is_exact(model) or not record.estimates or record.mean_loss:
            return ""
        if chi2 is None and not self._is_scatter_plain:
            return ""
        if self._spec.loss.is_squared and self._effective_rows_note(record):
            return "the standard errors take the rows as independent, as the squared loss does"
        note = small_errors_note(record, self._likelihood, chi2)
        return note or wide_errors_note(record, self._likelihood)

    def _loss_note(self, model: Model) -> str:
        record = model._record
        assert record.mean_loss
        name, mean = record.mean_loss
        estimates = record.estimates
        text = self._classes_note(record) if record.classes else f"mean {name} {mean:.4g}"
        if not (estimates and estimates.is_of_counts) or self.is_exact(model):
            return text
        deviation = estimates.scatter.deviation
        if (dispersion := deviation * deviation) > _OVERDISPERSED:
            text += (
                f"; the counts vary {short_number(dispersion)} times as much as Poisson's, "
                "which the choice and the errors allow for"
            )
        return text

    def _classes_note(self, record: Record) -> str:
        parts = []
        if np.ptp(self._data.weighted_rows().weights):
            parts.append("the training measures count each row with its weight")
        used = max(len(variables_in(program)) for program in record.programs)
        columns = len(record.variables)
        if used > _MOST_TERMS / 2 and columns > _MOST_TERMS:
            parts.append(
                f"a formula has room for {_MOST_TERMS} of the {columns:,} columns, so logistic "
                "regression on all of them may predict better"
            )
        return "; ".join(parts)

    def _noise_note(self, model: Model) -> str:
        likelihood, record = self._likelihood, model._record
        rows, floor = likelihood.data, likelihood.noise.floor
        if (chi2 := self.reduced_chi2(model)) is not None:
            return f"noise as given by sigma, with χ² per degree of freedom {short_number(chi2, 3)}"
        if record.loss <= likelihood.exact_loss:
            return "no noise" if len(self.outliers) else ""
        if rows.fitted_sigma is not None:
            return target_noise_note(rows)
        outputs = record.outputs(rows.X, rows.groups)
        residuals = transformed(rows.y, floor) - transformed(outputs, floor)
        weights = likelihood.weights if floor == math.inf else rows.weights
        level = root_mean_square(residuals, weights / weights.sum())
        spent = sum(effects.freedom for effects in record.used_effects.values())
        level *= math.sqrt(len(rows) / max(len(rows) - record.fitted_numbers - spent, 1))
        if record.estimates and not (rows.censored is None and rows.gap_patterns is None):
            # The residuals of limits, and of rows with gaps, do not show the noise.
            level, floor = record.estimates.scatter[:2]
        text = f"noise about {short_number(level)}"
        if floor == math.inf and np.ptp(self._data.weighted_rows().weights):
            text += " at the mean weight"
        elif floor < math.inf:
            text = f"noise about {short_number(100 * level)}% of the value"
            if floor > np.abs(self._values.y).min():
                text += f", and at least {short_number(level * floor)}"
        levels = record.estimates and record.estimates.levels
        if isinstance(levels, np.ndarray) and np.ptp(levels):
            ratio = short_number(levels.max() / levels.min())
            text += f", and {ratio} times as much in one group as in another"
        if record.estimates and record.estimates.gap_level > _NOTABLE_LEVEL:
            text += f", and {short_number(record.estimates.gap_level)} times as much with a gap"
        return text

    def _effective_rows_note(self, record: Record) -> str:
        likelihood = self._likelihood
        source, are_numerical = likelihood.shared_errors
        if are_numerical:
            is_small = record.loss <= self._results.chosen.loss
            return "it is smooth, as the error of a numerical method is" if is_small else ""
        share, causes = min(likelihood.evidence, 1) if likelihood.is_least_squares else 1.0, []
        if share <= _NOTABLE_EVIDENCE:
            causes.append("uneven weights")
        if dependence := likelihood.dependence:
            rows = likelihood.all_rows
            outputs = record.outputs(rows.X, rows.groups)
            if likelihood.settings.link is Link.LOG:
                outputs = np.log(outputs.clip(math.ulp(0)))
            counts = record.template.parameters, record.fitted_numbers
            posterior = likelihood.posterior(dependence, outputs, counts, True)
            if posterior and posterior.log_odds > 0:
                share *= float(posterior.probabilities @ dependence.precisions)
                causes.append(
                    "errors that replicates share" if source == SETTINGS else "correlated errors"
                )
        if share > _NOTABLE_EVIDENCE or not causes:
            return ""
        count = share * len(likelihood.data)
        return f"with {' and '.join(causes)}, the rows count as about {count:,.0f}"

    @staticmethod
    def _outliers_note(numbers: Sequence[int]) -> str:
        listed = ", ".join(map(str, numbers[:_LISTED_ROWS]))
        if len(numbers) > _LISTED_ROWS:
            listed += ", ..."
        noun = "rows" if len(numbers) > 1 else "row"
        return listed and f"{len(numbers):,} {noun} set aside: {listed}"

    def _snaps_note(self) -> str:
        def move(estimate: float, value: float) -> str:
            texts = (f"{estimate:.{digits}g}" for digits in range(4, 18))
            shown = next((text for text in texts if float(text) != value), repr(estimate))
            return f"{shown} to {simple_text(value)}"

        moves = ", ".join(move(snap.estimate, snap.value) for snap in self._results.snaps)
        return moves and f"snapped {moves}"

    def warn_of_doubts(self, *, is_template: bool) -> None:
        """Warn of doubtful parameters, and for a template of standard errors that are too small.

        After a search, those errors get only a note, since an inexact form often causes them.
        """
        chosen, doubts = self._results.chosen, [*self._results.doubts]
        is_tested = self._is_scatter_plain or self._data.sigma is not None
        if chosen.tolerance:
            if chosen.loss > chosen.tolerance.size:
                doubts.append(tolerance_note(chosen, self._spec.form.is_fixed))
        elif is_template and is_tested and not (chosen.mean_loss or self.is_exact(Model(chosen))):
            doubts.append(
                small_errors_note(chosen, self._likelihood, self.reduced_chi2(Model(chosen)))
            )
        for doubt in filter(None, doubts):
            warnings.warn(doubt, stacklevel=4)

    def warn_of_poles(self) -> None:
        chosen, singularities = self._results.chosen, self._results.singularities
        if singularities is None:
            return
        places = conditions(singularities, chosen, self._data.weighted_rows())
        if places:
            warnings.warn(
                f"the formula is undefined where {' or '.join(places)}, within or close to "
                "the features' ranges. Turn interval_arithmetic on to rule out such formulas",
                stacklevel=4,
            )

    def warn_of_near_tie(self) -> None:
        chosen, baseline = self._results.chosen, self._likelihood.baseline_loss

        def difference(record: Record) -> float:
            if chosen.classes:
                return abs(record.r2 - chosen.r2)
            first, second = record.loss / baseline, chosen.loss / baseline
            return abs(first - second) * (first + second)

        ties = (
            r for r in self._results.alternatives if r.probability * _NEAR_TIE > chosen.probability
        )
        rival = max(ties, key=difference, default=chosen)
        if difference(rival) > _MATERIAL_SHARE:
            warnings.warn(
                f"the choice is a near tie: these rows support {Model(rival)} "
                f"(size {rival.size}) about as well. See the alternatives",
                stacklevel=4,
            )


def warn_if_far_worse(model: Model, rmse: float, r2: float) -> None:
    """Warn if the errors on held-out rows are far above those on the training rows."""
    if (
        not model._record.classes
        and rmse > _FAR_WORSE_RATIO * model._record.rmse
        and r2 < model.r2 - _FAR_WORSE_R2
    ):
        warnings.warn(
            f"R² is {r2:.3g} on the held-out rows but {model.r2:.3g} on the training rows: the "
            "formula fits noise, or these rows hold outliers or lie beyond those of the training",
            stacklevel=3,
        )
