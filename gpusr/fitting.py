"""One fit from start to finish, for the estimator and the command line."""

import time
from dataclasses import dataclass
from typing import Any

from threadpoolctl import ThreadpoolController

from gpusr.backends.base import Backend
from gpusr.evaluation.dataset import Dataset
from gpusr.model.model import Model
from gpusr.options import Options
from gpusr.progress import shown
from gpusr.search.run import Search

_THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Outcome:
    model: Model
    front: list[Model]
    history: list[dict[str, Any]]
    backend: Backend
    population_size: int
    names: tuple[str, ...] | None
    interrupted: bool


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Outcome:
    """Ctrl-C ends the search, and the models found so far are the outcome."""
    started = time.monotonic()
    # BLAS's threads would compete with the kernels', and change the order of its sums.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        return _searched(Dataset.read(X, y, sample_weight), options, started)


def _searched(data: Dataset, options: Options, started: float) -> Outcome:
    search = Search(data, options, started)
    generations = search.generations()
    if options.verbose:
        rows, columns = data.X.shape
        heading = f"Fitting {rows:,} rows of {columns} feature(s) on {search.backend.name}"
        generations = shown(generations, f"{heading} ({search.backend.describe()})")
    history, interrupted = [], False
    try:
        for progress in generations:
            history.append(
                {
                    "generation": progress.generation,
                    "evaluations": progress.evaluations,
                    "seconds": progress.seconds,
                    "mse": progress.best.mse,
                    "r2": progress.best.r2,
                    "size": progress.best.size,
                }
            )
    except KeyboardInterrupt:
        interrupted = True
    front, model = search.results()
    return Outcome(
        model, front, history, search.backend, search.population_size, data.names, interrupted
    )
