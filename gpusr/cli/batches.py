"""This module implements `gpusr run`, `gpusr report` and `gpusr schema`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusr.cli.statuses import INTERRUPTED, RUNS_FAILED
from gpusr.errors import InputError

if TYPE_CHECKING:
    from gpusr.experiments.plan import Plan


def _list_runs(plan: "Plan", output: Path | None) -> None:
    from gpusr.experiments.analyses import check_analysis
    from gpusr.experiments.batch import missing_runs
    from gpusr.experiments.plan import manifest_of

    if plan.study.analysis:
        check_analysis(plan)
        print(f"analysis: {plan.study.analysis.kind}")
        return
    manifest = manifest_of(plan)
    missing = set(missing_runs(output, manifest)[0] if output else manifest.runs)
    for run in manifest.runs:
        print(manifest.title(run) + ("" if run in missing else " (done)"))
    print(f"{len(missing):,} of {len(manifest.runs):,} runs to do", file=sys.stderr)


def run(
    config: Annotated[Path, typer.Argument(help="A study, in YAML.")],
    output: Annotated[Path | None, typer.Option(help="The folder for its results.")] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, help="Local processes. By default, one for each GPU, or else each core."
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the runs.")] = False,
) -> None:
    """Run a study, or the part of it that its folder lacks."""
    from gpusr.experiments.analyses import run_analysis
    from gpusr.experiments.batch import run_batch
    from gpusr.experiments.folder import REPORT, RESULTS
    from gpusr.experiments.plan import manifest_of, read_plan

    if workers and scheduler:
        raise InputError("give --workers or --scheduler, not both: a cluster has its own workers")
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler is empty: give an address such as tcp://host:8786")
    if output and output.is_file():
        raise InputError(f"--output {output} is a file, and must be a folder")
    plan = read_plan(config, output)
    if dry_run:
        return _list_runs(plan, output)
    if output is None:
        raise InputError("give --output DIR, the folder for the results, or --dry-run")
    if plan.study.analysis and (workers or scheduler):
        raise InputError("an analysis runs in one process: leave out --workers and --scheduler")
    failed = 0
    try:
        if plan.study.analysis:
            run_analysis(plan, output)
        else:
            failed = run_batch(plan, manifest_of(plan), output, workers, scheduler)
    except KeyboardInterrupt:
        print(
            "Interrupted. The same command does the rest, and `gpusr report` shows what is done.",
            file=sys.stderr,
        )
        raise typer.Exit(INTERRUPTED) from None
    print(output / RESULTS, output / REPORT, sep="\n")
    if failed:
        print(f"{failed:,} run(s) failed. The same command tries them again.", file=sys.stderr)
        raise typer.Exit(RUNS_FAILED)


def report(folder: Annotated[Path, typer.Argument(help="The --output of `gpusr run`.")]) -> None:
    """Write a result folder's report.html from the runs that it holds."""
    from gpusr.experiments.report import report_folder

    print(report_folder(folder))


def schema() -> None:
    """Print the JSON Schema of a study, for editors."""
    from gpusr.experiments.schema import Study

    print(json.dumps(Study.model_json_schema(), indent=1))
