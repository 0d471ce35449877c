"""Time gpusr beside one of its releases, in turns. See docs/benchmarks.md."""

import argparse
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
from speed import workloads
from speed.main_launch import main_launch
from speed.timing import print_table, ratio

from gpusr import Evaluator, Population

_SERVER = Path(__file__).parent / "speed" / "any_release.py"
_EMULATOR = Path(__file__).parents[1] / "tests" / "emulation"
_WIDE = {"population_size": 32_768}
_SECONDS = 5


class Server:
    def __init__(self, resources: ExitStack, python: str, **environment: str) -> None:
        process = Popen(
            [python, "-P", _SERVER], stdin=PIPE, stdout=PIPE, env=os.environ | environment
        )
        self._process: Any = resources.enter_context(process)

    def send(self, *task: Any) -> None:
        pickle.dump(task, self._process.stdin)
        self._process.stdin.flush()

    def receive(self) -> Any:
        return pickle.load(self._process.stdout)

    def __call__(self, *task: Any) -> Any:
        self.send(*task)
        return self.receive()


def _in_turns(servers: list[Server], repeats: int, *task: Any) -> tuple[str, list[Any]]:
    """How many times as fast the first is, and the result of each."""
    turns = [[server(*task) for server in servers] for _ in range(repeats + 1)]
    ours, theirs = np.array([[seconds for seconds, _ in turn] for turn in turns[1:]]).T
    return ratio(theirs, ours, ".2f"), [result for _, result in turns[-1]]


def _arrays(population: Population) -> tuple[Any, ...]:
    return population.opcodes, population.operands, population.lengths


def fitting(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    for name, operators in workloads.OPERATOR_SETS.items():
        evaluator = Evaluator(*workloads.random_table(1000), backend="cpu")
        population = workloads.programs_to_fit(evaluator, operators, 1000)
        for rows in (1000, 64):
            X, y = workloads.random_table(rows)
            task = "fitting", X, y, _arrays(population), workloads.FITTING_ITERATIONS
            speed, fitted = _in_turns(servers, repeats, *task)
            programs = (replace(population._tensors, operands=each).programs() for each in fitted)
            errors = [workloads.errors(each, X, y) for each in programs]
            medians = " and ".join(f"{np.median(each):.2f}" for each in errors)
            lower = " and ".join(f"{np.mean(a < 0.99 * b):.1%}" for a, b in (errors, errors[::-1]))
            yield [name, f"{rows:,}", speed, medians, lower]


def scoring(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    for name, operators in workloads.OPERATOR_SETS.items():
        for rows, count in [(100, 5000), (1024, 5000), (16_384, 2000), (131_072, 500)]:
            X, y = workloads.random_table(rows)
            population = workloads.finite_programs(Evaluator(X, y, backend="cpu"), operators, count)
            speed, scores = _in_turns(servers, repeats, "scoring", X, y, population.formulas())
            yield [name, f"{rows:,}", speed, f"{np.mean(scores[0] == scores[1]):.1%}"]


def finishing(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    """On a million rows. Each figure is followed by the release's."""
    table, usual = workloads.hard_table(1_000_000), {"n_jobs": 1, "random_state": 0}
    for server in servers:
        server("work", *workloads.random_table(100), {"generations": 2})
    for options in ({}, {"max_time": 1}, {"n_jobs": 2}):
        task = "finishing", *table, usual | options
        turns = np.array([[server(*task) for server in servers] for _ in range(repeats)])
        figures = zip(np.median(turns, axis=0).T, (".2f", ".2f", ".6f"), strict=True)
        cells = [f"{ours:{form}} ({theirs:{form}})" for (ours, theirs), form in figures]
        yield [str(options or "none"), ratio(*turns[:, :, 0].T, ".2f"), *cells]


def steps(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    """Both fit the same children on the emulated device, which counts the same in every turn."""
    for rows in (1000, 1_000_000):
        task = main_launch(rows)
        for server in servers:
            server.send("serial_steps", *task)
        ours, theirs = (server.receive() for server in servers)
        counts = len(task[1]), len(task[3]), ours, theirs
        yield [*(f"{each:,}" for each in counts), f"{ours / theirs:.3f}"]


def _fitted_tables() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    X, y = workloads.random_table(1000)
    noisy = y + np.random.default_rng(1).normal(0, 0.01 * y.std(), len(y))
    return {"a short law": (X, noisy), "a long law": workloads.hard_table(1000)}


def host(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    for server in servers:
        server("work", *workloads.random_table(100), {"generations": 2})
    for name, table in _fitted_tables().items():
        for options in ({}, _WIDE):
            row = [name, f"{options.get('population_size', 512):,}"]
            for server in servers:
                whole, search, refits = server(
                    "shares", *table, options | {"n_jobs": 1, "random_state": 0}
                )
                row += [
                    f"{whole:.1f}",
                    f"{1 - (search + refits) / whole:.1%}",
                    f"{whole - search:.2f}",
                ]
            yield row


def parallel(servers: list[Server], repeats: int) -> Iterator[list[str]]:
    """Both servers have this gpusr."""
    table, limit = workloads.hard_table(1000), {"max_time": _SECONDS, "random_state": 0}
    ways = [{"n_jobs": 1}, {"n_jobs": 2}, {"n_jobs": 1, "workers": 2}]
    for server in servers:
        server("work", *table, {"generations": 2})
    turns = []
    for _ in range(repeats):
        for server in servers:
            server.send("work", *table, limit | ways[0])
        apart = sum(server.receive() for server in servers)
        turns.append([apart, *(servers[0]("work", *table, limit | way) for way in ways)])
    apart, *others = np.array(turns).T
    yield [ratio(each, apart, ".0%") for each in others]


_FIT = ("Seconds", "Outside the kernels", "Host seconds")
_PARTS = {
    fitting: ["Operators", "Rows", "Ratio", "Median errors", "Lower by 1% or more"],
    scoring: ["Operators", "Rows", "Ratio", "Same to the bit"],
    finishing: ["Options", "Share of the release's", "Seconds after the search", "In all", "Error"],
    steps: ["Working rows", "Children", "Steps of the longest task", "Release", "Share"],
    host: ["Table", "Population", *_FIT, *(f"Release: {each.lower()}" for each in _FIT)],
    parallel: ["One thread", "Two threads", "Two workers"],
}


def main() -> None:
    parser, names = argparse.ArgumentParser(description=__doc__), [part.__name__ for part in _PARTS]
    parser.add_argument("release", help="the Python that has the release")
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    for part, header in _PARTS.items():
        if part.__name__ in options.parts:
            environment = {"PYTHONPATH": str(_EMULATOR)} if part is steps else {}
            pythons = sys.executable, sys.executable if part is parallel else options.release
            with ExitStack() as resources:
                servers = [Server(resources, python, **environment) for python in pythons]
                print_table(header, part(servers, options.repeats))


if __name__ == "__main__":
    main()
