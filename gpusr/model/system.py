"""A `SystemModel` has a formula for each of several outputs."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpusr.errors import InputError, unknown_name
from gpusr.expression.latex import symbol_latex
from gpusr.expression.printing import quote_name
from gpusr.expression.reference import Floats
from gpusr.io.files import write_atomically
from gpusr.model.alignment import aligned
from gpusr.model.conventions import export_lines
from gpusr.model.deriving import derived
from gpusr.model.exports import FORMATS
from gpusr.model.exports.comments import with_comments
from gpusr.model.model import SOURCES, Model
from gpusr.model.parameters import Parameter, with_error
from gpusr.model.quantities import Quantity
from gpusr.model.record import Record
from gpusr.model.stored_system import to_system_document
from gpusr.model.system_record import SystemRecord, of_outputs, stacked

_MOST_ALTERNATIVES = 12


class NamedParameters(Mapping[str, Parameter]):
    """`NamedParameters` maps names to fitted numbers, and prints them with their errors."""

    def __init__(self, parameters: Mapping[str, Parameter], joint: Model | None = None) -> None:
        self._parameters, self._joint = parameters, joint

    def __getitem__(self, name: str) -> Parameter:
        if name not in self._parameters:
            raise KeyError(str(unknown_name("parameter", name, self._parameters)))
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    @property
    def covariance(self) -> Floats:
        """The covariance matrix, in the order of the names."""
        if not self._joint:
            raise InputError("these numbers were not fitted together, so they have no covariance")
        return self._joint.parameters.covariance

    def _doubts(self) -> list[str]:
        free = ", ".join(name for name, each in self.items() if each.error == math.inf)
        return [f"the data do not determine {free}: other values fit as well"] if free else []

    def to_frame(self) -> Any:
        """Return a DataFrame with `name`, `value`, `error` and `unit`."""
        import pandas as pd

        return pd.DataFrame([*map(vars, self.values())], columns=["name", "value", "error", "unit"])

    def __repr__(self) -> str:
        rows = [
            [name, f"{with_error(p.value, p.error)} {p.unit}".strip()] for name, p in self.items()
        ]
        return aligned(rows) if rows else "no fitted constants"


@dataclass(frozen=True, repr=False, eq=False)
class SystemModel:
    """A `SystemModel` predicts several outputs. `outputs` has a `Model` for each."""

    _record: SystemRecord

    @property
    def outputs(self) -> dict[str, Model]:
        return {str(record.target): Model(record) for record in self._record.outputs}

    @property
    def formulas(self) -> tuple[str, ...]:
        """The exact formula of each output."""
        return tuple(model.formula for model in self.outputs.values())

    @property
    def formula(self) -> str:
        """All exact formulas with their outputs' names, as a template for several is written."""
        return "; ".join(f"{quote_name(name)} = {m.formula}" for name, m in self.outputs.items())

    @property
    def parameters(self) -> NamedParameters:
        """The fitted constants. Those of separate searches have names such as `a.b1`."""
        joint, parameters = self._record.joint, {}
        for output, model in self.outputs.items():
            for name, parameter in model.parameters.items():
                key = name if joint else f"{output}.{name}"
                parameters[key] = replace(parameter, name=key)
        if not joint:
            return NamedParameters(parameters)
        order = Model(joint).parameters
        return NamedParameters({name: parameters[name] for name in order}, Model(joint))

    @property
    def probability(self) -> float:
        return self._record.probability

    @property
    def alternatives(self) -> list[Self]:
        """The distinct sets of forms that the fit found likely, the likeliest first."""
        if forms := self._record.alternatives:
            return [type(self)(form.among(forms)) for form in forms]
        if self._record.joint:
            return [self]
        combinations: list[tuple[Record, ...]] = [()]
        for model in self.outputs.values():
            longer = [(*c, form._record) for c in combinations for form in model.alternatives]
            longer.sort(key=lambda records: -math.prod(record.probability for record in records))
            combinations = longer[:_MOST_ALTERNATIVES]
        return [type(self)(of_outputs(records)) for records in combinations]

    @property
    def size(self) -> int:
        return sum(record.size for record in self._record.outputs)

    @property
    def variables(self) -> tuple[str, ...]:
        return self._record.outputs[0].encoding.inputs

    @property
    def mse(self) -> float:
        """The mean squared error on the training rows, over all outputs."""
        return self._record.rmse * self._record.rmse

    @property
    def r2(self) -> float:
        """The R² on the training rows, over all outputs."""
        return self._record.r2

    def predict(self, X: Any) -> Floats:
        """Return the outputs, [rows, outputs]."""
        return np.column_stack([model.predict(X) for model in self.outputs.values()])

    def interval(
        self, X: Any, level: float = 0.95, of: str = "observation", forms: str = "all"
    ) -> tuple[Floats, Floats]:
        """Return lower and upper bounds, [rows, outputs], as `Model.interval` gives for each."""
        bounds = [model.interval(X, level, of, forms) for model in self.outputs.values()]
        low, high = np.transpose(bounds, (1, 2, 0))
        return low, high

    def derive(
        self,
        formula: str,
        level: float = 0.95,
        *,
        at: Mapping[str, Any] | None = None,
        forms: str = "all",
    ) -> Quantity:
        """Return a function of the parameters with its error, and take the forms as given."""
        if not self._record.joint:
            raise InputError("each output has parameters of its own: derive from one of outputs")
        return derived(self._record.joint, formula, level, at, forms)

    def sympy(self) -> list[Any]:
        return [model.sympy() for model in self.outputs.values()]

    def _left_sides(self) -> list[str]:
        return [*map(symbol_latex, self.outputs)]

    def latex(self) -> str:
        pairs = zip(self._left_sides(), self.outputs.values(), strict=True)
        rows = (f"{left} &= {model.latex()}" for left, model in pairs)
        return r"\begin{aligned} " + r" \\ ".join(rows) + r" \end{aligned}"

    def export(self, to: str) -> str:
        """Return the formulas as text for another tool, in the order of the outputs."""
        if to not in FORMATS:
            raise unknown_name("format", to, FORMATS)
        lines = (line for record in self._record.outputs for line in export_lines(record))
        return with_comments(self._export(to), to, [*dict.fromkeys(lines)])

    def _export(self, to: str) -> str:
        models = self.outputs.values()
        if to in SOURCES:
            programs = [model._export_program() for model in models]
            record, programs = stacked(self._record.outputs, programs)
            return SOURCES[to](record, *programs)
        if to == "sympy":
            return f"[{', '.join(model._export(to) for model in models)}]"
        if to == "latex-table":
            return "\n\n".join(model._export(to) for model in models)
        if to == "latex":
            return self.latex()
        return json.dumps(to_system_document(self._record), indent=1, allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `gpusr.load` reads."""
        write_atomically(path, self._export("json"))

    def _lines(self) -> list[str]:
        return [f"{name} = {model}" for name, model in self.outputs.items()]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'; '.join(self._lines())} (R² {self.r2:.6g})>"
