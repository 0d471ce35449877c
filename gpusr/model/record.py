"""All that is known of a model. `Model` is its public face."""

from dataclasses import dataclass, field
from functools import cached_property

from gpusr.data.dataset import Dataset
from gpusr.data.labels import Codes, Encoding
from gpusr.data.variables import UserProgram
from gpusr.expression.program import Program, constants_in, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.template import Template
from gpusr.model.estimates import Estimates

ALL_DIGITS = 17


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
    estimates: Estimates | None = field(default=None, compare=False)
    labelled: Encoding | None = field(default=None, compare=False)
    """The encoding, if the table had columns of labels."""

    @property
    def loss(self) -> float:
        """The loss that orders a front."""
        return self.rmse if self.weighted_error is None else self.weighted_error

    @property
    def complexity(self) -> int:
        return len(self.program) + self.surcharge

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.variables + (self.estimates.names if self.estimates else ())

    @cached_property
    def encoding(self) -> Encoding:
        return self.labelled or Encoding(self.variables, {})

    @property
    def used_columns(self) -> list[int]:
        return [index for index in variables_in(self.program) if index < len(self.variables)]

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
        return data.errors_of(self.outputs(data.X, data.groups))
