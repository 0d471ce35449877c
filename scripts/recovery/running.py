"""Runs one tool on a study's problems, with a process on each core."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
import tools
from joblib import cpu_count

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import root_mean_square
from gpusr.experiments.plan import Plan
from gpusr.experiments.problems import Problem, Table


def _answer(process: Any, problem: Problem, seed: int, given: dict[str, Any]) -> dict[str, Any]:
    train, test, errors = problem.train(seed), problem.test(seed), problem.definition
    share = np.hypot(errors["noise"], errors.get("relative_noise", 0))
    run = {"problem": problem.name, "seed": seed}
    rows = {"X": train.X.to_numpy(), "y": train.y, "test_X": test.X.to_numpy()}
    rms = root_mean_square(train.y, np.full(len(train.y), 1 / len(train.y)))
    hints = {"noise": share * rms, "is_table": isinstance(problem, Table)}
    pickle.dump(run | rows | hints | given, process.stdin)
    process.stdin.flush()
    formula, predictions, elapsed = pickle.load(process.stdout)
    r2 = Dataset.read(test.X, test.y).errors_of(predictions)[1]
    return run | {"formula": formula, "test_r2": r2, "seconds": elapsed}


def answers(
    plan: Plan, tool: str, python: str, path: Path, units: dict[str, list[str]]
) -> list[dict[str, Any]]:
    """Add the missing runs to a file of JSON lines, and return all of them."""

    def stored() -> list[dict[str, Any]]:
        return [json.loads(line) for line in path.read_text().splitlines()]

    def work(_: int) -> None:
        command = [python, "-P", tools.__file__, tool]
        with Popen(command, stdin=PIPE, stdout=PIPE) as process, path.open("a") as file:
            for name, seed in missing:
                given = {"options": options, "units": units.get(name)}
                answer = _answer(process, plan.problems[name], seed, given)
                file.write(json.dumps(answer) + "\n")
                file.flush()

    options = plan.study.search.model_dump(exclude_unset=True)
    path.touch()
    done = {(answer["problem"], answer["seed"]) for answer in stored()}
    runs = [(name, seed) for name in plan.problems for seed in plan.seeds]
    if runs := [run for run in runs if run not in done]:
        missing = iter(runs)
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, range(cpu_count())))
    return stored()
