"""This module picks the distinct forms that a fit keeps, and gives them their probabilities."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.model.record import Record
from gpusr.refine.archive import Candidate
from gpusr.refine.fitting.solver import Solver

MOST_ALTERNATIVES = 12
TEMPERATURE = 2.0
_ROWS = 128
# Two fits are one function if their outputs agree to so many standard errors, and if each row's
# leverage agrees to this share.
_SAME_OUTPUTS, _SAME_LEVERAGES, _REDUNDANT = 0.2, 0.02, 1e-7


class _Signature(NamedTuple):
    """A `_Signature` holds what all dresses of a function have in common."""

    outputs: Floats
    leverages: Floats
    varying: int


class Distinct:
    """A `Distinct` tells the first formula of each function from its other dresses."""

    def __init__(self, solver: Solver, loss: float) -> None:
        """Compare functions on some of the solver's rows, whose noise gives this loss."""
        likelihood, rows = solver.likelihood, slice(None, None, len(solver.X) // _ROWS + 1)
        shares = np.zeros(len(solver.X))
        shares[likelihood.kept] = likelihood.shares
        self._X, self._groups = solver.X[rows], solver.grouping.codes[rows]
        self._roots = np.sqrt(shares[rows] / (shares[rows].sum() or 1))
        self._is_exact = loss <= likelihood.exact_loss
        error = loss / np.sqrt(likelihood.effective_rows)
        self._tolerance = max(_SAME_OUTPUTS * error, 2 * likelihood.exact_loss)
        self._seen: list[_Signature] = []

    @np.errstate(all="ignore")
    def _signature(self, formula: Formula) -> _Signature:
        outputs, slopes = formula.template.jacobian(self._X, formula.of_rows(self._groups))
        slopes = slopes * self._roots[:, None]
        slopes = np.nan_to_num(slopes / np.hypot.reduce(slopes))
        directions, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
        leverages = np.square(directions[:, sizes > _REDUNDANT]).sum(axis=1)
        return _Signature(outputs * self._roots, leverages, int(formula.varies.sum()))

    @np.errstate(all="ignore")
    def _are_one(self, first: _Signature, second: _Signature) -> bool:
        if not np.hypot.reduce(first.outputs - second.outputs) <= self._tolerance:
            return False
        are_alike = np.allclose(first.leverages, second.leverages, _SAME_LEVERAGES, 1e-4)
        return self._is_exact or (are_alike and first.varying == second.varying)

    def is_new(self, candidate: Candidate) -> bool:
        signature = self._signature(candidate.formula)
        if is_new := not any(self._are_one(signature, seen) for seen in self._seen):
            self._seen.append(signature)
        return is_new


def with_probabilities(lengths: Mapping[Record, float]) -> list[Record]:
    """Return the records with the softmax of minus their lengths, the likeliest first.

    A search misses many forms that fit as well. So the differences between forms are tempered, and
    the less likely ones stand in for those. The cases of one form keep their odds.
    """
    least, of_form = min(lengths.values()), dict[Hashable, float]()
    for record, length in lengths.items():
        of_form[record.form] = min(of_form.get(record.form, length), length)

    def odds(record: Record) -> float:
        best = of_form[record.form]
        return math.exp((least - best) / TEMPERATURE + best - lengths[record])

    ranked = sorted(lengths, key=odds, reverse=True)
    return normalised([replace(record, probability=odds(record)) for record in ranked])


def normalised(records: list[Record]) -> list[Record]:
    total = sum(record.probability for record in records)
    return [replace(record, probability=record.probability / total) for record in records]
