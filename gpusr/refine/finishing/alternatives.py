"""This module picks the distinct forms that a fit keeps, and gives them their probabilities."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpusr.expression.algebra import Sum
from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.expression.rewriting import everywhere
from gpusr.model.record import Record
from gpusr.refine.archive import Candidate
from gpusr.refine.fitting.solver import Solver
from gpusr.refine.rules.groups import releases
from gpusr.refine.structures.base import Structure

MOST_ALTERNATIVES = 12
_TEMPERATURE = 2.0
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


def nested_forms(formulas: Iterable[Formula], structure: Structure) -> Iterator[Formula]:
    """Yield each formula without its intercept, and with a parameter for each fixed number.

    The unseen numbers count too: a coefficient or an exponent of 1, and an intercept of 0.
    """
    for formula in formulas:
        forms = structure.forms_of(formula) or []
        for tree, form in enumerate(forms):
            plainer = [Sum(form.terms)] if form.terms and form.constant else []
            for changed in chain(plainer, everywhere(releases, form)):
                if nested := structure.with_tree(formula, forms, tree, changed):
                    yield nested


def with_probabilities(lengths: Mapping[Record, float]) -> list[Record]:
    """Return the records with the softmax of minus their tempered description lengths.

    A search misses many forms that fit as well, and the less likely ones that it found stand in
    for those.
    """
    excesses = np.array([*lengths.values()]) - min(lengths.values())
    odds = zip(lengths, np.exp(-excesses / _TEMPERATURE).tolist(), strict=True)
    return normalised([replace(record, probability=each) for record, each in odds])


def normalised(records: list[Record]) -> list[Record]:
    total = sum(record.probability for record in records)
    return [replace(record, probability=record.probability / total) for record in records]
