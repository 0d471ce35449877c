"""How gpusr's speed and memory follow the threads, the rows and the population."""

import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpusr import Evaluator, Population
from speed.timing import Job, print_table, rate, rates, ratio
from speed.workloads import OPERATOR_SETS, VARIABLES, finite_programs, random_table, scoring_job

_ROWS = 16_384
_MANY_ROWS = 1_000_000


def _job(population: Population, rows: int, threads: int = 1) -> Job:
    X, y = random_table(rows)
    return scoring_job(Evaluator(X, y, backend="cpu", n_jobs=threads), population, X, y)


def _programs(name: str, count: int, rows: int) -> Population:
    """A shorter table is the start of a longer one, so they are finite on it too."""
    return finite_programs(
        Evaluator(*random_table(rows), backend="cpu"), OPERATOR_SETS[name], count
    )


def _threads_row(name: str, count: int, repeats: int) -> list[str]:
    population = _programs(name, count, _ROWS)
    alone, other = _job(population, _ROWS), _job(population, _ROWS)
    with ThreadPoolExecutor(2) as pool:
        # What the machine gives to two runs that share nothing.
        apart = (lambda: list(pool.map(lambda job: job[0](), [alone, other])), 2 * alone[1])
        one, two, both = rates([alone, _job(population, _ROWS, threads=2), apart], repeats)
    return [name, rate(one), rate(two), ratio(two, one, ".2f"), ratio(both, one, ".2f")]


def threads(count: int, repeats: int) -> None:
    header = ["Operators", "One thread", "Two threads", "Ratio", "Two separate runs"]
    print_table(header, (_threads_row(name, count, repeats) for name in OPERATOR_SETS))


def _rows_row(name: str, count: int, repeats: int) -> list[str]:
    many, few = _programs(name, 4 * count, _ROWS), _programs(name, count // 10, _MANY_ROWS)
    leaves = Population.parse(["x0"], VARIABLES)[np.zeros(len(many), int)]
    usual, short, least = rates([_job(many, _ROWS), _job(many, 100), _job(leaves, 100)], repeats)
    also_usual, long = rates([_job(few, _ROWS), _job(few, _MANY_ROWS)], repeats)
    pairs = (long, also_usual), (short, usual)
    shares = [f"{rate(found)} ({ratio(found, base, '.0%')})" for found, base in pairs]
    times = [
        1e9 * 100 * each.lengths.mean() / np.median(speed)
        for each, speed in ((many, short), (leaves, least))
    ]
    return [name, *shares, *(f"{time:.0f}" for time in times)]


def rows(count: int, repeats: int) -> None:
    header = ["Operators", f"{_MANY_ROWS:,} rows", "100 rows", "ns a program", "ns for one node"]
    print_table(header, (_rows_row(name, count, repeats) for name in OPERATOR_SETS))


def peak_bytes(call: Callable[[], Any]) -> int:
    """NumPy reports its arrays to tracemalloc, and the kernels allocate nothing."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _megabytes(population: Population, rows: int) -> str:
    X, y = random_table(rows)
    given = X.nbytes + y.nbytes + sum(a.nbytes for a in vars(population._tensors).values())
    peak = peak_bytes(lambda: Evaluator(X, y, backend="cpu", n_jobs=1).score(population))
    return f"{given / 1e6:.0f} and {peak / 1e6:.0f}"


def tenfold(repeats: int) -> None:
    def series(population: Population, shapes: list[tuple[int, int]]) -> list[list[str]]:
        jobs = [(_job(population[:count], rows)[0], 1) for count, rows in shapes]
        speeds = rates(jobs, repeats)
        growth = ["", *map(ratio, speeds, speeds[1:])]
        times = [f"{1000 / np.median(speed):.0f}" for speed in speeds]
        return [
            [f"{count:,}", f"{rows:,}", time, factor, _megabytes(population[:count], rows)]
            for (count, rows), time, factor in zip(shapes, times, growth, strict=True)
        ]

    steps = (10_000, 100_000, 1_000_000)
    header = ["Programs", "Rows", "ms", "Times the line above", "Inputs and added memory, MB"]
    table = series(_programs("arithmetic", 500, steps[-1]), [(500, rows) for rows in steps])
    table += series(_programs("arithmetic", steps[-1], 1000), [(count, 1000) for count in steps])
    print_table(header, table)
