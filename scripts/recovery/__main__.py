"""How often the default search finds the true formula, beside pyoperon. See docs/benchmarks.md."""

import argparse
import os
from pathlib import Path
from typing import Any

import pandas as pd
import verdicts
from peer import run_peer
from studies import PARTS, SUBSETS, write_study

from gpusr.experiments.batch import run_batch
from gpusr.experiments.folder import stored_runs
from gpusr.experiments.plan import Plan, manifest_of, read_plan

TOOLS = ("gpusr", "pyoperon-1", "pyoperon-5")


def run_gpusr(plan: Plan, folder: Path) -> list[dict[str, Any]]:
    if run_batch(plan, manifest_of(plan), folder, None, None):
        raise SystemExit(f"some runs failed: see {folder}")
    return [
        {
            "problem": record.problem["name"],
            "seed": record.seed,
            "formula": record.result.chosen.formula,
            "test_r2": record.result.chosen.test_r2,
            "seconds": record.result.seconds,
        }
        for record in (stored.record for stored in stored_runs(folder).values())
    ]


def with_verdicts(plan: Plan, tool: str, folder: Path) -> pd.DataFrame:
    if tool == "gpusr":
        answers = run_gpusr(plan, folder / tool)
    else:
        answers = run_peer(plan, int(tool.rpartition("-")[2]), folder / f"{tool}.jsonl")
    for answer in answers:
        problem = plan.problems[answer["problem"]]
        expression = verdicts.read(answer["formula"], problem.variables if tool == "gpusr" else ())
        answer |= verdicts.of(problem, answer["seed"], expression, answer["test_r2"])
    table = pd.DataFrame(answers)
    table.to_csv(folder / f"{tool}.csv", index=False)
    return table


def summary(part: str, table: pd.DataFrame) -> str:
    if part == "tables":
        medians = table.groupby("problem")[["test_r2", "size"]].median()
        overall = f"median R² {medians.test_r2.median():.3f}, size {table['size'].median():g}"
        return f"{overall}\n{medians.round(4).T.to_string()}"
    found = table[table.structure]
    return (
        f"{len(found)} of {len(table)} true structure, {table.exact.sum()} exact, "
        f"{table.accurate.sum()} accurate, "
        f"size over the truth's {(found['size'] / found.true_size).median():.2f}, "
        f"median {table.seconds.median():.2f} s, longest {table.seconds.max():.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="recovery", description=__doc__)
    parser.add_argument("folder", type=Path, help="where results go; a rerun does what is missing")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--seconds", nargs="+", type=float, default=[10])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=Path, help="the folder of the eight CSV files")
    parser.add_argument("--subset", type=int, help=f"one of {SUBSETS} slices of Feynman's problems")
    options = parser.parse_args()
    if "tables" in options.parts and not options.tables:
        parser.error("give --tables, or leave tables out of --parts")
    if set(options.tools) != {"gpusr"} and any(seconds % 1 for seconds in options.seconds):
        parser.error("pyoperon takes whole seconds: round --seconds, or give --tools gpusr")
    os.environ["OMP_NUM_THREADS"] = "1"
    for seconds in options.seconds:
        for part in options.parts:
            study = options.folder / f"{part}-{seconds:g}s" / "study.yaml"
            write_study(study, part, seconds, options.seed, options.tables, options.subset)
            plan = read_plan(study)
            for tool in options.tools:
                table = with_verdicts(plan, tool, study.parent)
                print(f"{part}, {seconds:g} s, {tool}: {summary(part, table)}", flush=True)


if __name__ == "__main__":
    main()
