"""One search on several workers, of a real Dask cluster on this machine."""

import os
import signal
import socket

import numpy as np
import psutil
import pytest
from helpers import STEPS, TESTS, columns, eventually, fit

from gpusr import BackendError, InputError, SymbolicRegressor, load
from gpusr.backends import cluster as cluster_module
from gpusr.search.islands.remote import RemoteWorkers

pytestmark = pytest.mark.slow

X = columns(STEPS, np.cos(7 * STEPS))
LAW = STEPS * np.exp(X[:, 1]) + 2
Y = LAW + np.random.default_rng(0).normal(0, 0.1, len(LAW))


def work(estimator):
    return [(row["generation"], row["evaluations"]) for row in estimator.history_]


def own_workers(process):
    # A zombie, such as another test's child, has no command line.
    commands = {p: p.as_dict(["cmdline"], ())["cmdline"] for p in process.children(recursive=True)}
    return [p for p, command in commands.items() if "gpusr.backends.dask_worker" in command]


def test_workers_here_find_a_law_and_leave_no_process():
    seen = []

    def count_workers(_):
        seen.append(seen[0] if seen else len(own_workers(psutil.Process())))

    estimator = SymbolicRegressor(workers=2, backend="cpu", callback=count_workers).fit(X, LAW)
    assert estimator.predict(X) == pytest.approx(LAW, rel=1e-12) and estimator.model_.size <= 6
    assert seen[0] == 2 and not own_workers(psutil.Process())


def test_workers_share_a_budget_and_their_formulas_and_repeat(start_cluster, monkeypatch, tmp_path):
    cluster, orders, order = start_cluster(workers=2, threads=2), [], RemoteWorkers._order

    def noting(self, member, *arguments, **options):
        orders.append((member.number, [*member.immigrants]))
        order(self, member, *arguments, **options)

    monkeypatch.setattr(RemoteWorkers, "_order", noting)
    options = {"scheduler": cluster.address, "generations": None, "max_evaluations": 60_100}
    first, second = (fit(X, Y, n_jobs=threads, **options) for threads in (1, 3))
    assert list(first.front_) == list(second.front_) and first.model_.r2 > 0.99
    assert work(first)[-1] == (201, 60_100)
    received = [{p for number, sent in orders if number == n for p in sent} for n in (0, 1)]
    assert received[0] == received[1] and len(received[0]) > 2
    eventually(lambda: not cluster.client.who_has())

    # A checkpoint goes from one place to any other.
    path, reached = tmp_path / "search.zip", 0
    for generations, scheduler in [(10, None), (20, cluster.address), (30, None)]:
        seen = []
        resumed = fit(
            X,
            Y,
            generations=generations,
            scheduler=scheduler,
            checkpoint=path,
            callback=seen.append,
        )
        assert len(seen) == 10 and work(resumed)[-1] == (generations, 300 * generations)
        assert seen[0]["r2"] >= reached
        reached = seen[-1]["r2"] - 1e-6
    assert resumed.model_.r2 > 0.9


@pytest.mark.parametrize("victims", ["one", "all", "scheduler"])
def test_a_loss_costs_only_recent_work(start_cluster, monkeypatch, victims):
    cluster = start_cluster(workers=2)
    pids = list(cluster.client.run(os.getpid).values())
    doomed = {"one": pids[:1], "all": pids, "scheduler": [cluster.scheduler.pid]}[victims]
    cluster.client.close()
    monkeypatch.setattr(cluster_module, "_ARRIVAL_SECONDS", 0.2)

    def kill(progress):
        for pid in doomed if progress["generation"] == 100 else ():
            os.kill(pid, signal.SIGKILL)

    with pytest.warns() as caught:
        estimator = fit(X, Y, scheduler=cluster.address, generations=900, callback=kill)
    said = " ".join(str(each.message) for each in caught)
    assert "is gone" in said and ("ends with what it has" in said) == (victims != "one")
    assert (len(estimator.history_) == 900) == (victims == "one")
    assert estimator.model_.r2 > 0.99


def test_a_worker_can_be_retired_during_a_search(start_cluster):
    cluster, retired = start_cluster(workers=2), []

    def sessions(dask_worker):
        return len(dask_worker.plugins["gpusr"].by_task)

    def retire(progress):
        if progress["generation"] == 100:
            assert [*cluster.client.run(sessions).values()] == [1, 1]
            retired.extend(cluster.client.retire_workers([min(cluster.client.nthreads())]))

    with pytest.warns(match="is gone"):
        estimator = fit(X, Y, scheduler=cluster.address, generations=900, callback=retire)
    assert len(retired) == 1 and len(estimator.history_) == 900 and estimator.model_.r2 > 0.99
    eventually(lambda: [*cluster.client.run(sessions).values()] == [0])


def test_emulated_gpus_share_a_search(emulator, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "emulation"))
    monkeypatch.setattr(emulator.cuda.runtime, "getDeviceCount", lambda: 2)
    cards = []

    def note_cards(_):
        cards[:] = [p.environ()["CUDA_VISIBLE_DEVICES"] for p in own_workers(psutil.Process())]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    estimator = fit(X, 3 * STEPS**2, "cuda", workers=2, population_size=30, callback=note_cards)
    assert (estimator.backend_, work(estimator)[-1]) == ("cuda", (5, 150))
    assert estimator.model_.formula == "3.0*x0**2" and sorted(cards) == ["0", "1"]


def test_workers_that_cannot_run_the_search_say_why(start_cluster, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    address = start_cluster(workers=1).address
    with pytest.raises(BackendError, match="cuda back end cannot run"):
        SymbolicRegressor(scheduler=address, backend="cuda").fit(X, Y)
    with pytest.raises(InputError, match="lower population_size"):
        fit(X, Y, scheduler=address, population_size=500_000_000, max_size=251)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "nonsense://x", " "])
def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch, address):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(BackendError, match="cannot reach a Dask scheduler"):
            fit(X, Y, scheduler=address.format(port=unused.getsockname()[1]))


def test_ctrl_c_leaves_a_model_and_a_checkpoint_and_no_worker(start, tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, Y]), delimiter=",", header="a,b,y")
    files = ["--checkpoint", tmp_path / "c.zip", "--output", tmp_path / "m.json"]
    options = ["--target", "y", "--workers", 2, "--max-time", 1e6, "--population-size", 300]
    command = start("gpusr", "fit", tmp_path / "t.csv", *options, *files)
    eventually((tmp_path / "c.zip").exists)
    workers = own_workers(psutil.Process(command.pid))
    os.killpg(command.pid, signal.SIGINT)
    assert command.wait(60) == 130 and "Traceback" not in command.stderr.read()
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
    assert load(tmp_path / "m.json").r2 > 0.3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"workers": 0}, "workers cannot be 0"),
        ({"workers": 2, "strategy": "gp"}, "workers needs the default search"),
        ({"scheduler": "tcp://127.0.0.1:1", "recipe": "keijzer"}, "scheduler needs the default"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, words):
    with pytest.raises(InputError, match=words):
        fit(X, Y, **options)


@pytest.mark.parametrize("setting", ["search: {workers: 2}", "grid: {scheduler: [a, b]}"])
def test_a_study_refuses_them(gpusr, study, tmp_path, setting):
    status, _, said = gpusr(
        "run", study(f"problems: [keijzer-1]\n{setting}"), "--output", tmp_path / "o"
    )
    assert status == 2 and "spread its runs with `gpusr run --" in said
