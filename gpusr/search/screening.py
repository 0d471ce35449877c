"""Ranks the columns of a wide table by the evidence that the residuals depend on them.

A column may move their mean, alone or in a product with another, or their size. Ranks stand in
for all values, so that no scale or outlier matters.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from gpusr.evaluation.forward_selection import forward_selection
from gpusr.expression.reference import Floats

_MOST_ROWS, _SHORTLIST, _MOST_SELECTED = 1024, 256, 32
# The multiplications that may go into pairs, and the pairs whose scores are held at once.
_PAIR_WORK, _PAIRS_AT_ONCE = 8e9, 2**20


def _standardised(values: NDArray[Any]) -> NDArray[Any]:
    """Along the last axis. Constant values become zero."""
    values = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(values / np.maximum(values.std(axis=-1, keepdims=True), 1e-6))


def _ranks(values: Floats) -> NDArray[np.float32]:
    return np.asarray(rankdata(values, axis=-1), np.float32)


class Screen:
    def __init__(self, X: Floats) -> None:
        self._rows = slice(None, None, len(X) // _MOST_ROWS + 1)
        self._linear = _standardised(_ranks(np.ascontiguousarray(X[self._rows].T)))

    def evidence(self, residuals: Floats) -> Floats:
        """For each column, in log likelihood, less the cost of choosing it among so many."""
        linear, (columns, rows) = self._linear, self._linear.shape
        features = np.vstack([linear, _standardised(linear * linear)])
        target = _standardised(_ranks(residuals[self._rows]))

        def gains(values: NDArray[Any]) -> Floats:
            return np.square(features @ _standardised(values), dtype=float) / (2 * rows)

        alone = gains(target)
        # Strong columns hide weak ones, and pairs.
        shortlist = np.argsort(-alone, kind="stable")[:_SHORTLIST]
        most = min(_MOST_SELECTED, rows // 4)
        chosen = shortlist[forward_selection(features[shortlist].T.astype(float), target, most)]
        basis = np.linalg.qr(features[chosen].T)[0]
        left = target - basis @ (target @ basis)
        by_mean, by_size = gains(left), gains(_ranks(np.abs(left)))
        by_mean[chosen] = rows
        single, by_size = (np.maximum(*each.reshape(2, -1)) for each in (by_mean, by_size))
        paired = self._in_pairs(_standardised(left), np.argsort(-np.maximum(single, by_size)))
        cost = math.log(columns)
        return np.asarray(np.maximum(np.maximum(single, by_size) - cost, paired - 2 * cost))

    def _in_pairs(self, target: NDArray[Any], order: NDArray[np.intp]) -> Floats:
        """Each column's gain with its best partner. If pairs are too many, the first take part."""
        linear, (columns, rows) = self._linear[order], self._linear.shape
        best, step = np.zeros(columns), max(_PAIRS_AT_ONCE // columns, 1)
        for first in range(0, min(columns, math.ceil(_PAIR_WORK / linear.size)), step):
            own = slice(first, first + step)
            sums = np.abs((linear[own] * target) @ linear[first:].T)
            np.fill_diagonal(sums, 0)
            best[own] = np.maximum(best[own], sums.max(axis=1))
            best[first:] = np.maximum(best[first:], sums.max(axis=0))
        return np.square(best[np.argsort(order)]) / (2 * rows)
