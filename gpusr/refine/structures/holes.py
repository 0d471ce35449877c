"""This module converts between a template's trees and the one program that the islands evolve.

That program is the sum of the holes' bodies and then of all parameters: a slope and an intercept
for each hole, and the named ones.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.algebra import Sum, normal_form, number, times, total
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import (
    Node,
    Program,
    constant,
    joined,
    scaled,
    substituted,
    without_marks,
)
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import subtree
from gpusr.refine.structures.base import HOLE, HoleLayout
from gpusr.refine.structures.building import TreeBuilder
from gpusr.refine.structures.starts import Starts, by_scale
from gpusr.spec.known_form import BoundForm
from gpusr.spec.search_spec import SearchSpec

_STARTS, _SAMPLE_ROWS = 256, 2048
# The first share of the starts uses the user's values, and the second has slopes of 1 or -1.
_GIVEN_SHARE, _PLAIN_SHARE = 0.25, 0.6
# An argument whose typical size is beyond this many powers of ten is rescaled for the search.
_ORDINARY_DECADES = 2


def _parameter(index: int) -> Program:
    return (Node("variable", -1 - index),)


def _scale(argument: Program | None, X: Floats) -> float:
    sizes = np.abs(evaluate(argument, X)) if argument else np.ones(1)
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    decades = round(float(np.log10(np.median(sizes)))) if len(sizes) else 0
    return 10.0**decades if abs(decades) > _ORDINARY_DECADES else 1.0


class HoleCoding:
    def __init__(
        self,
        form: BoundForm,
        arguments: list[list[Program | None]],
        variables: list[list[Sum]],
        rows: Dataset,
        spec: SearchSpec,
    ) -> None:
        """Take each hole's `arguments`, None where unknown, and the forms of its `variables`."""
        self._form, self._holes, self._spec, self._count = form, form.holes, spec, len(arguments)
        self._arguments, self._variables = arguments, variables
        X = rows.X[:: len(rows) // _SAMPLE_ROWS + 1]
        self._scales = [[_scale(argument, X) for argument in of_hole] for of_hole in arguments]

    def layout(self, rows: Dataset, rng: np.random.Generator) -> HoleLayout:
        limits = np.tile([-math.inf, math.inf], (2 * self._count + len(self._form.names), 1))
        if self._form.ranges is not None:
            limits[2 * self._count :] = self._form.ranges
        starts, arities = self._starts(rows, rng), tuple(self._holes.arities.values())
        return HoleLayout(self._template(), arities, starts, limits, self._width())

    def _template(self) -> Program:
        def call(hole: int, arguments: list[Program]) -> Program:
            pairs = zip(arguments, self._scales[hole], strict=True)
            nodes = (node for part, scale in pairs for node in scaled(part, 1 / scale, 0))
            program = (*nodes, Node(HOLE, hole))
            if self._spec.form.has_slope:
                program = joined([_parameter(2 * hole), program], "mul")
            if self._spec.form.has_intercept:
                program = joined([program, _parameter(2 * hole + 1)], "add")
            return program

        def variable(index: int) -> Program:
            named = index - self._holes.columns
            return (Node("variable", index),) if named < 0 else _parameter(2 * self._count + named)

        return substituted(self._holes.rewritten(call), variable)

    def _width(self) -> int:
        """Return the most nodes in a filled template, for which one hole takes all the nodes."""
        arguments = [part for of_hole in self._arguments for part in of_hole]
        is_rescaled = any(scale != 1 for of_hole in self._scales for scale in of_hole)
        if is_rescaled or not all(part and len(part) == 1 for part in arguments):
            return MAX_SIZE
        growth = len(self._holes.with_bodies([(Node("variable", 0),)] * self._count))
        calls = sum(node.name in self._holes.arities for node in self._holes.program)
        return min(len(self._template()) + growth + self._spec.syntax.size_limit * calls, MAX_SIZE)

    def _starts(self, rows: Dataset, rng: np.random.Generator) -> Floats:
        form, shape = self._form, (_STARTS, self._count)
        named = Starts(form, rows, rng).drawn(_STARTS, np.empty(0))
        is_given = (rng.random((_STARTS, 1)) < _GIVEN_SHARE) & ~np.isnan(form.starts)
        pairs = rng.integers(len(rows), size=(2, *shape))
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(by_scale(form.template, rows.X, rows.y, pairs, rng))
        signs, lines = rng.choice([1.0, 1.0, -1.0], shape), np.zeros((*shape, 2))
        lines[..., 0] = np.where(rng.random(shape) < _PLAIN_SHARE, signs, slopes.clip(-1e30, 1e30))
        return np.hstack([lines.reshape(_STARTS, -1), np.where(is_given, form.starts, named)])

    def _form_of(self, hole: int, body: Program, power: int) -> Sum:
        pairs = zip(self._variables[hole], self._scales[hole], strict=True)
        return normal_form(body, [times(variable, scale**power) for variable, scale in pairs])

    def decoded(self, evolved: SearchProgram) -> tuple[list[Sum], list[float]]:
        """Return the normal form of each hole, and the values of the named parameters."""
        parts, end = list[Program](), len(evolved)
        for _ in range(3 * self._count + len(self._form.names) - 1):
            parts.insert(0, subtree(evolved, end - 2))
            end -= len(parts[0]) + 1
        parts.insert(0, evolved[:end])
        form, forms = self._spec.form, []
        values = [part[0].operand for part in parts[self._count :]]
        for hole, body in enumerate(parts[: self._count]):
            slope, intercept = values[2 * hole : 2 * hole + 2]
            term = times(self._form_of(hole, body, -1), slope if form.has_slope else 1)
            forms.append(total((term, number(intercept if form.has_intercept else 0))))
        return forms, values[2 * self._count :]

    def encoded(
        self, bodies: Sequence[Program], named: Sequence[float], builder: TreeBuilder
    ) -> SearchProgram:
        trees, values = [], list[float]()
        for hole, body in enumerate(bodies):
            form = self._form_of(hole, without_marks(body), 1)
            slope = form.terms[0].coefficient if form.terms and self._spec.form.has_slope else 1
            intercept = form.constant if self._spec.form.has_intercept else 0.0
            unscaled = times(Sum(form.terms, form.constant - intercept), 1 / slope)
            trees.append(builder.build(unscaled)[0])
            values += [slope, intercept]
        return SearchProgram(joined([*trees, *((constant(v),) for v in (*values, *named))], "add"))
