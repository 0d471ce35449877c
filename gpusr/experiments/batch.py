"""Run a batch from start to finish. Only this process writes to the folder."""

import sys
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from gpusr.experiments.cluster import run_on_cluster
from gpusr.experiments.folder import (
    BATCH,
    REPORT,
    Stored,
    check_no_mixing,
    claimed,
    store,
    stored_runs,
)
from gpusr.experiments.local import run_locally, share_machine
from gpusr.experiments.plan import Plan
from gpusr.experiments.records import Manifest, Run, RunRecord
from gpusr.experiments.report import report_batch
from gpusr.experiments.results_table import write_results
from gpusr.experiments.trial import Finished
from gpusr.model.front import r2_text

# The table is rewritten as runs end, in at most this share of the time.
_TABLE_TIME_SHARE = 0.02


def missing_runs(folder: Path, manifest: Manifest) -> tuple[list[Run], dict[str, Stored]]:
    """Return the runs that have no result, and the runs that the folder holds."""
    stored = stored_runs(folder)
    check_no_mixing(folder, manifest, stored)
    done = {key for key, entry in stored.items() if entry.record.result}
    return [run for run in manifest.runs if run.key not in done], stored


def _outcome_text(record: RunRecord) -> str:
    remarks = "".join(f"; {remark}" for remark in record.remarks)
    if not record.result:
        return f"{record.status}: {record.error.splitlines()[0]}{remarks}"
    model = record.result.chosen
    part, r2 = ("train", model.train_r2) if model.test_r2 is None else ("test", model.test_r2)
    log_loss = model.measure(part, "log_loss")
    error = f"R² {r2_text(r2)}" if log_loss is None else f"log loss {log_loss:.4g}"
    size = f", size {model.size}" if model.size else ""
    return f"{part} {error}{size}, {record.result.seconds:.1f} s{remarks}"


def _execute(
    plan: Plan, manifest: Manifest, runs: list[Run], workers: int | None, scheduler: str | None
) -> Generator[Finished, None, None]:
    # Runs go seed by seed, so that a batch cut short still compares every setting on every problem.
    order = {seed: position for position, seed in enumerate(manifest.seeds)}
    runs = sorted(runs, key=lambda run: order[run.seed])
    if scheduler:
        print(f"Connecting to {scheduler}", file=sys.stderr, flush=True)
        return run_on_cluster(runs, plan.problems, scheduler)
    slots = share_machine(manifest, workers)
    gpu = "" if slots[0].gpu is None else " and a GPU"
    print(f"{len(slots)} worker(s), each with {slots[0].threads} thread(s){gpu}", file=sys.stderr)
    return run_locally(runs, plan.problems, slots)


def run_batch(
    plan: Plan, manifest: Manifest, folder: Path, workers: int | None, scheduler: str | None
) -> int:
    """Do the missing runs, write the table and the report, and return how many runs failed."""
    with claimed(folder, BATCH):
        missing, stored = missing_runs(folder, manifest)
        manifest.write(folder / BATCH)
        total = len(manifest.runs)
        failed = 0
        next_table = 0.0
        print(f"{manifest.name}: {len(missing):,} of {total:,} runs to do", file=sys.stderr)
        try:
            if missing:
                # If this batch is cut short, an earlier report would look like its own.
                (folder / REPORT).unlink(missing_ok=True)
                with closing(_execute(plan, manifest, missing, workers, scheduler)) as outcomes:
                    for count, finished in enumerate(outcomes, total - len(missing) + 1):
                        run = finished.record.run
                        stored[run.key] = store(folder, finished)
                        failed += not finished.record.result
                        if (now := time.monotonic()) >= next_table:
                            write_results(folder, manifest, stored)
                            next_table = now + (time.monotonic() - now) / _TABLE_TIME_SHARE
                        line = f"{manifest.title(run)}: {_outcome_text(finished.record)}"
                        print(f"[{count}/{total}] {line}", file=sys.stderr, flush=True)
        finally:
            write_results(folder, manifest, stored)
        report_batch(folder, manifest, stored)
    return failed
