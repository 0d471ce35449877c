"""A `Record` holds all that is known of a model. `Model` is its public interface."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.encoding import Effects, Encoding
from gpusr.data.labels import Codes, Label
from gpusr.data.variables import UserProgram
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program, constants_in, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.template import Template
from gpusr.expression.tidying import with_plain_signs
from gpusr.model.class_measures import (
    ClassMeasures,
    brier_errors,
    class_measures,
    log_loss,
    log_probabilities,
)
from gpusr.model.estimates import Estimates, lengths
from gpusr.model.rows import ProfileRows
from gpusr.spec.tolerance import Tolerance

ALL_DIGITS = 17


class Classes(NamedTuple):
    labels: tuple[Label, ...]
    further: tuple[UserProgram, ...]
    """The programs of all classes but the first. With two classes, there are none."""
    measures: ClassMeasures


class ModelUnits(NamedTuple):
    target: str
    features: tuple[tuple[str, str], ...]
    """The name and the unit of each feature that is not a pure number."""
    constants: tuple[tuple[int, str], ...]
    """The place among the record's nodes, and the unit, of each constant that has a unit."""


@dataclass(frozen=True)
class Record:
    program: UserProgram
    """The formula over `symbols`. A constant that differs between groups is a variable in it."""
    variables: tuple[str, ...]
    """The features, with an indicator for each value of a categorical column."""
    named: bool
    """Whether the variables are the training table's own names."""
    rmse: float
    r2: float
    digits: int = ALL_DIGITS
    """The significant digits to display."""
    surcharge: int = 0
    """The cost of the formula's operators, beyond one for each node."""
    target: str | None = None
    ranges: tuple[tuple[str, float, float], ...] = ()
    """The name, and the least and greatest training value, of each variable in the formula."""
    unnamed_width: int | None = None
    """The number of columns in the training file, if it had no header."""
    weighted_error: float | None = None
    """The RMS error under the fit's model of the noise, unless that is `rmse`."""
    mean_loss: tuple[str, float] | None = None
    """The name and the training mean of the loss, if it is not a weighted squared error."""
    classes: Classes | None = None
    """A classifier's classes. Its `rmse` and `r2` are those of its probabilities."""
    units: ModelUnits | None = None
    estimates: Estimates | None = field(default=None, compare=False)
    labelled: Encoding | None = field(default=None, compare=False)
    """The encoding, unless the features are just the table's columns."""
    name: str | None = None
    """The name of the curve that the formula is, in whose usual parameters it is then written."""
    fixed: tuple[tuple[str, float], ...] = ()
    """The usual parameters that are simple numbers in this formula."""
    probability: float = field(default=1.0, compare=False)
    alternatives: tuple["Record", ...] = field(default=(), compare=False)
    """The fit's likely forms, the likeliest first. A form that is taken as given has none."""
    rows: ProfileRows | None = field(default=None, compare=False)
    tolerance: Tolerance | None = None
    """The tolerance that a surrogate was fitted for. Its `loss` is then its greatest error."""

    @property
    def loss(self) -> float:
        """The loss that orders a front."""
        return self.rmse if self.weighted_error is None else self.weighted_error

    @property
    def programs(self) -> tuple[UserProgram, ...]:
        return self.program, *(self.classes.further if self.classes else ())

    @property
    def nodes(self) -> Program:
        return sum(self.programs, ())

    @cached_property
    def _written(self) -> tuple[Program, ...]:
        """The programs as text. A named curve's minus sign, as in exp(-k*x), joins its number."""
        return (with_plain_signs(self.program),) if self.name else self.programs

    @property
    def size(self) -> int:
        return sum(map(len, self._written))

    @property
    def complexity(self) -> int:
        return self.size + self.surcharge

    def text(self, write: Callable[[Program], str] | None = None) -> str:
        """Return the formula, with each program written by `write`, or else exactly."""
        exact = (to_text(program, self.symbols) for program in self._written)
        texts = [*(map(write, self.programs) if write else exact)]
        return f"softmax({', '.join(texts)})" if texts[1:] else texts[0]

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.variables + (self.estimates.names if self.estimates else ())

    @cached_property
    def encoding(self) -> Encoding:
        return self.labelled or Encoding(self.variables, {})

    @property
    def used_columns(self) -> list[int]:
        return [index for index in variables_in(self.nodes) if index < len(self.variables)]

    @property
    def used_effects(self) -> dict[str, Effects]:
        pairs = zip(self.encoding.effect_features, self.encoding.effects.items(), strict=True)
        return dict(pair for feature, pair in pairs if feature in self.used_columns)

    @property
    def columns_for_intervals(self) -> list[int]:
        """The further features that intervals use: those of the alternatives, and marks of gaps."""
        used = {column for form in (self, *self.alternatives) for column in form.used_columns}
        return sorted({*used, *self.encoding.gaps_of(used)} - {*self.used_columns})

    @property
    def form(self) -> Hashable:
        """A key for the formulas that differ only in which parameters are fixed or shared."""
        if not self.name:
            return self.template, self.programs[1:]
        variables = (int(operand) for name, operand in self.program if name == "variable")
        return self.name, *dict.fromkeys(v for v in variables if v < len(self.variables))

    def cases_of_its_form(self) -> list["Record"]:
        """Return the alternatives whose parameters mean what this record's do, or else itself."""
        cases = [case for case in self.alternatives if case.form == self.form]
        return cases or [replace(self, probability=1.0)]

    def among(self, alternatives: Sequence["Record"], rows: ProfileRows | None) -> "Record":
        """Return the record with the alternatives and the rows that all models of a fit share."""
        forms = tuple(replace(form, alternatives=(), rows=rows) for form in alternatives)
        return replace(self, alternatives=forms, rows=rows)

    @property
    def used_inputs(self) -> list[int]:
        """The table's columns that a prediction needs."""
        encoding = self.encoding
        groups = [] if encoding.groups is None else [encoding.inputs.index(encoding.groups)]
        return sorted({*groups, *(encoding.features[i].column for i in self.used_columns)})

    @property
    def fitted_numbers(self) -> int:
        return self.estimates.count if self.estimates else len(constants_in(self.program))

    @cached_property
    def template(self) -> Template:
        places = self.estimates.places if self.estimates else ()
        return Template.of(self.program, len(self.variables), places)

    @property
    def plain_program(self) -> Program:
        """The program with the first group's constants filled in."""
        return self.template.filled(self.estimates.values[0]) if self.estimates else self.program

    def outputs(self, X: Floats, groups: Codes | None = None) -> Floats:
        if self.estimates and self.estimates.varies.any():
            assert groups is not None
            return self.template.outputs(X, self.estimates.of_rows(groups))
        return evaluate(self.program, X)

    def errors_of_effects(self, X: Floats, groups: Codes | None) -> Floats | float:
        """Return the standard error that the effects of its labels give each output."""
        assert self.estimates
        if not (features := self.encoding.effect_features):
            return 0.0
        slopes = self.template.slopes(X, self.estimates.of_rows(groups), features)[1]
        for slope, cells, each in zip(
            slopes.T, X[:, features].T, self.encoding.effects.values(), strict=True
        ):
            # The rows hold only the effects, so each error is looked up by its effect.
            slope *= np.nan_to_num(
                np.interp(cells, *np.array(sorted(zip(*each[:2], strict=True))).T)
            )
        return lengths(slopes)

    def errors_on(self, data: Dataset) -> tuple[float, float]:
        """Return the RMS error and R² on rows that are in the model's own encoding."""
        if self.classes:
            return brier_errors(*self._measure_inputs(data))
        return data.errors_of(self.outputs(data.X, data.groups))

    def scores(self, X: Floats, groups: Codes | None = None) -> Floats:
        """Return the outputs of all programs, [rows, programs]."""
        further = (evaluate(program, X) for program in self.programs[1:])
        return np.column_stack([self.outputs(X, groups), *further])

    def is_defined_on(self, data: Dataset) -> bool:
        return bool(np.isfinite(self.scores(data.X, data.groups)).all())

    def _measure_inputs(self, data: Dataset) -> tuple[Floats, Codes, Floats]:
        """Return the rows' log probabilities, class codes and weights."""
        return (
            log_probabilities(self.scores(data.X, data.groups)),
            data.y.astype(np.intp),
            data.weights,
        )

    def measures_on(self, data: Dataset) -> ClassMeasures:
        return class_measures(*self._measure_inputs(data))


def as_classifier(
    record: Record, rows: Dataset, further: tuple[UserProgram, ...] = (), *, is_final: bool = True
) -> Record:
    """Return the record with the rows' classes and its measures on them.

    The log loss orders a front. Only a final record gets `Classes.measures`, since the AUC takes
    longest by far.
    """
    assert rows.classes
    classes = Classes(rows.classes, further, ClassMeasures(math.nan, math.nan, math.nan))
    inputs = replace(record, classes=classes)._measure_inputs(rows)
    loss = log_loss(*inputs)
    rmse, r2 = brier_errors(*inputs)
    classes = classes._replace(measures=class_measures(*inputs)) if is_final else classes
    return replace(
        record, classes=classes, mean_loss=("log loss", loss), rmse=rmse, r2=r2, weighted_error=loss
    )
