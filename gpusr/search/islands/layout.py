"""A `Layout` divides a population among islands. See cuda_kernels/core/restarts.h."""

from dataclasses import dataclass
from functools import cached_property

from gpusr.expression.tensors import program_bytes
from gpusr.search.budget import NARROW_CHILDREN
from gpusr.search.islands.run_rows import RESTART_ROWS
from gpusr.spec.search_spec import SearchSpec

# An island grows with the population, since a wide search has fewer generations to reach a depth.
_ISLAND_CHILDREN, _ISLAND_GROWTH = (128, 512), 1 / 3
_FEWEST_CHILDREN = 16
# A restart has stalled once so many children, and so many generations, bring no progress.
_PATIENCE_CHILDREN, _LEAST_PATIENCE = 8192, 15
# The main islands get this share of the work, or more for a rough fit, where few rows tell little.
_MAIN_SHARE, _ROUGH_SHARE = 0.2, 0.45
# Besides its rows, a child costs as much as so many rows.
_OVERHEAD_ROWS = 192


@dataclass(frozen=True)
class Layout:
    children: int
    transforms: int
    rows: int
    """The number of rows that the main islands see."""
    has_restarts: bool = True

    @cached_property
    def restarts(self) -> int:
        least, most = _ISLAND_CHILDREN
        size = min(least * max(self.children / NARROW_CHILDREN, 1) ** _ISLAND_GROWTH, most)
        one_of_each = min(self.transforms, self.children // _FEWEST_CHILDREN)
        return max(round(self.children / size), one_of_each) if self.has_restarts else 0

    @cached_property
    def ring(self) -> int:
        return max(self.main_children(is_rough=False) // _ISLAND_CHILDREN[1], 1)

    @property
    def mains(self) -> int:
        return self.ring + self.transforms - 1

    @property
    def islands(self) -> int:
        return self.mains + self.restarts

    @cached_property
    def patience(self) -> int:
        """Return how many generations a restart may go without progress."""
        return max(_PATIENCE_CHILDREN * self.restarts // self.children, _LEAST_PATIENCE)

    def main_children(self, is_rough: bool) -> int:
        """Return the main islands' children, with a place for each restart's emigrant."""
        if not self.restarts:
            return self.children
        share = _ROUGH_SHARE if is_rough else _MAIN_SHARE
        cost = (self.rows + _OVERHEAD_ROWS) / (min(self.rows, RESTART_ROWS) + _OVERHEAD_ROWS)
        bred = self.children * share / (share + (1 - share) * cost)
        return self.restarts + max(round(bred), 1)

    def bytes(self, size_limit: int) -> int:
        return (self.islands * size_limit + self.children) * (program_bytes(size_limit) + 24)


def child_bytes(spec: SearchSpec, rows: int) -> float:
    """Return the memory that a child takes in a large population, with its share of the niches."""
    large = Layout(100 * NARROW_CHILDREN, transforms=4, rows=rows)
    return large.bytes(spec.syntax.size_limit) / large.children
