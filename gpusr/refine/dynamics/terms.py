"""This module proposes sums of terms for a tree, from a system's linear model of the defects.

A term changes the defects by about its integral over each interval. So, as in the weak form of an
equation, any sum of terms can be scored without an integration, and a beam search finds the best.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.series import Series
from gpusr.expression.algebra import Factors, Sum, Term, apply, attempt, power, product, times
from gpusr.expression.program import Program, constants_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.dynamics.equations import Equations, Tree
from gpusr.refine.dynamics.shooting import Fit
from gpusr.refine.dynamics.slopes import with_amounts
from gpusr.refine.priors.grammar import symbol_cost
from gpusr.refine.priors.rate_laws import monomial_cost

# Beyond so many variables, the library has only the terms of the second degree.
_FEW_VARIABLES = 5
_BEAM, _MOST_TERMS, _PROPOSALS, _REDUNDANT = 16, 6, 10, 1e-7


def _usual_terms(variables: Sequence[Sum]) -> Iterator[Sum | None]:
    """Yield products of the variables, and functions of one, alone and times a variable."""
    is_few = len(variables) <= _FEW_VARIABLES
    for degree in range(1, 4 if is_few else 3):
        yield from (product(*parts) for parts in combinations_with_replacement(variables, degree))
    for u in variables:
        functions = [attempt(apply, name, u) for name in ("sin", "cos", "log", "sqrt")]
        for function in filter(None, [*functions, power(u, -1), apply("exp", times(u, -1))]):
            yield function
            yield from (product(function, factor) for factor in variables if is_few)


@np.errstate(all="ignore")
def _best_subsets(
    table: Floats, costs: Floats, seeds: Sequence[int]
) -> list[tuple[list[int], Any]]:
    """Return the sets of columns that explain the last one at least cost, with coefficients."""
    table = np.asarray(np.linalg.qr(table, mode="r"))
    columns, lengths, beam = table[:, :-1], dict[tuple[int, ...], float](), [tuple[int, ...]()]
    for size in range(1, min(max(_MOST_TERMS, len(seeds) + 1), len(table) - 1, len(costs)) + 1):
        chosen = np.array(beam, np.intp).reshape(len(beam), -1)
        bases = np.linalg.qr(columns.T[chosen].transpose(0, 2, 1))[0]
        rests = table - bases @ (bases.transpose(0, 2, 1) @ table)
        norms = np.einsum("brc,brc->bc", rests, rests)
        gains = (
            np.square(np.einsum("brc,br->bc", rests[:, :, :-1], rests[:, :, -1])) / norms[:, :-1]
        )
        totals = (norms[:, -1:] - gains) / 2 + costs + costs[chosen].sum(axis=1, keepdims=True)
        totals[~(norms[:, :-1] > _REDUNDANT**2)] = np.inf
        found: dict[tuple[int, ...], float] = {}
        for flat in np.argsort(totals, axis=None, kind="stable")[: size * _BEAM].tolist():
            row, column = divmod(flat, len(costs))
            if totals[row, column] < np.inf:
                found.setdefault(tuple(sorted((*beam[row], column))), totals[row, column])
        lengths |= found
        # The tree's own terms stay in the beam, so that one or two of them may be exchanged.
        own = combinations(sorted(seeds), size) if size >= len(seeds) - 2 else ()
        if not (beam := [*dict.fromkeys([*[*found][:_BEAM], *own])]):
            break
    best = [[*subset] for subset in sorted(lengths, key=lengths.__getitem__)[:_PROPOSALS]]
    solutions = (np.linalg.lstsq(columns[:, subset], table[:, -1])[0] for subset in best)
    return [*zip(best, solutions, strict=True)]


class Library:
    """A `Library` holds the terms for one tree: the usual ones, and those of some given forms."""

    def __init__(self, equations: Equations, tree: Tree, forms: Iterable[Sum]) -> None:
        self._equations, self._tree = equations, tree
        self._structure = structure = equations.structures[tree[0].equation]
        self._arity = structure.arities[tree[0].tree]
        self._terms: dict[Factors, tuple[Program, float, int] | None] = {}
        usual = filter(None, _usual_terms(structure.tree_variables[tree[0].tree][: self._arity]))
        constant = Sum((Term((), 1.0),))
        for form in (*([constant] if structure.spec.form.fit_intercept else []), *usual, *forms):
            self._add(form)

    def _add(self, form: Sum) -> None:
        structure = self._structure
        for factors in (term.factors for term in form.terms if term.factors not in self._terms):
            alone = Sum((Term(factors, 1.0),)) if factors else Sum((), 1.0)
            self._terms[factors] = None
            if built := attempt(structure.builder.build, alone):
                fitted = sum(simple_cost(abs(value)) is None for value in constants_in(built[0]))
                cost = symbol_cost(built[0], self._arity, structure.spec.syntax.operators)
                cost = min(cost, monomial_cost(factors, self._arity))
                self._terms[factors] = built[0], cost, fitted

    @np.errstate(all="ignore")
    def sums(self, fit: Fit, series: Series, number_cost: float) -> Iterator[Sum]:
        """Yield the likeliest sums to stand in the tree's place in this fit."""
        linear, system = fit.linear, fit.system
        self._add(own := self._equations.form_in(system, self._tree) or Sum(()))
        terms = {factors: term for factors, term in self._terms.items() if term}
        firsts = np.hstack([linear.states, series.inputs])[:-1]
        X = np.vstack([firsts, np.hstack([linear.states[1:], series.last_inputs])])
        X[:, : len(series.are_amounts)] = with_amounts(series, X[:, : len(series.are_amounts)])
        rows = Dataset(X, X[:, 0], np.ones(len(X)), series.names.variables)
        defects = np.zeros((*linear.changes.shape, len(terms) + 1))
        others = {*range(len(system.values))}
        for place, tree in self._tree:
            formula, state = system.formulas[place], place - len(system.formulas)
            view = self._equations.structures[place].views(formula, rows)[tree]
            outputs = [*(evaluate(term[0], view.X) for term in terms.values()), view.outputs]
            rates = np.column_stack(outputs) * view.slopes[:, None]
            defects += linear.whitening.transitions[:, :, state, None] * rates[: len(firsts), None]
            defects[:, state] += rates[len(firsts) :]
            others -= {*system.layout.indices[place][len(formula.names) :].tolist()}
        table = linear.whitening.whitened(defects * series.lengths[:, None, None] / 2)
        table[:, -1] += linear.whitened[:, 0]
        norms = np.linalg.norm(table[:, :-1], axis=0)
        usable = np.flatnonzero((norms > 0) & (norms < np.inf))
        if not np.isfinite(table[:, -1]).all():
            return
        table = np.column_stack([table[:, usable] / norms[usable], table[:, -1]])
        basis = np.linalg.qr(linear.whitened[:, [1 + index for index in sorted(others)]])[0]
        factors = [[*terms][index] for index in usable]
        costs = np.array([terms[key][1] + number_cost * (1 + terms[key][2]) for key in factors])
        held = {term.factors for term in own.terms} | ({()} if own.constant else set())
        seeds = [place for place, key in enumerate(factors) if key in held]
        for subset, coefficients in _best_subsets(table - basis @ (basis.T @ table), costs, seeds):
            values = (coefficients / norms[usable[subset]]).tolist()
            by_term = {factors[place]: value for place, value in zip(subset, values, strict=True)}
            constant = by_term.pop((), 0.0)
            yield Sum(tuple(sorted(map(Term, by_term, by_term.values()))), constant)
