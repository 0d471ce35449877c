"""An `Evaluator` computes the statistics and outputs of whole populations on one table."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusr.api.population import Population, checked_population
from gpusr.api.randomness import LEXICASE_ROWS, Seed, Stream, drawn_rows, drawn_seed
from gpusr.api.scores import Scores, checked_count
from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.backends.signatures import LEADING_COLUMNS
from gpusr.data.arrays import to_host, whole_number
from gpusr.data.dataset import Dataset, as_dtype, bind_columns, cast_features, widened
from gpusr.errors import InputError
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.recipe import scorer_for
from gpusr.evaluation.scorer import Results, Scorer
from gpusr.evaluation.tiled_table import TiledTable
from gpusr.expression.program import renumbered
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors, program_bytes
from gpusr.search.selection import lexicase, tournament

if TYPE_CHECKING:
    from gpusr.model.model import Model

_TRANSFER_NODES = 1 << 25
_ON_BACKEND = ("_backend", "_scorer", "_all_rows", "_fitter")
_MOST_ITERATIONS = 10_000
# Lexicase selection takes at most this much memory for each program and row.
_ERROR_BYTES = 40
# A sum of two errors must not overflow.
_GREATEST_ERROR = 2.0**1022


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
        self._features, self._dtype = data.X.copy(), checked_dtype(dtype)
        self._target = data.y.copy(), data.weights
        self._observations, name = data.observations, getattr(y, "name", None)
        self._target_name = name if isinstance(name, str) else None
        self._choice = backend, n_jobs
        self._scoring = recipe, fit_intercept
        _ = self._scorer

    @cached_property
    def _backend(self) -> Backend:
        return choose_backend(*self._choice)

    @cached_property
    def _scorer(self) -> Scorer:
        (recipe, fit_intercept), data = self._scoring, self._data
        features, kind = cast_features(data, self._dtype), scorer_for(recipe, fit_intercept)
        return kind(self._backend, data, features, fit_intercept=fit_intercept)

    @property
    def _data(self) -> Dataset:
        X = vars(self).get("_scored_features", self._features).astype(np.float64, copy=False)
        return Dataset(X, *self._target, self._names, observations=self._observations)

    @cached_property
    def _fitter(self) -> Callable[[tuple[int, ...]], Fitter]:
        """Return a function that lays out some columns for fitting, and remembers the last."""
        backend, rows, dtype = self._backend, self._data.weighted_rows(), self._dtype
        free = np.ones((len(rows), int(self._scoring[1])))
        return lru_cache(1)(
            lambda columns: Fitter(
                backend, cast_features(rows, dtype)[:, columns], rows.y, rows.weights, free
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only host data, so that a copy loads anywhere and picks its own back end."""
        return {name: value for name, value in vars(self).items() if name not in _ON_BACKEND}

    def __setstate__(self, state: dict[str, Any]) -> None:
        past = {"_dtype": state["_features"].dtype, "_observations": None, "_target_name": None}
        vars(self).update(past)
        vars(self).update(state if "_target" in state else _without_backend(state))

    @property
    def backend(self) -> str:
        """The back end in use: "cpu" or "cuda"."""
        return self._backend.name

    def score(self, population: Population) -> Scores:
        """Return the mean, variance, correlation with y, and errors with and without scaling."""
        offsets = self._scorer.table.offsets(self._columns(population))
        if population._is_on(self._backend):
            results = self._results(population._tensors, offsets)
        else:
            results = Results.empty(population._backend.xp, len(population))

            def score_moved(chunk: slice) -> None:
                moved = self._results(self._fetch(population, chunk), offsets)
                results.statistics[:, chunk] = self._deliver(population, moved.statistics)
                results.valid[chunk] = self._deliver(population, moved.valid)

            self._in_chunks(population, score_moved)
        return Scores._of(results, population._tensors.lengths)

    def fit_constants(
        self, population: Population, iterations: int = 5
    ) -> tuple[Population, Scores]:
        """Return the programs with constants that lower `scaled_mse`, and their scores.

        Each program gets so many `iterations` of Levenberg-Marquardt, and stays as it is unless
        they improve its score.
        """
        columns, xp = self._columns(population), self._backend.xp
        iterations = whole_number(iterations, "iterations", 0, _MOST_ITERATIONS)
        fitter, offsets = self._fitter(tuple(columns)), self._scorer.table.offsets(columns)
        home, tensors = population._backend, population._tensors
        home.require(len(tensors) * program_bytes(tensors.width), "fit fewer programs at a time")
        operands = home.xp.empty(tensors.operands.shape, np.float64)
        results = Results.empty(home.xp, len(tensors))

        def fit_chunk(chunk: slice) -> None:
            start = self._fetch(population, chunk)
            fitted = fitter.with_fitted_constants(start, iterations)
            # The fit rounds otherwise than the scorer, whose word is the last.
            old, new = self._results(start, offsets), self._results(fitted, offsets)
            is_better = new["loss"] < old["loss"]
            chosen = xp.where(is_better[:, None], fitted.operands, start.operands)
            statistics = xp.where(is_better, new.statistics, old.statistics)
            operands[chunk] = self._deliver(population, chosen)
            results.statistics[:, chunk] = self._deliver(population, statistics)
            results.valid[chunk] = self._deliver(population, old.valid | is_better)

        self._in_chunks(population, fit_chunk)
        fitted = population._like(replace(tensors, operands=operands))
        return fitted, Scores._of(results, tensors.lengths)

    def lexicase(
        self,
        population: Population,
        count: int,
        seed: Seed = None,
        *,
        rows: Any = LEXICASE_ROWS,
        epsilon: float | None = None,
    ) -> Array:
        """Return the indices of `count` valid programs, chosen by epsilon-lexicase selection.

        `rows` is the size of the sample of rows, or their indices. A program's errors are the sizes
        of its residuals there, after linear scaling. By default, each row's `epsilon` is the median
        absolute deviation of its errors.
        """
        columns, backend, xp = self._columns(population), self._backend, self._backend.xp
        count, seed = checked_count(count, len(population)), drawn_seed(seed)
        if not (epsilon is None or (isinstance(epsilon, Real) and 0 <= float(epsilon) < np.inf)):
            raise InputError(f"epsilon must be None or a finite number from 0, not {epsilon!r}")
        sample = drawn_rows(self._data, rows, seed)
        backend.require(_ERROR_BYTES * len(sample) * len(population), "take fewer rows or programs")
        programs = self._fetch(population, slice(None))
        results = self._results(programs, self._scorer.table.offsets(columns))
        if not len(kept := xp.flatnonzero(results.valid)):
            winners = tournament(backend, results["loss"], None, count, 1, seed, Stream.LEXICASE)
            return self._deliver(population, winners)
        table = self._tiled(sample.X)
        outputs = table.predict(table.lower(programs, table.offsets(columns)), len(sample))[kept]
        with np.errstate(all="ignore"):
            predictions = outputs.T * results["slope"][kept] + results["intercept"][kept]
            errors = abs(predictions - backend.upload(sample.y)[:, None])
            errors = xp.ascontiguousarray(xp.fmin(errors, _GREATEST_ERROR))
        winners = lexicase(backend, errors, epsilon, count, seed, Stream.LEXICASE)
        return self._deliver(population, kept[winners])

    def model(self, population: Population, index: int) -> "Model":
        """Return one program as a `Model`, with its slope and intercept fitted in float64."""
        # This import takes longer than the rest of the module's, and scoring does without it.
        from gpusr.api.program_model import model_of_program

        places, row = dict(enumerate(self._columns(population))), to_host(index, "index")
        if row.ndim or row.dtype.kind not in "iu":
            raise InputError(f"index must be one whole number, not {reprlib.repr(index)}")
        program = renumbered(population._program(int(row)), places)
        names = population.variables, self._target_name
        return model_of_program(program, self._data, *names, fit_intercept=self._scoring[1])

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

        self._in_chunks(population, enclose_chunk)
        return bounds

    @cached_property
    def _all_rows(self) -> TiledTable:
        """The table for `predict`, which keeps the rows' order and the rows of zero weight."""
        return self._tiled(self._features)

    def _tiled(self, X: Floats) -> TiledTable:
        rows, columns = X.shape
        tiling = self._backend.tiling(rows, columns, self._dtype)
        order = np.pad(np.arange(rows), (0, -rows % tiling.tile_rows))
        return TiledTable(self._backend, tiling, as_dtype(X, self._dtype), order)

    def _columns(self, population: Population) -> list[int]:
        variables = checked_population(population).variables
        return bind_columns(variables, self._names, self._features.shape[1])

    def _results(self, programs: Tensors, offsets: Array) -> Results:
        results = Results.empty(self._backend.xp, len(programs))
        self._scorer.score(programs, offsets, results)
        return results

    def _in_chunks(self, population: Population, work: Callable[[slice], None]) -> None:
        self._backend.in_chunks(len(population), _TRANSFER_NODES // population.max_size, work)

    def _fetch(self, population: Population, chunk: slice) -> Tensors:
        programs = population._tensors[chunk]
        if population._is_on(self._backend):
            return programs
        return programs.map(population._backend.download).map(self._backend.upload)

    def _deliver(self, population: Population, array: Array) -> Array:
        if population._is_on(self._backend):
            return array
        return population._backend.upload(self._backend.download(array))
