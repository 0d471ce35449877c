"""All that is known of a model. `Model` is its public face."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.labels import Codes, Encoding, Label
from gpusr.data.variables import UserProgram
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program, constants_in, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.template import Template
from gpusr.model.class_measures import (
    ClassMeasures,
    brier_errors,
    class_measures,
    log_chances,
    log_loss,
)
from gpusr.model.estimates import Estimates

ALL_DIGITS = 17


class Classes(NamedTuple):
    labels: tuple[Label, ...]
    further: tuple[UserProgram, ...]
    """With more than two classes, the scores of all but the first."""
    measures: ClassMeasures


class ModelUnits(NamedTuple):
    target: str
    features: tuple[tuple[str, str], ...]
    """By name, for those that are no pure numbers."""
    constants: tuple[tuple[int, str], ...]
    """The same by place among the record's nodes."""


@dataclass(frozen=True)
class Record:
    program: UserProgram
    """Over the `symbols`. A constant that differs between groups is a variable there."""
    variables: tuple[str, ...]
    """The features, with an indicator for each value of a categorical column."""
    named: bool
    """Whether the variables are the training table's own names."""
    rmse: float
    r2: float
    digits: int = ALL_DIGITS
    """The significant digits to display."""
    surcharge: int = 0
    """What its operators cost beyond a node each."""
    target: str | None = None
    ranges: tuple[tuple[str, float, float], ...] = ()
    """For each variable in the formula, its least and greatest value in training."""
    unnamed_width: int | None = None
    """The columns of the training file, if that had no header."""
    weighted_error: float | None = None
    """The RMS error under the fit's model of the noise, unless that is `rmse`."""
    mean_loss: tuple[str, float] | None = None
    """Under a loss that is no weighted square, its name and its mean on the training rows."""
    classes: Classes | None = None
    """For a classifier. Its `rmse` and `r2` are those of its chances."""
    units: ModelUnits | None = None
    estimates: Estimates | None = field(default=None, compare=False)
    labelled: Encoding | None = field(default=None, compare=False)
    """The encoding, if the table had columns of labels."""
    fitted_share: float = field(default=1.0, compare=False)
    """The share of the rows that its constants were fitted to, which their errors allow for."""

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

    @property
    def size(self) -> int:
        return sum(map(len, self.programs))

    @property
    def complexity(self) -> int:
        return self.size + self.surcharge

    def text(self, write: Callable[[Program], str] | None = None) -> str:
        """The exact formula, unless each program is to be written in another way."""
        texts = [write(each) if write else to_text(each, self.symbols) for each in self.programs]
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
        """With the first group's constants."""
        return self.template.filled(self.estimates.values[0]) if self.estimates else self.program

    def outputs(self, X: Floats, groups: Codes | None = None) -> Floats:
        if self.estimates and self.estimates.varies.any():
            assert groups is not None
            return self.template.outputs(X, self.estimates.of_rows(groups))
        return evaluate(self.program, X)

    def errors_on(self, data: Dataset) -> tuple[float, float]:
        """The RMS error and R², on rows in the model's own encoding."""
        if self.classes:
            return brier_errors(*self._chances_and_classes(data))
        return data.errors_of(self.outputs(data.X, data.groups))

    def scores(self, X: Floats, groups: Codes | None = None) -> Floats:
        """[rows, programs]"""
        further = (evaluate(each, X) for each in self.programs[1:])
        return np.column_stack([self.outputs(X, groups), *further])

    def is_defined_on(self, data: Dataset) -> bool:
        return bool(np.isfinite(self.scores(data.X, data.groups)).all())

    def _chances_and_classes(self, data: Dataset) -> tuple[Floats, Codes, Floats]:
        return log_chances(self.scores(data.X, data.groups)), data.y.astype(np.intp), data.weights

    def measures_on(self, data: Dataset) -> ClassMeasures:
        return class_measures(*self._chances_and_classes(data))


def as_classifier(
    record: Record, rows: Dataset, further: tuple[UserProgram, ...] = (), *, is_final: bool = True
) -> Record:
    """With the rows' classes, and its measures on them. The log loss orders a front.

    Only a final record gets the other measures, since the AUC takes longest by far.
    """
    assert rows.classes
    classes = Classes(rows.classes, further, ClassMeasures(math.nan, math.nan, math.nan))
    known = replace(record, classes=classes)._chances_and_classes(rows)
    loss, (rmse, r2) = log_loss(*known), brier_errors(*known)
    classes = classes._replace(measures=class_measures(*known)) if is_final else classes
    return replace(
        record, classes=classes, mean_loss=("log loss", loss), rmse=rmse, r2=r2, weighted_error=loss
    )
