"""Converts between a template's fillings and the programs that the islands evolve for them."""

import math
from contextlib import suppress

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.algebra import Sum, normal_form, number, times, total
from gpusr.expression.holes import Filling
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Node, Program, constant, joined, scaled, substituted
from gpusr.expression.reference import evaluate
from gpusr.expression.traversal import subtree
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.constants.hole_forms import HoleForms
from gpusr.refine.constants.starts import Starts, by_scale
from gpusr.search.islands.holes import HOLE, HoleLayout
from gpusr.spec.known_form import BoundForm
from gpusr.spec.search_spec import SearchSpec

_STARTS = 256
# The shares of the starts that are the user's own, and whose holes have a slope of 1.
_GIVEN_SHARE, _PLAIN_SHARE = 0.25, 0.6
# An argument whose typical size is beyond so many powers of ten is rescaled for the search.
_ORDINARY_DECADES = 2


def _parameter(index: int) -> Program:
    return (Node("variable", -1 - index),)


class Fillings:
    """The islands give each hole a slope and an intercept, and see its arguments near 1."""

    def __init__(
        self,
        form: BoundForm,
        forms: HoleForms,
        rows: Dataset,
        spec: SearchSpec,
        rng: np.random.Generator,
    ) -> None:
        assert form.holes
        self._form, self._holes, self._forms = form, form.holes, forms
        self._structure, self._count = spec.structure, len(form.holes.arities)
        self._builder = ConstrainedBuilder(spec.constraints, for_search=True)
        self._scales = [[self._scale(each, rows) for each in own] for own in forms.arguments]
        limits = np.tile([-math.inf, math.inf], (2 * self._count + len(form.names), 1))
        if form.ranges is not None:
            limits[2 * self._count :] = form.ranges
        starts, arities = self._starts(rows, rng), tuple(self._holes.arities.values())
        self.layout = HoleLayout(self._template(), arities, starts, limits, self._width(spec))

    @staticmethod
    def _scale(argument: Program | None, rows: Dataset) -> float:
        sizes = np.abs(evaluate(argument, rows.X)) if argument else np.ones(1)
        sizes = sizes[(sizes > 0) & (sizes < math.inf)]
        decades = round(float(np.log10(np.median(sizes)))) if len(sizes) else 0
        return 10.0**decades if abs(decades) > _ORDINARY_DECADES else 1.0

    def _template(self) -> Program:
        def call(hole: int, arguments: list[Program]) -> Program:
            pairs = zip(arguments, self._scales[hole], strict=True)
            program = (
                *(n for each, by in pairs for n in scaled(each, 1 / by, 0)),
                Node(HOLE, hole),
            )
            if self._structure.has_slope:
                program = joined([_parameter(2 * hole), program], "mul")
            if self._structure.has_intercept:
                program = joined([program, _parameter(2 * hole + 1)], "add")
            return program

        def variable(index: int) -> Program:
            named = index - self._holes.columns
            return (Node("variable", index),) if named < 0 else _parameter(2 * self._count + named)

        return substituted(
            self._holes.rewritten(call), lambda i: variable(i) if i >= 0 else (Node("variable", i),)
        )

    def _width(self, spec: SearchSpec) -> int:
        """At most, one hole has all the nodes, and each is its longest argument."""
        leaf, whole = (Node("variable", 0),), len(self._template())
        growth = len(self._holes.with_bodies([leaf] * self._count))
        calls = sum(node.name in self._holes.arities for node in self._holes.program)
        is_plain = all(each and len(each) == 1 for own in self._forms.arguments for each in own)
        is_plain &= all(scale == 1 for own in self._scales for scale in own)
        return (
            min(whole + growth + spec.constraints.size_limit * calls, MAX_SIZE)
            if is_plain
            else MAX_SIZE
        )

    def _starts(self, rows: Dataset, rng: np.random.Generator) -> np.ndarray:
        form, shape = self._form, (_STARTS, self._count)
        named = Starts(form, rows, rng).drawn(_STARTS, np.empty(0))
        is_given = (rng.random((_STARTS, 1)) < _GIVEN_SHARE) & ~np.isnan(form.starts)
        pairs = rng.integers(len(rows), size=(2, *shape))
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(by_scale(form.template, rows, pairs, rng)).clip(-1e30, 1e30)
        signs = rng.choice([1.0, 1.0, -1.0], shape)
        own = np.zeros((*shape, 2))
        own[..., 0] = np.where(rng.random(shape) < _PLAIN_SHARE, signs, slopes)
        return np.hstack([own.reshape(_STARTS, -1), np.where(is_given, form.starts, named)])

    def filling_of(self, evolved: SearchProgram) -> Filling | None:
        """None if its bodies cannot be written within the constraints."""
        end = len(evolved) - 2 * len(self.layout.limits)
        values, bodies = [node.operand for node in evolved[end::2]], []
        for _ in range(self._count - 1):
            bodies.append(subtree(evolved, end - 2))
            end -= len(bodies[-1]) + 1
        with suppress(ArithmeticError):
            forms = [*map(self._form_of, range(self._count), [evolved[:end], *bodies[::-1]])]
            for hole, form in enumerate(forms):
                slope, intercept = values[2 * hole : 2 * hole + 2]
                form = times(form, slope) if self._structure.has_slope else form
                forms[hole] = total((form, number(intercept * self._structure.has_intercept)))
            return self._forms.filling(forms, tuple(values[2 * self._count :]))
        return None

    def _form_of(self, hole: int, body: Program, power: int = -1) -> Sum:
        pairs = zip(self._forms.variables[hole], self._scales[hole], strict=True)
        return normal_form(body, [times(variable, scale**power) for variable, scale in pairs])

    def immigrant(self, filling: Filling) -> SearchProgram | None:
        bodies, values = [], []
        with suppress(ArithmeticError):
            for hole, body in enumerate(filling.bodies):
                form = self._form_of(hole, body, 1)
                slope = form.terms[0].coefficient if form.terms and self._structure.has_slope else 1
                intercept = form.constant * self._structure.has_intercept
                rest = times(Sum(form.terms, form.constant - intercept), 1 / slope)
                bodies.append(self._builder.build(rest)[0])
                values += [slope, intercept]
            constants = ((constant(each),) for each in (*values, *filling.values))
            return SearchProgram(joined([*bodies, *constants], "add"))
        return None
