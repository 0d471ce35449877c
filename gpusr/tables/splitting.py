"""This module holds out rows of a table for a test: a share of them, or each fold in turn."""

import heapq
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusr.data.copies import may_repeat
from gpusr.data.labels import Codes
from gpusr.errors import InputError
from gpusr.tables.table import Table

Mask = NDArray[np.bool_]

_MIN_ROWS = 2
_STREAM = 1


def _linked_components(first: Codes, second: Codes) -> Codes:
    """Return each row's connected component, where rows that share either code are linked."""
    from scipy.sparse import coo_array, csgraph

    count = first.max() + second.max() + 2
    # SciPy's graphs have 32-bit indices.
    ends = np.array([first, first.max() + 1 + second], np.int32)
    links = coo_array((np.ones(len(first)), tuple(ends)), (count, count))
    parts = csgraph.connected_components(links, directed=False)[1]
    return np.unique(parts[first], return_inverse=True)[1]


class Split:
    def __init__(
        self, table: Table, share: float, setting: str, folds: int = 0, by: str | None = None
    ) -> None:
        """Plan a split that keeps copies of a row on one side, so that no test row was seen.

        Rows with the same label in the column `by` also stay on one side. With classes or `by`,
        rows that may be equal by coincidence do not count as copies.
        """
        labels = {name: table.X[name].cat.codes.to_numpy() for name in table.label_names.values()}
        features = table.numbers()[:, [name != by for name in table.X.columns]]
        cells = pd.DataFrame(np.column_stack([features, table.targets()]))
        if table.censored is not None:
            cells = pd.DataFrame(np.column_stack([cells, table.censored]))
        has_weight = np.full(len(cells), True) if table.weights is None else table.weights > 0
        # A row without weight is in no group, and so is never held out.
        self._groups = np.full(len(cells), -1)
        alike = cells[has_weight].groupby(list(cells), sort=False, dropna=False)
        self._groups[has_weight] = alike.ngroup()
        if table.has_classes or by:
            is_repeating = may_repeat(
                features[has_weight], cells[features.shape[1]].to_numpy()[has_weight]
            )
            repeating = np.flatnonzero(has_weight)[is_repeating]
            self._groups[repeating] = len(cells) + repeating
            self._groups[has_weight] = np.unique(self._groups[has_weight], return_inverse=True)[1]
        if by is not None:
            self._groups[has_weight] = _linked_components(
                self._groups[has_weight], labels.pop(by)[has_weight].astype(int)
            )
        self._classes = table.targets().astype(np.intp) if table.has_classes else None
        self._labels = [*labels.values()]
        if self._classes is not None and not (folds or by):
            self._labels.append(self._classes)
        self._distinct = int(self._groups.max()) + 1
        self._folds = folds
        self._is_grouped = bool(by)
        least = 1 if by else _MIN_ROWS
        self._held_out = max(round(share * self._distinct), least) if share else 0
        kind = f"group(s) in {by!r} that share no copy of a row" if by else "distinct row(s)"
        units = f"{self._distinct} {kind}"
        if self._distinct < folds:
            raise InputError(f"the table has {units}, too few for {folds} folds")
        if share and not folds and self._distinct - self._held_out < least:
            raise InputError(
                f"the table has {units}, too few for this split: lower {setting}, or set it to 0"
            )

    @property
    def ignores_seed(self) -> bool:
        return self._folds == self._distinct

    def _fold_of_groups(self, order: Codes) -> Codes:
        """Return each group's fold. Class by class, the largest group goes to the smallest fold."""
        has_weight = self._groups >= 0
        sizes = np.bincount(self._groups[has_weight])
        classes = np.zeros(self._distinct, np.intp)
        if self._classes is not None and not self._is_grouped:
            classes[self._groups[has_weight]] = self._classes[has_weight]
        folds = np.empty(self._distinct, np.intp)
        filled = [(0, k) for k in range(self._folds)]
        if sizes.max() == 1:
            folds[np.lexsort((order, classes))] = np.arange(self._distinct) % self._folds
            return folds
        # Groups of about one size go in a random order, so that seeds differ.
        for group in np.lexsort((order, -np.frexp(sizes)[1], classes)).tolist():
            rows, folds[group] = filled[0]
            heapq.heapreplace(filled, (rows + sizes[group], filled[0][1]))
        return folds

    def parts(self, seed: int, fold: int | None = None) -> tuple[Mask, Mask]:
        """Return masks of the training rows and of the test rows."""
        order = np.random.default_rng([seed, _STREAM]).permutation(self._distinct)
        chosen = order < self._held_out if fold is None else self._fold_of_groups(order) == fold
        is_test = np.append(chosen, False)[self._groups]
        is_training = ~is_test
        for codes in self._labels:
            # A model predicts only for the labels that it was fitted on.
            is_test &= np.isin(codes, codes[is_training & (self._groups >= 0)]) | (codes < 0)
            if fold is None and not self._is_grouped:
                is_training = ~is_test
        if unused := np.count_nonzero(~(is_training | is_test)):
            cause = "since no training row has their group or category"
            warnings.warn(f"{unused:,} row(s) are left out of the test, {cause}", stacklevel=1)
        return is_training, is_test
