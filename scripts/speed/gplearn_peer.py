"""gplearn on gpusr's programs and tables."""

from collections.abc import Callable
from functools import partial

import numpy as np
from gplearn._program import _Program
from gplearn.fitness import _fitness_map
from gplearn.functions import _Function

from gpusr import Population
from gpusr.expression.operators import Operator
from gpusr.expression.program import Program
from gpusr.expression.traversal import fold


def _program(program: Program) -> _Program:
    """With NumPy's functions, which are faster than its protected ones."""

    def apply(operator: Operator, arguments: list[list]) -> list:
        function = _Function(partial(operator.numpy, np), operator.name, operator.arity)
        return [function, *(node for argument in arguments for node in argument)]

    peer = _Program.__new__(_Program)
    peer.program = fold(program, lambda value: [value], lambda index: [index], apply)
    peer.metric, peer.transformer = _fitness_map["pearson"], None
    return peer


def scoring(X: np.ndarray, y: np.ndarray, population: Population) -> Callable[[], list[float]]:
    """Each score is the size of the correlation."""
    programs, weights = list(map(_program, population._tensors.programs())), np.ones(len(y))
    columns = np.asfortranarray(X)

    @np.errstate(all="ignore")
    def score() -> list[float]:
        return [program.raw_fitness(columns, y, weights) for program in programs]

    return score
