"""A `Model` is one formula in the user's units and column names."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, Self

import numpy as np

from gpusr.data.dataset import Dataset, as_frame, bind_columns, column_names, feature_matrix
from gpusr.data.feature_scaling import is_far
from gpusr.data.labelled_tables import columns_of, encoded_rows
from gpusr.data.labels import Codes
from gpusr.errors import InputError, unknown_name
from gpusr.expression.latex import as_text, symbol_latex, to_latex
from gpusr.expression.printing import printed, quote_name
from gpusr.expression.program import Program, definitions_in, round_constants
from gpusr.expression.reference import Floats, folded
from gpusr.expression.simple_numbers import simple_cost
from gpusr.expression.symbolic import to_sympy, to_sympy_text
from gpusr.expression.tidying import with_plain_signs
from gpusr.expression.traversal import expanded, expanded_size
from gpusr.model.bands import interval_of
from gpusr.model.conventions import export_lines
from gpusr.model.deriving import derived
from gpusr.model.estimates import Estimates, parameter_names
from gpusr.model.exports import FORMATS, c, excel, python
from gpusr.model.exports.comments import with_comments
from gpusr.model.inverting import inverted
from gpusr.model.parameters import Parameter, Parameters
from gpusr.model.quantities import Quantity
from gpusr.model.record import Record
from gpusr.model.storage import as_json, write_record

_MOST_EXPORTED_NODES = 100_000
SOURCES = {
    "python": python.to_numpy,
    "numpy": python.to_numpy,
    "torch": python.to_torch,
    "jax": python.to_jax,
    "c": c.to_c,
    "excel": excel.to_excel,
    "excel-cells": excel.to_cells,
}


def rows_for(record: Record, X: Any, who: str) -> tuple[Floats, Codes | None]:
    """Return the features and the group codes of X, in the record's encoding."""
    X = as_frame(X)
    names = column_names(X)
    inputs = record.encoding.inputs
    if names and (record.named or set(inputs) <= set(names)):
        labels = list(X.columns)
        X = X[[labels[i] for i in bind_columns(inputs, names, len(names))]]
    columns: Any = columns_of(X) if record.labelled else feature_matrix(X).T
    if len(columns) != len(inputs):
        raise InputError(
            f"X has {len(columns)} features, but {who} is expecting {len(inputs)} features as input"
        )
    if record.labelled:
        optional = record.columns_for_intervals
        return encoded_rows(record.labelled, columns, record.used_columns, optional)
    return columns.T, None


def predictions(record: Record, X: Any, who: str) -> Floats:
    return record.outputs(*rows_for(record, X, who))


def display_text(record: Record, program: Program) -> str:
    """Return a program's text with only the digits that it needs, and each constant's unit."""
    first = sum(map(len, takewhile(lambda earlier: earlier is not program, record.programs)))
    digits = max(record.digits, 3)
    units = {
        place: re.sub(r"\d+\.\d+", lambda power: f"{float(power[0]):.{digits}g}", unit)
        for place, unit in (record.units.constants if record.units else ())
    }
    constant_units = (
        units.get(first + p, "") for p, node in enumerate(program) if node.name == "constant"
    )
    return printed(
        with_plain_signs(round_constants(program, record.digits)),
        lambda value: f"{value!r}[{next(constant_units)}]".removesuffix("[]"),
        lambda index: quote_name(record.symbols[index]),
        {},
    )


def _estimates_without_errors(record: Record) -> Estimates:
    """Return the constants' values alone, for a model that holds no errors."""
    nodes = enumerate(record.program)
    constants = {p: v for p, (name, v) in nodes if name == "constant" and simple_cost(v) is None}
    names = parameter_names(len(constants), record.variables)
    values = np.array([[*constants.values()]])
    places = tuple((place,) for place in constants)
    return Estimates.without_errors(places, names, values, np.zeros(len(constants), np.bool_))


@dataclass(frozen=True, repr=False)
class Model:
    """A `Model` is a fitted formula. Models come from `SymbolicRegressor` or from `load`.

    `str(model)` shows the formula with only the digits that its error needs, and any units.
    """

    _record: Record

    @property
    def formula(self) -> str:
        """The exact formula, in Python's syntax. Constants that differ between groups are names."""
        return self._record.text()

    @property
    def parameters(self) -> Parameters:
        """The fitted constants by name, each with its `value` and its standard `error`."""
        record = self._record
        return Parameters(record, record.estimates or _estimates_without_errors(record))

    @property
    def effects(self) -> dict[str, dict[str, Parameter]]:
        """The value and the error of each label, for each column whose effects the formula uses."""
        labels = self._record.encoding.labels
        return {
            name: {
                label: Parameter(f"{name}[{label}]", value, error)
                for label, value, error in zip(labels[name], *each[:2], strict=True)
            }
            for name, each in self._record.used_effects.items()
        }

    @property
    def fill_values(self) -> dict[str, float | str]:
        """The number or the label that stands in for a gap in each column, under missing="fill"."""
        labels, fills = self._record.encoding.labels, self._record.encoding.fills.items()
        return {name: labels[name][int(fill)] if name in labels else fill for name, fill in fills}

    @property
    def max_error(self) -> float | None:
        """A surrogate's greatest error on the training rows: a share, if its tolerance is one."""
        return self._record.loss if self._record.tolerance else None

    @property
    def name(self) -> str | None:
        """The name of the curve, such as Michaelis-Menten, if a search found a named one."""
        return self._record.name

    @property
    def probability(self) -> float:
        """The form's probability among the alternatives, which is 1 if it is taken as given."""
        return self._record.probability

    @property
    def alternatives(self) -> list[Self]:
        """The distinct forms that the fit found likely, the likeliest first."""
        forms, rows = self._record.alternatives, self._record.rows
        return [type(self)(form.among(forms, rows)) for form in forms] or [self]

    @property
    def size(self) -> int:
        """The number of nodes in the formula, with the coefficients of scaling."""
        return self._record.size

    @property
    def complexity(self) -> int:
        """The size, with each operator at its cost in `operator_costs`."""
        return self._record.complexity

    @property
    def definitions(self) -> tuple[str, ...]:
        """The definitions of the user's own operators that the formula calls."""
        return definitions_in(self._record.nodes)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the model was fitted on."""
        return self._record.encoding.inputs

    @property
    def mse(self) -> float:
        """The weighted mean squared error of `predict` on the training rows."""
        return self._record.rmse * self._record.rmse

    @property
    def r2(self) -> float:
        """The weighted R² of `predict` on the training rows."""
        return self._record.r2

    def predict(self, X: Any) -> Floats:
        """Predict in float64. Columns are matched by name if both the fit and X have names."""
        return predictions(self._record, X, "the model")

    def interval(
        self, X: Any, level: float = 0.95, of: str = "observation", forms: str = "all"
    ) -> tuple[Floats, Floats]:
        """Return lower and upper bounds on a new observation at each row, or on the "curve".

        The bounds allow for the alternatives, unless `forms` is "given".
        """
        return interval_of(self._record, level, of, forms)(*rows_for(self._record, X, "the model"))

    def derive(
        self,
        formula: str,
        level: float = 0.95,
        *,
        at: Mapping[str, Any] | None = None,
        forms: str = "all",
    ) -> Quantity:
        """Return a function of the parameters, such as log(2)/k, with its error and interval.

        A group's parameter is written as k[label], unless `at` names the group.
        """
        return derived(self._record, formula, level, at, forms)

    def invert(
        self,
        prediction: float,
        level: float = 0.95,
        *,
        variable: str | None = None,
        at: Mapping[str, Any] | None = None,
        within: tuple[float, float] | None = None,
        of: str = "curve",
        forms: str = "all",
    ) -> Quantity:
        """Return the value of a `variable` that gives this prediction, with its error and interval.

        `at` has any other features and the group, and `within` chooses among several solutions.
        With `of="observation"`, the prediction is a measured value, and its noise counts too.
        """
        return inverted(self._record, prediction, variable, at, within, level, of, forms)

    def sympy(self) -> Any:
        return to_sympy(self._export_program(), self._record.symbols, self._has_far_variable())

    def latex(self) -> str:
        """Return the formula as LaTeX, with the digits of `str(model)`."""
        return to_latex(self._export_program(), self._record.symbols, self._record.digits)

    def export(self, to: str) -> str:
        """Return the formula as text for another tool, such as sympy, latex, numpy, c or excel."""
        if to not in FORMATS:
            raise unknown_name("format", to, FORMATS)
        return with_comments(self._export(to), to, export_lines(self._record))

    def _export(self, to: str) -> str:
        record = self._record
        if to == "sympy":
            return to_sympy_text(self._export_program(), record.symbols, self._has_far_variable())
        if to == "latex-table":
            self._export_program()  # This call refuses a formula that is too long.
            return self.parameters.latex()
        if to in SOURCES:
            return SOURCES[to](record, *self._export_programs())
        return self.latex() if to == "latex" else as_json(record)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `gpusr.load` reads."""
        write_record(self._record, path)

    def _export_program(self, program: Program = ()) -> Program:
        """Return the program with only built-in operators, and constant subtrees as numbers."""
        program = program or self._record.program
        if (size := expanded_size(program)) > _MOST_EXPORTED_NODES:
            raise InputError(
                f"with its own operators written out, the formula has {size:,} nodes, "
                f"and an export may have {_MOST_EXPORTED_NODES:,}"
            )
        return folded(expanded(program))

    def _export_programs(self) -> list[Program]:
        return [*map(self._export_program, self._record.programs)]

    def _has_far_variable(self) -> bool:
        return any(is_far(low, high) for _, low, high in self._record.ranges)

    def __str__(self) -> str:
        return self._record.text(partial(display_text, self._record))

    def _lines(self) -> list[str]:
        return [f"{self._record.target or 'y'} = {self}"]

    def _equation(self) -> str:
        """Return the formula as a LaTeX equation for the target."""
        return f"{symbol_latex(self._record.target or 'y')} = {self.latex()}"

    def _repr_latex_(self) -> str:
        name = rf" \quad {as_text(f'({self.name})')}" if self.name else ""
        return rf"$\displaystyle {self._equation()}{name}$"

    def __repr__(self) -> str:
        name = f"{self.name}, " if self.name else ""
        return f"<Model {self} ({name}size {self.size}, R² {self.r2:.6g})>"


def with_training(
    record: Record, data: Dataset, target: str | None, unnamed_width: int | None = None
) -> Record:
    """Return the record with its target's name and its variables' ranges.

    `data` must hold no rows of zero weight.
    """
    spans = data.spans()
    ranges = tuple(
        (data.variables[i], float(spans[i, 0]), float(spans[i, 1])) for i in record.used_columns
    )
    return replace(
        record, target=target, ranges=ranges, unnamed_width=unnamed_width, labelled=data.encoding
    )
