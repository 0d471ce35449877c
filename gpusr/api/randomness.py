"""This module gives each step of a user's own search its random numbers and rows."""

from enum import IntEnum
from typing import Any

import numpy as np

from gpusr.data.arrays import checked_seed, to_host, whole_number
from gpusr.data.dataset import Dataset
from gpusr.errors import InputError
from gpusr.search.grammar import MAX_PROGRAMS

LEXICASE_ROWS = 100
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


def drawn_rows(data: Dataset, rows: Any, seed: int) -> Dataset:
    """Return the rows with these indices, or so many rows drawn in proportion to their weights."""
    if np.ndim(rows := to_host(rows, "rows")) == 0:
        size = whole_number(rows.item(), "rows", 1, MAX_PROGRAMS)
        kept, rng = data.weighted_rows(), np.random.default_rng(seed)
        if kept.weights.min() == 1:
            return kept[rng.choice(len(kept), min(size, len(kept)), replace=False)]
        # A row that is drawn more often tends to come earlier in each choice.
        size = min(size, max(len(kept), LEXICASE_ROWS))
        return kept[rng.choice(len(kept), size, p=kept.weights / kept.weights.sum())]
    are_indices = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu"
    if not (are_indices and 0 <= rows.min() <= rows.max() < len(data) and data.weights[rows].all()):
        raise InputError(
            f"rows must be a number of rows, or indices from 0 to {len(data) - 1:,} "
            "of rows whose weight is not zero"
        )
    return data[rows]
