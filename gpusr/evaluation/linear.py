"""Split a formula into terms, and solve for their coefficients in float64."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusr.backends.signatures import MODELS
from gpusr.expression.algebra import AlgebraError
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import top_level_parts

_JOINS = {"whole_program": (), "sum_of_terms": ("add", "sub"), "product_of_powers": ("mul", "div")}
# Columns this close to dependent get no coefficient of their own. The search is no more precise.
_COLLINEAR = 1e-9


@dataclass(frozen=True)
class Terms:
    """`Terms` says how a program is split into terms with coefficients of their own."""

    model: str
    term_cost: int = 0
    """The number of nodes that each coefficient but the first counts for."""
    size_limit: int = MAX_SIZE
    """The most nodes, coefficients included. A program that would exceed it stays one term."""

    @property
    def arguments(self) -> dict[str, int]:
        return vars(self) | {"model": MODELS.index(self.model)}

    def split(self, program: Program) -> list[Program]:
        """Return the terms or factors from left to right, as cuda_kernels/core/terms.h does."""
        parts = top_level_parts(program, _JOINS[self.model])
        has_room = len(program) + self.term_cost * (len(parts) - 1) <= self.size_limit
        return parts if has_room else [program]


WHOLE = Terms("whole_program")
SCALED = Terms("sum_of_terms", term_cost=MAX_SIZE)
"""The whole program with a slope: none has room for a second coefficient at this cost."""


class Span(NamedTuple):
    kept: list[int]
    """The columns that earlier ones do not explain."""
    basis: Floats
    """An orthonormal basis, with a column for each of those."""
    sizes: Floats
    """The greatest size in each column."""


def independent_columns(design: Floats) -> Span:
    """Find the span of finite columns by Gram-Schmidt."""
    sizes = np.abs(design).max(axis=0)
    kept: list[int] = []
    basis = design[:, :0]
    for index, column in enumerate((design / np.where(sizes > 0, sizes, 1)).T):
        residual = column - basis @ (column @ basis)
        residual -= basis @ (residual @ basis)
        if (length := math.sqrt(residual @ residual)) > _COLLINEAR * math.sqrt(column @ column):
            kept.append(index)
            basis = np.column_stack([basis, residual / length])
    return Span(kept, basis, sizes)


def least_squares(columns: list[Floats], target: Floats, weights: Floats) -> Floats:
    """Return the columns' coefficients, with zero for a column that earlier ones explain.

    Raise AlgebraError if a column is not finite.
    """
    roots = np.sqrt(weights)
    design = np.column_stack(columns) * roots[:, None]
    if not np.isfinite(design).all():
        raise AlgebraError
    kept, basis, sizes = independent_columns(design)
    coefficients = np.zeros(len(columns))
    triangle, parts = basis.T @ (design[:, kept] / sizes[kept]), (target * roots) @ basis
    coefficients[kept] = np.linalg.solve(triangle, parts) / sizes[kept]
    return coefficients
