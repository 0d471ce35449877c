"""This module recognises formulas as named curves.

A formula is recognised by its values, so its dress does not matter: the catalogue's curves are
fitted to its outputs, and one that meets them exactly is the same function.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import permutations

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.formula import Formula
from gpusr.expression.operators import POWERS, Operator
from gpusr.expression.program import Node, Program, scaled, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import fold, subtree
from gpusr.refine.finishing.dressing import Dresser, Found, Usual, View, with_small_phases
from gpusr.refine.fitting.curves import fit_curves, starts_for
from gpusr.refine.fitting.matching import Matcher, outputs_by_group
from gpusr.refine.priors.catalogue import PLACES, VARIABLES, NamedCurve, longest_curve, named_curves
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

_POINTS, _SAMPLE_ROWS = 32, 1024
# A curve is fitted to the end if a brief fit comes within this relative error.
_NEAR = 1e-4
# Of a curve's parameters, so many may be an unseen 0 or 1: in a noisy fit, and in an exact one.
_UNSEEN = 1, 3
_FAMILIES = {"log": "log", "log10": "log", "sin": "wave", "cos": "wave", "abs": "abs"}
_FAMILIES |= dict.fromkeys(("exp", "tanh", "sinh", "cosh"), "exp")


@lru_cache(1024)
def _families(program: Program, columns: int) -> frozenset[str]:
    """Return the kinds of function that act on the columns. No other dress can do without them."""

    def apply(operator: Operator, parts: list[set[str]]) -> set[str]:
        found = set[str]().union(*parts)
        name = "exp" if operator.name == "pow" and parts[1] else operator.name
        return found | {_FAMILIES.get(name, "column")} if found else found

    def variable(index: int) -> set[str]:
        return {"column"} if index < columns else set()

    return frozenset(fold(program, lambda _: set(), variable, apply))


@cache
def _curves_of(families: frozenset[str], arity: int) -> list[int]:
    curves = enumerate(named_curves())
    alike = ((i, c) for i, c in curves if _families(c.template.program, len(VARIABLES)) == families)
    return [index for index, curve in alike if curve.arity == arity]


def _possible_curves(found: Found) -> list[int]:
    """Return the curves whose functions and number of parameters suit the formula."""
    template, curves = found.formula.template, named_curves()
    arity = len(variables_in(found.formula.typical))
    alike = _curves_of(_families(template.program, template.columns), arity)
    fixed = sum(name in ("constant", *POWERS) for name, _ in template.program)
    most = template.parameters + fixed + _UNSEEN[found.is_exact]
    alike = [index for index in alike if len(curves[index].parameters) <= most]
    if found.is_exact:
        # An exact sum of plain terms shows its coefficients already.
        return [index for index in alike if curves[index].starts]
    return [index for index in alike if len(curves[index].parameters) >= template.parameters]


def _needs_an_origin(curve: NamedCurve) -> bool:
    """Return whether a column far from zero would give the curve huge or tiny parameters."""
    has_logarithm = "log" in _families(curve.template.program, len(VARIABLES))
    return {*curve.kinds} <= {"linear", "rate", "frequency", "phase"} and not has_logarithm


def _cycles(view: View) -> tuple[float, float]:
    """Return the range of cycles that the formula's waves make over the points."""
    program = view.found.formula.typical
    waves = (place for place, (name, _) in enumerate(program) if name in ("sin", "cos"))
    counts = [np.ptp(evaluate(subtree(program, p - 1), view.X)) / (2 * math.pi) for p in waves]
    return (min(counts), max(counts)) if counts and min(counts) > 0 else (1, 1)


def _preference(curve: NamedCurve, values: Floats, formula: Formula) -> tuple[int, bool, int, int]:
    """Rank first few parameters, a linear model that stays so, and positive values."""
    bends = bool(curve.starts) and all(formula.template.are_linear)
    signed = zip(curve.kinds, values.tolist(), strict=False)
    negatives = sum(value < 0 for kind, value in signed if kind not in PLACES)
    return len(curve.parameters), bends, negatives, -curve.weight


class Namer:
    def __init__(self, spec: SearchSpec, rows: Dataset, ranges: Floats) -> None:
        self._rows, self._threads = rows, spec.tuning.threads
        self._has_link = spec.loss.link is not Link.IDENTITY
        self._dresser = Dresser(spec, rows.variables, ranges)
        self._points = cache(self._new_points)

    def _new_points(self, *columns: int) -> Floats:
        """Return points that follow the rows' distinct values, but never repeat or line up."""
        X, rng = np.zeros((_POINTS, self._rows.X.shape[1]), order="F"), np.random.default_rng(0)
        for column in columns:
            distinct = np.unique(self._rows.X[:: len(self._rows) // _SAMPLE_ROWS + 1, column])
            shares = rng.permutation(np.arange(_POINTS) + rng.random(_POINTS)) / _POINTS
            X[:, column] = np.interp(shares, np.linspace(0, 1, len(distinct)), distinct)
        return X

    def _views(self, found: Found) -> Iterator[tuple[View, list[int]]]:
        """Yield each view of the formula, with the curves to try on it."""
        formula, encoding = found.formula, self._rows.encoding
        columns, curves = variables_in(formula.typical), named_curves()
        if not 0 < len(columns) <= len(VARIABLES) or len(formula) > longest_curve():
            return
        if self._has_link and columns[1:]:
            # People quote the coefficients of such a model's predictor.
            return
        if encoding and any(encoding.features[column].code is not None for column in columns):
            return
        if not np.isfinite(outputs_by_group(formula, X := self._points(*columns))).all():
            return
        by_origin: dict[bool, list[int]] = {}
        for index in _possible_curves(found):
            is_shifted = bool(found.origins) and _needs_an_origin(curves[index])
            by_origin.setdefault(is_shifted, []).append(index)
        for is_shifted, suited in by_origin.items():
            origins = found.origins if is_shifted else {}
            for order in permutations(columns):
                first, last = (
                    scaled((Node("variable", column),), 1, -origins.get(column, 0))
                    for column in (order[0], order[-1])
                )
                points = np.column_stack([evaluate(first, X), evaluate(last, X)])
                yield View(found, (first, last), X, points), suited

    @np.errstate(all="ignore")
    def usual_forms(self, formulas: Sequence[Found]) -> dict[Formula, Usual]:
        """Return the usual form of each formula that is a named curve."""
        if not (tried := [pair for found in formulas for pair in self._views(found)]):
            return {}
        views, curves = [view for view, _ in tried], named_curves()
        outputs = np.array([evaluate(view.found.formula.typical, view.X) for view in views])
        units = np.abs(outputs).max(axis=1, keepdims=True).clip(1e-300)
        points = np.array([view.points for view in views])
        matcher = Matcher(points, outputs / units, BUILT_IN, self._threads)
        starts = np.array([*map(starts_for, points, outputs, map(_cycles, views))])
        of_curve, of_view = np.array([(c, i) for i, pair in enumerate(tried) for c in pair[1]]).T
        values, errors = fit_curves(matcher.kernel, starts, of_curve, of_view)
        near = {
            fit: _preference(curves[of_curve[fit]], values[fit], views[of_view[fit]].found.formula)
            for fit in np.flatnonzero(errors < _NEAR * matcher.sizes[of_view]).tolist()
        }
        usual: dict[Formula, Usual] = {}
        for fit in sorted(near, key=near.__getitem__):
            curve, view = curves[of_curve[fit]], views[of_view[fit]]
            if view.found.formula not in usual:
                start = with_small_phases(curve, values[[fit], : len(curve.parameters)])
                matched, is_same = matcher.matched(curve.template, start, of_view[[fit]], True)
                typical = np.where(curve.template.are_linear, units[of_view[fit]], 1) * matched[0]
                if is_same[0] and (dressed := self._dresser.dressed(view, curve, typical)):
                    usual[view.found.formula] = dressed
        return usual
