"""This module linearises a least-squares problem in which some parameters differ between groups.

Each group's rows reduce to the R of their QR decomposition. A group's own parameters then drop out
of what is left for the shared ones, so the cost grows with the rows, however many groups there are.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.labels import Codes
from gpusr.expression.formula import Mask
from gpusr.expression.reference import Floats

_TINY_DAMPING = 1e-11
_MANY_GROUPS, _SHORT_GROUP, _ROWS_AT_ONCE = 256, 64, 16_384


class Grouping:
    """A `Grouping` holds each group's rows, and decomposes groups of about one size together."""

    def __init__(self, groups: Codes | None, rows: int, count: int = 1) -> None:
        self.codes: Any = np.zeros(rows, np.intp) if groups is None else groups
        self.sizes = np.bincount(self.codes, minlength=count)
        self.order = np.argsort(self.codes, kind="stable")
        self._firsts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def rows(self) -> list[NDArray[np.intp]]:
        return np.split(self.order, self._firsts[1:])

    def drawn(self, groups: Codes, shares: Floats, weights: Floats) -> NDArray[np.intp]:
        """Return for each group the row at the given share of its rows' cumulative weight."""
        ends = np.cumsum((weights / np.bincount(self.codes, weights)[self.codes])[self.order])
        first = self._firsts[groups]
        places = np.searchsorted(ends, ends[first + self.sizes[groups] - 1] - 1 + shares)
        return np.asarray(self.order[places.clip(first, first + self.sizes[groups] - 1)])

    @cached_property
    def _batches(self) -> list[tuple[Any, Any, Any]]:
        """The batches: groups of about one size, rows [groups, places], and a mask of real rows."""
        kinds, batches = np.frexp(self.sizes)[1], []
        for kind in np.unique(kinds[self.sizes > 0]):
            alike = np.flatnonzero(kinds == kind)
            places = np.arange(self.sizes[alike].max())
            count = min(len(alike) * len(places) // _ROWS_AT_ONCE + 1, len(alike))
            for groups in np.array_split(alike, count):
                is_row = places < self.sizes[groups, None]
                rows = self.order[self._firsts[groups, None] + places * is_row]
                batches.append((groups, rows, is_row))
        return batches

    def triangles(self, table_on: Callable[[Any], Floats], width: int) -> Floats:
        """Return each group's R [groups, width, width]. `table_on` gives the table of some rows.

        A long table is made a part at a time, which stays in the cache.
        """
        triangles, count = np.zeros((len(self), width, width)), len(self.codes)
        if len(self) == 1:
            blocks = (slice(row, row + _ROWS_AT_ONCE) for row in range(0, count, _ROWS_AT_ONCE))
            first, *others = (triangle(table_on(rows)) for rows in blocks)
            upper = triangle(np.vstack([first, *others])) if others else first
            triangles[0, : len(upper)] = upper
            return triangles
        whole = table_on(slice(None)) if count <= _ROWS_AT_ONCE else None
        for groups, rows, is_row in self._batches:
            table = table_on(rows.ravel()) if whole is None else whole[rows]
            upper = triangle(table.reshape(*rows.shape, width) * is_row[..., None])
            triangles[groups, : upper.shape[1]] = upper
        return triangles


def triangle(table: Floats) -> Floats:
    """Return R of the QR decomposition of a table, or of each of many."""
    if table.ndim == 2 or len(table) < _MANY_GROUPS or table.shape[1] > _SHORT_GROUP:
        return np.asarray(np.linalg.qr(table, "r"))
    # LAPACK takes one small table at a time. Modified Gram-Schmidt takes all at once.
    columns = np.ascontiguousarray(table.T)
    sizes = np.abs(columns).max(axis=1)
    columns /= np.where(sizes > 0, sizes, 1)[:, None]
    upper = np.zeros((len(columns), len(columns), len(table)))
    for index, column in enumerate(columns):
        upper[index, index] = length = np.sqrt(np.einsum("rg,rg->g", column, column))
        column /= np.where(length > 0, length, 1)
        for later in range(index + 1, len(columns)):
            upper[index, later] = np.einsum("rg,rg->g", column, columns[later])
            columns[later] -= upper[index, later] * column
    return np.asarray((upper * sizes).transpose(2, 0, 1))


def _back_substitute(upper: Floats, right: Floats) -> Floats:
    """Solve triangular systems [groups, n, n] by back substitution, for all groups at once."""
    if len(upper) < _MANY_GROUPS:
        return np.asarray(np.linalg.solve(upper, right), np.float64)
    upper = np.ascontiguousarray(upper.transpose(1, 2, 0))
    solution = right.transpose(1, 2, 0).copy()
    for row in reversed(range(len(upper))):
        solution[row] -= np.einsum("cg,ckg->kg", upper[row, row + 1 :], solution[row + 1 :])
        solution[row] /= upper[row, row]
    return solution.transpose(2, 0, 1)


class Step(NamedTuple):
    moves: Floats
    """The change in each parameter, [groups, parameters]."""
    squares: float
    """The sum of squared residuals that the step is predicted to leave."""


class Linearisation:
    def __init__(self, triangles: Floats, varies: Mask) -> None:
        """Take `triangles` whose columns are the weighted derivatives, and then the residuals."""
        self.triangles, self.varies = triangles, varies
        self._order = np.argsort(~varies, kind="stable")
        self._varying = int(varies.sum())
        sizes = np.abs(triangles[:, :, :-1]).max(axis=1, initial=0)
        sizes = np.where(varies, sizes, sizes.max(axis=0))
        self._sizes = np.where(sizes > 1e-290, sizes, 1)
        # Columns of one size make a damping mean the same for all.
        scaled = (triangles[:, :, :-1] / self._sizes[:, None])[:, :, self._order]
        self._table = np.concatenate([scaled, triangles[:, :, -1:]], axis=2)

    def _reduce(self, damping: float) -> Floats:
        """Return each group's damped R. The rows of the shared parameters are the same in all."""
        groups, width, _ = self._table.shape
        varying, ridge = self._varying, damping * np.eye(width - 1, width)
        table = self._table
        if varying:
            added = np.broadcast_to(ridge[:varying], (groups, varying, width))
            table = triangle(np.concatenate([table, added], axis=1))
        rest = table[:, varying:, varying:].reshape(-1, width - varying)
        reduced = np.zeros((groups, width, width))
        reduced[:, :varying] = table[:, :varying]
        reduced[:, varying:, varying:] = triangle(np.vstack([rest, ridge[varying:, varying:]]))
        return reduced

    def step(self, damping: float) -> Step:
        """Return the Levenberg-Marquardt step, for a `damping` that is the square root of λ."""
        reduced = self._reduce(damping)
        moves = np.empty(self._sizes.shape)
        moves[:, self._order] = _back_substitute(reduced[:, :-1, :-1], reduced[:, :-1, -1:])[..., 0]
        return Step(moves / self._sizes, float(reduced[0, -1, -1] ** 2))

    def shared_triangle(self) -> Floats:
        """Return R of the shared parameters and the residuals, given the groups' own parameters."""
        sizes = np.append(self._sizes[0, ~self.varies], 1)
        return np.asarray(self._reduce(_TINY_DAMPING)[0, self._varying :, self._varying :] * sizes)

    def factors(self, ridge: float) -> tuple[Floats, Floats]:
        """Return `Estimates.factors` for a noise of 1.

        Also return a score from 0 to 1 for how unidentifiable each parameter is.
        """
        upper = self._reduce(ridge)[:, :-1, :-1]
        inverse = _back_substitute(upper, np.broadcast_to(np.eye(upper.shape[1]), upper.shape))
        factors = np.empty_like(inverse)
        factors[:, self._order] = np.roll(inverse, -self._varying, axis=2)
        with np.errstate(over="ignore"):
            return factors / self._sizes[:, :, None], np.square(ridge * factors).sum(axis=2)

    def volumes(self, ridge: float) -> tuple[float, float]:
        """Return the norm of the residuals that a step leaves, and the log determinant of R."""
        diagonals = np.abs(self._reduce(ridge).diagonal(0, 1, 2))
        logs = np.log(diagonals[:, :-1]) + np.log(self._sizes[:, self._order])
        determinant = logs[:, : self._varying].sum() + logs[0, self._varying :].sum()
        return float(diagonals[0, -1]), float(determinant)

    def rank(self, scores: Floats) -> float:
        """Return how many numbers the rows determine, from the scores that `factors` returns."""
        return float((1 - scores[:, self.varies]).sum() + (1 - scores[0, ~self.varies]).sum())
