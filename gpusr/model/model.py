"""`Model`: one formula in the user's units and column names."""

import os
from dataclasses import dataclass, replace
from typing import Any

from gpusr.data.dataset import Dataset, bind_columns, column_names, feature_matrix
from gpusr.data.feature_scaling import is_far
from gpusr.errors import InputError, unknown_name
from gpusr.expression.latex import to_latex
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program, definitions_in, round_constants
from gpusr.expression.reference import Floats, evaluate, folded
from gpusr.expression.symbolic import to_sympy, to_sympy_text
from gpusr.expression.traversal import expanded, expanded_size
from gpusr.model.exports import FORMATS, c, excel, python
from gpusr.model.storage import Record, as_json, read_record, write_record

_MOST_EXPORTED_NODES = 100_000
_SOURCES = {
    "python": python.to_numpy,
    "numpy": python.to_numpy,
    "torch": python.to_torch,
    "jax": python.to_jax,
    "c": c.to_c,
    "excel": excel.to_excel,
    "excel-cells": excel.to_cells,
}


def predictions(record: Record, X: Any, who: str) -> Floats:
    names, variables = column_names(X), record.variables
    if names and (record.named or set(variables) <= set(names)):
        labels = list(X.columns)
        X = X[[labels[i] for i in bind_columns(variables, names, len(names))]]
    features = feature_matrix(X)
    if features.shape[1] != len(variables):
        raise InputError(
            f"X has {features.shape[1]} features, but {who} is expecting "
            f"{len(variables)} features as input"
        )
    return evaluate(record.program, features)


@dataclass(frozen=True, repr=False)
class Model:
    """A fitted formula. Models come from `SymbolicRegressor` or from `load`.

    `str(model)` shows the formula with only the digits that its error needs.
    """

    _record: Record

    @property
    def formula(self) -> str:
        """The exact formula, in Python's syntax."""
        return to_text(self._record.program, self.variables)

    @property
    def size(self) -> int:
        """The number of nodes in the formula, with the coefficients of scaling."""
        return len(self._record.program)

    @property
    def complexity(self) -> int:
        """The size, with each operator at its cost in `operator_costs`."""
        return self._record.complexity

    @property
    def definitions(self) -> tuple[str, ...]:
        """Those of the user's own operators that the formula calls."""
        return definitions_in(self._record.program)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it was fitted on."""
        return self._record.variables

    @property
    def mse(self) -> float:
        """The weighted mean squared error of `predict` on the training rows."""
        return self._record.rmse * self._record.rmse

    @property
    def r2(self) -> float:
        """The weighted R² of `predict` on the training rows."""
        return self._record.r2

    def predict(self, X: Any) -> Floats:
        """Evaluate in float64. Where both fit and X have column names, they are matched."""
        return predictions(self._record, X, "the model")

    def sympy(self) -> Any:
        return to_sympy(self._written_out(), self.variables, self._has_far_variable())

    def latex(self) -> str:
        """The formula with the digits of `str(model)`."""
        return to_latex(self._written_out(), self.variables, self._record.digits)

    def export(self, to: str) -> str:
        """The formula as text for another tool: sympy, latex, numpy, c, excel, torch, jax, ..."""
        record = self._record
        if to not in FORMATS:
            raise unknown_name("format", to, FORMATS)
        if to == "sympy":
            return to_sympy_text(self._written_out(), self.variables, self._has_far_variable())
        if to in _SOURCES:
            return _SOURCES[to](record, self._written_out())
        return self.latex() if to == "latex" else as_json(record)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `gpusr.load` reads."""
        write_record(self._record, path)

    def _written_out(self) -> Program:
        """The program for exports: only built-in operators, and constant subtrees as numbers."""
        program = self._record.program
        if (size := expanded_size(program)) > _MOST_EXPORTED_NODES:
            raise InputError(
                f"with its own operators written out, the formula has {size:,} nodes, "
                f"and an export may have {_MOST_EXPORTED_NODES:,}"
            )
        return folded(expanded(program))

    def _has_far_variable(self) -> bool:
        return any(is_far(low, high) for _, low, high in self._record.ranges)

    def __str__(self) -> str:
        return to_text(round_constants(self._record.program, self._record.digits), self.variables)

    def __repr__(self) -> str:
        return f"<Model {self} (size {self.size}, R² {self.r2:.6g})>"


def with_training(
    record: Record, data: Dataset, target: str | None, unnamed_width: int | None = None
) -> Record:
    """The record with its target's name and its variables' ranges, from rows that have weight."""
    spans = data.spans()
    ranges = tuple(
        (data.variables[i], float(spans[i, 0]), float(spans[i, 1])) for i in record.used_columns
    )
    return replace(record, target=target, ranges=ranges, unnamed_width=unnamed_width)


def load(path: str | os.PathLike[str], *, size: int | None = None) -> Model:
    """Read a saved model. Nothing in the file is executed.

    `size` takes the most accurate model up to that size, from the front that `gpusr fit` saves.
    """
    return Model(read_record(path, size))
