"""How often the default search finds the true formula, beside others. See docs/benchmarks.md."""

import argparse
import os
import sys
from itertools import product
from pathlib import Path

import pandas as pd
import verdicts
from running import answers
from studies import FOLDERS, LISTS, PARTS, SUBSETS, read_units, write_study
from sympy.core.parameters import distribute
from tools import BASELINES, TOOLS

from gpusr.experiments.plan import Plan, read_plan

_BEHIND, _FAR_BEHIND = 0.02, 0.25


def with_verdicts(
    plan: Plan, tool: str, python: str, folder: Path, units: Path | None = None, without: str = ""
) -> pd.DataFrame:
    name = f"{tool}-without-{without}" if without else tool
    os.environ["GPUSR_WITHOUT"] = without
    found = answers(
        plan, tool, python, folder / f"{name}.jsonl", read_units(units) if units else {}
    )
    for answer in found:
        problem, formula = plan.problems[answer["problem"]], verdicts.read(answer["formula"], ())
        answer |= verdicts.of(problem, answer["seed"], formula, answer["test_r2"])
    table = pd.DataFrame(found).set_index(["problem", "seed"]).sort_index()
    table.to_csv(folder / f"{name}.csv")
    return table


def of_tables(table: pd.DataFrame, ridge: pd.Series) -> str:
    medians = table.groupby("problem")[["test_r2", "size"]].median()
    behind = medians.test_r2 < ridge.groupby("problem").median() - _BEHIND
    failures = table.test_r2 < ridge.clip(upper=0) - _FAR_BEHIND
    return (
        f"median R² {medians.test_r2.median():.3f}, size {table['size'].median():g}, "
        f"{behind.sum()} tables behind ridge, {failures.sum()} runs far behind zero and ridge"
    )


def of_formulas(table: pd.DataFrame) -> str:
    found = table[table.structure]
    return (
        f"of {len(table)}: {table.found.sum()} found, {len(found)} true structure, "
        f"{table.exact.sum()} exact, {table.accurate.sum()} accurate, "
        f"size over the truth's {(found['size'] / found.true_size).median():.2f}, "
        f"seconds: median {table.seconds.median():.2f}, mean {table.seconds.mean():.2f}, "
        f"longest {table.seconds.max():.2f}"
    )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="recovery", description=__doc__)
    parser.add_argument("folder", type=Path, help="where results go; a rerun does what is missing")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["gpusr", "pyoperon-5"])
    parser.add_argument("--seconds", nargs="+", type=float, default=[10], help="0 sets no limit")
    parser.add_argument("--generations", type=int, help="gpusr's limit, in place of the seconds")
    parser.add_argument("--populations", nargs="+", type=int, default=[0], help="0 is the default")
    parser.add_argument("--without", nargs="+", default=[""], help="a run without each ingredient")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=Path, help="the folder of the eight CSV files")
    parser.add_argument("--pmlb", type=Path, help="the folder of PMLB's .csv.gz files")
    parser.add_argument("--lists", type=Path, help="the folder of the lists of formulas")
    parser.add_argument("--units", type=Path, help="the CSV file of Feynman's units")
    parser.add_argument("--release", help="the Python that has another version of gpusr")
    parser.add_argument("--subset", type=int, help=f"one of {SUBSETS} slices of the large suites")
    options = parser.parse_args()
    for name in {*FOLDERS, "release"} & {*options.parts, *options.tools}:
        if not getattr(options, name):
            parser.error(f"give --{name}, or leave {name} out")
    if {*LISTS} & {*options.parts} and not options.lists:
        parser.error(f"give --lists, or leave out {', '.join(LISTS)}")
    if {"gpusr-units", "gpusr-dimensionless"} & {*options.tools} and not options.units:
        parser.error("give --units, or leave the tools with units out")
    has_peer = any(tool.startswith("pyoperon") for tool in options.tools)
    if has_peer and any(seconds % 1 or not seconds for seconds in options.seconds):
        parser.error("pyoperon takes whole seconds: round --seconds, or give --tools gpusr")
    return options


def run_part(options: argparse.Namespace, part: str, seconds: float, population: int) -> None:
    search, label = {"max_time": seconds} if seconds else {}, f"{seconds:g}s"
    if options.generations:
        search, label = {"generations": options.generations}, f"{options.generations}g"
    if population:
        search, label = search | {"population_size": population}, f"{label}-{population}"
    folder = options.folder / f"{part}-{label}"
    source = options.lists if part in LISTS else vars(options).get(part)
    write_study(folder / "study.yaml", part, search, options.seed, source, options.subset)
    plan = read_plan(folder / "study.yaml")
    for tool, without in product(options.tools, options.without):
        if tool in BASELINES and part not in FOLDERS:
            continue
        python = options.release if tool == "release" else sys.executable
        # SymPy would turn exp(k*(x - c)) into two factors, which overflow.
        with distribute(not part.endswith(("-shifted", "shapes"))):
            table = with_verdicts(plan, tool, python, folder, options.units, without)
        if part in FOLDERS:
            ridge = with_verdicts(plan, "ridge", sys.executable, folder)
            summary = of_tables(table, ridge.test_r2)
        else:
            summary = of_formulas(table)
        print(f"{folder.name}, {tool}{without and f' without {without}'}: {summary}", flush=True)


def main() -> None:
    options = arguments()
    os.environ["OMP_NUM_THREADS"] = "1"
    for seconds, part, population in product(options.seconds, options.parts, options.populations):
        run_part(options, part, seconds, population)


if __name__ == "__main__":
    main()
