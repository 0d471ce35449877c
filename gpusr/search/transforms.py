"""Transforms of the target. Under each, other formulas are linear in their parts.

Sums of terms are fitted to y, and products of powers to log y. Rows are weighted so that an error
in the transformed target stands, to first order, for an error in y.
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
# How far a fitted power may be from a multiple of 1/2, for it to be tried there.
_POWER_TOLERANCES = (0.12, 1e-4)
# Targets below this share of the typical one are too noisy to transform.
_SMALL_TARGET = 0.05
# A program may fail a probe by this share of the targets' size, which allows for rounding.
_SLACK = 5e-5


class TargetTransform:
    """The identity, and the base of the others."""

    model = "sum_of_terms"

    def __init__(
        self, likelihood: Likelihood, intercept: bool, relative_above: float = math.inf
    ) -> None:
        """The likelihood's rows hold the search's variables.

        Errors count as relative where a target is more than `relative_above` typical ones.
        """
        self._likelihood, self._X, self._y = likelihood, likelihood.data.X, likelihood.data.y
        self._intercept = intercept
        sizes = np.abs(self._y)
        self._typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        with np.errstate(all="ignore"):
            relative = sizes / self._typical
            target, weights = self._transformed(relative)
            weights = likelihood.weights * weights / (1 + np.square(relative / relative_above))
        usable = np.isfinite(target) & np.isfinite(weights)
        self._target, weights = np.where(usable, target, 0), np.where(usable, weights, 0)
        weights = weights if weights.any() else likelihood.weights
        self._weights = weights / weights.max()

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        """Whether this target can be transformed, and the operators can express the inverse."""
        return True

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        """The transformed target, and the square of the change in y for a unit change in it."""
        return self._y, 1.0

    @cached_property
    def direction(self) -> float:
        """1 or -1 as the transformed target rises or falls with y, and 0 if it does both."""
        return 1.0

    def _of_limits(self, limits: Floats) -> Floats:
        return limits

    def _inverted(self, program: Program) -> Program:
        """A formula for y, from one for the transformed target."""
        return program

    def _free_columns(self, X: Floats) -> list[Floats]:
        """The columns that are part of every model, without a node."""
        return [np.ones(len(X))] if self._intercept else []

    def regression(
        self, terms: Terms, probes: Probes | None = None
    ) -> tuple[Floats, Floats, Floats | None]:
        """The transformed target, its weights, and the free columns. Any probes follow the rows."""
        X, target, weights, free = self._X, self._target, self._weights, None
        if probes:
            with np.errstate(all="ignore"):
                limits = self._of_limits(probes.limits)
            slack = self.direction * _SLACK * root_mean_square(target, weights / weights.sum())
            own = probes.X.reshape(-1, X.shape[1]), *probe_rows(probes, limits, slack)
            X, target, weights = map(np.concatenate, zip((X, target, weights), own, strict=True))
        if terms.model != "whole_program":
            free = np.array(self._free_columns(X)).reshape(-1, len(X)).T
        return target, weights, free

    def formulas(self, program: SearchProgram, terms: Terms) -> list[SearchProgram]:
        """The formulas for y that the program stands for, with coefficients solved in float64."""
        if terms.model == "whole_program":
            return [program]
        with np.errstate(all="ignore"):
            formulas = all_or_none(self._formulas(terms.split(program) if program else []))
        return [*map(SearchProgram, formulas or ())]

    def _solved(self, columns: Iterable[Floats]) -> list[float]:
        """The coefficients of the free columns, and then of these."""
        design = [*self._free_columns(self._X), *columns]
        return least_squares(design, self._target, self._weights).tolist()

    def _formulas(self, parts: list[Program]) -> Iterator[Program]:
        coefficients = self._solved(evaluate(part, self._X) for part in parts)
        intercept = coefficients.pop(0) if self._intercept else 0.0
        pairs = zip(parts, coefficients, strict=True)
        if kept := [scaled(part, coefficient, 0) for part, coefficient in pairs if coefficient]:
            yield self._inverted(scaled(joined(kept, "add"), 1, intercept))


def has_one_sign(y: Floats) -> bool:
    """Whether all targets have one sign, but for small ones that noise may have carried over."""
    large = y[np.abs(y) > _SMALL_TARGET * root_mean_square(y, np.full(len(y), 1 / len(y)))]
    return bool(len(large) and ((large > 0).all() or (large < 0).all()))


class LogTransform(TargetTransform):
    """Each factor of a program gets its best power, and so does each variable, without a node.

    If there are too many variables, only those that explain the most get one.
    """

    model = "product_of_powers"

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return bool(y.any()) and "mul" in operators

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        return np.log(relative), np.square(relative)

    @cached_property
    def direction(self) -> float:
        return float(np.sign(self._y.sum())) if has_one_sign(self._y) else 0.0

    def _of_limits(self, limits: Floats) -> Floats:
        relative = self.direction * limits / self._typical
        return np.log(np.where(relative > 0, relative, np.nan))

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
        powers = np.array(self._solved(np.log(np.abs(values)) for _, values in evolved)[1:])
        halves = np.round(2 * powers) / 2
        choices = (
            np.where(abs(powers - halves) < gap, halves, powers) for gap in _POWER_TOLERANCES
        )
        for chosen in dict.fromkeys(tuple(choice.tolist()) for choice in choices):
            if formula := self._from_powers(factors, chosen):
                yield formula

    def _from_powers(
        self, factors: list[tuple[Program, Floats]], powers: Sequence[float]
    ) -> Program:
        raised = (_raised(*factor, power) for factor, power in zip(factors, powers, strict=True))
        if not (kept := list(filter(None, raised))):
            return ()
        formula = joined(kept, "mul")
        slope = least_squares([evaluate(formula, self._X)], self._y, self._likelihood.weights)[0]
        return scaled(formula, slope, 0)


class LogLinkTransform(LogTransform):
    """Products of powers for a target that is a logarithm already, as under a log link."""

    direction = 1.0

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return {"mul", "log", "add"} <= {*operators}

    def __init__(
        self, likelihood: Likelihood, intercept: bool, relative_above: float = math.inf
    ) -> None:
        super().__init__(likelihood, intercept)

    def _transformed(self, relative: Floats) -> tuple[Floats, Any]:
        return self._y, 1.0

    def _from_powers(
        self, factors: list[tuple[Program, Floats]], powers: Sequence[float]
    ) -> Program:
        def logarithm(factor: Program, values: Floats) -> Program:
            return (
                (*factor, Node("abs"), Node("log")) if values.min() < 0 else (*factor, Node("log"))
            )

        pairs = zip(factors, powers, strict=True)
        if not (
            terms := [scaled(logarithm(*factor), power, 0) for factor, power in pairs if power]
        ):
            return ()
        formula = joined(terms, "add")
        return scaled(formula, 1, self._likelihood.shares @ (self._y - evaluate(formula, self._X)))


class MeanTransform(TargetTransform):
    """Sums of terms for the mean itself under a log link, such as a peak on a background."""

    @staticmethod
    def suits(y: Floats, operators: Collection[str]) -> bool:
        return "log" in operators

    def _inverted(self, program: Program) -> Program:
        return (*program, Node("log"))


def _raised(factor: Program, values: Floats, power: float) -> Program:
    """The factor to a power. The logarithm saw no signs, so a negative factor needs care."""
    if values.max() <= 0:
        factor = scaled(factor, -1, 0)
    elif values.min() < 0:
        power = round(power)
    return (*factor, constant(power), Node("pow")) if power else ()
