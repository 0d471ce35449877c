"""The tables and programs that the benchmarks share, and the checks that precede every timing."""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusr import Evaluator, Population, Scores
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.base import Backend
from gpusr.data.arrays import to_host
from gpusr.data.dataset import Dataset
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.linear import WHOLE
from gpusr.expression.operators import OPCODES
from gpusr.expression.program import Program
from gpusr.expression.reference import evaluate
from gpusr.expression.tensors import Tensors
from gpusr.search.loop import Search

VARIABLES = [f"x{i}" for i in range(8)]
ARITHMETIC = ["add", "sub", "mul", "div"]
OPERATOR_SETS = {
    "arithmetic": ARITHMETIC,
    "full": [*ARITHMETIC, "sin", "cos", "exp", "log", "sqrt"],
}
SMALLEST, LARGEST = 15, 47
FITTED_NODES, FITTED_CONSTANTS, FITTING_ITERATIONS = 31, 4, 5
_CHECKED_CELLS = 20_000_000


def random_table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).uniform(1, 5, (rows, len(VARIABLES)))
    return X, X[:, 0] * X[:, 1] / X[:, 2] + np.sin(X[:, 3])


def hard_table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """No short program fits it, so that evolution goes on, and programs grow."""
    X, y = random_table(rows)
    noise = np.random.default_rng(1).normal(0, 0.1, rows)
    return X, y + np.log(X[:, 4] + X[:, 5] ** 2) * np.cos(X[:, 6] / X[:, 7]) + noise


def work(population: Population, rows: int) -> int:
    return int(to_host(population.lengths, "lengths").sum(dtype=np.int64)) * rows


def _distinct(parts: list[Population], width: int) -> Population:
    """The parts in one population, shuffled, with each program once."""

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(part, name) for part in parts]
        return np.concatenate([np.pad(a, ((0, 0), (0, width - a.shape[1]))) for a in arrays])

    opcodes, operands = joined("opcodes"), joined("operands")
    nodes = np.hstack([opcodes, operands.view(np.uint8)])
    _, firsts = np.unique(nodes.view(f"V{nodes.shape[1]}"), return_index=True)
    kept = np.random.default_rng(0).permutation(firsts)
    lengths = np.concatenate([part.lengths for part in parts])
    return Population(opcodes[kept], operands[kept], lengths[kept], variables=VARIABLES)


def _drawn(
    operators: list[str], size: int, count: int, suits: Callable[[Population], np.ndarray]
) -> list[Population]:
    parts: list[Population] = []
    while missing := count - sum(map(len, parts)):
        sizes, seed = {"min_size": size, "max_size": size}, 1000 * size + len(parts)
        drawn = Population.random(
            4 * missing + 50, VARIABLES, operators=operators, seed=seed, **sizes
        )
        parts.append(drawn[suits(drawn)][:missing])
    return parts


def finite_programs(evaluator: Evaluator, operators: list[str], count: int) -> Population:
    """Random programs that are finite on every row, with each size equally common.

    Long programs are invalid more often, so a plain filter would favour short ones.
    """
    sizes = range(SMALLEST, LARGEST + 1, 2 if operators == ARITHMETIC else 1)
    parts = []
    for position, size in enumerate(sizes):
        wanted = len(range(position, count, len(sizes)))
        parts += _drawn(operators, size, wanted, lambda drawn: evaluator.score(drawn).valid)
    return _distinct(parts, LARGEST)


def plain_search(X: np.ndarray, y: np.ndarray, options: Options) -> Search:
    options = replace(options, strategy="gp", max_size=LARGEST, random_state=0)
    return Search(Dataset.read(X, y, None), spec_of(options), started=0)


def evolved_programs(
    evaluator: Evaluator, operators: list[str], count: int, generations: int = 30
) -> Population:
    """The distinct, finite programs that plain genetic programming ends with."""
    effort = {"population_size": 2 * count, "generations": generations}
    options = Options(operators=operators, backend=evaluator.backend, **effort)
    search = plain_search(*hard_table(256), options)
    for _ in search.generations():
        pass
    tensors = search._coordinator._worker._programs.map(search.backend.download)
    evolved = Population(**vars(tensors), variables=VARIABLES)
    return _distinct([evolved[evaluator.score(evolved).valid]], LARGEST)[:count]


def programs_to_fit(evaluator: Evaluator, operators: list[str], count: int) -> Population:
    def suits(drawn: Population) -> np.ndarray:
        constants = (drawn.opcodes == OPCODES["constant"]).sum(axis=1)
        # A larger error overflows when it is squared in float32.
        return (constants == FITTED_CONSTANTS) & (evaluator.score(drawn).mse < 1e15)

    return _distinct(_drawn(operators, FITTED_NODES, count, suits), FITTED_NODES)


class ConstantFitting:
    """Fits the constants of whole programs, from their first values each time."""

    def __init__(
        self, backend: Backend, X: np.ndarray, y: np.ndarray, population: Population
    ) -> None:
        self._backend, self._start = backend, population._tensors.map(backend.upload)
        self._fitter = Fitter(backend, X.astype(np.float32), y, np.ones(len(y)))
        self._losses = backend.xp.empty(len(population), np.float64)

    def fit(self) -> Tensors:
        fitted = replace(self._start, operands=self._start.operands.copy())
        self._fitter.fit(fitted, WHOLE, self._losses, iterations=FITTING_ITERATIONS)
        return fitted

    def programs(self, count: int) -> list[Program]:
        return self.fit()[:count].map(self._backend.download).programs()


def errors(programs: list[Program], X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mean squared errors by NumPy in float64, and infinity for NaN."""
    with np.errstate(all="ignore"):
        found = np.array([np.mean((evaluate(program, X) - y) ** 2) for program in programs])
    return np.where(np.isnan(found), np.inf, found)


def _flushed(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, 0 * values, values)


def check_scores(
    population: Population, scores: Scores, X: np.ndarray, y: np.ndarray, sample: int = 200
) -> None:
    """Stop unless correlations match NumPy's, wherever its own float32 and float64 agree.

    Its float32 is made to flush subnormals to zero, as the kernels do.
    """
    programs = population[:sample].to("cpu")._tensors.programs()
    found, narrow = to_host(scores.correlation, "scores"), X.astype(np.float32)
    wide = narrow.astype(np.float64)
    wrong = compared = 0
    for program, correlation in zip(programs, found, strict=False):
        if compared * len(y) >= _CHECKED_CELLS:
            break
        exact = evaluate(program, wide)
        with np.errstate(all="ignore"):
            error = np.abs(evaluate(program, narrow, _flushed) - exact).max() / exact.std()
        if error < 1e-3:
            compared += 1
            wrong += not abs(correlation - np.corrcoef(exact, y)[0, 1]) < 1e-3
    if wrong or not compared:
        sys.exit(f"{wrong} of {compared} scores differ from NumPy's")


def scoring_job(
    evaluator: Evaluator, population: Population, X: np.ndarray, y: np.ndarray
) -> tuple[Callable[[], Scores], int]:
    """Checked against NumPy."""
    scores = evaluator.score(population)
    if not to_host(scores.valid, "scores").all():
        sys.exit("a program is not finite on these rows")
    check_scores(population, scores, X, y)
    return lambda: evaluator.score(population), work(population, len(y))
