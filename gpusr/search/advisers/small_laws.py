"""Try every small term of a few dimensionless groups, with no constant in it.

Under noise the islands miss such a law, since a rival with fitted constants is more accurate.
Each term gets a simple power, and so does each group beside it.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram
from gpusr.expression.program import Node, Program, constant, joined, scaled, substituted
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.simple_numbers import simplest_near
from gpusr.search.advisers.base import Basis
from gpusr.search.islands.library import Library
from gpusr.spec.constraints.syntax import Syntax

_POWERS = (1, -1, 0.5, -0.5, 2, -2)
_MOST_GROUPS, _MOST_ROWS, _PROPOSED = 5, 64, 20
# For the shortlist, a node costs this much in log likelihood.
_NODE_PRICE = 1.5


def _to_power(program: Program, power: float) -> Program:
    return (*program, constant(power), Node("pow"))


def _nodes(powers: Floats) -> Floats:
    return np.asarray(2.0 * (powers != 0) + (np.abs(powers) != 1) * (powers != 0))


def small_laws(reduction: Basis, rows: Dataset, syntax: Syntax) -> Iterator[SearchProgram]:
    """Yield the most promising formulas for the target."""
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    groups = np.column_stack([evaluate(group, rows.X) for group in reduction.variables])
    factor, roots = evaluate(reduction.factor, rows.X), np.sqrt(rows.weights)
    usable = np.isfinite(groups).all(axis=1) & groups.all(axis=1) & (factor * rows.y != 0)
    if groups.shape[1] > _MOST_GROUPS or usable.sum() <= groups.shape[1] + 2:
        return
    groups, factor, y, roots = groups[usable], factor[usable], rows.y[usable], roots[usable]
    terms, values = Library(groups, syntax, None, np.random.default_rng(0)).everything(groups)
    # An error in a logarithm stands for a relative one.
    sizes, logs = roots * np.abs(y / y.max()), np.log(np.abs(groups))
    solver = np.linalg.pinv(np.column_stack([logs, np.ones(len(y))]) * sizes[:, None])[:-1] * sizes
    free, by_term = solver @ np.log(np.abs(y / factor)), np.log(np.abs(values)) @ solver.T
    target, laws = roots * y / np.abs(y).max(), []
    for power in _POWERS:
        powers = np.nan_to_num(np.round(free - power * by_term))
        outputs = values**power * np.prod(groups ** powers[:, None], axis=2) * factor * roots
        slopes = outputs @ target / np.square(outputs).sum(axis=1)
        squares = np.square(target - slopes[:, None] * outputs).sum(axis=1)
        nodes = terms.lengths + (abs(power) != 1) + _nodes(powers).sum(axis=1)
        prices = len(y) / 2 * np.log(squares + 1e-30) + _NODE_PRICE * nodes
        best = np.argsort(prices, kind="stable")[:_PROPOSED]
        for i in best[prices[best] < np.inf]:
            laws.append((prices[i], i, power, powers[i], slopes[i], squares[i]))
    laws.sort(key=lambda law: law[:3])
    for _, index, power, powers, slope, square in laws[:_PROPOSED]:
        (term,) = syntax.alphabet.programs(terms[index : index + 1])
        written = substituted(term, reduction.variables.__getitem__)
        parts = [reduction.factor, _to_power(written, power)]
        parts += map(_to_power, reduction.variables, powers.tolist())
        slope *= float(np.abs(y).max())
        yield SearchProgram(scaled(joined(parts, "mul"), slope, 0))
        # The law is tried with a simple number too, if one lies within two standard errors.
        if simple := simplest_near(slope, 2 * math.sqrt(square / (target @ target) / len(y))):
            yield SearchProgram(scaled(joined(parts, "mul"), simple[0], 0))
