"""A `Library` holds all distinct small terms, from which cuda_kernels/core/extension.h picks."""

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
# These operators count for one node. Any other is rarer in laws, and counts for two.
_COMMON = ("add", "sub", "mul", "div", "neg", "square", "inv")
# A longer sum is only a part of other terms, because two extensions add as much.
_LONGEST_SUM = 3
# Terms are told apart by so many digits of their values on a few rows.
_PROBE_ROWS, _DIGITS = 12, 10


class _Batch(NamedTuple):
    """A `_Batch` applies one operator to earlier terms. If it is unary, `right` equals `left`."""

    operator: Operator
    left: Indices
    right: Indices

    def values(self, known: NDArray[Any]) -> Any:
        arguments = (self.left, self.right)[: self.operator.arity]
        return self.operator.numpy(np, *(known[terms] for terms in arguments))


class Library:
    """Terms are built by size, each from smaller ones, and their values follow in the same way."""

    def __init__(
        self, X: Floats, syntax: Syntax, ranges: Floats | None, rng: np.random.Generator
    ) -> None:
        """Build terms of the variables in X that are defined throughout any `ranges`."""
        self._alphabet, self._ranges, self._rng = syntax.alphabet, ranges, rng
        self._operators = [operator_named(name) for name in syntax.operators]
        self._columns = np.sort(rng.permutation(X.shape[1])[: TERMS // 2])
        self._batches: list[_Batch] = []
        leaves = Tensors.zeros(np, len(self._columns) + 1, MAX_TERM_SIZE)
        leaves.lengths[:] = 1
        leaves.opcodes[:, 0] = OPCODES["variable"]
        leaves.opcodes[0, 0] = OPCODES["constant"]
        leaves.operands[:, 0] = [1, *self._columns]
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

    def _candidates(self, size: int) -> Iterator[_Batch]:
        for operator in self._operators:
            below = size - (1 if operator.name in _COMMON else 2)
            if operator.arity == 1 and below:
                yield _Batch(operator, self._by_size[below], self._by_size[below])
            for first in range(1, below) if operator.arity == 2 else ():
                left, right = self._by_size[first], self._by_size[below - first]
                count = len(left) * len(right)
                if operator.name not in ("add", "mul") or 2 * first >= below:
                    pairs = self._rng.integers(count, size=TERMS) if count > TERMS else range(count)
                    lefts, rights = np.divmod(np.array(pairs, np.intp), max(len(right), 1))
                    yield _Batch(operator, left[lefts], right[rights])

    def _programs(self, batch: _Batch) -> Tensors:
        terms, (operator, left, right) = self._terms, batch
        first = terms.lengths[left, None]
        last = first + terms.lengths[right, None] * (operator.arity - 1)
        places = np.arange(MAX_TERM_SIZE)
        is_left = places < first
        nodes = np.where(is_left, left[:, None], right[:, None]), places - first * ~is_left
        root = self._alphabet.opcodes[operator.name] * (places == last)
        opcodes = np.where(places < last, terms.opcodes[nodes], root).astype(np.uint8)
        return Tensors(opcodes, terms.operands[nodes] * (places < last), last[:, 0] + 1)

    def _add_size(self, size: int) -> None:
        batches, known = [*self._candidates(size)], len(self._terms)
        probes = np.vstack([self._probes, *(batch.values(self._probes) for batch in batches)])
        keys = (probes @ self._direction / np.linalg.norm(probes, axis=1)).round(_DIGITS)
        is_new = np.zeros(len(keys), np.bool_)
        is_new[np.unique(keys, return_index=True)[1]] = True
        # A term that is constant has the key of the first, or minus that.
        is_new &= np.isfinite(keys) & (keys != -keys[0]) & (keys != 0)
        parts, kept, start = [self._terms], [np.arange(known)], known
        offered: list[int] = []
        for batch in batches:
            operator, left, right = batch
            chosen = np.flatnonzero(is_new[start : start + len(left)])
            programs = self._programs(_Batch(operator, left[chosen], right[chosen]))
            if self._ranges is not None:
                bounds = enclose(CpuBackend(1), programs, self._ranges, self._alphabet.bodies)
                is_defined = np.isfinite(bounds[:, 0])
                chosen, programs = chosen[is_defined], programs[is_defined]
            self._batches.append(_Batch(operator, left[chosen], right[chosen]))
            if size <= _LONGEST_SUM or operator.name not in ("add", "sub"):
                total = sum(map(len, kept))
                offered += range(total, total + len(chosen))
            parts.append(programs)
            kept.append(start + chosen)
            start += len(left)
        self._probes = probes[np.concatenate(kept)]
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        self._terms = Tensors(*map(np.concatenate, arrays))
        self._by_size[size] = np.arange(known, len(self._terms))
        more = self._rng.permutation(np.array(offered, np.intp))
        self._offered = np.append(self._offered, more)[:TERMS]

    def _values(self, X: NDArray[Any]) -> NDArray[Any]:
        """Return the offered terms' values on X. Only they and their parts are computed."""
        is_needed, end = np.zeros(len(self._terms), np.bool_), len(self._terms)
        is_needed[self._offered] = True
        needed = []
        for operator, left, right in reversed(self._batches):
            end -= len(left)
            chosen = np.flatnonzero(is_needed[end : end + len(left)])
            is_needed[left[chosen]] = is_needed[right[chosen]] = True
            needed.append((end + chosen, _Batch(operator, left[chosen], right[chosen])))
        values = np.empty((len(self._terms), len(X)), X.dtype)
        values[:end] = self._leaves(X)
        for places, batch in reversed(needed):
            values[places] = batch.values(values)
        return values[self._offered]

    def everything(self, X: Floats) -> tuple[Tensors, Floats]:
        """Return all terms, also those that are only parts of others, and their values on X."""
        values = self._leaves(X)
        for batch in self._batches:
            values = np.vstack([values, batch.values(values)])
        return self._terms, values

    def arguments(self, backend: Backend, tiling: Tiling, X: NDArray[Any]) -> dict[str, Any]:
        """Return the arguments of `extend`. X has the rows of all samples, one after another."""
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
