"""Do one run on a Dask worker, whose GPU may be shared with other workers, or may have failed."""

import asyncio
import pickle
import threading
from typing import Any, NoReturn

from gpusr.backends.choice import find_gpu
from gpusr.backends.cpu import thread_count
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.dask_worker import share_gpu
from gpusr.experiments.records import Run
from gpusr.experiments.trial import attempt

_FAULT = "the GPU failed, so its worker restarts, or without a nanny leaves the cluster"
_leaving, _has_left = threading.Lock(), threading.Event()


async def _leave(worker: Any, last_task: object) -> None:
    """Close a worker whose CUDA context is broken. Its nanny, if any, starts a new process."""
    # A worker that hears that it is unregistered closes itself, and would stop its nanny too.
    worker.nanny = None
    try:
        # The last task's result lives on this worker until the batch has fetched it.
        while last_task in worker.state.tasks:
            await asyncio.sleep(0.05)
        # Dask holds an unexpected loss against each queued run, and gives a run up after a few.
        await worker.scheduler.unregister(
            address=worker.address, expected=True, close=False, stimulus_id="gpusr-gpu-failed"
        )
    finally:
        _has_left.set()
        await worker.close(reason="gpusr-gpu-failed")


def _start_leaving(worker: Any, last_task: object) -> bool:
    """Schedule `_leave` once, and return whether this call did so."""
    if is_first := _leaving.acquire(blocking=False):
        worker.loop.add_callback(_leave, worker, last_task)
    return is_first


def _hand_back() -> NoReturn:
    from distributed import Reschedule

    _has_left.wait()
    raise Reschedule


def attempt_on_worker(run: bytes, problem: bytes) -> tuple[bytes, str]:
    """Do a run, and return its pickled outcome and the worker's address.

    Dask gives each task one thread. The arguments are bytes, so that Dask does not look for tasks
    inside them.
    """
    from distributed import get_worker

    worker = get_worker()
    unpacked: Run = pickle.loads(run)
    gpu = None if unpacked.settings["backend"] == "cpu" else find_gpu()
    if isinstance(gpu, CudaBackend):
        if gpu.has_failed():
            _start_leaving(worker, None)
            _hand_back()
        share_gpu(gpu, worker)
    threads = thread_count(unpacked.settings["n_jobs"] or 1)
    alone = worker.state.nthreads == 1
    finished = attempt(unpacked, pickle.loads(problem), threads, alone=alone)
    if isinstance(gpu, CudaBackend) and not finished.model:
        if not gpu.has_failed():
            gpu.release_memory()
        # One run is blamed for the fault, since it may have caused it. Concurrent runs restart.
        elif _start_leaving(worker, worker.get_current_task()):
            finished.record.error = f"{_FAULT}: {finished.record.error}"
        else:
            _hand_back()
    return pickle.dumps(finished), worker.address
