"""DEAP's trees, scored by its own NumPy evaluation and by gpusr, conversion included."""

import random
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from deap import algorithms, base, creator, gp, tools

from gpusr import Evaluator, Population
from speed import workloads
from speed.timing import print_table, rate, rates, ratio

_FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_FUNCTIONS |= {name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "sqrt")}
_TREES, _GENERATIONS, _LARGEST = 1000, 15, 63
Scoring = Callable[[list[gp.PrimitiveTree]], list[float]]

PRIMITIVES = gp.PrimitiveSet("main", 8)
for _name, _function in _FUNCTIONS.items():
    PRIMITIVES.addPrimitive(_function, _function.nin, _name)
PRIMITIVES.addEphemeralConstant("number", partial(random.uniform, -2, 2))
creator.create("Error", base.Fitness, weights=(-1.0,))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.Error)


@np.errstate(all="ignore")
def by_numpy(X: np.ndarray, y: np.ndarray, trees: list[gp.PrimitiveTree]) -> list[float]:
    """Return the plain squared errors, which cost less than scaled ones."""
    columns = [*np.ascontiguousarray(X.T)]
    residuals = (gp.compile(tree, PRIMITIVES)(*columns) - y for tree in trees)
    return np.nan_to_num([each @ each / len(y) for each in residuals], nan=np.inf).tolist()


def _texts(trees: list[gp.PrimitiveTree]) -> list[str]:
    return [*map(str, trees)]


def by_gpusr(evaluator: Evaluator, trees: list[gp.PrimitiveTree]) -> list[float]:
    return evaluator.score(Population.parse(_texts(trees), PRIMITIVES.arguments)).mse.tolist()


def evolve(score: Scoring) -> list[gp.PrimitiveTree]:
    toolbox = base.Toolbox()
    toolbox.map, toolbox.evaluate = lambda _, trees: [(error,) for error in score(trees)], None
    toolbox.register("select", tools.selTournament, tournsize=5)
    toolbox.register("grow", gp.genHalfAndHalf, pset=PRIMITIVES, min_=2, max_=5)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=toolbox.grow, pset=PRIMITIVES)
    for edit in ("mate", "mutate"):
        toolbox.decorate(edit, gp.staticLimit(len, _LARGEST))
    random.seed(0)
    trees = [creator.Individual(toolbox.grow()) for _ in range(_TREES)]
    return algorithms.eaSimple(trees, toolbox, 0.5, 0.3, _GENERATIONS, verbose=False)[0]


def _rows(repeats: int) -> Iterator[list[str]]:
    for rows in (100, 1000, 10_000, 100_000):
        X, y = workloads.hard_table(rows)
        evaluator = Evaluator(X, y, backend="cpu", n_jobs=1)
        ours = partial(by_gpusr, evaluator)
        theirs = partial(by_numpy, X.astype(np.float32), y.astype(np.float32))
        trees = evolve(ours)
        if np.isclose(*(np.minimum(f(trees), 1e30) for f in (ours, theirs)), 1e-2).mean() < 0.95:
            sys.exit("DEAP's errors differ from gpusr's")
        calls = [partial(step, trees) for step in (ours, theirs, _texts)]
        calls.append(partial(Population.parse, _texts(trees), PRIMITIVES.arguments))
        new, old, printing, parsing = rates([(call, _TREES) for call in calls], 3 * repeats)
        whole = rates([(partial(evolve, score), 1) for score in (ours, theirs)], repeats)
        size = f"{np.mean([*map(len, trees)]):.0f}"
        shares = ratio(new, printing, ".0%"), ratio(new, parsing, ".0%")
        yield [f"{rows:,}", size, rate(new), ratio(new, old), *shares, ratio(*whole)]


def scoring(repeats: int) -> None:
    header = ["Rows", "Mean size", "Trees a second", "Times DEAP's", "In str", "In parse"]
    print_table([*header, "A whole search, times as fast"], _rows(repeats))
