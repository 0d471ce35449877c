"""This module transforms the target. Under each transform, other formulas are linear to fit.

Sums of terms are fitted to y, 1/y or y², and products of powers to log y. Rows are weighted so that
an error in the transformed target stands, to first order, for an error in y.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpusr.backends.signatures import MAX_BASIS
from gpusr.data.statistics import root_mean_square
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.forward_selection import forward_selection
from gpusr.evaluation.linear import Terms, least_squares
from gpusr.expression.algebra import all_or_none
from gpusr.expression.program import Node, Program, constant, joined, scaled
from gpusr.expression.reference import Floats, evaluate
from gpusr.search.probes import Probes, probe_rows
from gpusr.spec.likelihoods.base import Likelihood

_ROWS_PER_FREE_POWER, _SELECTION_ROWS = 3, 256
# A fitted power is tried at a multiple of 1/2 if it lies within each of these distances of one.
_POWER_TOLERANCES = (0.12, 1e-4)
# Noise may have changed the sign of a target below this share of the targets' RMS.
_SMALL_TARGET = 0.05
# A program may fail a probe by this share of the targets' size, which allows for rounding.
_SLACK = 5e-5


class TargetTransform:
    """A `TargetTransform` is the identity, and the base of the other transforms."""

    model = "sum_of_terms"

    def __init__(
        self, likelihood: Likelihood, intercept: bool, relative_above: float = math.inf
    ) -> None:
        """Transform the likelihood's rows, which hold the search's variables.

        Errors count as relative where a target is more than `relative_above` typical ones.
        """
        self._likelihood, self._X, self._y = likelihood, likelihood.data.X, likelihood.data.y
        self._intercept = intercept
        sizes = np.abs(self._y)
        self._typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        with np.errstate(all="ignore"):
            relative = sizes / self._typical
            target, weights = self._transform(relative)
            weights = likelihood.weights * weights / (1 + np.square(relative / relative_above))
        usable = np.isfinite(target) & np.isfinite(weights)
        self._target, weights = np.where(usable, target, 0), np.where(usable, weights, 0)
        weights = weights if weights.any() else likelihood.weights
        self._weights = weights / weights.max()

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        """Return whether the target can be transformed, and the operators can undo that."""
        return True

    def _transform(self, relative: Floats) -> tuple[Floats, Any]:
        """Return the transformed target, and the square of y's derivative by it."""
        return self._y, 1.0

    @cached_property
    def direction(self) -> float:
        """Return 1 or -1 as the transformed target rises or falls with y, or 0 if it does both."""
        return 1.0

    def _transform_limits(self, limits: Floats) -> Floats:
        return limits

    def _invert(self, program: Program) -> Program:
        """Return a formula for y, from one for the transformed target."""
        return program

    def _free_columns(self, X: Floats) -> list[Floats]:
        """Return the columns that are part of every model, without a node."""
        return [np.ones(len(X))] if self._intercept else []

    def regression(
        self, terms: Terms, probes: Probes | None = None
    ) -> tuple[Floats, Floats, Floats | None]:
        """Return the transformed target, weights and free columns. Any probes follow the rows."""
        X, target, weights, free = self._X, self._target, self._weights, None
        if probes:
            with np.errstate(all="ignore"):
                limits = self._transform_limits(probes.limits)
            slack = self.direction * _SLACK * root_mean_square(target, weights / weights.sum())
            more = probes.X.reshape(-1, X.shape[1]), *probe_rows(probes, limits, slack)
            X, target, weights = map(np.concatenate, zip((X, target, weights), more, strict=True))
        if terms.model != "whole_program":
            free = np.array(self._free_columns(X)).reshape(-1, len(X)).T
        return target, weights, free

    def formulas(self, program: SearchProgram, terms: Terms) -> list[SearchProgram]:
        """Return the formulas for y that the program stands for, solved in float64."""
        if terms.model == "whole_program":
            return [program]
        with np.errstate(all="ignore"):
            formulas = all_or_none(self._formulas(terms.split(program) if program else []))
        return [*map(SearchProgram, formulas or ())]

    def _solve(self, columns: Iterable[Floats]) -> list[float]:
        """Return the coefficients of the free columns, and then those of the given ones."""
        design = [*self._free_columns(self._X), *columns]
        return least_squares(design, self._target, self._weights).tolist()

    def _formulas(self, parts: list[Program]) -> Iterator[Program]:
        coefficients = self._solve(evaluate(part, self._X) for part in parts)
        intercept = coefficients.pop(0) if self._intercept else 0.0
        pairs = zip(parts, coefficients, strict=True)
        if kept := [scaled(part, coefficient, 0) for part, coefficient in pairs if coefficient]:
            yield self._invert(scaled(joined(kept, "add"), 1, intercept))


def has_one_sign(y: Floats) -> bool:
    """Return whether all targets have one sign, but for small ones that noise may have flipped."""
    large = y[np.abs(y) > _SMALL_TARGET * root_mean_square(y, np.full(len(y), 1 / len(y)))]
    return bool(len(large) and ((large > 0).all() or (large < 0).all()))


class _PowerTransform(TargetTransform):
    """This transform raises the target's size to a power. The logarithm counts as the power 0."""

    _power = 0.0

    @cached_property
    def _sign(self) -> float:
        return float(np.sign(self._y.sum())) if has_one_sign(self._y) else 0.0

    @cached_property
    def direction(self) -> float:
        return math.copysign(1, self._power) * self._sign

    def _transform(self, relative: Floats) -> tuple[Floats, Any]:
        damped = np.maximum(relative, _SMALL_TARGET) if self._power > 1 else relative
        return relative**self._power, damped ** (2 - 2 * self._power)

    def _transform_limits(self, limits: Floats) -> Floats:
        relative = self._sign * limits / self._typical
        return self._transform(np.where(relative > 0, relative, np.nan))[0]

    def _invert(self, program: Program) -> Program:
        root: Program = (*program, constant(1 / self._power), Node("pow"))
        return scaled(root, math.copysign(self._typical, self._y[np.abs(self._y).argmax()]), 0)


class ReciprocalTransform(_PowerTransform):
    _power = -1.0

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return has_one_sign(y) and any(name in operators for name in ("div", "inv", "pow"))


class SquareTransform(_PowerTransform):
    _power = 2.0

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return has_one_sign(y) and any(name in operators for name in ("sqrt", "pow"))


class LogTransform(_PowerTransform):
    """Each factor of a program gets its best power, and so does each variable, without a node.

    If there are too many variables, only those that explain the most get one.
    """

    model = "product_of_powers"

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return bool(y.any()) and "mul" in operators

    def _transform(self, relative: Floats) -> tuple[Floats, Any]:
        return np.log(relative), np.square(relative)

    @cached_property
    def _free_variables(self) -> list[int]:
        columns = np.flatnonzero(self._X.all(axis=0))
        room = min(MAX_BASIS - 1, len(self._target) // _ROWS_PER_FREE_POWER)
        if len(columns) > room:
            # With this transform's weights, a few large targets would decide.
            rows = np.flatnonzero(self._y)[:: len(self._y) // _SELECTION_ROWS + 1]
            logarithms = np.log(np.abs(self._X[rows][:, columns]))
            columns = columns[forward_selection(logarithms, self._target[rows], room)]
        return columns.tolist()

    def _free_columns(self, X: Floats) -> list[Floats]:
        # Only a probe can be zero.
        sizes = np.abs(X[:, self._free_variables])
        return [np.ones(len(X)), *np.log(np.maximum(sizes, np.finfo(float).tiny)).T]

    def _formulas(self, parts: list[Program]) -> Iterator[Program]:
        programs = [*((Node("variable", column),) for column in self._free_variables), *parts]
        factors = [(program, evaluate(program, self._X)) for program in programs]
        evolved = factors[len(self._free_variables) :]
        powers = np.array(self._solve(np.log(np.abs(values)) for _, values in evolved)[1:])
        halves = np.round(2 * powers) / 2
        gaps = abs(powers - halves)
        choices = (np.where(gaps < tolerance, halves, powers) for tolerance in _POWER_TOLERANCES)
        for chosen in dict.fromkeys(tuple(choice.tolist()) for choice in choices):
            if formula := self._from_powers(factors, chosen):
                yield formula

    def _from_powers(
        self, factors: list[tuple[Program, Floats]], powers: Sequence[float]
    ) -> Program:
        pairs = zip(factors, powers, strict=True)
        raised = (_to_power(*factor, power) for factor, power in pairs)
        kept = [program for program in raised if program]
        if not kept:
            return ()
        formula = joined(kept, "mul")
        slope = least_squares([evaluate(formula, self._X)], self._y, self._likelihood.weights)[0]
        return scaled(formula, slope, 0)


class LogLinkTransform(LogTransform):
    """This transform fits products of powers to a target that is a logarithm already."""

    direction = 1.0

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return {"mul", "log", "add"} <= {*operators}

    def __init__(
        self, likelihood: Likelihood, intercept: bool, relative_above: float = math.inf
    ) -> None:
        super().__init__(likelihood, intercept)

    def _transform(self, relative: Floats) -> tuple[Floats, Any]:
        return self._y, 1.0

    def _transform_limits(self, limits: Floats) -> Floats:
        return limits

    def _from_powers(
        self, factors: list[tuple[Program, Floats]], powers: Sequence[float]
    ) -> Program:
        terms = []
        for (factor, values), power in zip(factors, powers, strict=True):
            if power:
                size = (*factor, Node("abs")) if values.min() < 0 else factor
                terms.append(scaled((*size, Node("log")), power, 0))
        if not terms:
            return ()
        formula = joined(terms, "add")
        return scaled(formula, 1, self._likelihood.shares @ (self._y - evaluate(formula, self._X)))


class MeanTransform(TargetTransform):
    """This transform fits sums to the mean under a log link, such as a peak on a background."""

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return "log" in operators

    def _invert(self, program: Program) -> Program:
        return (*program, Node("log"))


def _to_power(factor: Program, values: Floats, power: float) -> Program:
    """Raise the factor to a power. The logarithm saw no signs, so a negative one needs care."""
    if values.max() <= 0:
        factor = scaled(factor, -1, 0)
    elif values.min() < 0:
        power = round(power)
    return (*factor, constant(power), Node("pow")) if power else ()
