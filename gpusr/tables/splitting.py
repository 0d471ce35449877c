"""Rows held out from a table, for a test."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.tables.table import Table

_MIN_ROWS = 2
_STREAM = 1


class Split:
    def __init__(self, table: Table, share: float, setting: str) -> None:
        """Plan a split that keeps copies of a row on one side, so that no test row was seen."""
        cells = pd.DataFrame(np.column_stack([table.numbers(), table.y]))
        counts = np.full(len(cells), True) if table.weights is None else table.weights > 0
        # A row without weight is in no group, and so is never held out.
        self._groups = np.full(len(cells), -1)
        self._groups[counts] = cells[counts].groupby(list(cells), sort=False).ngroup()
        self._labels = [table.X[name].cat.codes.to_numpy() for name in table.label_names.values()]
        self._distinct = int(self._groups.max()) + 1
        self._held_out = max(round(share * self._distinct), _MIN_ROWS) if share else 0
        if share and self._distinct - self._held_out < _MIN_ROWS:
            raise InputError(
                f"the table has {self._distinct} distinct row(s), too few for this split: "
                f"lower {setting}, or set it to 0"
            )

    def is_held_out(self, seed: int) -> NDArray[np.bool_]:
        order = np.random.default_rng([seed, _STREAM]).permutation(self._distinct)
        is_held_out = np.append(order < self._held_out, False)[self._groups]
        for codes in self._labels:
            # A model predicts only for the labels that it was fitted on.
            is_held_out &= np.isin(codes, codes[~is_held_out & (self._groups >= 0)])
        return is_held_out
