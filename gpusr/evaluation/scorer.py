"""This module scores programs by a sequence of launches that is the same on every back end."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel, Tiling
from gpusr.backends.signatures import CAREFUL_PASSES, SHORT_BYTES, SHORT_WIDTH, STATISTICS
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors

# The kernels' Sums, Frame and Interval records are this many float32 values long.
_SUMS, _FRAME, _BOUNDS = 6, 3, 4
_MERGE_COST = 2000


@dataclass(frozen=True)
class Results:
    statistics: Array
    """The statistics, as a float64 array [STATISTICS, programs]."""
    valid: Array

    @classmethod
    def empty(cls, xp: Any, count: int) -> "Results":
        return cls(xp.empty((len(STATISTICS), count), np.float64), xp.empty(count, np.bool_))

    def __getitem__(self, statistic: str) -> Array:
        return self.statistics[STATISTICS.index(statistic)]


class Scorer:
    always_lowers = False
    """Whether the scorer runs the interpreter on a short table too."""
    _kernel_names: tuple[str, ...] = ("lower", "sum_fast", "sum_careful", "merge_sums")

    def __init__(
        self,
        backend: Backend,
        data: Dataset,
        features: NDArray[Any],
        *,
        fit_intercept: bool,
        scaled_loss: bool = True,
    ) -> None:
        """`features` is the data's X in the dtype to evaluate in."""
        self.backend = backend
        dtype = features.dtype
        kept = np.flatnonzero(data.weights)
        self.rows = len(kept)
        weights = data.weights[kept].astype(dtype).astype(np.float64)
        weights[weights < np.finfo(dtype).tiny] = 0
        shares = weights / weights.sum()
        mean, deviations = centre(data.y[kept], shares)
        standard_deviation = root_mean_square(deviations, shares)
        target = np.where(weights > 0, deviations, 0) / (standard_deviation or 1)

        tiling = backend.tiling(self.rows, features.shape[1], dtype)
        order = self._row_order(target, weights, tiling)
        self._weighted = bool(weights.min() < 1)
        target = target[order].astype(dtype).astype(np.float64)
        weights = weights[order]
        weights[self.rows :] = 0
        self.table = TiledTable(backend, tiling, features, kept[order], (target, weights))

        starts = np.arange(0, len(order), self.table.segment_rows)
        totals = [np.add.reduceat(terms, starts) for terms in (weights, weights * target)]
        self._segment_totals = backend.upload(np.column_stack(totals))
        unit = standard_deviation if fit_intercept else math.hypot(mean, standard_deviation)
        self.loss_unit = unit or 1.0
        self._target = {
            "total_weight": weights.sum(),
            "target_mean": mean,
            "target_deviation": standard_deviation,
            "loss_unit": self.loss_unit,
            "fit_intercept": fit_intercept,
            "scaled_loss": scaled_loss,
        }

    @classmethod
    def kernels(cls, backend: Backend, data: Dataset, dtype: np.dtype[Any]) -> list[Kernel]:
        """Return the kernels that scoring launches on a GPU."""
        tiling = backend.tiling(int(np.count_nonzero(data.weights)), data.X.shape[1], dtype)
        return [(name, tiling) for name in cls._kernel_names]

    def programs_at_once(self, width: int) -> int:
        return -(-self.backend.workers // self.table.segments)

    def score(
        self,
        programs: Tensors,
        offsets: Array,
        results: Results,
        first: int = 0,
        ranges: Array = None,
    ) -> None:
        """Fill the results from `first` on. All arrays are on the back end, and nothing waits.

        Given the variables' `ranges`, a program that may be undefined within them is invalid.
        """

        def score_chunk(chunk: slice) -> None:
            bounds = None if ranges is None else enclose(self.backend, programs[chunk], ranges)
            destination = {
                **vars(results),
                "first": first + chunk.start,
                "stride": results.valid.shape[0],
            }
            if is_short:
                self._score_short(programs[chunk], offsets, bounds, destination)
            else:
                self._score_code(self.table.lower(programs[chunk], offsets, bounds), destination)

        self.table.tabulate_for(programs)
        is_short = not self.always_lowers and self._is_short() and programs.width <= SHORT_WIDTH
        reals = self._scratch_reals() + _BOUNDS
        chunk = self.table.chunk_size(programs.width, reals)
        self.backend.in_chunks(len(programs), chunk, score_chunk)

    def _is_short(self) -> bool:
        """Return whether the table suits `score_short`, which takes it as one segment."""
        table = self.table
        column_bytes = table.segment_rows * table.tiling.dtype.itemsize
        return self.backend.name == "cpu" and table.segments == 1 and column_bytes <= SHORT_BYTES

    def _score_short(
        self, programs: Tensors, offsets: Array, bounds: Array, destination: dict[str, Any]
    ) -> None:
        self.backend.launch(
            "score_short",
            len(programs),
            self.table.tiling,
            _MERGE_COST + programs.width * self.table.segment_rows,
            **vars(programs),
            function_shifts=self.table.function_shifts,
            **self.table.arguments,
            **self._target,
            **destination,
            width=programs.width,
            offsets=offsets,
            bounds=bounds,
            weighted=self._weighted,
            segment_totals=self._segment_totals,
        )

    @staticmethod
    def _row_order(target: Floats, weights: Floats, tiling: Tiling) -> NDArray[np.intp]:
        """Return the rows in order, with a typical one first in each segment, and then padding.

        The output on a segment's first row is the shift of its sums. An outlier there would cost a
        second pass, and a sorted table starts with one.
        """
        rows, segment_rows = len(target), tiling.tile_rows * tiling.segment_tiles
        with np.errstate(divide="ignore", over="ignore"):
            distance_from_starts = np.pad(
                (1 + target**2) / weights, (0, -rows % segment_rows), constant_values=np.inf
            )
        starts = np.arange(0, rows, segment_rows)
        pivots = starts + distance_from_starts.reshape(-1, segment_rows).argmin(axis=1)
        order = np.arange(rows)
        order[starts], order[pivots] = pivots, starts
        return np.pad(order, (0, -rows % tiling.tile_rows), constant_values=pivots[-1])

    def _scratch_reals(self) -> int:
        return self.table.segments * _SUMS + _FRAME + CAREFUL_PASSES + 1

    def _score_code(self, code: dict[str, Any], destination: dict[str, Any]) -> None:
        backend, xp, tiling = self.backend, self.backend.xp, self.table.tiling
        count, segments = code["programs"], self.table.segments
        sums = xp.empty((segments, count, _SUMS), tiling.dtype)
        frames = xp.empty((count, _FRAME), tiling.dtype)
        # Pass n reads list n - 1 and appends to list n.
        lists = xp.empty((CAREFUL_PASSES + 1, count), np.int32)
        counters = xp.zeros((CAREFUL_PASSES + 1, 1), np.int32)
        task_cost = code["width"] * self.table.segment_rows

        for done in range(CAREFUL_PASSES + 1):
            pending = {"pending": lists[done - 1], "pending_count": counters[done - 1]}
            remaining = backend.bound_on(counters[done - 1], count) if done else count
            if not remaining:
                break
            kernel = "sum_careful" if done else "sum_fast"
            extra = {**pending, "frames": frames} if done else {"weighted": self._weighted}
            backend.launch(
                kernel, remaining * segments, tiling, task_cost, **code, **extra, sums=sums
            )
            backend.launch(
                "merge_sums",
                remaining,
                tiling,
                _MERGE_COST + 100 * segments,
                **self._target,
                **pending,
                **destination,
                segment_totals=self._segment_totals,
                sums=sums,
                programs=count,
                segments=segments,
                careful=done > 0,
                may_retry=done < CAREFUL_PASSES,
                retry=lists[done],
                retry_count=counters[done],
                frames=frames,
            )
