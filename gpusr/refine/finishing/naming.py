"""This module writes formulas as the named curves that they are, in those curves' parameters.

A formula is recognised by its values, so its dress does not matter: the catalogue's curves are
fitted to its outputs, and one that meets them exactly is the same function.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.operators import DEFAULT_OPERATORS, POWERS, Operator
from gpusr.expression.program import Node, Program, constant, scaled, substituted, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.simple_numbers import is_short, simplest_near
from gpusr.expression.tidying import tidy, with_plain_signs
from gpusr.expression.traversal import fold, subtree
from gpusr.refine.fitting.curves import fit_curves, starts_for
from gpusr.refine.fitting.matching import Matcher, outputs_by_group, which_vary
from gpusr.refine.priors.catalogue import VARIABLES, NamedCurve, longest_curve, named_curves
from gpusr.refine.priors.numbers import is_plain
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

_POINTS, _SAMPLE_ROWS, _CYCLE_POINTS = 32, 1024, 2048
# A curve is fitted to the end if a brief fit comes within this relative error.
_NEAR = 1e-5
# A parameter is fixed if the formula's own move it by less than this share of their effect.
_STILL = 1e-6
_TRUSTED_DIGITS, _SHORT_DIGITS = 9, 6
# Of a curve's parameters, so many may be an unseen 0 or 1: in a noisy fit, and in an exact one.
_UNSEEN = 1, 3
_PLACES = ("position", "peak", "phase")
_FAMILIES = {"exp": "exp", "tanh": "exp", "log": "log", "sin": "wave", "cos": "wave", "abs": "abs"}


class Usual(NamedTuple):
    name: str
    formula: Formula
    fixed: tuple[tuple[str, float], ...]
    """The curve's parameters that are simple numbers in the formula."""


class Found(NamedTuple):
    formula: Formula
    """The formula in the user's columns."""
    origins: Mapping[int, float]
    """The origin from which the formula counts each column that is far from zero."""
    is_exact: bool


class _Table(NamedTuple):
    """A `_Table` is one way to see a formula as a function of the curves' variables."""

    found: Found
    variables: tuple[Program, ...]
    X: Floats
    """The points, in the user's columns."""
    points: Floats
    """The points, in the curves' variables."""
    curves: list[int]


@lru_cache(1024)
def _families(program: Program, columns: int) -> frozenset[str]:
    """Return the kinds of function that act on the columns. No other dress can do without them."""

    def apply(operator: Operator, parts: list[set[str]]) -> set[str]:
        found = set[str]().union(*parts)
        name = "exp" if operator.name == "pow" and parts[1] else operator.name
        return found | {_FAMILIES.get(name, "column")} if found else found

    return frozenset(
        fold(program, lambda _: set(), lambda i: {"column"} if i < columns else set(), apply)
    )


@cache
def _curves_of(families: frozenset[str], arity: int) -> list[int]:
    curves = enumerate(named_curves())
    alike = ((i, c) for i, c in curves if _families(c.template.program, len(VARIABLES)) == families)
    return [index for index, curve in alike if curve.arity == arity]


def _kinds(curve: NamedCurve) -> list[str]:
    return [curve.starts.get(index, ["linear"])[0] for index in range(len(curve.parameters))]


def _needs_an_origin(curve: NamedCurve) -> bool:
    """Return whether a column far from zero would give the curve huge or tiny parameters."""
    kinds = {*_kinds(curve)}
    return kinds <= {"linear", "rate", "frequency", "phase"} and "log" not in _families(
        curve.template.program, len(VARIABLES)
    )


def _cycles(table: _Table) -> tuple[float, float]:
    """Return the range of cycles that the formula's waves make over the points."""
    program, counts = table.found.formula.typical, []
    for place, (name, _) in enumerate(program):
        if name in ("sin", "cos"):
            counts.append(np.ptp(evaluate(subtree(program, place - 1), table.X)) / (2 * math.pi))
    return (min(counts), max(counts)) if counts and min(counts) > 0 else (1, 1)


def _shortened(value: float) -> float:
    """Return the simple number or the short decimal that a matched value stands for, if any."""
    nearest, rounded = simplest_near(value, 10.0**-_TRUSTED_DIGITS), float(f"{value:.9g}")
    return nearest[0] if nearest else rounded if is_short(_SHORT_DIGITS, rounded) else value


def _without_idle_numbers(program: Program, allowed: set[str]) -> Program:
    """Drop the terms of 0 and the factors of 1 that fixed parameters leave."""

    def apply(operator: Operator, parts: list[Program]) -> Program:
        if operator.name in ("add", "sub") and parts[1] == (constant(0),):
            return parts[0]
        if operator.name == "neg" and type(parts[0][-1].operand) is float and len(parts[0]) == 1:
            return (constant(-parts[0][0].operand),)
        return (*(node for part in parts for node in part), Node(operator.name))

    shorter = fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)
    return tidy(shorter, allowed - {"add", "sub"})


def _length(program: Program) -> int:
    """Return the number of symbols that a reader sees."""
    return sum(1 + (name in ("inv", "square", "cube")) for name, _ in with_plain_signs(program))


class Namer:
    def __init__(self, spec: SearchSpec, rows: Dataset, ranges: Floats) -> None:
        self._spec, self._rows, self._ranges = spec, rows, ranges
        self._allowed = {*spec.syntax.operators}
        if self._allowed >= {*DEFAULT_OPERATORS}:
            self._allowed |= {"neg", "inv", "cube"}

    def _points(self, columns: list[int]) -> Floats:
        """Return points that follow the rows in part, but never repeat or line up."""
        X, rng = np.zeros((_POINTS, self._rows.X.shape[1])), np.random.default_rng(0)
        for column in columns:
            values = np.sort(self._rows.X[:: len(self._rows) // _SAMPLE_ROWS + 1, column])
            shares = rng.permutation(np.arange(_POINTS) + rng.random(_POINTS)) / _POINTS
            distinct = np.unique(values)
            X[:, column] = np.interp(shares, np.linspace(0, 1, len(distinct)), distinct)
        return X

    def _tables(self, found: Found) -> Iterator[_Table]:
        formula, encoding = found.formula, self._rows.encoding
        columns, program = variables_in(formula.typical), formula.template.program
        if not 0 < len(columns) <= len(VARIABLES) or len(formula) > longest_curve():
            return
        if encoding and any(encoding.features[column].code is not None for column in columns):
            return
        X, curves = self._points(columns), named_curves()
        if not np.isfinite(outputs_by_group(formula, X)).all():
            return
        alike = _curves_of(_families(program, formula.template.columns), len(columns))
        least = 1 if found.is_exact else formula.template.parameters
        fixed = sum(name in ("constant", *POWERS) for name, _ in program)
        most = formula.template.parameters + fixed + _UNSEEN[found.is_exact]
        alike = [index for index in alike if least <= len(curves[index].parameters) <= most]
        if found.is_exact:
            # An exact sum of plain terms shows its coefficients already.
            alike = [index for index in alike if curves[index].starts]
        for order in permutations(columns):
            for is_shifted in {False, bool(found.origins)}:
                origins = found.origins if is_shifted else {}
                variables = [scaled((Node("variable", c),), 1, -origins.get(c, 0)) for c in order]
                points = np.column_stack([evaluate(variables[i], X) for i in (0, -1)])
                suited = [
                    index
                    for index in alike
                    if is_shifted == bool(found.origins and _needs_an_origin(curves[index]))
                ]
                yield _Table(found, tuple(variables), X, points, suited)

    @np.errstate(all="ignore")
    def usual_forms(self, formulas: Sequence[Found]) -> dict[Formula, Usual]:
        """Return the usual form of each formula that is a named curve."""
        tables = [table for found in formulas for table in self._tables(found) if table.curves]
        if not tables:
            return {}
        outputs = np.array([evaluate(table.found.formula.typical, table.X) for table in tables])
        units = np.abs(outputs).max(axis=1, keepdims=True).clip(1e-300)
        points, curves = np.array([table.points for table in tables]), named_curves()
        matcher = Matcher(points, outputs / units, BUILT_IN, self._spec.tuning.threads)
        starts = np.array([*map(starts_for, points, outputs, map(_cycles, tables))])
        pairs = np.array([(c, place) for place, table in enumerate(tables) for c in table.curves])
        values, errors = fit_curves(matcher.kernel, starts, pairs[:, 0], pairs[:, 1])

        def preference(fit: int) -> tuple[int, bool, int, int]:
            """Rank first few parameters, a linear model that stays so, and positive values."""
            curve, formula = curves[pairs[fit, 0]], tables[pairs[fit, 1]].found.formula
            bends = bool(curve.starts) and all(formula.template.are_linear)
            signed = zip(_kinds(curve), values[fit], strict=False)
            negatives = sum(value < 0 for kind, value in signed if kind not in _PLACES)
            return len(curve.parameters), bends, negatives, -curve.weight

        usual: dict[Formula, Usual] = {}
        near = np.flatnonzero(errors < _NEAR * matcher.sizes[pairs[:, 1]]).tolist()
        for fit in sorted(near, key=preference):
            curve, table = curves[pairs[fit, 0]], tables[place := pairs[fit, 1]]
            if table.found.formula not in usual:
                start = _tamed(curve, values[fit : fit + 1, : len(curve.parameters)])
                matched, is_same = matcher.matched(curve.template, start, pairs[fit, 1:], True)
                matched = np.where(curve.template.are_linear, units[place], 1) * matched[0]
                if is_same[0] and (dressed := self._dressed(table, curve, matched)):
                    usual[table.found.formula] = dressed
        return usual

    def _in_groups(self, table: _Table, curve: NamedCurve, typical: Floats) -> Floats | None:
        """Return the curve's values for each group, if it can be matched in all."""
        if len(outputs := outputs_by_group(table.found.formula, table.X)) == 1:
            return typical[None]
        points = np.broadcast_to(table.points, (len(outputs), *table.points.shape))
        matcher = Matcher(points, outputs, BUILT_IN, self._spec.tuning.threads)
        starts, groups = np.tile(typical, (len(outputs), 1)), np.arange(len(outputs))
        values, are_same = matcher.matched(curve.template, starts, groups)
        return _tamed(curve, values) if are_same.all() else None

    def _dressed(self, table: _Table, curve: NamedCurve, typical: Floats) -> Usual | None:
        """Write the formula as the curve, if each of its parameters is one of the curve's."""
        formula, _, is_exact = table.found
        if (values := self._in_groups(table, curve, typical)) is None:
            return None
        varies, are_free = which_vary(values), _free_parameters(table, curve, typical)
        if are_free is None or varies.sum() != formula.varies.sum():
            return None
        numbers: dict[str, float] = {}
        for index, (name, kind) in enumerate(zip(curve.parameters, _kinds(curve), strict=True)):
            while name in self._rows.variables:
                name += "_"
            value = float(typical[index])
            if is_exact or not are_free[index]:
                span = 1 if kind == "phase" else np.ptp(table.points)
                value = 0.0 if kind in _PLACES and abs(value) < 1e-10 * span else _shortened(value)
            is_simple = not value or simplest_near(value, 0) is not None
            if varies[index] or not (is_simple and (is_exact or not are_free[index])):
                if not (are_free[index] or is_exact):
                    return None
                value = Fitted(value, values[:, index] if varies[index] else None)
            elif kind == "power" and abs(value) == 1:
                return None
            numbers[name] = value
        parts = [*table.variables, *table.variables][:2] + [
            (constant(n),) for n in numbers.values()
        ]
        program = substituted(curve.template.program, parts.__getitem__)
        fixed = tuple((name, n) for name, n in numbers.items() if not isinstance(n, Fitted))
        program = _without_idle_numbers(program, self._allowed) if fixed else program
        usual = Formula.of(program, formula.template.columns, [program], numbers)
        # A law's own numbers are plain, and a special case must gain from the curve's dress.
        plainer = _long_numbers(formula) - _long_numbers(usual) if is_exact else 0
        is_longer = bool(fixed) and _length(program) > _length(formula.typical)
        if plainer < is_longer or not self._is_allowed(usual, formula):
            return None
        return Usual(curve.name, usual.for_groups(len(formula.values)), fixed)

    def _is_allowed(self, usual: Formula, found: Formula) -> bool:
        spec, program = self._spec, with_plain_signs(usual.typical)
        syntax, seen = spec.syntax, {"constant", "variable", *(name for name, _ in found.typical)}
        if not {name for name, _ in program} <= self._allowed | seen:
            return False
        if syntax.complexity(program) > max(syntax.size_limit, syntax.complexity(found.typical)):
            return False
        constraints = replace(spec, shape=replace(spec.shape, link=Link.IDENTITY)).constraints
        breaks = any(constraint.violation(usual, self._ranges) for constraint in constraints)
        return not breaks and syntax.surcharge(program) <= syntax.surcharge(found.typical)


def _long_numbers(formula: Formula) -> int:
    return sum(not is_plain(value) for value in formula.typical_values.tolist())


def _tamed(curve: NamedCurve, values: Floats) -> Floats:
    """Return values [groups, parameters] with each phase within half a turn of zero."""
    are_phases = np.equal(_kinds(curve), "phase")
    return np.where(are_phases, (values + math.pi) % (2 * math.pi) - math.pi, values)


def _free_parameters(table: _Table, curve: NamedCurve, values: Floats) -> np.ndarray | None:
    """Mark the curve's parameters that the formula's own can move.

    Return None if some are redundant, or if the formula ties them to each other.
    """
    formula = table.found.formula
    outputs, usual = curve.template.jacobian(table.points, values)
    own = formula.template.jacobian(table.X, formula.typical_values)[1]
    sizes = np.hypot(outputs, np.median(np.abs(outputs)) or 1)[:, None]
    usual, own = (np.nan_to_num(s / sizes / np.hypot.reduce(s / sizes)) for s in (usual, own))
    moves, _, rank, _ = np.linalg.lstsq(usual, own, rcond=1e-9)
    if rank < len(values):
        return None
    are_free = np.hypot.reduce(moves, axis=1, initial=0) > _STILL
    if table.found.is_exact:
        return are_free
    is_within = np.allclose(usual @ moves, own, 0, _STILL)
    return are_free if is_within and are_free.sum() == own.shape[1] else None
