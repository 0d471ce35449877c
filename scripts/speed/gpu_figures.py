"""The rates of the kernels on a GPU beyond the headline, and the laws that it finds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from recovery import verdicts

from gpusr import Evaluator, SymbolicRegressor
from gpusr.experiments.schema import BuiltinProblem
from gpusr.experiments.suites import builtin_problems
from speed import gplearn_cuda_peer, own_loop, workloads
from speed.gpu_headline import NAMES, estimator_on, warm_up
from speed.gpu_timing import (
    Figure,
    Shape,
    Sizes,
    evaluator,
    median_seconds,
    random_programs,
    scoring_rate,
)
from speed.workloads import OPERATOR_SETS


def _label(shape: Shape) -> str:
    return "{:,} programs, {:,} rows".format(*shape)


def scoring(sizes: Sizes) -> Iterator[Figure]:
    count, rows = sizes.usual
    rate = partial(scoring_rate, rows=rows, repeats=sizes.repeats)
    wide = Evaluator(*workloads.random_table(rows), backend="cuda", dtype="float64")
    for name, operators in OPERATOR_SETS.items():
        label, population = f"{name}, {_label(sizes.usual)}", random_programs(name, sizes.usual)
        resident = population.to("cuda")
        usual = rate(evaluator(rows), resident)
        yield label, usual, "nodes/s"
        yield f"{label}, with transfers", rate(evaluator(rows), population), "nodes/s"
        evolved = workloads.evolved_programs(evaluator(rows), operators, count, sizes.generations)
        yield f"{label}, evolved", rate(evaluator(rows), evolved.to("cuda")), "nodes/s"
        yield f"{label}, float64", rate(wide, resident[wide.score(population).valid]), "nodes/s"
        for shape in sizes.extremes:
            resident = random_programs(name, shape).to("cuda")
            share = rate(evaluator(shape[1]), resident, rows=shape[1]) / usual
            yield f"{name}, {_label(shape)}", share, "of the first rate"


def peer(sizes: Sizes, folder: Path) -> Iterator[Figure]:
    rows = sizes.usual[1]
    for name in OPERATOR_SETS:
        population = random_programs(name, sizes.usual)
        call = gplearn_cuda_peer.kernel_calls(folder, population, workloads.random_table(rows)[0])
        theirs = workloads.work(population, rows) / median_seconds(call, 3)
        ours = scoring_rate(evaluator(rows), population.to("cuda"), rows, sizes.repeats)
        yield f"{name}, against gplearn-cuda's kernel", ours / theirs, "times as fast"


def generations(sizes: Sizes) -> Iterator[Figure]:
    count, rows = sizes.evolved
    X, y = workloads.hard_table(rows)
    for strategy, rows_seen in (("gp", f"{rows:,} rows"), ("auto", "mostly on samples")):
        effort = {"population_size": count, "generations": sizes.generations}
        estimator = SymbolicRegressor(strategy=strategy, backend="cuda", random_state=0, **effort)
        steps = np.diff([row["seconds"] for row in estimator.fit(X, y).history_])
        # Programs have grown by then. The last step holds the last refinement too.
        late = 1000 * float(np.median(steps[(len(steps) - 1) // 2 : -1]))
        yield f"a generation of {strategy}, {count:,} programs, {rows_seen}", late, "ms"


def own_search(sizes: Sizes) -> Iterator[Figure]:
    count, rows = sizes.fitted
    for length in (rows, sizes.usual[1]):
        found = own_loop.programs_a_second("cuda", length, count, sizes.generations, sizes.repeats)
        (label, plain), *loops = found.items()
        yield f"{label}, {_label((count, length))}", float(np.median(plain)), "programs/s"
        for name, own in loops:
            yield f"a loop with {name}, {length:,} rows", float(np.median(own / plain)), "of that"
    for name, (call, programs) in own_loop.calls("cuda", count, -(-count // 10)).items():
        yield name, programs / median_seconds(call, sizes.repeats), "programs/s"


def laws(sizes: Sizes) -> Iterator[Figure]:
    """Exact as in scripts/recovery."""
    warm_up(sizes.fit_rows[0])
    problems = builtin_problems(BuiltinProblem(builtin="laws"))[: sizes.laws]
    thread = {"backend": "cpu", "n_jobs": 1}
    contenders = [(name, {"backend": backend}, 1) for backend, name in NAMES.items()]
    for name, where, limit in [*contenders, ("one CPU thread", thread, 10)]:
        estimator, found = estimator_on("cpu", sizes, max_time=limit).set_params(**where), 0
        for problem in problems:
            train = problem.train(0)
            formula = estimator.fit(train.X, train.y).model_.formula
            answer = verdicts.read(formula, problem.variables)
            found += verdicts.of(problem, 0, answer, test_r2=np.nan)["exact"]
        yield f"laws found in {limit} s, {name}", found, f"of {len(problems)}"
