"""`Scores` holds the statistics of a population, and chooses among its programs by tournament."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gpusr.api.randomness import Seed, Stream, drawn_seed
from gpusr.backends.choice import choose_backend
from gpusr.data.arrays import to_host, whole_number
from gpusr.errors import InputError
from gpusr.evaluation.scorer import Results
from gpusr.expression.tensors import Array
from gpusr.search.grammar import MAX_PROGRAMS
from gpusr.search.selection import tournament


def checked_count(count: Any, programs: int) -> int:
    """Return the number of choices to make among so many programs."""
    count = whole_number(count, "the number of programs to choose", 0, MAX_PROGRAMS)
    if count and not programs:
        raise InputError("the population is empty, so no program can be chosen")
    return count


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
    _lengths: Array = field(default=None, repr=False, kw_only=True)

    @classmethod
    def _of(cls, results: Results, lengths: Array) -> "Scores":
        names = (each.name for each in fields(cls) if each.name not in ("valid", "_lengths"))
        return cls(**{name: results[name] for name in names}, valid=results.valid, _lengths=lengths)

    def tournament(self, count: int, size: int = 4, seed: Seed = None, *, by: Any = None) -> Array:
        """Return the indices of `count` winners, each the best of `size` programs drawn at random.

        The best has the least `scaled_mse`, or the least of the values `by`, where NaN ranks last.
        Among equals, the shortest wins.
        """
        backend = choose_backend("cpu" if isinstance(self.valid, np.ndarray) else "cuda")
        programs, xp = len(self.valid), backend.xp
        count, size = checked_count(count, programs), whole_number(size, "size", 1, MAX_PROGRAMS)
        losses = self.scaled_mse if by is None else by
        losses = losses if isinstance(losses, xp.ndarray) else to_host(losses, "by")
        if losses.shape != (programs,) or losses.dtype.kind not in "biuf":
            raise InputError(
                f"by must hold one number for each of the {programs:,} programs, "
                f"not {losses.dtype} of shape {losses.shape}"
            )
        losses = backend.upload(losses) if isinstance(losses, np.ndarray) else losses
        losses = xp.ascontiguousarray(losses, np.float64)
        backend.require(8 * count, "choose fewer programs")
        draw = drawn_seed(seed), Stream.TOURNAMENT
        return tournament(backend, losses, self._lengths, count, size, *draw, by is not None)
