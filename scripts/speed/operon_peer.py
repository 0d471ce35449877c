"""pyoperon on gpusr's programs and tables."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import pyoperon
from pyoperon.sklearn import SymbolicRegressor

from gpusr import Population
from gpusr.expression.program import Node, Program
from gpusr.expression.traversal import fold
from speed.workloads import FITTING_ITERATIONS


def _tree(program: Program, hashes: list[int]) -> Any:
    def variable(index: int) -> list[Any]:
        node = pyoperon.Node.Variable(1.0)
        # Its weight stays 1, so that both tools fit the same constants.
        node.HashValue, node.Optimize = hashes[index], False
        return [node]

    def apply(operator: Any, arguments: list[list[Any]]) -> list[Any]:
        # Operon's first argument is the one nearest to its operator.
        nodes = [node for argument in reversed(arguments) for node in argument]
        return [*nodes, getattr(pyoperon.Node, operator.name.title())()]

    nodes = fold(program, lambda value: [pyoperon.Node.Constant(value)], variable, apply)
    return pyoperon.Tree(nodes).UpdateNodes()


def _with_constants(program: Program, tree: Any) -> Program:
    """Operon holds the leaves in the opposite order."""
    values = [node.Value for node in tree.Nodes if node.IsConstant]
    return tuple(Node(n.name, values.pop()) if n.name == "constant" else n for n in program)


class Operon:
    """It takes one individual at a time, because its batch call crashes."""

    def __init__(self, X: np.ndarray, y: np.ndarray, population: Population) -> None:
        # pyoperon borrows all of these, so they must stay alive.
        self._values = np.asfortranarray(np.column_stack([X, y]), np.float32)
        self._dataset = pyoperon.Dataset(self._values)
        *inputs, target = sorted(self._dataset.Variables, key=lambda variable: variable.Index)
        hashes = [variable.Hash for variable in inputs]
        self._problem = problem = pyoperon.Problem(self._dataset)
        problem.TrainingRange = problem.TestRange = pyoperon.Range(0, len(y))
        problem.Target, problem.InputHashes = target, hashes
        self._table, self._metric = pyoperon.DispatchTable(), pyoperon.C2()
        self._evaluator = pyoperon.Evaluator(problem, self._table, self._metric, False)
        self._method = pyoperon.LMOptimizer(self._table, problem, FITTING_ITERATIONS, len(y))
        self._optimiser = pyoperon.CoefficientOptimizer(self._method)
        self._random = pyoperon.RandomGenerator(0)
        self._programs = population._tensors.programs()
        self._trees = [_tree(program, hashes) for program in self._programs]
        self._individuals = [pyoperon.Individual() for _ in self._trees]
        for individual, tree in zip(self._individuals, self._trees, strict=True):
            individual.Genotype = tree

    def score(self) -> list[Any]:
        """Each is minus the squared correlation."""
        return [self._evaluator(self._random, individual) for individual in self._individuals]

    def fit(self) -> list[Any]:
        return [self._optimiser(self._random, tree)[0] for tree in self._trees]

    def fitted_programs(self) -> list[Program]:
        return list(map(_with_constants, self._programs, self.fit()))


def evolution(operators: list[str], population: int, generations: int, max_length: int) -> Any:
    return SymbolicRegressor(
        allowed_symbols=",".join([*operators, "constant", "variable"]),
        population_size=population,
        generations=generations - 1,  # It does not count the random one.
        max_evaluations=10**12,
        max_length=max_length,
        optimizer_iterations=0,
        n_threads=1,
        random_state=0,
    )


def mean_length(run: Callable[[], Any]) -> float:
    """Of all the programs that a run scores."""
    kept, totals = [0.0], []

    class Watched(pyoperon.GeneticProgrammingAlgorithm):
        def Run(self, random: Any, _: None, *others: Any) -> None:
            def note() -> None:
                # The survivors come first, and then all the other parents and offspring.
                lengths = np.reshape([each.Genotype.Length for each in self.Individuals], (2, -1))
                survivors, losers = lengths.mean(axis=1)
                totals.append(survivors + losers - kept[-1])
                kept.append(survivors)

            super().Run(random, note, *others)

    with patch.object(pyoperon, "GeneticProgrammingAlgorithm", Watched):
        run()
    return float(np.mean(totals))
