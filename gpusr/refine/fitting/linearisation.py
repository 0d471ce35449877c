"""A least-squares problem near one point, where some parameters have a value for each group.

Each group's rows reduce to the R of their QR decomposition. A group's own parameters then drop out
of what is left for the shared ones, so the cost grows with the rows, however many groups there are.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.labels import Codes
from gpusr.expression.formula import Mask
from gpusr.expression.reference import Floats

_TINY_DAMPING = 1e-11


class Grouping:
    """The rows of each group. Groups of about one size are decomposed in one call."""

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
        """For each of the groups, the row at that share of its rows' positive weights."""
        ends = np.cumsum((weights / np.bincount(self.codes, weights)[self.codes])[self.order])
        first = self._firsts[groups]
        places = np.searchsorted(ends, ends[first + self.sizes[groups] - 1] - 1 + shares)
        return np.asarray(self.order[places.clip(first, first + self.sizes[groups] - 1)])

    @cached_property
    def _batches(self) -> list[tuple[Any, Any]]:
        """Groups, and their rows. Padding is the row after the last."""
        kinds, batches = np.frexp(self.sizes)[1], []
        order = np.append(self.order, len(self.order))
        for kind in np.unique(kinds[self.sizes > 0]):
            groups = np.flatnonzero(kinds == kind)
            sizes, places = self.sizes[groups, None], np.arange(self.sizes[groups].max())
            rows = np.where(places < sizes, self._firsts[groups, None] + places, -1)
            batches.append((groups, order[rows]))
        return batches

    def triangles(self, table: Floats) -> Floats:
        """For each group, R of its rows, [groups, columns, columns]."""
        width = table.shape[1]
        if len(self) == 1 and len(table) >= width:
            return triangle(table)[None]
        found, padded = np.zeros((len(self), width, width)), np.vstack([table, np.zeros(width)])
        for groups, rows in self._batches:
            triangles = triangle(padded[rows])
            found[groups, : triangles.shape[1]] = triangles
        return found


def triangle(table: Floats) -> Floats:
    return np.asarray(np.linalg.qr(table, "r"))


class Step(NamedTuple):
    moves: Floats
    """[groups, parameters]"""
    squares: float
    """The sum of squared residuals that it should leave."""


class Linearisation:
    def __init__(self, triangles: Floats, varies: Mask) -> None:
        """The columns of the `triangles` are the weighted derivatives, and then the residuals."""
        self.triangles, self.varies = triangles, varies
        self._order = np.argsort(~varies, kind="stable")
        self._own = int(varies.sum())
        sizes = np.abs(triangles[:, :, :-1]).max(axis=1, initial=0)
        sizes = np.where(varies, sizes, sizes.max(axis=0))
        self._sizes = np.where(sizes > 1e-290, sizes, 1)
        # Columns of one size make a damping mean the same for all.
        scaled = (triangles[:, :, :-1] / self._sizes[:, None])[:, :, self._order]
        self._table = np.concatenate([scaled, triangles[:, :, -1:]], axis=2)

    def _reduced(self, damping: float) -> Floats:
        """A triangle for each group. Below the rows of its own parameters, all are the same."""
        groups, width, _ = self._table.shape
        own, ridge = self._own, damping * np.eye(width - 1, width)
        table = self._table
        if own:
            added = np.broadcast_to(ridge[:own], (groups, own, width))
            table = triangle(np.concatenate([table, added], axis=1))
        rest = table[:, own:, own:].reshape(-1, width - own)
        reduced = np.zeros((groups, width, width))
        reduced[:, :own] = table[:, :own]
        reduced[:, own:, own:] = triangle(np.vstack([rest, ridge[own:, own:]]))
        return reduced

    def step(self, damping: float) -> Step:
        """Levenberg and Marquardt's. `damping` is the root of their λ."""
        reduced = self._reduced(damping)
        moves = np.empty(self._sizes.shape)
        moves[:, self._order] = np.linalg.solve(reduced[:, :-1, :-1], reduced[:, :-1, -1:])[..., 0]
        return Step(moves / self._sizes, float(reduced[0, -1, -1] ** 2))

    def shared_triangle(self) -> Floats:
        """Return R of the shared parameters and the residuals, given the groups' own parameters."""
        sizes = np.append(self._sizes[0, ~self.varies], 1)
        return np.asarray(self._reduced(_TINY_DAMPING)[0, self._own :, self._own :] * sizes)

    def factors(self, ridge: float) -> tuple[Floats, Floats]:
        """`Estimates.factors` for a noise of 1, and each parameter's share in the ridge.

        That share is near 1 for a parameter on which the rows have no hold, and otherwise near 0.
        """
        inverse = np.linalg.inv(self._reduced(ridge)[:, :-1, :-1])
        factors = np.empty_like(inverse)
        factors[:, self._order] = np.roll(inverse, -self._own, axis=2)
        with np.errstate(over="ignore"):
            return factors / self._sizes[:, :, None], np.square(ridge * factors).sum(axis=2)

    def volumes(self, ridge: float) -> tuple[float, float]:
        """The length of the residuals that a step leaves, and the log determinant of all of R."""
        diagonals = np.abs(self._reduced(ridge).diagonal(0, 1, 2))
        logs = np.log(diagonals[:, :-1]) + np.log(self._sizes[:, self._order])
        return float(diagonals[0, -1]), float(
            logs[:, : self._own].sum() + logs[0, self._own :].sum()
        )

    def rank(self, shares: Floats) -> float:
        """How many numbers the rows determine, from the shares in the ridge."""
        return float((1 - shares[:, self.varies]).sum() + (1 - shares[0, ~self.varies]).sum())
