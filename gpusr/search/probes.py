"""Probes are pairs of points at which the kernels test a program's monotonicity and bounds.

A test proves nothing, but it is nearly free, and keeps the islands among formulas that the host's
proof will admit. See `fails_a_probe` in cuda_kernels/core/least_squares.h.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.spec.constraints.shape import Claim
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

# This share of the coordinates lies at an end of their range, where a formula most often turns.
_AT_AN_END = 0.3
# A pair lies at least and at most so far apart, as shares of the range.
_STEPS = (0.01, 0.15)
# Beside a row's weight of 1, a probe's weight changes no loss that float32 can tell.
_WEIGHT = 1e-18


class Probes(NamedTuple):
    X: Floats
    """The points, [pairs, 2, variables]. The first's prediction must not exceed the second's."""
    limits: Floats
    """The limits, as [pairs, 2]. A limit that is not NaN stands in for the prediction."""


@dataclass(frozen=True)
class Prober:
    claims: tuple[Claim, ...]
    ranges: Floats
    """The range of each variable. A variable is a column, or rises with one."""
    columns: tuple[int, ...]
    """The column of each variable."""

    @classmethod
    def of(cls, spec: SearchSpec, ranges: Floats, columns: Sequence[int]) -> "Prober | None":
        """Return a prober if any claim needs one. Under a link, bounds are not probed."""
        has_link = spec.loss.link is not Link.IDENTITY
        claims = [c for c in spec.shape.claims if c.column is not None or not has_link]
        is_used = claims and spec.tuning.uses("probes")
        return cls(tuple(claims), ranges, tuple(columns)) if is_used else None

    def drawn(self, rows: Floats, pairs: int, rng: np.random.Generator) -> Probes:
        """Draw pairs among the values of the `rows`, anywhere in the ranges, or at their ends."""
        low, widths = self.ranges[:, 0], np.ptp(self.ranges, axis=1)
        _, firsts, places = np.unique(self.columns, return_index=True, return_inverse=True)
        size = pairs, len(firsts)
        among_rows = rows[rng.integers(len(rows), size=size), firsts] - low[firsts]
        among_rows /= np.where(widths > 0, widths, 1)[firsts]
        shares = np.where(rng.random((pairs, 1)) < 0.5, among_rows, rng.random(size))
        shares = np.where(rng.random(size) < _AT_AN_END, rng.integers(2, size=size), shares)
        shares = np.stack([shares, shares], axis=1)
        limits = np.full((pairs, 2), np.nan)
        for pair, turn in enumerate(rng.integers(len(self.claims)) + np.arange(pairs)):
            column, sign, limit = self.claims[turn % len(self.claims)]
            if column is None:
                limits[pair, int(sign < 0)] = limit
            else:
                step = np.exp(rng.uniform(*np.log(_STEPS)))
                start = min(shares[pair, 0, column], 1 - step)
                shares[pair, ::sign, column] = start, start + step
        return Probes((low + widths * shares[..., places]).clip(*self.ranges.T), limits)


def probe_rows(probes: Probes, limits: Floats, slack: float) -> tuple[Floats, Floats]:
    """Return the probes' targets and weights. `limits` and `slack` are in the transformed target.

    A row that stands for a limit has no weight, and the other of its pair has that as its target.
    """
    is_limit, is_usable = ~np.isnan(probes.limits), np.isfinite(limits)
    is_weighted = ~is_limit & (is_limit == is_usable).all(axis=1, keepdims=True)
    targets = np.where(is_usable, limits, 0)[:, ::-1] + [slack, -slack]
    return targets.ravel(), _WEIGHT * is_weighted.ravel() * bool(slack)
