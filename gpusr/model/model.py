"""`Model`: one formula in the user's units and column names."""

import os
from dataclasses import dataclass
from typing import Any

from gpusr.errors import InputError
from gpusr.evaluation.dataset import bind_columns, column_names, feature_matrix
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program, round_constants
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.symbolic import to_latex, to_sympy
from gpusr.model.storage import Record, read_record, write_record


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
        names = column_names(X)
        if names and (self._record.named or set(self.variables) <= set(names)):
            labels = list(X.columns)
            X = X[[labels[i] for i in bind_columns(self.variables, names, len(names))]]
        features = feature_matrix(X)
        if features.shape[1] != len(self.variables):
            raise InputError(
                f"X has {features.shape[1]} features, but the model is expecting "
                f"{len(self.variables)} features as input"
            )
        return evaluate(self._record.program, features)

    def sympy(self) -> Any:
        return to_sympy(self._record.program, self.variables)

    def latex(self) -> str:
        """The formula with the digits of `str(model)`."""
        return to_latex(self._displayed(), self.variables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `gpusr.load` reads."""
        write_record(self._record, path)

    def _displayed(self) -> Program:
        return round_constants(self._record.program, self._record.digits)

    def __str__(self) -> str:
        return to_text(self._displayed(), self.variables)

    def __repr__(self) -> str:
        return f"<Model {self} (size {self.size}, R² {self.r2:.6g})>"


def load(path: str | os.PathLike[str]) -> Model:
    """Read a saved model. Nothing in the file is executed."""
    return Model(read_record(path))
