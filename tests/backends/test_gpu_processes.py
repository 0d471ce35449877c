"""A GPU across processes: forks, pickles, and Dask workers."""

import asyncio
import json
import multiprocessing
import pickle
import sys
import warnings

import numpy as np
import pytest
from helpers import (
    FIXTURES,
    STEPS,
    TESTS,
    assert_same_scores,
    columns,
    eventually,
    fit,
    names,
    results,
)

from gpusr import BackendError, Evaluator, Population
from gpusr.experiments.cluster_worker import attempt_on_worker
from gpusr.experiments.plan import manifest_of, read_plan

pytestmark = pytest.mark.slow

X = columns(STEPS, np.cos(STEPS))
Y = X[:, 0] * X[:, 1]
STUDY = """
    problems: [keijzer-1]
    search: {backend: cuda, population_size: 20, generations: 2}
    seeds: 8
"""
# For a worker to load. A run with a listed seed breaks its context, as an illegal address does.
FAULTY = """
import cupy
from gpusr.experiments import trial
from gpusr.api.fitting import fit

def faulty(X, y, weights, options, *details):
    if options.random_state in {seeds}:
        cupy.device.context.fault = cupy.device.ILLEGAL_ADDRESS
    return fit(X, y, weights, options, *details)

trial.fit = faulty
"""


def in_a_fork(call):
    """What the call returns or raises there, and its warnings."""
    ours, theirs = multiprocessing.Pipe()

    def child():
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                outcome = call()
            except Exception as error:
                outcome = error
        theirs.send((outcome, [str(each.message) for each in caught]))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    assert ours.poll(120), "the child hangs"
    return ours.recv()


def test_a_forked_child_gets_the_cpu_or_a_clear_error(cuda):
    evaluator, population = Evaluator(X, Y, backend="cuda"), Population.parse(["x0"], names(X))
    resident, pickled = population.to("cuda"), pickle.dumps(Evaluator(X, Y))
    for call in (lambda: fit(X, Y, "auto").backend_, lambda: pickle.loads(pickled).backend):
        backend, (warning,) = in_a_fork(call)
        assert backend == "cpu" and "spawn" in warning
    for call in (
        lambda: fit(X, Y, "cuda"),
        lambda: evaluator.score(population),
        lambda: evaluator.predict(resident),
        lambda: evaluator.intervals(resident),
        lambda: population.to("cuda"),
        lambda: resident.to("cpu"),
        lambda: resident[:1],
        lambda: resident.opcodes,
    ):
        error, _ = in_a_fork(call)
        assert isinstance(error, BackendError) and "does not survive a fork" in str(error)
    assert evaluator.score(population).valid.all()


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"recipe": "keijzer"}])
def test_an_evaluator_survives_a_pickle(backend, dtype, options):
    y, population = Y.copy(), Population.random(20, names(X), seed=0)
    evaluator = Evaluator(X, y, sample_weight=STEPS - 1, backend=backend, dtype=dtype, **options)
    outputs, y[:] = evaluator.predict(population), 0
    copy = pickle.loads(pickle.dumps(evaluator))
    assert copy.backend == backend
    assert_same_scores(copy.score(population), evaluator.score(population))
    np.testing.assert_array_equal(copy.predict(population), outputs)
    np.testing.assert_array_equal(copy.intervals(population), evaluator.intervals(population))


def test_a_pickled_evaluator_loads_without_a_gpu(cuda, monkeypatch):
    stored = [pickle.dumps(Evaluator(X, Y, backend=name)) for name in ("auto", "cuda")]
    population = Population.parse(["x0*x1"], names(X))
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setitem(sys.modules, "cupy", None)
        anywhere, gpu_only = map(pickle.loads, stored)
        assert anywhere.score(population).correlation[0] == pytest.approx(1)
        with pytest.raises(BackendError, match="cuda back end cannot run"):
            gpu_only.score(population)


def test_an_evaluator_that_an_earlier_release_pickled_still_scores():
    evaluator = pickle.loads((FIXTURES / "evaluator-v1.pickle").read_bytes())
    for each in (evaluator, pickle.loads(pickle.dumps(evaluator))):
        scores = each.score(Population.parse(["x0"], ["x0"]))
        assert (scores.slope[0], scores.intercept[0]) == pytest.approx((2, 1))


@pytest.fixture
def gpu_cluster(emulator, start_cluster, tmp_path, monkeypatch):
    """Workers with emulated GPUs, which the runs with some seeds break."""

    def started(workers, threads=1, nanny=False, faulty_seeds=()):
        monkeypatch.setenv("PYTHONPATH", str(TESTS / "emulation"))
        (tmp_path / "faulty.py").write_text(FAULTY.format(seeds=[*faulty_seeds]))
        options = ["--nanny" if nanny else "--no-nanny", "--preload", tmp_path / "faulty.py"]
        return start_cluster(workers, threads, options)

    return started


@pytest.mark.parametrize(
    ("workers", "nanny", "faulty_seeds"),
    # Dask gives up on a queued run once four of its workers have died.
    [(2, False, [1]), (1, True, [0, 1, 2, 3, 5])],
    ids=["it leaves", "it restarts"],
)
def test_a_broken_context_costs_one_run(
    gpusr, study, gpu_cluster, tmp_path, workers, nanny, faulty_seeds
):
    cluster = gpu_cluster(workers, nanny=nanny, faulty_seeds=faulty_seeds)
    out = tmp_path / "out"
    assert gpusr("run", study(STUDY), "--output", out, "--scheduler", cluster.address)[0] == 1
    failed = [row for row in results(out) if row["status"] != "ok"]
    assert [int(row["seed"]) for row in failed] == faulty_seeds and len(results(out)) == 8
    assert all("the GPU failed" in row["error"] for row in failed)
    eventually(lambda: len(cluster.client.nthreads()) == 1)


def test_a_context_that_broke_between_runs_costs_none(gpusr, study, gpu_cluster, tmp_path):
    cluster = gpu_cluster(workers=1, threads=2, nanny=True)

    def break_context(dask_worker):
        from gpusr.backends.choice import find_gpu

        find_gpu().xp.device.context.fault = 700
        unregister = dask_worker.scheduler.unregister

        async def with_a_heartbeat_close_behind(**request):
            await unregister(**request)
            # Dask's heartbeat is a task of its own, which ends only when the worker has closed.
            dask_worker.loop.add_callback(dask_worker.heartbeat)
            while dask_worker.status.name == "running":
                await asyncio.sleep(0.01)

        dask_worker.scheduler.unregister = with_a_heartbeat_close_behind

    cluster.client.run(break_context)
    command = ["run", study(STUDY), "--output", tmp_path / "out", "--scheduler", cluster.address]
    assert gpusr(*command)[0] == 0


@pytest.mark.parametrize(
    ("lack", "words"), [("context", "healthy and not full"), ("memory", "GB of GPU memory")]
)
def test_a_run_that_one_worker_refuses_goes_to_the_others(
    gpusr, study, gpu_cluster, tmp_path, lack, words
):
    cluster = gpu_cluster(workers=2)

    def spoil_gpu():
        device = sys.modules["cupy"].device
        if lack == "context":
            device.context.fault = device.ILLEGAL_ADDRESS
        else:
            device.memory.limit = 50_000_000

    for spoilt, address in enumerate(cluster.client.nthreads(), 1):
        cluster.client.run(spoil_gpu, workers=[address])
        out = tmp_path / f"out{spoilt}"
        status = gpusr("run", study(STUDY), "--output", out, "--scheduler", cluster.address)[0]
        assert status == spoilt - 1 and len(results(out)) == 8
        if lack == "context":
            # The other worker's context is still to be made, as the first one's was.
            cluster.client.run(lambda: sys.modules["gpusr.backends.choice"]._gpus.clear())
    assert all(words in row["error"] for row in results(out))


@pytest.mark.parametrize(("gpus", "sharers"), [("ab", [2, 2]), ("aa", [4, 4])])
def test_workers_count_those_that_share_their_gpu(
    gpusr, study, gpu_cluster, tmp_path, gpus, sharers
):
    cluster = gpu_cluster(workers=2, threads=2)

    def name_gpu(name):
        sys.modules["cupy"].device.PROPERTIES["uuid"] = name.encode()

    def count_sharers():
        from gpusr.backends.choice import find_gpu

        return find_gpu().sharers

    for address, name in zip(cluster.client.nthreads(), gpus, strict=True):
        cluster.client.run(name_gpu, name, workers=[address])
    out = tmp_path / "out"
    assert gpusr("run", study(STUDY), "--output", out, "--scheduler", cluster.address)[0] == 0
    # Dask may have given all of such short runs to one worker.
    plan = read_plan(study(STUDY))
    task = [pickle.dumps(each) for each in (manifest_of(plan).runs[0], plan.problems["keijzer-1"])]
    for address in cluster.client.nthreads():
        cluster.client.submit(attempt_on_worker, *task, workers=[address], pure=False).result()
    assert [*cluster.client.run(count_sharers).values()] == sharers
    record = json.loads(next(out.glob("runs/*/run.json")).read_text())
    assert record["result"]["resolved"]["backend"] == "cuda"
