"""One thread of gpusr beside pyoperon: scoring, constant fitting, and a whole run."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpusr import Evaluator, SymbolicRegressor
from gpusr.api.options import Options
from gpusr.backends.cpu import CpuBackend
from speed import operon_peer, workloads
from speed.operon_peer import Operon
from speed.timing import print_table, rate, rates, ratio
from speed.workloads import OPERATOR_SETS

_KINDS = {"random": workloads.finite_programs, "evolved": workloads.evolved_programs}
_FITTED_PROGRAMS, _ROWS = 1000, 1000
_POPULATION, _GENERATIONS = 10_000, 30


def _scoring_rows(count: int, repeats: int) -> Iterator[list[str]]:
    for kind, draw in _KINDS.items():
        for name, operators in OPERATOR_SETS.items():
            for rows in (1024, 16_384):
                X, y = workloads.random_table(rows)
                evaluator = Evaluator(X, y, backend="cpu", n_jobs=1)
                population = draw(evaluator, operators, count)
                job = workloads.scoring_job(evaluator, population, X, y)
                operon = Operon(X, y, population)
                squares = evaluator.score(population).correlation ** 2
                agreeing = np.isclose(-np.ravel(operon.score()), squares, atol=1e-3).mean()
                if agreeing < 0.9:
                    sys.exit(f"pyoperon agrees on only {agreeing:.0%} of the programs")
                ours, theirs = rates([job, (operon.score, job[1])], repeats)
                figures = [rate(ours), rate(theirs), ratio(ours, theirs), f"{agreeing:.1%}"]
                yield [kind, name, f"{population.lengths.mean():.0f}", f"{rows:,}", *figures]


def scoring(count: int, repeats: int) -> None:
    header = ["Programs", "Operators", "Mean size", "Rows", "gpusr", "pyoperon", "Ratio", "Same r²"]
    print_table(header, _scoring_rows(count, repeats))


def _fitting_row(name: str, repeats: int) -> list[str]:
    X, y = workloads.random_table(_ROWS)
    evaluator = Evaluator(X, y, backend="cpu")
    population = workloads.programs_to_fit(evaluator, OPERATOR_SETS[name], _FITTED_PROGRAMS)
    fitter, operon = (
        workloads.ConstantFitting(CpuBackend(1), X, y, population),
        Operon(X, y, population),
    )
    count = len(population)
    ours, theirs = rates([(fitter.fit, count), (operon.fit, count)], repeats)
    left = [workloads.errors(p, X, y) for p in (fitter.programs(count), operon.fitted_programs())]
    shares = [f"{np.mean(a < 0.99 * b):.0%}" for a, b in (left, left[::-1])]
    medians = " and ".join(f"{np.median(each):.2f}" for each in left)
    return [name, rate(ours), rate(theirs), ratio(ours, theirs), medians, " and ".join(shares)]


def fitting(repeats: int) -> None:
    header = ["Operators", "gpusr", "pyoperon", "Ratio", "Median errors", "Lower by 1% or more"]
    print_table(header, (_fitting_row(name, repeats) for name in OPERATOR_SETS))


def _evolution_row(name: str, repeats: int) -> list[str]:
    X, y = workloads.hard_table(_ROWS)
    effort = {"population_size": _POPULATION, "generations": _GENERATIONS}
    options = {**effort, "operators": OPERATOR_SETS[name], "backend": "cpu", "n_jobs": 1}
    # The seed repeats the run, so its programs are counted apart from the timing.
    search, nodes, valid_nodes = workloads.plain_search(X, y, Options(**options)), 0, 0
    for _ in search.generations():
        evolution = search._coordinator._worker
        nodes += int(evolution._programs.lengths.sum())
        valid_nodes += int(evolution._programs.lengths[evolution._results.valid].sum())
    size = nodes / (_POPULATION * _GENERATIONS)
    estimator = SymbolicRegressor(
        strategy="gp", max_size=workloads.LARGEST, random_state=0, **options
    )

    limit = round(size)
    for _ in range(3):
        peer = operon_peer.evolution(OPERATOR_SETS[name], _POPULATION, _GENERATIONS, limit)
        peer_size = operon_peer.mean_length(partial(peer.fit, X, y))
        if abs(peer_size - size) < 0.1 * size:
            break
        limit = round(limit * size / peer_size)
    peer_nodes = peer_size * peer.stats_["evaluation_count"]
    jobs = [(estimator, valid_nodes), (peer, peer_nodes)]
    ours, theirs = rates([(partial(e.fit, X, y), n * _ROWS) for e, n in jobs], min(repeats, 3))
    sizes = f"{size:.0f} and {peer_size:.0f}"
    return [
        name,
        sizes,
        f"{valid_nodes / nodes:.0%}",
        rate(ours),
        rate(theirs),
        ratio(ours, theirs),
    ]


def evolution(repeats: int) -> None:
    header = ["Operators", "Mean sizes", "Nodes counted", "gpusr", "pyoperon", "Ratio"]
    print_table(header, (_evolution_row(name, repeats) for name in OPERATOR_SETS))
