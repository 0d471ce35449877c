"""This module gives each step of a user's own search its random numbers."""

from enum import IntEnum

import numpy as np

from gpusr.data.arrays import checked_seed

Seed = int | np.random.Generator | None


class Stream(IntEnum):
    """Each step has a `Stream` of its own, so that steps with one seed are independent."""

    TOURNAMENT = 1
    LEXICASE = 2
    CROSSOVER = 3
    MUTATION = 4


def drawn_seed(seed: Seed) -> int:
    """Return the checked seed, or the next one from a NumPy generator."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return checked_seed(seed)
