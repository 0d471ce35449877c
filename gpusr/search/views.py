"""Views of the target, in each of which other formulas are linear in their parts.

A view fits sums of terms to y, 1/y or y², or products of powers to y through its logarithm. Rows
are weighted so that an error in the view stands, to first order, for an error in y.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gpusr.backends.base import Backend
from gpusr.backends.signatures import MAX_BASIS
from gpusr.evaluation.dataset import Dataset, root_mean_square
from gpusr.evaluation.regression import Regression, Terms
from gpusr.evaluation.scratch import Scratch
from gpusr.expression.alphabet import BUILT_IN, Alphabet
from gpusr.expression.program import Node, Program, constant, scaled, top_level_parts
from gpusr.expression.reference import Floats, evaluate
from gpusr.search.selection import forward_selection

# Columns this close to dependent get no coefficient of their own. The search is no more precise.
_COLLINEAR = 1e-9
_ROWS_PER_FREE_POWER = 3
# How far a fitted power may be from a multiple of 1/2, for it to be tried there.
_POWER_TOLERANCES = (0.12, 1e-4)
# Targets below this share of the typical one are too noisy to transform.
_SMALL_TARGET = 0.05


def least_squares(columns: list[Floats], target: Floats, weights: Floats) -> Floats:
    """Coefficients, of which those of redundant columns are zero."""
    roots = np.sqrt(weights)
    design = np.column_stack(columns) * roots[:, None]
    if not np.isfinite(design).all():
        raise ArithmeticError
    sizes = np.abs(design).max(axis=0)
    design /= np.where(sizes > 0, sizes, 1)
    kept: list[int] = []
    basis = design[:, :0]
    for index, column in enumerate(design.T):
        rest = column - basis @ (column @ basis)
        rest -= basis @ (rest @ basis)
        if (left := math.sqrt(rest @ rest)) > _COLLINEAR * math.sqrt(column @ column):
            kept.append(index)
            basis = np.column_stack([basis, rest / left])
    coefficients = np.zeros(len(columns))
    parts = (target * roots) @ basis
    coefficients[kept] = np.linalg.solve(basis.T @ design[:, kept], parts) / sizes[kept]
    return coefficients


def _joined(parts: list[Program], name: str) -> Program:
    return reduce(lambda left, right: (*left, *right, Node(name)), parts)


class View:
    """The target as it is. `sample` holds the variables of the search."""

    model = "sum_of_terms"

    def __init__(self, sample: Dataset, intercept: bool, relative_above: float = math.inf) -> None:
        """Errors count relative to targets that are more than `relative_above` typical ones."""
        self._sample, self._intercept = sample, intercept
        sizes = np.abs(sample.y)
        self._typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        with np.errstate(all="ignore"):
            relative = sizes / self._typical
            self._target, weights = self._transformed(relative)
            weights = sample.weights * weights / (1 + np.square(relative / relative_above))
        usable = np.isfinite(self._target) & np.isfinite(weights)
        self._target = np.where(usable, self._target, 0)
        self._weights = np.where(usable, weights, 0)
        if not self._weights.any():
            self._weights = sample.weights
        self._weights = self._weights / self._weights.max()

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        """Whether the way back from this view exists, with the operators that are allowed."""
        return True

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        """The target, and the square of the change in y for a unit change in it."""
        return self._sample.y, 1.0

    def _restored(self, program: Program) -> Program:
        return program

    def _free_columns(self) -> list[Floats]:
        return [np.ones(len(self._target))] * self._intercept

    def regression(
        self,
        backend: Backend,
        dtype: str,
        terms: Terms,
        alphabet: Alphabet = BUILT_IN,
        scratch: Scratch | None = None,
    ) -> Regression:
        free = np.array(self._free_columns()).reshape(-1, len(self._target)).T
        return Regression(
            backend,
            self._sample.X.astype(dtype),
            self._target,
            self._weights,
            None if terms.model == "whole_program" else free,
            alphabet,
            scratch,
        )

    def formulas(self, program: Program, terms: Terms) -> list[Program]:
        """What the program stands for: formulas for y, with their coefficients written out."""
        if terms.model == "whole_program":
            return [program]
        with suppress(ArithmeticError), np.errstate(all="ignore"):
            return self._formulas(program, terms)
        return []

    def _formulas(self, program: Program, terms: Terms) -> list[Program]:
        parts = top_level_parts(program, ("add", "sub"))
        if len(program) + terms.term_cost * (len(parts) - 1) > terms.size_limit:
            parts = [program]
        columns = [*self._free_columns(), *(evaluate(part, self._sample.X) for part in parts)]
        found = least_squares(columns, self._target, self._weights).tolist()
        pairs = zip(parts, found[self._intercept :], strict=True)
        kept = [scaled(part, coefficient, 0) for part, coefficient in pairs if coefficient]
        if not kept:
            return []
        return [self._restored(scaled(_joined(kept, "add"), 1, found[0] * self._intercept))]


def _has_one_sign(y: Floats) -> bool:
    """But for small targets, which noise may have carried across zero."""
    large = y[np.abs(y) > _SMALL_TARGET * root_mean_square(y, np.full(len(y), 1 / len(y)))]
    return bool(len(large) and ((large > 0).all() or (large < 0).all()))


class _PowerView(View):
    _power: float

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        self._sign = math.copysign(1, self._sample.y[relative.argmax()])
        damped = np.maximum(relative, _SMALL_TARGET) if self._power > 1 else relative
        return relative**self._power, damped ** (2 - 2 * self._power)

    def _restored(self, program: Program) -> Program:
        root = (*program, constant(1 / self._power), Node("pow"))
        return scaled(root, self._sign * self._typical, 0)


class InverseView(_PowerView):
    _power = -1

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return _has_one_sign(y) and any(name in operators for name in ("div", "inv", "pow"))


class SquareView(_PowerView):
    _power = 2

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return _has_one_sign(y) and any(name in operators for name in ("sqrt", "pow"))


class ProductView(View):
    """Each factor of a program gets its best power, and so do the variables, for free.

    Where they are too many, those that explain the most do.
    """

    model = "product_of_powers"

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return bool(y.any()) and "mul" in operators

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        return np.log(relative), np.square(relative)

    @cached_property
    def _free_variables(self) -> list[int]:
        columns = np.flatnonzero(self._sample.X.all(axis=0))
        room = min(MAX_BASIS - 1, len(self._target) // _ROWS_PER_FREE_POWER)
        if len(columns) > room:
            # The view's own weights would leave a few large targets to decide.
            rows = self._sample.y != 0
            logarithms = np.log(np.abs(self._sample.X[rows][:, columns]))
            columns = columns[forward_selection(logarithms, self._target[rows], room)]
        return columns.tolist()

    def _free_columns(self) -> list[Floats]:
        logarithms = np.log(np.abs(self._sample.X[:, self._free_variables]))
        return [np.ones(len(self._target)), *logarithms.T]

    def _formulas(self, program: Program, terms: Terms) -> list[Program]:
        factors: list[Program] = [(Node("variable", column),) for column in self._free_variables]
        factors += top_level_parts(program, ("mul", "div")) if program else []
        values = [evaluate(factor, self._sample.X) for factor in factors]
        columns = [np.ones(len(self._target)), *(np.log(np.abs(value)) for value in values)]
        powers = least_squares(columns, self._target, self._weights)[1:]
        halves = np.round(2 * powers) / 2
        choices = (
            np.where(abs(powers - halves) < gap, halves, powers) for gap in _POWER_TOLERANCES
        )
        formulas = []
        for chosen in dict.fromkeys(tuple(choice.tolist()) for choice in choices):
            parts = [
                part
                for each in zip(factors, values, chosen, strict=True)
                if (part := _raised(*each))
            ]
            if parts:
                formula = _joined(parts, "mul")
                outputs = evaluate(formula, self._sample.X)
                slope = least_squares([outputs], self._sample.y, self._sample.weights)[0]
                formulas.append(scaled(formula, slope, 0))
        return formulas


def _raised(factor: Program, values: Floats, power: float) -> Program:
    """The logarithm saw no signs, and a negative number has only whole powers."""
    if values.max() <= 0:
        factor = scaled(factor, -1, 0)
    elif values.min() < 0:
        power = round(power)
    return (*factor, constant(power), Node("pow")) if power else ()
