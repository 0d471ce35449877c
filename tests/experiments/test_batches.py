"""Running a batch: its table, resuming, failures, and workers, local and on Dask."""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import FIXTURES, eventually, results

from gpusr import SymbolicRegressor, load
from gpusr.experiments import local, trial
from gpusr.experiments.plan import manifest_of, read_plan

pytestmark = pytest.mark.slow

SMALL = """\
problems:
  - {name: wave, formula: x*sin(3*x), variables: {x: [-1, 1]}, rows: 50, noise: 0.01}
  - {table: table.csv, target: y}
search: {population_size: 100, generations: 5, backend: cpu}
grid: {scaling: [linear, none]}
seeds: 2
"""
LONGER = SMALL.replace("100, generations: 5", "1000, generations: 15").replace(
    "seeds: 2", "seeds: 3"
)
ENDLESS_FIRST = (
    SMALL.replace(", generations: 5", "")
    .replace("scaling: [linear, none]", "generations: [1e9, 2]")
    .replace("seeds: 2", "seeds: 1")
    .replace("  - {table: table.csv, target: y}\n", "")
)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/run.json")}


def workers_of(batch):
    """Libraries start brief processes too, such as lscpu."""
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(batch.pid).children()
        return [child for child in children if "gpusr.experiments.worker" in child.cmdline()]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_the_table_holds_what_the_estimator_and_the_saved_models_give(gpusr, study, tmp_path):
    out, path = tmp_path / "out", study(SMALL)
    assert gpusr("run", path, "--output", out)[0] == 0
    rows, problems = results(out), read_plan(path).problems
    assert [(r["problem"], r["scaling"], r["seed"], r["status"]) for r in rows] == [
        (problem, scaling, seed, "ok")
        for problem in ("wave", "table")
        for scaling in ("linear", "none")
        for seed in "01"
    ]
    for row in rows:
        seed, folder = int(row["seed"]), out / row["folder"]
        train, test = problems[row["problem"]].train(seed), problems[row["problem"]].test(seed)
        options = {"population_size": 100, "generations": 5, "scaling": row["scaling"]}
        fitted = SymbolicRegressor(backend="cpu", random_state=seed, **options).fit(
            train.X, train.y
        )
        assert load(folder / "model.json") == fitted.model_
        assert row["formula"] in (fitted.model_.formula, f"({fitted.model_.formula})")
        assert float(row["train_r2"]) == pytest.approx(fitted.score(train.X, train.y))
        assert float(row["test_r2"]) == pytest.approx(fitted.score(test.X, test.y))
        assert (int(row["size"]), row["evaluations"]) == (fitted.model_.size, "500")
        history, run = (json.loads((folder / n).read_text()) for n in ("history.json", "run.json"))
        assert history["mse"] == [generation["mse"] for generation in fitted.history_]
        assert run["settings"]["max_size"] == 63 and run["result"]["resolved"]["backend"] == "cpu"
        assert run["result"]["versions"]["numpy"] == np.__version__
        assert run["result"]["hardware"]["cpu"]
    assert all(json.loads(file.read_text())["version"] for file in out.rglob("*.json"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill -9"])
def test_a_stopped_batch_resumes_to_the_same_table(gpusr, study, start, tmp_path, stop):
    path, out = study(LONGER), tmp_path / "out"
    batch = start("gpusr", "run", path, "--output", out, "--workers", 1)
    eventually(lambda: stamps(out))
    # Frozen, it cannot finish before it is stopped.
    batch.send_signal(signal.SIGSTOP)
    assert gpusr("run", path, "--output", out, "--dry-run")[1].count("(done)") > 0
    os.killpg(batch.pid, stop)
    batch.send_signal(signal.SIGCONT)
    err = batch.communicate()[1]
    assert batch.returncode == (130 if stop == signal.SIGINT else -9) and "Traceback" not in err
    done = stamps(out)
    assert 0 < len(done) < 12
    status, _, err = gpusr("run", path, "--output", out)
    assert status == 0 and f"{12 - len(done)} of 12 runs to do" in err
    assert done.items() <= stamps(out).items()
    assert gpusr("run", path, "--output", tmp_path / "whole")[0] == 0
    assert results(out, ["seconds"]) == results(tmp_path / "whole", ["seconds"])


def test_a_folder_is_locked_while_its_batch_lives_and_workers_die_with_it(
    gpusr, study, start, tmp_path
):
    path, out = study(ENDLESS_FIRST), tmp_path / "out"
    batch = start("gpusr", "run", path, "--output", out, "--workers", 1)
    (worker,) = eventually(lambda: workers_of(batch))
    status, _, err = gpusr("run", path, "--output", out)
    assert status == 2 and "another batch is running" in err
    assert gpusr("report", out)[0] == 0
    batch.kill()
    eventually(lambda: has_ended(worker))
    assert gpusr("run", study(SMALL), "--output", out)[0] == 0


def test_a_dead_worker_is_recorded_and_the_rest_go_on(study, start, tmp_path):
    out = tmp_path / "out"
    batch = start("gpusr", "run", study(ENDLESS_FIRST), "--output", out, "--workers", 1)
    eventually(lambda: workers_of(batch))[0].kill()
    assert "1 run(s) failed" in batch.communicate()[1] and batch.returncode == 1
    crashed, finished = results(out)
    assert (crashed["status"], finished["status"]) == ("crashed", "ok")
    assert "worker died (Killed" in crashed["error"]
    assert "worker died" in (out / "report.html").read_text("utf-8")


def test_a_failed_run_is_recorded_and_tried_again(gpusr, study, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    text = SMALL.replace("scaling: [linear, none]", "backend: [cuda, cpu]")
    for left in (8, 4):
        status, _, err = gpusr("run", study(text), "--output", tmp_path / "out")
        assert status == 1 and f"{left} of 8 runs to do" in err
    for row in results(tmp_path / "out"):
        assert row["status"] == {"cuda": "failed", "cpu": "ok"}[row["backend"]]
        assert ("cuda back end cannot run" in row["error"]) == (row["formula"] == "")
    assert gpusr("run", study(text.replace("cuda, ", "")), "--output", tmp_path / "out")[0] == 0


def test_a_runs_warning_is_shown_and_kept_with_it(gpusr, study, tmp_path):
    path = study("""
        problems: [{formula: t, variables: {t: [1700000000, 1700000100]}, rows: 20}]
        search: {population_size: 20, generations: 1, backend: cpu}
        grid: {feature_scaling: [auto, none]}
    """)
    err = gpusr("run", path, "--output", tmp_path / "out")[2]
    (line,) = (line for line in err.splitlines() if "too coarse" in line)
    assert "feature_scaling=none" in line
    assert (tmp_path / "out" / "report.html").read_text("utf-8").count("too coarse") == 1


def test_an_unforeseen_error_is_an_outcome_with_its_traceback(study, monkeypatch):
    plan = read_plan(study(SMALL))
    monkeypatch.setattr(trial, "fit", lambda *_: 1 / 0)
    record = trial.attempt(manifest_of(plan).runs[0], plan.problems["wave"], 1).record
    assert record.status == "failed" and record.error.startswith("ZeroDivisionError(")
    assert "Traceback" in record.error


def test_a_study_may_grow_but_is_never_mixed_with_another(gpusr, study, tmp_path):
    out, table = tmp_path / "out", tmp_path / "table.csv"
    gpusr("run", study(SMALL), "--output", out)
    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    for old, new, words in [
        ("generations: 5", "generations: 6", "generations was 5 and is now 6"),
        ("noise: 0.01", "noise: 0.02", "in problem 'wave', noise was 0.01 and is now 0.02"),
        ("[-1, 1]", "[-1, 2]", "in problem 'wave', variables was"),
        ("target: y", "target: b", "target was y and is now b"),
        ("seeds: 2", "seeds: 1", "seed 1 is no longer listed"),
        ("name: wave", "name: ripple", "problem 'wave' is no longer listed"),
        ("[linear, none]", "[linear]", "scaling was none and is now linear"),
    ]:
        status, _, err = gpusr("run", study(SMALL.replace(old, new)), "--output", out)
        assert status == 2 and words in err
    clean = table.read_text()
    table.write_text(clean.replace("19,1,39", "19,1,39.001"))
    assert "its data changed" in gpusr("run", study(SMALL), "--output", out)[2]
    assert before == {path: path.read_bytes() for path in before}

    table.write_text(clean.replace(",", ";"))
    grown = SMALL.replace("seeds: 2", "seeds: 3").replace("none]", "none], max_size: [63, 9]")
    status, _, err = gpusr("run", study(grown), "--output", out)
    assert status == 0 and "16 of 24 runs to do" in err and len(results(out)) == 24


def test_a_damaged_run_is_done_again_and_a_newer_one_is_refused(gpusr, study, tmp_path):
    out = tmp_path / "out"
    gpusr("run", study(SMALL), "--output", out)
    whole, (first, second, third, *others) = results(out, ["seconds"]), sorted(stamps(out))
    first.write_text(first.read_text()[:100])
    second.with_name("model.json").unlink()
    others[0].with_name("model.json").write_text("")
    others[1].with_name("history.json").write_text("{}")
    (out / "batch.json").unlink()
    status, _, err = gpusr("run", study(SMALL), "--output", out)
    assert status == 0 and "4 of 8 runs to do" in err and "it is damaged" in err
    assert results(out, ["seconds"]) == whole
    third.write_text(third.read_text().replace('"version":1', '"version":2'))
    for command in (["run", study(SMALL), "--output", out], ["report", out]):
        status, _, err = gpusr(*command)
        assert status == 2 and "install a newer gpusr" in err


def test_other_peoples_files_are_not_overwritten(gpusr, study, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    status, _, err = gpusr("run", study(SMALL), "--output", tmp_path)
    assert status == 2 and "holds results.csv" in err
    assert (tmp_path / "results.csv").read_text() == "mine"
    assert "must be a folder" in gpusr("run", study(SMALL), "--output", tmp_path / "results.csv")[2]
    assert "not a result folder" in gpusr("report", tmp_path)[2]


@pytest.mark.parametrize("name", ["batch-v1", "analysis-v1"])
def test_stored_folders_of_every_version_open_whole(gpusr, tmp_path, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    assert gpusr("report", folder)[0] == 0
    assert "<svg" in (folder / "report.html").read_text("utf-8")
    (folder / "results.csv").unlink()
    assert gpusr("run", folder / "study.yaml", "--output", folder)[0] == 0
    assert results(folder, without=("outliers", "notes")) == results(FIXTURES / name)


@pytest.mark.parametrize(
    ("cores", "gpus", "visible", "search", "workers", "slots"),
    [
        (8, 0, None, "", None, [(1, None)] * 8),
        (8, 0, None, "", 3, [(2, None)] * 3),
        (2, 0, None, "", 5, [(1, None)] * 2),
        (64, 0, None, "", None, [(8, None)] * 8),
        (8, 0, None, "n_jobs: 4", None, [(4, None)] * 2),
        (8, 0, None, "n_jobs: 4", 4, [(2, None)] * 4),
        (8, 2, None, "", None, [(4, "0"), (4, "1")]),
        (8, 2, "5,GPU-ab", "", 4, [(4, "5"), (4, "GPU-ab")]),
        (8, 2, None, "", 1, [(8, "0")]),
        (4, 2, None, "backend: cpu", None, [(1, None)] * 4),
    ],
)
@pytest.mark.filterwarnings("ignore:using|n_jobs")
def test_workers_share_the_machine(
    study, monkeypatch, cores, gpus, visible, search, workers, slots
):
    runtime = SimpleNamespace(getDeviceCount=lambda: gpus)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    for module in ("gpusr.experiments.local", "gpusr.backends.cpu"):
        monkeypatch.setattr(f"{module}.cpu_count", lambda: cores)
    manifest = manifest_of(
        read_plan(study(f"problems: [keijzer-1]\nseeds: 8\nsearch: {{{search}}}"))
    )
    assert local.share_machine(manifest, workers) == [local.Slot(*slot) for slot in slots]


def test_a_worker_sees_only_its_own_gpu_and_threads():
    worker = local._Worker(local.Slot(3, "GPU-ab"))
    environment = psutil.Process(worker._process.pid).environ()
    worker.stop()
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["OMP_NUM_THREADS"]) == ("GPU-ab", "3")


def test_a_batch_runs_on_the_gpu(cuda, gpusr, study, tmp_path, monkeypatch):
    if cuda.__version__ == "emulated":
        monkeypatch.setenv("PYTHONPATH", str(Path(cuda.__file__).parents[1]), prepend=os.pathsep)
    text = SMALL.replace("backend: cpu", "backend: cuda").replace("seeds: 2", "seeds: 1")
    status, _, err = gpusr("run", study(text), "--output", tmp_path / "out")
    assert status == 0 and "and a GPU" in err
    for path in stamps(tmp_path / "out"):
        assert json.loads(path.read_text())["result"]["versions"]["cupy"] == cuda.__version__


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(workers=2)


def test_dask_gives_the_same_table_though_a_worker_is_killed(
    gpusr, study, start, cluster, tmp_path
):
    path, out = study(LONGER), tmp_path / "out"
    assert gpusr("run", path, "--output", tmp_path / "local")[0] == 0
    victim, pid = cluster.client.run(os.getpid).popitem()
    batch = start("gpusr", "run", path, "--output", out, "--scheduler", cluster.address)
    eventually((out / "batch.json").exists)
    (tmp_path / "table.csv").unlink()  # No worker may need a disk.

    def caught_mid_run():
        # Frozen, it cannot finish its run between the look and the kill.
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.1)
        busy = any(key.startswith("gpusr-") for key in cluster.client.processing()[victim])
        os.kill(pid, signal.SIGKILL if busy else signal.SIGCONT)
        time.sleep(0.1)
        return busy

    eventually(caught_mid_run)
    err = batch.communicate()[1]
    assert batch.returncode == 0 and f"worker {victim} was lost" in err
    assert results(out, ["seconds"]) == results(tmp_path / "local", ["seconds"])
    assert victim in (out / "report.html").read_text("utf-8")


def test_a_scheduler_that_dies_ends_the_batch_with_a_message(study, start, cluster, tmp_path):
    out = tmp_path / "out"
    batch = start(
        "gpusr", "run", study(ENDLESS_FIRST), "--output", out, "--scheduler", cluster.address
    )
    eventually(lambda: stamps(out))
    cluster.client.close()
    cluster.scheduler.kill()
    err = batch.communicate(timeout=120)[1]
    assert batch.returncode == 2 and "lost the Dask scheduler" in err
    assert [row["status"] for row in results(out)] == ["ok"]
