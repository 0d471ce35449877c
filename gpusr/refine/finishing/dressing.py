"""This module writes a formula in the parameters of a named curve that it is known to match."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.operators import DEFAULT_OPERATORS, Operator
from gpusr.expression.program import Node, Program, constant, substituted
from gpusr.expression.reference import Floats
from gpusr.expression.simple_numbers import is_short, simplest_near
from gpusr.expression.tidying import tidy, with_plain_signs
from gpusr.expression.traversal import fold
from gpusr.refine.fitting.matching import Matcher, outputs_by_group, which_vary
from gpusr.refine.priors.catalogue import PLACES, NamedCurve
from gpusr.refine.priors.numbers import is_plain
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

# A parameter is fixed if the formula's own move it by less than this share of their effect.
_STILL = 1e-6
# A matched value is right to this share, and may stand for a decimal of so many digits.
_TRUSTED, _SHORT_DIGITS = 1e-9, 6


class Found(NamedTuple):
    formula: Formula
    """The formula in the user's columns."""
    origins: Mapping[int, float] = MappingProxyType({})
    """The origin from which the formula counts each column that is far from zero."""
    is_exact: bool = False


class View(NamedTuple):
    """A `View` is one way to see a formula as a function of the curves' two variables."""

    found: Found
    variables: tuple[Program, Program]
    X: Floats
    """Some points, in the user's columns."""
    points: Floats
    """The same points, in the curves' variables."""


class Usual(NamedTuple):
    name: str
    formula: Formula
    fixed: tuple[tuple[str, float], ...]
    """The curve's parameters that are simple numbers in the formula."""


def with_small_phases(curve: NamedCurve, values: Floats) -> Floats:
    """Return values [groups, parameters] with each phase within half a turn of zero."""
    wrapped = (values + math.pi) % (2 * math.pi) - math.pi
    return np.where(np.equal(curve.kinds, "phase"), wrapped, values)


def _shortened(value: float, scale: float) -> float:
    """Return the simple number or the short decimal that a matched value stands for, if any."""
    if abs(value) < _TRUSTED * scale:
        return 0.0
    nearest, rounded = simplest_near(value, _TRUSTED), float(f"{value:.9g}")
    return nearest[0] if nearest else rounded if is_short(_SHORT_DIGITS, rounded) else value


def _without_idle_numbers(program: Program, allowed: set[str]) -> Program:
    """Drop the terms of 0 and the factors of 1 that fixed parameters leave."""

    def apply(operator: Operator, parts: list[Program]) -> Program:
        if operator.name in ("add", "sub") and parts[1] == (constant(0),):
            return parts[0]
        name, value = parts[0][-1]
        if operator.name == "neg" and name == "constant" and not isinstance(value, Fitted):
            return (constant(-value),)
        return (*(node for part in parts for node in part), Node(operator.name))

    shorter = fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)
    return tidy(shorter, allowed - {"add", "sub"})


def _length(program: Program) -> int:
    """Return the number of symbols that a reader sees."""
    return sum(1 + (name in ("inv", "square", "cube")) for name, _ in with_plain_signs(program))


def _long_numbers(formula: Formula) -> int:
    return sum(not is_plain(value) for value in formula.typical_values.tolist())


def _moves(view: View, curve: NamedCurve, values: Floats) -> tuple[Floats, Mask] | None:
    """Return the derivatives of the curve's parameters by the formula's, and which are not zero.

    Return None if the curve has redundant parameters here, or if a noisy formula ties some.
    """
    formula = view.found.formula
    outputs, usual = curve.template.jacobian(view.points, values)
    own = formula.template.jacobian(view.X, formula.typical_values)[1]
    sizes = np.hypot(outputs, np.median(np.abs(outputs)) or 1)[:, None]
    usual_units, own_units = (np.hypot.reduce(slopes / sizes) for slopes in (usual, own))
    usual, own = np.nan_to_num(usual / sizes / usual_units), np.nan_to_num(own / sizes / own_units)
    moves, _, rank, _ = np.linalg.lstsq(usual, own, rcond=_TRUSTED)
    are_free = np.hypot.reduce(moves, axis=1, initial=0) > _STILL
    is_same = np.abs(usual @ moves - own).max(initial=0) < _STILL and are_free.sum() == own.shape[1]
    if rank < len(values) or not (is_same or view.found.is_exact):
        return None
    return moves * are_free[:, None] * own_units / usual_units[:, None], are_free


class Dresser:
    def __init__(self, spec: SearchSpec, columns: tuple[str, ...], ranges: Floats) -> None:
        self._columns, self._ranges = columns, ranges
        self._spec = replace(spec, shape=replace(spec.shape, link=Link.IDENTITY))
        self._allowed = {*spec.syntax.operators}
        if self._allowed >= {*DEFAULT_OPERATORS}:
            self._allowed |= {"neg", "inv", "cube"}

    def _in_groups(
        self, view: View, curve: NamedCurve, typical: Floats, moves: Floats
    ) -> Floats | None:
        """Return the curve's values for each group, if it can be matched in all."""
        formula = view.found.formula
        if len(outputs := outputs_by_group(formula, view.X)) == 1:
            return typical[None]
        points = np.broadcast_to(view.points, (len(outputs), *view.points.shape))
        matcher = Matcher(points, outputs, BUILT_IN, self._spec.tuning.threads)
        groups, starts = (
            np.arange(len(outputs)),
            (formula.values - formula.typical_values) @ moves.T,
        )
        values, are_same = matcher.matched(curve.template, typical + starts, groups)
        if len(rest := groups[~are_same]):
            starts = np.tile(typical, (len(rest), 1))
            values[rest], are_same[rest] = matcher.matched(curve.template, starts, rest)
        return with_small_phases(curve, values) if are_same.all() else None

    def _numbers(self, view: View, curve: NamedCurve, typical: Floats) -> dict[str, float] | None:
        """Return each of the curve's parameters, as a fitted number or a simple one."""
        formula, _, is_exact = view.found
        if not (moves := _moves(view, curve, typical)):
            return None
        values = self._in_groups(view, curve, typical, moves[0])
        if values is None or (varies := which_vary(values)).sum() != formula.varies.sum():
            return None
        numbers: dict[str, float] = {}
        for index, (name, kind) in enumerate(zip(curve.parameters, curve.kinds, strict=True)):
            while name in self._columns:
                name += "_"
            value, is_known = float(typical[index]), is_exact or not moves[1][index]
            scale = 1 if kind == "phase" else float(np.ptp(view.points)) * (kind in PLACES)
            value = _shortened(value, scale) if is_known else value
            # A cosine's simple phase is not simple in a sine.
            is_simple = not value or simplest_near(value, 0) or (kind == "phase" and not is_exact)
            if is_known and is_simple and not varies[index]:
                # Such a case is a simpler curve, as a power law with an exponent of 1 is a line.
                if (kind == "power" and abs(value) == 1) or not (value or kind in PLACES):
                    return None
                numbers[name] = value
            elif is_exact or not is_known:
                numbers[name] = Fitted(value, values[:, index] if varies[index] else None)
            else:
                return None
        return numbers

    def _is_allowed(self, usual: Formula, found: Formula) -> bool:
        syntax, program = self._spec.syntax, with_plain_signs(usual.typical)
        seen = {"constant", "variable", *(name for name, _ in found.typical)}
        return (
            {name for name, _ in program} <= self._allowed | seen
            and syntax.complexity(program)
            <= max(syntax.size_limit, syntax.complexity(found.typical))
            and syntax.surcharge(program) <= syntax.surcharge(found.typical)
            and not any(rule.violation(usual, self._ranges) for rule in self._spec.constraints)
        )

    def dressed(self, view: View, curve: NamedCurve, typical: Floats) -> Usual | None:
        """Write the formula as the curve, which has these values in the typical group."""
        if (numbers := self._numbers(view, curve, typical)) is None:
            return None
        formula, _, is_exact = view.found
        parts = [*view.variables, *((constant(number),) for number in numbers.values())]
        program = substituted(curve.template.program, parts.__getitem__)
        fixed = tuple((name, n) for name, n in numbers.items() if not isinstance(n, Fitted))
        program = _without_idle_numbers(program, self._allowed) if fixed else program
        usual = Formula.of(program, formula.template.columns, [program], numbers)
        # An exact law's own numbers are plain. A special case, such as a curve that is counted
        # from an origin, must gain from the dress.
        plainer = _long_numbers(formula) - _long_numbers(usual) if is_exact else 0
        is_special = bool(fixed) or any(variable[1:] for variable in view.variables)
        is_longer = is_special and _length(program) > _length(formula.typical)
        if plainer < is_longer or not self._is_allowed(usual, formula):
            return None
        return Usual(curve.name, usual.for_groups(len(formula.values)), fixed)
