"""A `Problem` is all that a worker needs to know to hold islands."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpusr.data.dataset import Dataset
from gpusr.data.feature_scaling import is_too_coarse
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.reference import Floats
from gpusr.refine.structures.base import HoleLayout, Structure
from gpusr.search.probes import Prober
from gpusr.spec.search_spec import SearchSpec

# A group needs so many rows to show a form alone, and the islands see at most so many groups.
_LEAST_GROUP_ROWS, _MAIN_GROUPS = 5, 12
# Beyond this size or its inverse, a few products leave the range of float32.
_EXTREME = 1e8


@dataclass(frozen=True)
class Problem:
    spec: SearchSpec
    rows: Dataset
    """The rows that the islands see, with the search's variables and the first working targets."""
    ranges: Floats
    """The ranges of the search's variables."""
    children: int
    prober: Prober | None = None
    observed: Floats | None = None
    """The rows' own targets."""
    holes: HoleLayout | None = None


def with_dtype_for(data: Dataset, spec: SearchSpec) -> SearchSpec:
    """Return the spec with float64 if there are holes and extreme columns, which go unscaled."""
    if not spec.form.has_holes:
        return spec
    rows = data.weighted_rows()
    spans = [*rows.spans().tolist(), [rows.y.min(), rows.y.max()]]
    is_moderate = all(1 / _EXTREME < (max(-low, high) or 1) < _EXTREME for low, high in spans)
    if is_moderate and not any(is_too_coarse(*span) for span in spans):
        return spec
    return replace(spec, tuning=replace(spec.tuning, dtype=np.dtype(np.float64)))


def _for_islands(spec: SearchSpec, holes: HoleLayout | None) -> SearchSpec:
    limit = min(spec.syntax.size_limit, spec.loss.family.largest_evolved_size)
    syntax = replace(spec.syntax, size_limit=limit)
    if not holes:
        return replace(spec, syntax=syntax)
    # Additions join the parts of an evolved program, so only the host can constrain them.
    syntax = replace(
        syntax,
        size_limit=min(syntax.size_limit, MAX_SIZE - holes.exempt_nodes),
        costs=tuple(cost for cost in syntax.costs if cost[0] != "add"),
        nestings=tuple(nesting for nesting in syntax.nestings if nesting[0] != "add"),
    )
    return replace(spec, syntax=syntax, form=replace(spec.form, scaling="none"))


def problem_for(
    structure: Structure, rows: Dataset, observed: Floats, children: int, rng: np.random.Generator
) -> tuple[Problem, NDArray[np.intp]]:
    """Return the problem, and which of the rows it has: all, or those of the largest groups."""
    holes, variables = structure.layout(rows, rng), structure.variables
    seen = np.arange(len(rows))
    if (groups := rows.groups) is not None:
        sizes = np.bincount(groups)
        largest = np.argsort(-sizes, kind="stable")[:_MAIN_GROUPS]
        largest = largest[sizes[largest] >= _LEAST_GROUP_ROWS]
        if len(largest) < min(len(sizes), 2):
            rows = replace(rows, groups=None)
        else:
            seen = np.flatnonzero(np.isin(groups, largest))
            rows = replace(rows[seen], positions=None)
    spec, ranges = structure.spec, variables.search_ranges
    prober = Prober.of(spec, ranges, variables.search_columns)
    spec = _for_islands(spec, holes)
    return Problem(spec, rows, ranges, children, prober, observed[seen], holes), seen
