"""Offer the linear model with the squares and products of columns that help it most.

On the few levels of a designed experiment, shorter lookalikes keep the islands from that form.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement

import numpy as np

from gpusr.evaluation.forward_selection import forward_path
from gpusr.evaluation.linear import least_squares
from gpusr.expression.algebra import Sum, all_or_none, number, product, times, total
from gpusr.refine.structures.base import Structure
from gpusr.search.advisers.base import Adviser, Occasion

_MOST_COLUMNS, _MOST_PRODUCTS = 8, 6


class Interactions(Adviser):
    ingredient = "interactions"

    @classmethod
    def suits(cls, structure: Structure) -> bool:
        form = structure.spec.form
        is_free = form.has_intercept and not (form.template or structure.has_groups)
        return is_free and 1 < structure.arities[0] <= _MOST_COLUMNS

    def is_due(self, occasion: Occasion, age: float) -> bool:
        return occasion in (Occasion.REVIEW, Occasion.END) and self._is_unsolved()

    @np.errstate(all="ignore")
    def offer_formulas(self, must_stop: Callable[[], bool]) -> bool:
        if must_stop():
            return False
        self._pipeline.add(self._structure.formula_of([form]) for form in all_or_none(self._sums()))
        return True

    def _sums(self) -> Iterator[Sum]:
        """Yield the linear model with one more product each time."""
        likelihood = self._pipeline.likelihood
        X, forms = self._structure.variables.linear_columns(likelihood.data.X, True)
        pairs, roots = (
            [*combinations_with_replacement(range(len(forms)), 2)],
            np.sqrt(likelihood.shares)[:, None],
        )
        columns, forms = [np.ones(len(X)), *X.T], [number(1), *forms]
        products = [X[:, first] * X[:, second] for first, second in pairs]
        table = np.column_stack([*columns, *products, likelihood.data.y]) * roots
        table = np.nan_to_num(table / np.abs(table).max(axis=0))
        basis, rest = np.linalg.qr(table[:, : len(columns)])[0], table[:, len(columns) :]
        rest = rest - basis @ (basis.T @ rest)
        rest = np.nan_to_num(rest / np.linalg.norm(rest, axis=0))
        steps = min(_MOST_PRODUCTS, len(pairs), len(X) - len(columns) - 1)
        for index in forward_path(rest[:, :-1], rest[:, -1], steps)[0] if steps > 0 else ():
            columns.append(products[index])
            forms.append(product(*(forms[column + 1] for column in pairs[index])))
            slopes = least_squares(columns, likelihood.data.y, likelihood.weights)
            yield total(map(times, forms, slopes.tolist()))
