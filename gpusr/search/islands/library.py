"""All distinct small terms, from which cuda_kernels/core/extension.h picks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Tiling, aligned_zeros
from gpusr.backends.cpu import CpuBackend
from gpusr.backends.signatures import MAX_TERM_SIZE
from gpusr.evaluation.intervals import enclose
from gpusr.expression.operators import OPCODES, Operator
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Tensors
from gpusr.expression.traversal import operator_named
from gpusr.spec.constraints.syntax import Syntax

Indices = NDArray[np.intp]

TERMS = 2048
# These count for one node. Any other operator is rarer in laws, and counts for two.
_COMMON = ("add", "sub", "mul", "div", "neg", "square", "inv")
# A longer sum is only a part of other terms, because two extensions add as much.
_LONGEST_SUM = 3
# Terms are told apart by so many digits of their values on a few rows.
_PROBE_ROWS, _DIGITS = 12, 10


class _Group(NamedTuple):
    """Terms that apply one operator to earlier ones. A unary one has its argument twice."""

    operator: Operator
    left: Indices
    right: Indices

    def values(self, known: NDArray[Any]) -> Any:
        arguments = (self.left, self.right)[: self.operator.arity]
        return self.operator.numpy(np, *(known[each] for each in arguments))


class Library:
    """It is built by size, each term from smaller ones, so its values follow in the same way."""

    def __init__(
        self, X: Floats, syntax: Syntax, ranges: Floats | None, rng: np.random.Generator
    ) -> None:
        """X holds the search's variables, throughout whose `ranges` a term must be defined."""
        self._alphabet, self._ranges, self._rng = syntax.alphabet, ranges, rng
        self._operators = [operator_named(name) for name in syntax.operators]
        self._columns = np.sort(rng.permutation(X.shape[1])[: TERMS // 2])
        self._groups: list[_Group] = []
        leaves = Tensors.zeros(np, len(self._columns) + 1, MAX_TERM_SIZE)
        leaves.opcodes[:, 0], leaves.lengths[:] = OPCODES["variable"], 1
        leaves.opcodes[0, 0], leaves.operands[:, 0] = OPCODES["constant"], [1, *self._columns]
        self._terms, self._by_size = leaves, {1: np.arange(len(leaves))}
        self._probes = self._leaves(X[rng.integers(len(X), size=_PROBE_ROWS)])
        self._direction = rng.normal(size=_PROBE_ROWS)
        self._offered = np.arange(1, len(leaves))
        with np.errstate(all="ignore"):
            for size in range(2, MAX_TERM_SIZE + 1):
                if len(self._offered) < TERMS:
                    self._add_size(size)

    def _leaves(self, X: Floats) -> Floats:
        return np.vstack([np.ones(len(X)), X[:, self._columns].T])

    def _candidates(self, size: int) -> Iterator[_Group]:
        for operator in self._operators:
            below = size - (1 if operator.name in _COMMON else 2)
            if operator.arity == 1 and below:
                yield _Group(operator, self._by_size[below], self._by_size[below])
            for first in range(1, below) if operator.arity == 2 else ():
                left, right = self._by_size[first], self._by_size[below - first]
                count = len(left) * len(right)
                if operator.name not in ("add", "mul") or 2 * first >= below:
                    pairs = self._rng.integers(count, size=TERMS) if count > TERMS else range(count)
                    ones, others = np.divmod(np.array(pairs, np.intp), max(len(right), 1))
                    yield _Group(operator, left[ones], right[others])

    def _programs(self, group: _Group) -> Tensors:
        terms, (operator, left, right) = self._terms, group
        first = terms.lengths[left, None]
        last = first + terms.lengths[right, None] * (operator.arity - 1)
        places = np.arange(MAX_TERM_SIZE)
        is_left = places < first
        nodes = np.where(is_left, left[:, None], right[:, None]), places - first * ~is_left
        root = self._alphabet.opcodes[operator.name] * (places == last)
        opcodes = np.where(places < last, terms.opcodes[nodes], root).astype(np.uint8)
        return Tensors(opcodes, terms.operands[nodes] * (places < last), last[:, 0] + 1)

    def _add_size(self, size: int) -> None:
        groups, known = [*self._candidates(size)], len(self._terms)
        probes = np.vstack([self._probes, *(group.values(self._probes) for group in groups)])
        keys = (probes @ self._direction / np.linalg.norm(probes, axis=1)).round(_DIGITS)
        is_new = np.zeros(len(keys), np.bool_)
        is_new[np.unique(keys, return_index=True)[1]] = True
        # A term that is constant has the key of the first, or minus that.
        is_new &= np.isfinite(keys) & (keys != -keys[0]) & (keys != 0)
        parts, kept, start = [self._terms], [np.arange(known)], known
        offered: list[int] = []
        for group in groups:
            chosen = np.flatnonzero(is_new[start : start + len(group.left)])
            programs = self._programs(
                _Group(group.operator, group.left[chosen], group.right[chosen])
            )
            if self._ranges is not None:
                bounds = enclose(CpuBackend(1), programs, self._ranges, self._alphabet.bodies)
                is_defined = np.isfinite(bounds[:, 0])
                chosen, programs = chosen[is_defined], programs[is_defined]
            self._groups.append(_Group(group.operator, group.left[chosen], group.right[chosen]))
            if size <= _LONGEST_SUM or group.operator.name not in ("add", "sub"):
                offered += range(total := sum(map(len, kept)), total + len(chosen))
            parts.append(programs)
            kept.append(start + chosen)
            start += len(group.left)
        self._probes = probes[np.concatenate(kept)]
        self._terms = Tensors(
            *map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True))
        )
        self._by_size[size] = np.arange(known, len(self._terms))
        more = self._rng.permutation(np.array(offered, np.intp))
        self._offered = np.append(self._offered, more)[:TERMS]

    def _values(self, X: NDArray[Any]) -> NDArray[Any]:
        """The offered terms on these rows. No other term is computed unless it is a part of one."""
        is_needed, end = np.zeros(len(self._terms), np.bool_), len(self._terms)
        is_needed[self._offered] = True
        needed = []
        for operator, left, right in reversed(self._groups):
            end -= len(left)
            chosen = np.flatnonzero(is_needed[end : end + len(left)])
            is_needed[left[chosen]] = is_needed[right[chosen]] = True
            needed.append((end + chosen, _Group(operator, left[chosen], right[chosen])))
        values = np.empty((len(self._terms), len(X)), X.dtype)
        values[:end] = self._leaves(X)
        for places, group in reversed(needed):
            values[places] = group.values(values)
        return values[self._offered]

    def everything(self, X: Floats) -> tuple[Tensors, Floats]:
        """All terms, also those that are only parts of others, and their values on these rows."""
        values = self._leaves(X)
        for group in self._groups:
            values = np.vstack([values, group.values(values)])
        return self._terms, values

    def arguments(self, backend: Backend, tiling: Tiling, X: NDArray[Any]) -> dict[str, Any]:
        """For `extend`, on the rows of all samples, one after another."""
        with np.errstate(all="ignore"):
            values = self._values(X)
            sizes = np.abs(values).mean(axis=1)
            # A term that is not finite gets NaN, which never wins.
            values /= sizes[:, None]
        count, width = len(values), tiling.tile_rows
        tiles, rows = -(-count // width), len(X)
        table = aligned_zeros(tiles * (rows + 1) * width, tiling.dtype).reshape(tiles, -1, width)
        for tile, first in zip(table, range(0, count, width), strict=True):
            tile[:rows, : count - first] = values[first : first + width].T
        indices = np.arange(tiles * width, dtype=f"u{tiling.dtype.itemsize}")
        table[:, rows] = indices.view(tiling.dtype).reshape(tiles, width)
        terms = self._terms[self._offered].map(backend.upload)
        return {
            **{f"term_{name}": array for name, array in vars(terms).items()},
            "term_sizes": backend.upload(sizes.astype(np.float64)),
            "library": backend.upload(table),
            "library_tiles": tiles,
            "library_rows": rows,
        }
