"""What a fit assumed, in words, and the warnings about its choice."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from gpusr.api.error_notes import rounded, understated, widened
from gpusr.api.undefined import conditions
from gpusr.data.copies import with_copies
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import variables_in
from gpusr.expression.simple_numbers import simple_text
from gpusr.model.model import Model
from gpusr.model.record import Record
from gpusr.refine.fitting.linear_model import NODES_PER_TERM
from gpusr.refine.results import Results
from gpusr.spec.likelihoods.noise import transformed

_LISTED_ROWS, _WORTH_TELLING, _OVERDISPERSED = 10, 0.75, 1.25
# A tie matters if the two formulas differ by this share of the target's variance.
_MATERIAL_SHARE = 0.05
_MOST_TERMS = MAX_SIZE // NODES_PER_TERM
_FAR_WORSE_RATIO, _FAR_WORSE_R2 = 2.0, 0.25


class Notes:
    def __init__(self, results: Results, data: Dataset, *, is_textbook: bool = False) -> None:
        """`is_textbook` says that the standard errors count every row in full."""
        self._is_textbook = is_textbook
        self._results, self._likelihood, self._data = results, results.likelihood, data
        rows = self._likelihood.all_rows.row_positions()[self._likelihood.noise.outliers]
        self.outliers = with_copies(data, rows)
        """The positions of the rows that were set aside."""

    def reduced_chi2(self, model: Model) -> float | None:
        """χ² per degree of freedom on the rows that were kept, if there are error bars."""
        rows, record = self._likelihood.data, model._record
        if rows.sigma is None or (freedom := len(rows) - record.fitted_numbers) < 1:
            return None
        with np.errstate(over="ignore"):
            errors = (rows.y - record.outputs(rows.X, rows.groups)) / rows.sigma
            return float(errors @ errors / freedom)

    def kept_r2(self, model: Model) -> float:
        """R² on the training rows that were not set aside."""
        return model._record.errors_on(self._likelihood.data)[1]

    def is_exact(self, model: Model) -> bool:
        return not model._record.classes and model._record.loss <= self._likelihood.exact_loss

    def lines(self, model: Model, row_numbers: Sequence[int] | None = None) -> list[str]:
        """`row_numbers` name the outliers, in place of their positions."""
        parts = (
            [self._own_loss(model)]
            if model._record.mean_loss
            else [self._noise(model), self._evidence()]
        )
        parts.append(self._set_aside(row_numbers or self.outliers.tolist()))
        is_chosen = model.formula == Model(self._results.chosen).formula
        own = [*self._results.holes, self._snaps(), *self._results.doubts] * is_chosen
        return list(filter(None, ["; ".join(filter(None, parts)), *own, self._on_errors(model)]))

    def _on_errors(self, model: Model) -> str:
        chi2, record = self.reduced_chi2(model), model._record
        if self.is_exact(model) or not record.estimates or record.mean_loss:
            return ""
        if self._is_textbook and self._evidence():
            return "the standard errors take the rows as independent, as the squared loss does"
        return understated(record, self._likelihood, chi2) or widened(record, self._likelihood)

    def _own_loss(self, model: Model) -> str:
        assert model._record.mean_loss
        (name, mean), estimates = model._record.mean_loss, model._record.estimates
        text = (
            self._on_classes(model._record) if model._record.classes else f"mean {name} {mean:.4g}"
        )
        if not (estimates and estimates.is_of_counts) or self.is_exact(model):
            return text
        deviation = estimates.scatter.deviation
        if (dispersion := deviation * deviation) > _OVERDISPERSED:
            allowed = "which the choice and the errors allow for"
            text += f"; the counts vary {rounded(dispersion)} times as much as Poisson's, {allowed}"
        return text

    def _on_classes(self, record: Record) -> str:
        parts = ["the training measures count each row with its weight"] * bool(
            np.ptp(self._data.weighted_rows().weights)
        )
        used, columns = (
            max(len(variables_in(each)) for each in record.programs),
            len(record.variables),
        )
        if used > _MOST_TERMS / 2 and columns > _MOST_TERMS:
            parts.append(
                f"a formula has room for {_MOST_TERMS} of the {columns:,} columns, so logistic "
                "regression on all of them may predict better"
            )
        return "; ".join(parts)

    def _noise(self, model: Model) -> str:
        likelihood, record = self._likelihood, self._results.chosen
        rows, floor = likelihood.data, likelihood.noise.floor
        if (chi2 := self.reduced_chi2(model)) is not None:
            return f"noise as given by sigma, with χ² per degree of freedom {rounded(chi2, 3)}"
        if record.loss <= likelihood.exact_loss:
            return "no noise" if len(self.outliers) else ""
        outputs = record.outputs(rows.X, rows.groups)
        errors = transformed(rows.y, floor) - transformed(outputs, floor)
        weights = likelihood.weights if floor == math.inf else rows.weights
        level = root_mean_square(errors, weights / weights.sum())
        level *= math.sqrt(len(rows) / max(len(rows) - record.fitted_numbers, 1))
        text = f"noise about {rounded(level)}"
        if floor == math.inf and np.ptp(self._data.weighted_rows().weights):
            text += " at the mean weight"
        elif floor < math.inf:
            text = f"noise about {rounded(100 * level)}% of the value"
            if floor > np.abs(rows.y).min():
                text += f", and at least {rounded(level * floor)}"
        return text

    def _evidence(self) -> str:
        likelihood = self._likelihood
        if likelihood.evidence > _WORTH_TELLING:
            return ""
        cause = "uneven weights or " if np.ptp(likelihood.data.weights) else ""
        rows = f"the rows count as at most {likelihood.effective_rows:,.0f}"
        return f"with {cause}correlated errors, {rows}"

    @staticmethod
    def _set_aside(numbers: Sequence[int]) -> str:
        listed = ", ".join(map(str, numbers[:_LISTED_ROWS])) + ", ..." * (
            len(numbers) > _LISTED_ROWS
        )
        return listed and f"{len(numbers):,} row{'s' * (len(numbers) > 1)} set aside: {listed}"

    def _snaps(self) -> str:
        def move(estimate: float, value: float) -> str:
            texts = (f"{estimate:.{digits}g}" for digits in range(4, 18))
            shown = next((text for text in texts if float(text) != value), repr(estimate))
            return f"{shown} to {simple_text(value)}"

        moves = ", ".join(move(each.estimate, each.value) for each in self._results.snaps)
        return moves and f"snapped {moves}"

    def warn_of_doubts(self, *, is_template: bool) -> None:
        """A search's errors are often doubtful for its form, so there a note is enough."""
        chosen, doubts = self._results.chosen, [*self._results.doubts]
        if is_template and not (chosen.mean_loss or self.is_exact(Model(chosen))):
            doubts.append(understated(chosen, self._likelihood, self.reduced_chi2(Model(chosen))))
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

        def difference(other: Record) -> float:
            if chosen.classes:
                return abs(other.r2 - chosen.r2)
            first, second = other.loss / baseline, chosen.loss / baseline
            return abs(first - second) * (first + second)

        rival = max(self._results.near_ties, key=difference, default=chosen)
        if difference(rival) > _MATERIAL_SHARE:
            warnings.warn(
                f"the choice is a near tie: these rows support {Model(rival)} "
                f"(size {len(rival.program)}) about as well. See the front",
                stacklevel=4,
            )


def warn_if_far_worse(model: Model, rmse: float, r2: float) -> None:
    """Warn if these errors, on rows that the fit has not seen, are far above those in training."""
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
