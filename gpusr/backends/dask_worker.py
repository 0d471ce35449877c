"""This module runs on Dask workers. As a script, it starts one for the given scheduler."""

import asyncio
import logging
import pickle
import sys
from functools import cache
from typing import Any

from gpusr.backends.base import Backend
from gpusr.backends.choice import choose_backend
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.processes import exit_with_parent

LOOPBACK = "127.0.0.1"
_PLUGIN = "gpusr"


def _gpu_uuid() -> bytes:
    """Return the UUID of this worker's GPU, without taking any GPU memory."""
    import cupy

    # CuPy reads the UUID as a C string, and so may read past its end.
    return bytes(cupy.cuda.runtime.getDeviceProperties(0)["uuid"][:16])


@cache
def _gpu_of(client: Any, address: str) -> bytes | None:
    return client.run(_gpu_uuid, workers=[address], on_error="ignore").get(address)


def share_gpu(gpu: CudaBackend, worker: Any) -> None:
    """Tell the back end how many workers share its GPU.

    Free memory is no guide, because workers that start together all see an empty GPU.
    """
    from distributed import get_client
    from distributed.comm.addressing import get_address_host

    client = get_client()
    host = get_address_host(worker.address)
    uuid = _gpu_uuid()
    others = [
        address
        for address in client.nthreads()  # type: ignore[no-untyped-call]
        if address != worker.address
        and get_address_host(address) == host
        and _gpu_of(client, address) == uuid
    ]
    gpu.share(processes=1 + len(others), threads=worker.state.nthreads)


def worker_backend(name: str, n_jobs: int | None) -> Backend:
    """Return this worker's back end, by default with as many threads as Dask gave the worker."""
    from distributed import get_worker

    worker = get_worker()
    backend = choose_backend(name, n_jobs or worker.state.nthreads)
    if isinstance(backend, CudaBackend):
        share_gpu(backend, worker)
    return backend


class _Keeper:
    """A `_Keeper` is a plugin that holds each object until Dask releases the task that made it."""

    def __init__(self) -> None:
        self.by_task: dict[Any, Any] = {}

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten"):
            self.by_task.pop(key, None)


def keep(state: Any) -> bytes:
    """Hold the state on this worker, and give its handle for the current task to return.

    Dask would pickle a result to retire the worker or to spill it, which a search's state forbids.
    """
    from distributed import get_worker

    worker: Any = get_worker()
    task = worker.get_current_task()

    async def hold() -> None:
        # On the worker's own loop, nothing else is going through its plugins.
        worker.plugins.setdefault(_PLUGIN, _Keeper()).by_task[task] = state

    asyncio.run_coroutine_threadsafe(hold(), worker.loop.asyncio_loop).result()
    return pickle.dumps(task)


def kept(handle: bytes) -> Any:
    from distributed import get_worker

    keeper: Any = get_worker().plugins[_PLUGIN]
    return keeper.by_task[pickle.loads(handle)]


async def _serve(scheduler: str) -> None:
    from distributed import Worker

    # The search reports what matters, and Dask would log every closed connection.
    logging.disable(logging.CRITICAL)
    places = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    worker: Any = Worker(scheduler, nthreads=1, memory_limit=0, **places)  # type: ignore[arg-type]
    async with worker:
        await worker.finished()


if __name__ == "__main__":
    exit_with_parent()
    asyncio.run(_serve(sys.argv[1]))
