"""A loop of the public calls beside `strategy="gp"`, and the rates of those calls."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from gpusr import Evaluator, Population, Scores, SymbolicRegressor
from speed import workloads
from speed.timing import print_table, rate, rates, ratio

_ELITES, _TOURNAMENT = 3, 5
Choice = Callable[[int], Population]


def _either_edit(count: int, chosen: Choice, rng: Generator) -> list[Population]:
    """Cross half of the children and mutate the others, as the manual and `"gp"` do."""
    half = count // 2
    return [chosen(half).crossover(chosen(half), rng), chosen(count - half).mutate(rng)]


def _both_edits(count: int, chosen: Choice, rng: Generator) -> list[Population]:
    return [chosen(count).crossover(chosen(count), rng).mutate(rng)]


def _winners(population: Population, scores: Scores, rng: Generator, count: int) -> Population:
    return population[scores.tournament(count, _TOURNAMENT, rng)]


LOOPS = {"one edit a child": _either_edit, "both edits": _both_edits}


def own_search(backend: str, rows: int, count: int, generations: int, edits: Callable) -> float:
    """Return the seconds of a generation, from the same first population as `"gp"` has."""
    X, y = workloads.hard_table(rows)
    evaluator, rng = Evaluator(X, y, backend=backend), np.random.default_rng(0)
    names = [f"x{column}" for column in range(X.shape[1])]
    population = Population.random(count, names, max_size=15, seed=0, device=backend)
    population, times = population.mutate(probability=0, max_size=31), []
    for _ in range(generations):
        scores = evaluator.score(population)
        elite = population[scores.scaled_mse.argsort()[:_ELITES]]
        times.append(time.perf_counter())

        chosen = partial(_winners, population, scores, rng)
        population = Population.concatenate([elite, *edits(count - _ELITES, chosen, rng)])
    return (times[-1] - times[0]) / (generations - 1)


def plain_search(backend: str, rows: int, count: int, generations: int) -> float:
    """Return the seconds of a generation, without the first and without the final checks."""
    times: list[float] = []
    SymbolicRegressor(
        strategy="gp",
        backend=backend,
        population_size=count,
        generations=generations,
        # The loop has neither of these, which would only slow `"gp"`.
        interval_arithmetic=False,
        feature_scaling="none",
        callback=lambda _: times.append(time.perf_counter()),
        random_state=0,
    ).fit(*workloads.hard_table(rows))
    return (times[-1] - times[0]) / (generations - 1)


def programs_a_second(backend: str, rows: int, count: int, generations: int, repeats: int) -> dict:
    searches = {'"gp"': plain_search} | {n: partial(own_search, edits=e) for n, e in LOOPS.items()}
    turns = [
        [count / search(backend, rows, count, generations) for search in searches.values()]
        for _ in range(repeats + 1)
    ]
    return dict(zip(searches, np.array(turns[1:]).T, strict=True))


def loops(repeats: int) -> None:
    def rows() -> Iterator[list[str]]:
        for rows in (100, 1000, 10_000):
            plain, *own = programs_a_second("cpu", rows, 100_000, 20, repeats).values()
            yield [f"{rows:,}", rate(plain), *(ratio(each, plain, ".0%") for each in own)]

    print_table(["Rows", '"gp", programs a second', *LOOPS], rows())


def calls(backend: str, count: int, chosen: int) -> dict[str, tuple[Callable[[], object], int]]:
    """Return each public call with its number of programs. Lexicase has `chosen` of them."""
    X, y = workloads.hard_table(1000)
    evaluator, names = Evaluator(X, y, backend=backend), [f"x{i}" for i in range(X.shape[1])]
    population = Population.random(count, names, min_size=15, seed=0, device=backend)
    scores, few = evaluator.score(population), population[:chosen]
    return {
        "score": (partial(evaluator.score, population), count),
        "fit_constants": (partial(evaluator.fit_constants, population), count),
        "tournament": (partial(scores.tournament, count, seed=0), count),
        f"lexicase among {chosen:,}": (partial(evaluator.lexicase, few, chosen, 0), chosen),
        "crossover": (partial(population.crossover, population, 0), count),
        "mutate": (partial(population.mutate, 0), count),
        "parse": (partial(Population.parse, few.formulas(), names), chosen),
    }


def each_call(repeats: int) -> None:
    jobs = calls("cpu", 100_000, 10_000)
    found = rates([*jobs.values()], repeats)
    print_table(["Call", "Programs a second"], zip(jobs, map(rate, found), strict=True))
