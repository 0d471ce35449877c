"""Check `Evaluator.score` against NumPy, then time it beside pyoperon on the same programs.

Needs the `bench` extra. Rates are node evaluations a second: true nodes times rows.
"""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pyoperon
from workloads import OPERATOR_SETS, check_scores, finite_programs, random_table, seconds

from gpusr import Evaluator, Population
from gpusr.backends.cpu import CpuBackend
from gpusr.expression.program import Program, fold

MEMORY_PROBE = """
import resource, sys
import numpy as np
from gpusr import Evaluator, Population
X = np.random.default_rng(0).uniform(1, 5, (10_000, 8))
names = [f"x{i}" for i in range(8)]
population = Population.random(100_000, names, min_size=15, max_size=47, seed=0)
Evaluator(X, X.sum(axis=1), backend="cpu").score(population)
if sys.platform == "linux":  # ru_maxrss would include the parent's peak
    print(next(int(s.split()[1]) * 1024 for s in open("/proc/self/status") if "VmHWM" in s))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def operon_tree(program: Program, hashes: list[int]) -> Any:
    def variable(index: int) -> list[Any]:
        node = pyoperon.Node.Variable(1.0)
        node.HashValue = hashes[index]
        return [node]

    def apply(operator: Any, arguments: list[list[Any]]) -> list[Any]:
        # Operon's first argument is the one nearest to its operator.
        nodes = [node for argument in reversed(arguments) for node in argument]
        return [*nodes, getattr(pyoperon.Node, operator.name.title())()]

    nodes = fold(program, lambda value: [pyoperon.Node.Constant(value)], variable, apply)
    return pyoperon.Tree(nodes).UpdateNodes()


class Operon:
    """pyoperon's squared correlation, one individual at a time: its batch call crashes."""

    def __init__(self, X: np.ndarray, y: np.ndarray, population: Population) -> None:
        # pyoperon borrows all of these, so they must stay alive.
        self.values = np.asfortranarray(np.column_stack([X, y]), np.float32)
        self.dataset = pyoperon.Dataset(self.values)
        *inputs, target = sorted(self.dataset.Variables, key=lambda variable: variable.Index)
        hashes = [variable.Hash for variable in inputs]
        self.problem = pyoperon.Problem(self.dataset)
        self.problem.TrainingRange = self.problem.TestRange = pyoperon.Range(0, len(y))
        self.problem.Target, self.problem.InputHashes = target, hashes
        self.table, self.metric = pyoperon.DispatchTable(), pyoperon.C2()
        self.evaluator = pyoperon.Evaluator(self.problem, self.table, self.metric, False)
        self.random = pyoperon.RandomGenerator(0)
        self.individuals = []
        for program in population._tensors.programs():
            self.individuals.append(pyoperon.Individual())
            self.individuals[-1].Genotype = operon_tree(program, hashes)

    def score(self) -> list[Any]:
        return [self.evaluator(self.random, individual) for individual in self.individuals]


def compare(name: str, rows: int, count: int, repeats: int) -> str:
    X, y = random_table(rows)
    evaluator = Evaluator(X, y, backend="cpu", n_jobs=1)
    population = finite_programs(evaluator, OPERATOR_SETS[name], count)
    scores, operon = evaluator.score(population), Operon(X, y, population)
    check_scores(population, scores, X, y)
    agreeing = np.isclose(-np.ravel(operon.score()), scores.correlation**2, atol=1e-3).mean()
    if agreeing < 0.9:
        sys.exit(f"pyoperon agrees on only {agreeing:.0%} of the programs")

    # Taking turns gives both tools the same machine, however its speed drifts.
    tools: list[Callable[[], Any]] = [lambda: evaluator.score(population), operon.score]
    times = [[seconds(tool) for tool in tools] for _ in range(repeats)]
    work = int(population.lengths.sum()) * rows
    ours, theirs = (work / statistics.median(column) for column in zip(*times, strict=True))
    return (
        f"| {name} | {rows:,} | {ours:.2e} | {theirs:.2e} | {ours / theirs:.1f} | {agreeing:.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"CPU back end: {CpuBackend(1).describe()}\n")
    print(
        "| operators | rows | gpusr | pyoperon | ratio | same answer |\n|---|---|---|---|---|---|"
    )
    for name in OPERATOR_SETS:
        for rows in (1024, 16384):
            print(compare(name, rows, options.programs, options.repeats), flush=True)
    peak = int(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE]))
    print(f"\nPeak memory to score 100,000 programs on 10,000 rows: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
