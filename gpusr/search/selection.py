"""Choose parents on the back end, by tournament or by epsilon-lexicase selection."""

import numpy as np

from gpusr.backends.base import EDIT_COST, Backend
from gpusr.backends.cuda_source import WARP
from gpusr.backends.signatures import INDEX_BITS
from gpusr.expression.tensors import Array

# Lexicase selection has this many times the workers that run at once, to even out their times.
_WORKERS_PER_TASK = 4
# Lexicase selection spends about this many node evaluations on each program of the pool.
_FILTER_COST = 50


def tournament(
    backend: Backend,
    losses: Array,
    lengths: Array,
    count: int,
    size: int,
    seed: int,
    stream: int,
    are_exact: bool = False,
) -> Array:
    """Return the winners of `count` tournaments. Among equal losses, the shorter program wins.

    Unless the losses `are_exact`, they are equal if only float32's rounding parts them.
    """
    winners = backend.xp.empty(count, np.int64)
    backend.launch(
        "tournament",
        count,
        None,
        EDIT_COST * size,
        losses=losses,
        lengths=lengths,
        programs=len(losses),
        size=size,
        ignored_bits=0 if are_exact else INDEX_BITS - 1,
        seed=seed,
        stream=stream,
        winners=winners,
    )
    return winners


def lexicase(
    backend: Backend, errors: Array, epsilon: float | None, count: int, seed: int, stream: int
) -> Array:
    """Return `count` choices among programs with these finite errors, [rows, programs].

    A row's epsilon is by default the median absolute deviation of its errors.
    """
    xp, (rows, programs) = backend.xp, errors.shape
    if epsilon is None:
        epsilons = xp.median(abs(errors - xp.median(errors, axis=1)[:, None]), axis=1)
    else:
        epsilons = backend.upload(np.full(rows, epsilon, np.float64))
    lanes = 1 if backend.name == "cpu" else WARP
    words = lanes * (rows + -(-programs // lanes))
    affordable = max(backend.fitting_bytes(0) // (4 * words), 1)
    workers = min(count, _WORKERS_PER_TASK * backend.workers, affordable)
    winners = xp.empty(count, np.int64)
    backend.launch(
        "lexicase",
        workers,
        None,
        _FILTER_COST * (programs + rows) * count / max(workers, 1),
        errors=errors,
        least_errors=errors.min(axis=1),
        epsilons=epsilons,
        programs=programs,
        rows=rows,
        choices=count,
        worker_words=words,
        seed=seed,
        stream=stream,
        scratch=xp.empty(workers * words, np.int32),
        winners=winners,
    )
    return winners
