"""This module computes a formula's outputs and derivatives at any values of its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpusr.expression.derivatives import Dual, differentiated
from gpusr.expression.operators import Operator
from gpusr.expression.program import Node, Program, constant
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold

Places = tuple[tuple[int, ...], ...]
"""The indices of the nodes that hold each parameter."""


@dataclass(frozen=True)
class Template:
    program: Program
    """The program, whose variables are the columns and then the parameters."""
    columns: int

    @classmethod
    def of(cls, program: Program, columns: int, places: Sequence[Sequence[int]]) -> "Template":
        nodes = [*program]
        for parameter, parameter_places in enumerate(places):
            for place in parameter_places:
                nodes[place] = Node("variable", columns + parameter)
        return cls(tuple(nodes), columns)

    @cached_property
    def places(self) -> Places:
        places: dict[int, list[int]] = {}
        for place, (name, operand) in enumerate(self.program):
            if name == "variable" and operand >= self.columns:
                places.setdefault(int(operand), []).append(place)
        return tuple(tuple(places[index]) for index in sorted(places))

    @property
    def parameters(self) -> int:
        return len(self.places)

    def filled(self, values: Floats | Sequence[float], stays: Sequence[bool] = ()) -> Program:
        """Return the program with a number for each parameter, except those that `stays` marks."""
        nodes = [*self.program]
        for parameter, places in enumerate(self.places):
            for place in () if len(stays) and stays[parameter] else places:
                nodes[place] = constant(values[parameter])
        return tuple(nodes)

    def outputs(self, X: Floats, values: Floats) -> Floats:
        """Return the outputs on X. `values` is [parameters], or [rows, parameters]."""
        return self._evaluate(X, values, is_differentiated=False)[0]

    def jacobian(self, X: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the outputs, and their derivatives [rows, parameters].

        A derivative that is not finite, such as that of sqrt at 0, becomes zero.
        """
        outputs, derivatives = self._evaluate(X, values, is_differentiated=True)
        table = np.empty((self.parameters, len(X)))
        for parameter, column in derivatives.items():
            table[parameter] = column
        table[~np.isfinite(table)] = 0
        return outputs, table.T

    def along(self, X: Floats, values: Floats, parameter: int) -> tuple[Floats, Floats]:
        """Return the outputs, and their derivatives by one parameter, which must occur."""
        outputs, derivatives = self._evaluate(X, values, is_differentiated=True)
        return outputs, derivatives[parameter]

    @np.errstate(all="ignore")
    def slopes(self, X: Floats, values: Floats, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the outputs, and their derivatives by some columns, with zero where not finite."""

        def variable(index: int) -> Dual:
            if index >= self.columns:
                return Dual(values[..., index - self.columns], {})
            return Dual(X[:, index], {columns.index(index): 1.0} if index in columns else {})

        outputs, derivatives = differentiated(self.program, variable)
        table = np.zeros((len(columns), len(X)))
        for place, column in derivatives.items():
            table[place] = column
        return outputs + np.zeros(len(X)), np.where(np.isfinite(table), table, 0).T

    def _evaluate(self, X: Floats, values: Floats, is_differentiated: bool) -> Dual:
        def variable(index: int) -> Dual:
            if (parameter := index - self.columns) < 0:
                return Dual(X[:, index], {})
            return Dual(values[..., parameter], {parameter: 1.0} if is_differentiated else {})

        with np.errstate(all="ignore"):
            outputs, derivatives = differentiated(self.program, variable)
        return Dual(outputs + np.zeros(len(X)), derivatives)

    @cached_property
    def are_linear(self) -> list[bool]:
        """Mark a set of parameters in which the formula is jointly linear."""

        def degree(chosen: set[int]) -> float:
            def apply(operator: Operator, degrees: list[float]) -> float:
                if operator.name in ("add", "sub", "neg"):
                    return max(degrees)
                if operator.name == "mul" or (operator.name == "div" and not degrees[1]):
                    return sum(degrees)
                return np.inf if any(degrees) else 0.0

            return fold(self.program, lambda _: 0.0, lambda i: float(i in chosen), apply)

        linear: set[int] = set()
        indices = range(self.columns, self.columns + self.parameters)
        for index in indices:
            if degree(linear | {index}) <= 1:
                linear.add(index)
        return [index in linear for index in indices]
