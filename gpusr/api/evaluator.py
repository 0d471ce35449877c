"""An `Evaluator` computes the statistics and outputs of whole populations on one table."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gpusr.api.population import Population
from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.backends.signatures import LEADING_COLUMNS
from gpusr.data.dataset import Dataset, bind_columns, cast_features, widened
from gpusr.errors import InputError
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.recipe import scorer_for
from gpusr.evaluation.scorer import Results, Scorer
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.tensors import Array, Tensors

_TRANSFER_NODES = 1 << 25
_ON_BACKEND = ("_backend", "_scorer", "_all_rows")


@dataclass(frozen=True, eq=False)
class Scores:
    """`Scores` holds each program's statistics, in float64 and in the data's units.

    The arrays are on the population's device. A program that is not `valid` has infinite errors,
    and NaN for the other statistics.
    """

    mean: Array
    variance: Array
    correlation: Array
    slope: Array
    intercept: Array
    scaled_mse: Array
    mse: Array
    valid: Array


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    if dtype not in ("float32", "float64", np.float32, np.float64, float):
        raise InputError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    return np.dtype(dtype)


def _without_backend(state: dict[str, Any]) -> dict[str, Any]:
    """Migrate an old pickle, whose table is tiled for the CPU that wrote it."""
    scorer = state["_scorer"]
    tiles, stored = scorer.table.arguments["table"], scorer._target
    rows = tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[: scorer.rows]
    target, weights = rows[:, :LEADING_COLUMNS].T.astype(np.float64)
    recipe = "adaptive" if type(scorer) is Scorer else "keijzer"
    return {name: value for name, value in state.items() if name not in _ON_BACKEND} | {
        "_scored_features": rows[:, LEADING_COLUMNS:],
        "_target": (stored["target_mean"] + stored["target_deviation"] * target, weights),
        "_choice": ("cpu", state["_backend"].threads),
        "_scoring": (recipe, stored["fit_intercept"]),
    }


class Evaluator:
    """An `Evaluator` holds a table on a back end, and scores populations against its target.

    `backend` is "auto", "cpu" or "cuda", and `dtype` "float32" or "float64". `n_jobs` is the number
    of CPU threads; None means every allowed core. `recipe` is "adaptive", or "keijzer" for the
    sums and the guard of his paper. docs/numerics.md defines each statistic.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        backend: str = "auto",
        dtype: Any = "float32",
        n_jobs: int | None = None,
        recipe: str = "adaptive",
    ) -> None:
        if not isinstance(fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, not {fit_intercept!r}")
        data = Dataset.read(X, y, sample_weight)
        self._names = data.names
        self._spans = data.weighted_rows().spans()
        self._features = cast_features(data, checked_dtype(dtype))
        self._target = data.y.copy(), data.weights
        self._choice = backend, n_jobs
        self._scoring = recipe, fit_intercept
        _ = self._scorer

    @cached_property
    def _backend(self) -> Backend:
        return choose_backend(*self._choice)

    @cached_property
    def _scorer(self) -> Scorer:
        recipe, fit_intercept = self._scoring
        features = vars(self).get("_scored_features", self._features)
        data = Dataset(features, *self._target, self._names)
        kind = scorer_for(recipe, fit_intercept)
        return kind(self._backend, data, features, fit_intercept=fit_intercept)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only host data, so that a copy loads anywhere and picks its own back end."""
        return {name: value for name, value in vars(self).items() if name not in _ON_BACKEND}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "_target" in state else _without_backend(state))

    @property
    def backend(self) -> str:
        """The back end in use: "cpu" or "cuda"."""
        return self._backend.name

    def score(self, population: Population) -> Scores:
        """Return the mean, variance, correlation with y, and errors with and without scaling."""
        offsets = self._scorer.table.offsets(self._columns(population))
        results = Results.empty(population._backend.xp, len(population))

        def score_moved(chunk: slice) -> None:
            moved = Results.empty(self._backend.xp, chunk.stop - chunk.start)
            self._scorer.score(self._fetch(population, chunk), offsets, moved)
            results.statistics[:, chunk] = self._deliver(population, moved.statistics)
            results.valid[chunk] = self._deliver(population, moved.valid)

        if self._is_resident(population):
            self._scorer.score(population._tensors, offsets, results)
        else:
            self._backend.in_chunks(
                len(population), _TRANSFER_NODES // population._tensors.width, score_moved
            )
        names = [field.name for field in fields(Scores) if field.name != "valid"]
        return Scores(**{name: results[name] for name in names}, valid=results.valid)

    def predict(self, population: Population) -> Array:
        """Return raw outputs [programs, rows] in the evaluator's dtype.

        The array is on the population's device.
        """
        table, rows = self._all_rows, len(self._features)
        offsets = table.offsets(self._columns(population))
        width = population._tensors.width
        size = len(population) * rows * table.tiling.dtype.itemsize
        population._backend.require(size, "predict fewer programs or rows at a time")
        outputs = population._backend.xp.empty((len(population), rows), table.tiling.dtype)

        def predict_chunk(chunk: slice) -> None:
            code = table.lower(self._fetch(population, chunk), offsets)
            outputs[chunk] = self._deliver(population, table.predict(code, rows))

        self._backend.in_chunks(len(population), table.chunk_size(width, rows), predict_chunk)
        return outputs

    def intervals(
        self,
        population: Population,
        feature_ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> Array:
        """Return bounds [programs, 2] on the float64 outputs within the features' ranges.

        Both bounds are NaN for a program that may be undefined there. `feature_ranges` widens the
        data's range for the variables that it names.
        """
        spans = self._spans[self._columns(population)]
        ranges = self._backend.upload(widened(spans, population.variables, feature_ranges))
        bounds = population._backend.xp.empty((len(population), 2), np.float64)

        def enclose_chunk(chunk: slice) -> None:
            enclosures = enclose(self._backend, self._fetch(population, chunk), ranges)
            bounds[chunk] = self._deliver(population, enclosures)

        self._backend.in_chunks(
            len(population), _TRANSFER_NODES // population._tensors.width, enclose_chunk
        )
        return bounds

    @cached_property
    def _all_rows(self) -> TiledTable:
        """The table for `predict`, which keeps the rows' order and the rows of zero weight."""
        rows, columns = self._features.shape
        tiling = self._backend.tiling(rows, columns, self._features.dtype)
        order = np.pad(np.arange(rows), (0, -rows % tiling.tile_rows))
        return TiledTable(self._backend, tiling, self._features, order)

    def _columns(self, population: Population) -> list[int]:
        if not isinstance(population, Population):
            raise InputError(
                f"expected a Population, not {type(population).__name__}: see Population.parse"
            )
        return bind_columns(population.variables, self._names, self._features.shape[1])

    def _is_resident(self, population: Population) -> bool:
        return population._backend is self._backend or population.device == "cpu" == self.backend

    def _fetch(self, population: Population, chunk: slice) -> Tensors:
        programs = population._tensors[chunk]
        if self._is_resident(population):
            return programs
        return programs.map(population._backend.download).map(self._backend.upload)

    def _deliver(self, population: Population, array: Array) -> Array:
        if self._is_resident(population):
            return array
        return population._backend.upload(self._backend.download(array))
